//! Reads netfilter's rules, from nf_tables and from iptables-legacy, and never changes them. Only
//! chains that packets can reach from a hook are read, which leaves out the thousands of Service
//! chains.

mod legacy;
mod nftables;

use std::collections::{BTreeSet, VecDeque};
use std::io;

use ipnet::IpNet;

use crate::checks::routing::state::{
    Effect, FirewallRule, FirewallTable, Hook, MAX_FIREWALL_RULES, Nat,
};

/// The most chains in one reading.
const MAX_CHAINS: usize = 4096;
const MAX_RULES_IN_A_CHAIN: usize = 65_536;
/// A rule that accepts ports is kept only while a reading has fewer such rules than this.
const MAX_PORT_RULES: usize = 64;
/// kube-proxy has this chain in every mode but nftables, where it has a table of its own.
const SERVICES_CHAIN: &str = "KUBE-SERVICES";
const SERVICES_TABLE: &str = "kube-proxy";

/// The chains that mark a packet for masquerading.
const MARKING_CHAINS: [&str; 2] = ["KUBE-MARK-MASQ", "mark-for-masquerade"];

/// Where kube-proxy may mark a Service's packets, depending on its mode and release. The chain of
/// one Service is tried first, since it is short.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ServiceChain {
    OfOne,
    OfAll,
}

impl ServiceChain {
    fn named(table: &str, chain: &str) -> Option<Self> {
        match (table, chain) {
            ("nat", SERVICES_CHAIN) | (SERVICES_TABLE, "services") => Some(Self::OfAll),
            ("nat", _) if chain.starts_with("KUBE-SVC-") => Some(Self::OfOne),
            (SERVICES_TABLE, _) if chain.starts_with("service-") => Some(Self::OfOne),
            _ => None,
        }
    }
}

/// Whether the first of these rules that marks packets does so for any source. `None` if none marks.
fn marks_every_source(rules: &[ParsedRule]) -> Option<bool> {
    let marks = |rule: &&ParsedRule| {
        rule.tests_mark || (rule.jumps.iter()).any(|it| MARKING_CHAINS.contains(&it.as_str()))
    };
    Some(rules.iter().find(marks)?.source.is_none())
}

/// A chain that packets enter from a hook.
struct BaseChain {
    table: FirewallTable,
    name: String,
    hook: Hook,
    drops_by_policy: bool,
    policy_packets: Option<u64>,
}

#[derive(Clone, Default)]
struct ParsedRule {
    effect: Option<Effect>,
    /// The chains that the rule may jump to.
    jumps: Vec<String>,
    packets: Option<u64>,
    source: Option<(IpNet, bool)>,
    tests_mark: bool,
}

/// Changes whenever a rule does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Generation(Option<u32>, Option<legacy::Fingerprint>);

pub fn nat_generation() -> io::Result<Generation> {
    Ok(Generation(
        nftables::generation()?,
        legacy::nat_fingerprint()?,
    ))
}

/// The rules that drop or queue packets, except rules whose counter is 0, and the first rules that
/// accept forwarded packets by port.
pub fn dropping_rules() -> io::Result<Vec<FirewallRule>> {
    let wanted = |base: &&BaseChain| base.hook != Hook::Postrouting && base.table.name != "nat";
    let mut walk = Walk::default();
    let chains = nftables::Chains::list()?;
    for base in chains.bases.iter().filter(wanted) {
        walk.from(base, |chain| chains.rules(&base.table, chain))?;
    }
    for table in legacy::tables("filter")? {
        for base in table.bases.iter().filter(wanted) {
            walk.from(base, |chain| Ok(table.rules(chain)))?;
        }
    }
    walk.found.retain(|rule| rule.effect != Effect::Masquerade);
    Ok(walk.found)
}

pub fn nat() -> io::Result<Nat> {
    let wanted = |base: &&BaseChain| base.hook == Hook::Postrouting && base.table.family != "ip6";
    let mut walk = Walk::default();
    let chains = nftables::Chains::list()?;
    let (mut has_services, mut marks_all) = (!chains.of_services.is_empty(), None);
    for (table, chain) in chains.of_services.values() {
        if marks_all.is_none() {
            marks_all = marks_every_source(&chains.rules(table, chain)?);
        }
    }
    for base in chains.bases.iter().filter(wanted) {
        walk.from(base, |chain| chains.rules(&base.table, chain))?;
    }
    for table in legacy::tables("nat")? {
        let of_services = table.chains_of_services();
        has_services |= !of_services.is_empty();
        marks_all = marks_all.or_else(|| of_services.into_values().find_map(marks_every_source));
        for base in table.bases.iter().filter(wanted) {
            walk.from(base, |chain| Ok(table.rules(chain)))?;
        }
    }
    walk.found.retain(|rule| rule.effect == Effect::Masquerade);
    // The counters would make every reading differ from the last.
    walk.found.iter_mut().for_each(|rule| rule.packets = None);
    Ok(Nat {
        masquerades: walk.found,
        has_services,
        marks_every_source: marks_all == Some(true),
    })
}

#[derive(Default)]
struct Walk {
    /// Base chains come first. Each chain is listed from its end, where its catch-all rule is.
    found: Vec<FirewallRule>,
    chains_read: usize,
    port_rules: usize,
}

impl Walk {
    fn from(
        &mut self,
        base: &BaseChain,
        rules_of: impl Fn(&str) -> io::Result<Vec<ParsedRule>>,
    ) -> io::Result<()> {
        if base.drops_by_policy {
            let policy = ParsedRule {
                effect: Some(Effect::Drop),
                packets: base.policy_packets,
                ..ParsedRule::default()
            };
            self.keep(base, &base.name, None, &policy)?;
        }
        let (mut left, mut known) = (VecDeque::from([base.name.clone()]), BTreeSet::new());
        while let Some(chain) = left.pop_front() {
            self.chains_read += 1;
            if self.chains_read > MAX_CHAINS {
                return Err(too_many(MAX_CHAINS, "chains"));
            }
            for (at, rule) in rules_of(&chain)?.iter().enumerate().rev() {
                self.keep(base, &chain, Some(at + 1), rule)?;
                left.extend(
                    rule.jumps
                        .iter()
                        .filter(|it| known.insert((*it).clone()))
                        .cloned(),
                );
            }
        }
        Ok(())
    }

    fn keep(
        &mut self,
        base: &BaseChain,
        chain: &str,
        position: Option<usize>,
        rule: &ParsedRule,
    ) -> io::Result<()> {
        let is_wanted = |effect: &Effect| match effect {
            Effect::Masquerade => true,
            Effect::Drop | Effect::Queue => rule.packets != Some(0),
            Effect::AcceptPorts => base.hook == Hook::Forward && self.port_rules < MAX_PORT_RULES,
        };
        let Some(effect) = rule.effect.filter(is_wanted) else {
            return Ok(());
        };
        self.port_rules += usize::from(effect == Effect::AcceptPorts);
        if self.found.len() == MAX_FIREWALL_RULES {
            return Err(too_many(
                MAX_FIREWALL_RULES,
                "rules that drop or masquerade",
            ));
        }
        self.found.push(FirewallRule {
            hook: base.hook,
            table: FirewallTable {
                name: shown(&base.table.name),
                ..base.table.clone()
            },
            chain: shown(chain),
            position,
            effect,
            packets: rule.packets,
            source: rule.source,
            tests_mark: rule.tests_mark,
        });
        Ok(())
    }
}

fn shown(name: &str) -> String {
    crate::base::text::printable(name, 256)
}

fn too_many(limit: usize, what: &str) -> io::Error {
    io::Error::other(format!("it has more than {limit} {what}"))
}

/// Maps the kernel's hook number. Few rules drop before routing, so PREROUTING is not read.
fn hook(number: u32) -> Option<Hook> {
    match number {
        1 => Some(Hook::Input),
        2 => Some(Hook::Forward),
        3 => Some(Hook::Output),
        4 => Some(Hook::Postrouting),
        _ => None,
    }
}

/// The effect of an iptables target. nf_tables runs these targets too.
fn effect_of_target(name: &[u8]) -> Option<Effect> {
    match name {
        b"REJECT" => Some(Effect::Drop),
        b"NFQUEUE" => Some(Effect::Queue),
        b"MASQUERADE" | b"SNAT" => Some(Effect::Masquerade),
        _ => None,
    }
}

/// Whether an iptables match tests ports. `-p tcp` alone adds no match.
fn is_port_match(name: &[u8]) -> bool {
    matches!(name, b"tcp" | b"udp" | b"multiport")
}
