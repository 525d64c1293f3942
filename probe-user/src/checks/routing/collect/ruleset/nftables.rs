//! The ruleset of nf_tables, which iptables-nft writes too. The numbers are those of
//! `linux/netfilter/nf_tables.h`.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use netlink_packet_core::NLM_F_DUMP;
use rustix::net::netlink::NETFILTER;

use super::{
    BaseChain, MAX_CHAINS, MAX_RULES_IN_A_CHAIN, ParsedRule, SERVICES_CHAIN, SERVICES_TABLE,
    effect_of_target, hook, too_many,
};
use crate::checks::routing::state::{Effect, FirewallTable};
use crate::sys::netlink::{Attributes, Replies, attribute, request, split};

const GET_CHAIN: u16 = 0x0a04;
const GET_RULE: u16 = 0x0a07;
const GET_GENERATION: u16 = 0x0a10;
const FAMILIES: [(u8, &str); 3] = [(1, "inet"), (2, "ip"), (10, "ip6")];
const DROP: i32 = 0;
const JUMP: i32 = -3;
const GOTO: i32 = -4;

mod chain {
    pub const TABLE: u16 = 1;
    pub const NAME: u16 = 3;
    pub const HOOK: u16 = 4;
    pub const POLICY: u16 = 5;
    pub const COUNTERS: u16 = 8;
}

mod rule {
    pub const TABLE: u16 = 1;
    pub const CHAIN: u16 = 2;
    pub const EXPRESSIONS: u16 = 4;
}

pub struct Chains {
    pub bases: Vec<BaseChain>,
    pub has_services: bool,
    /// The other chains of each table that is not one of iptables'. A verdict map may lead to any.
    others: HashMap<(String, String), Vec<String>>,
}

/// Calls `each` with the family and the attributes of every reply. A kernel without nf_tables has none.
fn ask(
    kind: u16,
    flags: u16,
    family: u8,
    attributes: &[u8],
    mut each: impl FnMut(u8, Attributes<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut read = || {
        let question = request(kind, flags, &[&[family, 0, 0, 0], attributes].concat());
        let mut replies = Replies::to(Some(NETFILTER), &question)?;
        while let Some(reply) = replies.read()? {
            if let Some(([family, ..], attributes)) = split::<4>(reply.payload()) {
                each(family, attributes)?;
            }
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

fn number(attributes: Attributes<'_>, kind: u16) -> Option<u32> {
    attributes.array(kind).map(u32::from_be_bytes)
}

fn name(attributes: Attributes<'_>, kind: u16) -> String {
    String::from_utf8_lossy(attributes.text(kind).unwrap_or_default()).into()
}

fn packets(counter: Attributes<'_>) -> Option<u64> {
    counter.array(2).map(u64::from_be_bytes)
}

pub fn generation() -> io::Result<Option<u32>> {
    let mut generation = None;
    ask(GET_GENERATION, 0, 0, &[], |_, reply| {
        generation = number(reply, 1);
        Ok(())
    })?;
    Ok(generation)
}

impl Chains {
    pub fn list() -> io::Result<Self> {
        let mut chains = Self {
            bases: Vec::new(),
            has_services: false,
            others: HashMap::new(),
        };
        let mut kept = 0;
        ask(GET_CHAIN, NLM_F_DUMP, 0, &[], |family, reply| {
            kept += usize::from(chains.add(family, reply).is_some());
            if kept > 4 * MAX_CHAINS {
                return Err(too_many(4 * MAX_CHAINS, "chains"));
            }
            Ok(())
        })?;
        Ok(chains)
    }

    /// `None` if it is not kept.
    fn add(&mut self, family: u8, reply: Attributes<'_>) -> Option<()> {
        let family = FAMILIES.iter().find(|it| it.0 == family)?.1.to_owned();
        let (table, name) = (name(reply, chain::TABLE), name(reply, chain::NAME));
        self.has_services |= table == SERVICES_TABLE || name == SERVICES_CHAIN;
        if table == SERVICES_TABLE {
            return None;
        }
        let Some(hook_number) = number(reply.nested(chain::HOOK), 1) else {
            // iptables has no verdict maps, and its `nat` has a chain for every Service.
            return (table != "nat")
                .then(|| self.others.entry((family, table)).or_default().push(name));
        };
        self.bases.push(BaseChain {
            table: FirewallTable {
                family,
                name: table,
                is_legacy: false,
            },
            name,
            hook: hook(hook_number)?,
            drops_by_policy: number(reply, chain::POLICY) == Some(DROP as u32),
            policy_packets: packets(reply.nested(chain::COUNTERS)),
        });
        Some(())
    }

    pub fn rules(&self, table: &FirewallTable, chain: &str) -> io::Result<Vec<ParsedRule>> {
        let text = |kind, text: &str| attribute(kind, format!("{text}\0").as_bytes());
        let filter = [text(rule::TABLE, &table.name), text(rule::CHAIN, chain)].concat();
        let family = FAMILIES
            .iter()
            .find(|it| it.1 == table.family)
            .map_or(0, |it| it.0);
        let mut others = self.others.get(&(table.family.clone(), table.name.clone()));
        let mut rules = Vec::new();
        ask(GET_RULE, NLM_F_DUMP, family, &filter, |_, reply| {
            if rules.len() == MAX_RULES_IN_A_CHAIN {
                return Err(too_many(MAX_RULES_IN_A_CHAIN, "rules in a chain"));
            }
            let (mut rule, has_verdict_map) = parse(reply.nested(rule::EXPRESSIONS));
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
fn parse(expressions: Attributes<'_>) -> (ParsedRule, bool) {
    let (mut rule, mut has_verdict_map) = (ParsedRule::default(), false);
    // The length of the prefix, while the register holds the start of an IPv4 source.
    let mut source_bits = None;
    for (_, expression) in expressions.iter() {
        let (kind, data) = (
            Attributes(expression).text(1),
            Attributes(expression).nested(2),
        );
        let loaded = source_bits.take();
        match kind.unwrap_or_default() {
            b"immediate" => {
                let verdict = data.nested(2).nested(2);
                match number(verdict, 1).map(u32::cast_signed) {
                    Some(DROP) => rule.effect = Some(Effect::Drop),
                    Some(JUMP | GOTO) => rule.jumps.push(name(verdict, 2)),
                    _ => {}
                }
            }
            b"reject" => rule.effect = Some(Effect::Drop),
            b"queue" => rule.effect = Some(Effect::Queue),
            b"masq" => rule.effect = Some(Effect::Masquerade),
            b"nat" if number(data, 1) == Some(0) => rule.effect = Some(Effect::Masquerade),
            b"target" => rule.effect = data.text(1).and_then(effect_of_target).or(rule.effect),
            b"counter" => rule.packets = packets(data),
            b"match" => rule.tests_mark |= data.text(1) == Some(b"mark"),
            b"meta" => rule.tests_mark |= number(data, 2) == Some(3),
            b"lookup" => has_verdict_map |= number(data, 3) == Some(0),
            b"payload" if (number(data, 2), number(data, 3)) == (Some(1), Some(12)) => {
                source_bits = number(data, 4)
                    .filter(|bytes| *bytes <= 4)
                    .map(|bytes| bytes * 8);
            }
            b"bitwise" => {
                source_bits = loaded.and(number(data.nested(4), 1)).map(u32::leading_ones)
            }
            b"cmp" => rule.source = loaded.and_then(|bits| source(data, bits)).or(rule.source),
            _ => {}
        }
    }
    (rule, has_verdict_map)
}

fn source(comparison: Attributes<'_>, bits: u32) -> Option<(ipnet::IpNet, bool)> {
    let (value, mut octets) = (comparison.nested(3).get(1)?, [0; 4]);
    octets.get_mut(..value.len())?.copy_from_slice(value);
    let range = Ipv4Net::new(Ipv4Addr::from(octets), bits as u8).ok()?;
    // 0 is "equal", and 1 "not equal".
    let operation = number(comparison, 2).filter(|it| *it <= 1)?;
    Some((range.into(), operation == 1))
}
