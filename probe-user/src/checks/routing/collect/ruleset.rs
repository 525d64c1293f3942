//! Finds the rules that drop or masquerade. Only chains that packets can reach from a hook are read,
//! which leaves out the thousands of Service chains.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};

use crate::base::text::printable;
use crate::checks::routing::state::{
    Effect, FirewallRule, FirewallTable, Hook, MAX_FIREWALL_RULES, Nat,
};
use crate::sys::ruleset::{
    self, Action, BaseChain, Family, Field, Rule, Ruleset, Table, Test, too_many,
};

/// The most chains in one reading.
const MAX_CHAINS: usize = 4096;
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
fn marks_every_source(rules: &[Rule]) -> Option<bool> {
    let marks = |rule: &&Rule| {
        matches!(&rule.action, Some(Action::Jump(to)) if MARKING_CHAINS.contains(&&**to))
            || rule.new_mark.is_some()
            || rule.reads(|it| it == Field::Mark)
    };
    Some(source(rules.iter().find(marks)?).is_none())
}

/// The rules that drop or queue packets, except rules whose counter is 0, and the first rules that
/// accept forwarded packets by port.
pub fn dropping_rules() -> io::Result<Vec<FirewallRule>> {
    let ruleset = Ruleset::read(|it| !["nat", SERVICES_TABLE].contains(&it), |_, _| ())?;
    let mut walk = Walk::default();
    for table in &ruleset.tables {
        walk.through(table, &[Hook::Input, Hook::Forward, Hook::Output])?;
    }
    walk.found.retain(|rule| rule.effect != Effect::Masquerade);
    Ok(walk.found)
}

pub fn nat() -> io::Result<Nat> {
    let mut of_services = BTreeMap::new();
    let ruleset = Ruleset::read(
        |it| !["filter", "raw", "mangle"].contains(&it),
        |table, chain| {
            if let Some(kind) = ServiceChain::named(&table.name, chain) {
                (of_services.entry((table.clone(), kind))).or_insert_with(|| chain.to_owned());
            }
        },
    )?;
    let (mut walk, mut marks_all) = (Walk::default(), None);
    for table in &ruleset.tables {
        for (_, chain) in of_services.iter().filter(|((it, _), _)| *it == table.name) {
            if marks_all.is_none() {
                marks_all = marks_every_source(&table.rules(chain)?);
            }
        }
        if table.name.family != Family::Ip6 && table.name.name != SERVICES_TABLE {
            walk.through(table, &[Hook::Postrouting])?;
        }
    }
    walk.found.retain(|rule| rule.effect == Effect::Masquerade);
    // The counters would make every reading differ from the last.
    walk.found.iter_mut().for_each(|rule| rule.packets = None);
    Ok(Nat {
        masquerades: walk.found,
        has_services: !of_services.is_empty(),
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
    fn through(&mut self, table: &Table, hooks: &[Hook]) -> io::Result<()> {
        for base in &table.bases {
            if let Some(hook) = hook(base.hook).filter(|it| hooks.contains(it)) {
                self.from(table, base, hook)?;
            }
        }
        Ok(())
    }

    fn from(&mut self, table: &Table, base: &BaseChain, hook: Hook) -> io::Result<()> {
        if base.drops_by_policy {
            let policy = Rule {
                action: Some(Action::Drop),
                packets: base.policy_packets,
                ..Rule::default()
            };
            self.keep(table, hook, &base.name, None, &policy)?;
        }
        let (mut left, mut known) = (VecDeque::from([base.name.clone()]), BTreeSet::new());
        while let Some(chain) = left.pop_front() {
            self.chains_read += 1;
            if self.chains_read > MAX_CHAINS {
                return Err(too_many(MAX_CHAINS, "chains"));
            }
            for (at, rule) in table.rules(&chain)?.iter().enumerate().rev() {
                self.keep(table, hook, &chain, Some(at + 1), rule)?;
                let jumps = table.jumps_of(rule)?.into_iter();
                left.extend(jumps.filter(|it| known.insert(it.clone())));
            }
        }
        Ok(())
    }

    fn keep(
        &mut self,
        table: &Table,
        hook: Hook,
        chain: &str,
        position: Option<usize>,
        rule: &Rule,
    ) -> io::Result<()> {
        let is_wanted = |effect: &Effect| match effect {
            Effect::Masquerade => true,
            Effect::Drop | Effect::Queue => rule.packets != Some(0),
            Effect::AcceptPorts => hook == Hook::Forward && self.port_rules < MAX_PORT_RULES,
        };
        let Some(effect) = effect(rule).filter(is_wanted) else {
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
            hook,
            table: FirewallTable {
                family: table.name.family.to_string(),
                name: printable(&table.name.name, 256),
                is_legacy: table.name.is_legacy,
            },
            chain: printable(chain, 256),
            position,
            effect,
            packets: rule.packets,
            source: source(rule).filter(|_| table.name.family != Family::Ip6),
            tests_mark: rule.reads(|it| it == Field::Mark),
        });
        Ok(())
    }
}

/// Few rules drop before routing, so PREROUTING is not read.
fn hook(hook: ruleset::Hook) -> Option<Hook> {
    match hook {
        ruleset::Hook::Prerouting => None,
        ruleset::Hook::Input => Some(Hook::Input),
        ruleset::Hook::Forward => Some(Hook::Forward),
        ruleset::Hook::Output => Some(Hook::Output),
        ruleset::Hook::Postrouting => Some(Hook::Postrouting),
    }
}

fn effect(rule: &Rule) -> Option<Effect> {
    match rule.action.as_ref()? {
        Action::Drop | Action::Reject => Some(Effect::Drop),
        Action::Queue => Some(Effect::Queue),
        Action::Masquerade => Some(Effect::Masquerade),
        Action::Accept if rule.reads(|it| matches!(it, Field::Transport(0 | 2, _))) => {
            Some(Effect::AcceptPorts)
        }
        _ => None,
    }
}

/// The IPv4 range that the source address is compared with, and whether the comparison is negated.
fn source(rule: &Rule) -> Option<(IpNet, bool)> {
    let padded = |start: &[u8]| {
        Ipv4Addr::from(std::array::from_fn::<u8, 4, _>(|at| {
            start.get(at).copied().unwrap_or(0)
        }))
    };
    rule.tests.iter().find_map(|test| match test {
        Test::Within {
            operand,
            ranges,
            is_negated,
        } => {
            let (Field::Network(12, length @ ..=4), [[low, high]]) = (operand.field, &ranges[..])
            else {
                return None;
            };
            let mask = if operand.mask.is_empty() {
                &[0xff; 4][..length.into()]
            } else {
                &operand.mask
            };
            let range = Ipv4Net::with_netmask(padded(low), padded(mask)).ok()?;
            (low == high).then_some((range.into(), *is_negated))
        }
        Test::InSet { .. } => None,
    })
}
