//! Reads the ruleset of nf_tables, which iptables-nft writes too.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CStr;
use std::io;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use netlink_bindings::nftables::{
    CmpOps, ExprOps, IterableChainAttrs, IterableExprCmpAttrs, IterableExprListAttrs, MetaKeys,
    Nfgenmsg, PayloadBase, Request, VerdictCode,
};
use netlink_bindings::traits::NetlinkRequest;
use netlink_bindings::utils::{ErrorContext, find_attr, parse_be_u32};

use super::{
    BaseChain, MAX_CHAINS, MAX_RULES_IN_A_CHAIN, ParsedRule, SERVICES_TABLE, ServiceChain,
    effect_of_target, hook, is_port_match, too_many,
};
use crate::checks::routing::state::{Effect, FirewallTable};
use crate::sys::netlink::Replies;

const FAMILIES: [(u8, &str); 3] = [(1, "inet"), (2, "ip"), (10, "ip6")];
const ACCEPT: u32 = VerdictCode::Accept as u32;
const DROP: u32 = VerdictCode::Drop as u32;
const JUMP: u32 = VerdictCode::Jump as u32;
const GOTO: u32 = VerdictCode::Goto as u32;
/// Where an IPv4 header has its source address.
const SOURCE_OFFSET: u32 = 12;
/// Where a TCP or UDP header has its destination port.
const PORT_OFFSET: u32 = 2;

// From `linux/netfilter/nf_tables.h`.
const NFTA_LOOKUP_DREG: u16 = 3;
const NFT_REG_VERDICT: u32 = 0;
const NFT_NAT_SNAT: u32 = 0;

pub struct Chains {
    pub bases: Vec<BaseChain>,
    /// One of kube-proxy's chains for each family and kind.
    pub of_services: BTreeMap<(String, ServiceChain), (FirewallTable, String)>,
    /// The regular chains of each family and table, except `nat`. A verdict map may jump to any of them.
    others: HashMap<(String, String), Vec<String>>,
}

/// Calls `each` with every reply. A kernel without nf_tables has none.
fn ask<R: NetlinkRequest>(
    request: &R,
    mut each: impl FnMut(R::ReplyType<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut read = || {
        let mut replies = Replies::to(request)?;
        while let Some(reply) = replies.read()? {
            each(reply)?;
        }
        match replies.was_interrupted() {
            true => Err(io::Error::new(
                io::ErrorKind::Interrupted,
                "it changed while it was read",
            )),
            false => Ok(()),
        }
    };
    match read() {
        Err(error)
            if matches!(
                error.raw_os_error(),
                Some(libc::EINVAL | libc::EPROTONOSUPPORT | libc::ENOENT)
            ) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

fn text(attribute: Result<&CStr, ErrorContext>) -> String {
    attribute.unwrap_or_default().to_string_lossy().into()
}

pub fn generation() -> io::Result<Option<u32>> {
    let mut generation = None;
    ask(
        &Request::new().op_getgen_do(&Nfgenmsg::new()),
        |(_, reply)| {
            generation = reply.get_id().ok();
            Ok(())
        },
    )?;
    Ok(generation)
}

impl Chains {
    pub fn list() -> io::Result<Self> {
        let mut chains = Self {
            bases: Vec::new(),
            of_services: BTreeMap::new(),
            others: HashMap::new(),
        };
        let mut kept = 0;
        let request = Request::new().op_getchain_dump(&Nfgenmsg::new());
        ask(&request, |(header, chain)| {
            kept += usize::from(chains.add(header.nfgen_family, chain).is_some());
            if kept > 4 * MAX_CHAINS {
                return Err(too_many(4 * MAX_CHAINS, "chains"));
            }
            Ok(())
        })?;
        Ok(chains)
    }

    /// `None` if the chain is of no interest.
    fn add(&mut self, family: u8, chain: IterableChainAttrs<'_>) -> Option<()> {
        let family = FAMILIES.iter().find(|it| it.0 == family)?.1.to_owned();
        let (table, name) = (text(chain.get_table()), text(chain.get_name()));
        let its_table = || FirewallTable {
            family: family.clone(),
            name: table.clone(),
            is_legacy: false,
        };
        if let Some(kind) = ServiceChain::named(&table, &name) {
            (self.of_services.entry((family.clone(), kind)))
                .or_insert_with(|| (its_table(), name.clone()));
        }
        if table == SERVICES_TABLE {
            return None;
        }
        let Ok(hook_number) = chain.get_hook().and_then(|it| it.get_num()) else {
            // iptables has no verdict maps, and its `nat` has a chain for every Service.
            return (table != "nat")
                .then(|| self.others.entry((family, table)).or_default().push(name));
        };
        self.bases.push(BaseChain {
            table: its_table(),
            name,
            hook: hook(hook_number)?,
            drops_by_policy: chain.get_policy() == Ok(DROP),
            policy_packets: chain.get_counters().and_then(|it| it.get_packets()).ok(),
        });
        Some(())
    }

    pub fn rules(&self, table: &FirewallTable, chain: &str) -> io::Result<Vec<ParsedRule>> {
        let family = FAMILIES
            .iter()
            .find(|it| it.1 == table.family)
            .map_or(0, |it| it.0);
        let mut request = Request::new().op_getrule_dump(&Nfgenmsg {
            nfgen_family: family,
            ..Nfgenmsg::new()
        });
        request
            .encode()
            .push_table_bytes(table.name.as_bytes())
            .push_chain_bytes(chain.as_bytes());
        let mut others = self.others.get(&(table.family.clone(), table.name.clone()));
        let mut rules = Vec::new();
        ask(&request, |(_, reply)| {
            if rules.len() == MAX_RULES_IN_A_CHAIN {
                return Err(too_many(MAX_RULES_IN_A_CHAIN, "rules in a chain"));
            }
            let (mut rule, has_verdict_map) = parse(reply.get_expressions().unwrap_or_default());
            rule.jumps.extend(
                others
                    .take_if(|_| has_verdict_map)
                    .into_iter()
                    .flatten()
                    .cloned(),
            );
            rules.push(rule);
            Ok(())
        })?;
        Ok(rules)
    }
}

/// The rule, and whether it takes its verdict from a map.
fn parse(expressions: IterableExprListAttrs<'_>) -> (ParsedRule, bool) {
    let (mut rule, mut has_verdict_map) = (ParsedRule::default(), false);
    // The length of the prefix, while the register holds the start of an IPv4 source.
    let mut source_bits = None;
    let mut tests_port = false;
    for expression in expressions.get_elem() {
        let loaded = source_bits.take();
        match expression.get_data() {
            Ok(ExprOps::Immediate(it)) => {
                let verdict = it
                    .get_data()
                    .and_then(|it| it.get_verdict())
                    .unwrap_or_default();
                match verdict.get_code() {
                    Ok(DROP) => rule.effect = Some(Effect::Drop),
                    Ok(ACCEPT) if tests_port => rule.effect = Some(Effect::AcceptPorts),
                    Ok(JUMP | GOTO) => rule.jumps.push(text(verdict.get_chain())),
                    _ => {}
                }
            }
            Ok(ExprOps::Nat(it)) if it.get_type() == Ok(NFT_NAT_SNAT) => {
                rule.effect = Some(Effect::Masquerade)
            }
            Ok(ExprOps::Target(it)) => {
                let target = it.get_name().unwrap_or_default();
                rule.effect = effect_of_target(target.to_bytes()).or(rule.effect);
            }
            Ok(ExprOps::Counter(it)) => rule.packets = it.get_packets().ok(),
            Ok(ExprOps::Match(it)) => {
                let name = it.get_name().unwrap_or_default();
                rule.tests_mark |= name == c"mark";
                tests_port |= is_port_match(name.to_bytes());
            }
            Ok(ExprOps::Meta(it)) => rule.tests_mark |= it.get_key() == Ok(MetaKeys::Mark as u32),
            Ok(ExprOps::Lookup(it)) => {
                // `get_dreg` reads the wrong attribute in netlink-bindings 0.3.5.
                let register = find_attr(it.get_buf(), NFTA_LOOKUP_DREG).and_then(parse_be_u32);
                has_verdict_map |= register == Some(NFT_REG_VERDICT);
            }
            Ok(ExprOps::Payload(it))
                if it.get_base() == Ok(PayloadBase::NetworkHeader as u32)
                    && it.get_offset() == Ok(SOURCE_OFFSET) =>
            {
                source_bits = it
                    .get_len()
                    .ok()
                    .filter(|it| *it <= 4)
                    .map(|bytes| bytes * 8);
            }
            Ok(ExprOps::Payload(it)) => {
                tests_port |= it.get_base() == Ok(PayloadBase::TransportHeader as u32)
                    && it.get_offset() == Ok(PORT_OFFSET)
            }
            Ok(ExprOps::Bitwise(it)) => {
                let mask = it.get_mask().and_then(|it| it.get_value()).ok();
                let mask = mask
                    .and_then(|it| it.try_into().ok())
                    .map(u32::from_be_bytes);
                source_bits = loaded.and(mask).map(u32::leading_ones);
            }
            Ok(ExprOps::Cmp(it)) => {
                rule.source = loaded.and_then(|bits| source(it, bits)).or(rule.source)
            }
            _ => match expression.get_name().unwrap_or_default().to_bytes() {
                b"reject" => rule.effect = Some(Effect::Drop),
                b"queue" => rule.effect = Some(Effect::Queue),
                b"masq" => rule.effect = Some(Effect::Masquerade),
                _ => {}
            },
        }
    }
    (rule, has_verdict_map)
}

/// The range that the source address is compared with, and whether the comparison is negated.
fn source(comparison: IterableExprCmpAttrs<'_>, bits: u32) -> Option<(ipnet::IpNet, bool)> {
    let (value, mut octets) = (comparison.get_data().ok()?.get_value().ok()?, [0; 4]);
    octets.get_mut(..value.len())?.copy_from_slice(value);
    let range = Ipv4Net::new(Ipv4Addr::from(octets), bits as u8).ok()?;
    match CmpOps::from_value(comparison.get_op().ok()?.into())? {
        CmpOps::Eq => Some((range.into(), false)),
        CmpOps::Neq => Some((range.into(), true)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use netlink_bindings::nftables::ExprListAttrs;

    use super::*;
    use crate::sys::netlink::attribute;

    #[test]
    fn only_a_lookup_into_the_verdict_register_is_a_verdict_map() {
        const LIST_ELEM: u16 = 1;
        const EXPR_NAME: u16 = 1;
        const EXPR_DATA: u16 = 2;
        let has_verdict_map = |register: u32| {
            let data = attribute(NFTA_LOOKUP_DREG, &register.to_be_bytes());
            let lookup = [
                attribute(EXPR_NAME, b"lookup\0"),
                attribute(EXPR_DATA, &data),
            ];
            parse(ExprListAttrs::new(&attribute(LIST_ELEM, &lookup.concat()))).1
        };
        assert!(has_verdict_map(NFT_REG_VERDICT));
        assert!(!has_verdict_map(1));
    }
}
