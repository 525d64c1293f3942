//! From the message about a policy rule to the rule.

use ipnet::IpNet;

use super::attributes::{split, word};
use crate::base::tables::{Rule, RuleAction};
use crate::base::text::printable;

// From `linux/fib_rules.h`.
const DESTINATION: u16 = 1;
const SOURCE: u16 = 2;
const ENTRANCE: u16 = 3;
const GOTO: u16 = 4;
const PRIORITY: u16 = 6;
const MARK: u16 = 10;
const SUPPRESSED_LENGTH: u16 = 14;
const TABLE: u16 = 15;
const MARK_MASK: u16 = 16;
/// Realms, the suppressed group, padding and the rule's author. Any other is a further condition.
const NO_CONDITIONS: [u16; 4] = [11, 13, 18, 21];
const INVERTED: u32 = 2;

pub fn rule(payload: &[u8]) -> Option<Rule> {
    let (header, attributes) = split::<12>(payload)?;
    let [
        family,
        to_length,
        from_length,
        service_type,
        table,
        _,
        _,
        action,
        ..,
    ] = header;
    let ipv6 = match i32::from(family) {
        libc::AF_INET => false,
        libc::AF_INET6 => true,
        _ => return None,
    };
    let range = |kind, length| Some(IpNet::new(attributes.address(kind)?, length).ok()?.trunc());
    let understood = [
        DESTINATION,
        SOURCE,
        ENTRANCE,
        GOTO,
        PRIORITY,
        MARK,
        SUPPRESSED_LENGTH,
        TABLE,
        MARK_MASK,
    ];
    let is_condition = |(kind, _)| !understood.contains(&kind) && !NO_CONDITIONS.contains(&kind);
    let mask = attributes.number(MARK_MASK);
    Some(Rule {
        ipv6,
        priority: attributes.number(PRIORITY).unwrap_or(0),
        from: range(SOURCE, from_length),
        to: range(DESTINATION, to_length),
        entrance: attributes.text(ENTRANCE).map(|name| printable(name, 64)),
        mark: mask.map(|mask| attributes.number(MARK).unwrap_or(0) & mask),
        is_narrow: service_type != 0 || attributes.iter().any(is_condition),
        is_inverted: word(&header, 8)? & INVERTED != 0,
        // -1 stands for none.
        suppresses: attributes
            .number(SUPPRESSED_LENGTH)
            .and_then(|it| it.try_into().ok()),
        action: match action {
            1 => RuleAction::Lookup(attributes.number(TABLE).unwrap_or(table.into())),
            2 => RuleAction::Goto(attributes.number(GOTO)?),
            6..=8 => RuleAction::Discard,
            _ => RuleAction::Nothing,
        },
    })
}
