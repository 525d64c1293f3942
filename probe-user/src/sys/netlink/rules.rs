//! Decodes the kernel's messages about policy routing rules.

use ipnet::IpNet;
use netlink_bindings::rt_rule::{FibRuleAttrs, FrAct, OpGetruleDump};
use netlink_bindings::traits::NetlinkRequest;
use netlink_bindings::utils::IterableChunks;

use crate::base::tables::{Rule, RuleAction};
use crate::base::text::printable;

/// `FIB_RULE_INVERT`.
const INVERTED: u32 = 2;

pub fn rule(payload: &[u8]) -> Option<Rule> {
    let (header, attributes) = OpGetruleDump::decode_reply(payload);
    let ipv6 = match i32::from(header.family) {
        libc::AF_INET => false,
        libc::AF_INET6 => true,
        _ => return None,
    };
    let range = |address: Option<_>, length| Some(IpNet::new(address?, length).ok()?.trunc());
    let mark = attributes.get_fwmark().unwrap_or(0);
    // The bindings skip an attribute from a newer kernel, which is most likely a new condition.
    let understood = attributes.flatten().filter(is_understood).count();
    let has_other_conditions = IterableChunks::new(attributes.get_buf()).count() > understood;
    Some(Rule {
        ipv6,
        priority: attributes.get_priority().unwrap_or(0),
        from: range(attributes.get_src().ok(), header.src_len),
        to: range(attributes.get_dst().ok(), header.dst_len),
        entrance: (attributes.get_iifname().ok()).map(|name| printable(name.to_bytes(), 64)),
        mark: attributes.get_fwmask().ok().map(|mask| mark & mask),
        is_narrow: header.tos != 0 || has_other_conditions,
        is_inverted: header.flags & INVERTED != 0,
        // -1 stands for none.
        suppresses: (attributes.get_suppress_prefixlen().ok()).and_then(|it| it.try_into().ok()),
        action: match FrAct::from_value(header.action.into()) {
            Some(FrAct::ToTbl) => {
                RuleAction::Lookup(attributes.get_table().unwrap_or(header.table.into()))
            }
            Some(FrAct::Goto) => RuleAction::Goto(attributes.get_goto().ok()?),
            Some(FrAct::Blackhole | FrAct::Unreachable | FrAct::Prohibit) => RuleAction::Discard,
            _ => RuleAction::Nothing,
        },
    })
}

/// Whether [`Rule`] holds the attribute, or else it does not affect which packets match.
fn is_understood(attribute: &FibRuleAttrs<'_>) -> bool {
    use FibRuleAttrs::*;
    matches!(
        attribute,
        Dst(_) | Src(_) | Iifname(_) | Fwmark(_) | Fwmask(_)
    ) || matches!(
        attribute,
        Priority(_) | Goto(_) | Table(_) | SuppressPrefixlen(_)
    ) || matches!(
        attribute,
        Flow(_) | SuppressIfgroup(_) | Pad(_) | Protocol(_)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::netlink::attribute;

    #[test]
    fn a_condition_from_a_newer_kernel_makes_a_rule_narrow() {
        const FRA_PRIORITY: u16 = 6;
        let is_narrow = |kind| {
            let mut header = [0; 12];
            header[0] = libc::AF_INET as u8;
            rule(&[&header[..], &attribute(kind, &[1; 4])].concat())
                .unwrap()
                .is_narrow
        };
        assert!(!is_narrow(FRA_PRIORITY));
        assert!(is_narrow(900));
    }
}
