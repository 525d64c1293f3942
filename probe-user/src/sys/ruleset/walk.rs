//! Follows a packet through the rules. Where a test cannot be decided it follows both ways, so a Service
//! gives an ending for each of its endpoints.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use super::nftables::{self, Element};
use super::rule::{Action, Bytes, Field, Lookup, NewMark, Rule, Test};
use super::{BaseChain, Packet, Table, too_many};
use crate::base::net::address_from;

/// nf_tables allows 16. iptables-legacy has no limit, but refuses loops.
const MAX_DEPTH: usize = 32;
const MAX_STEPS: usize = 1_000_000;
const MAX_ENDINGS: usize = 8192;

/// What one base chain may do with the packet.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub fate: Fate,
    pub certainty: Certainty,
    /// The rules that jumped, and last the rule or the policy that decided.
    pub way: Vec<Place>,
    /// The packet's mark by then, if it is known.
    pub mark: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Accepted,
    Dropped,
    Rejected,
    Queued,
    Translated(SocketAddr),
    Redirected,
    Masqueraded,
    /// Accepted, and kept from conntrack.
    Untracked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    Certain,
    /// Some connections end so, and others do not.
    ByChance,
    /// It depends on something that is not known of the packet.
    DependsOn(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub chain: String,
    /// The rule's number, from 1. `None` for the chain's policy.
    pub position: Option<usize>,
    /// That of the map's element, if a map decided and the element has one.
    pub comment: Option<Box<str>>,
    pub packets: Option<u64>,
    /// False for a policy, and for a rule that takes every packet.
    pub has_tests: bool,
}

/// One way that the packet may have come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Branch {
    certainty: Certainty,
    mark: Option<u32>,
    is_untracked: bool,
}

type Branches = BTreeSet<Branch>;

struct Walk<'a> {
    table: &'a Table,
    packet: &'a Packet,
    way: Vec<Place>,
    endings: Vec<Ending>,
    steps: usize,
}

/// Where the packet goes after a rule that does not end it.
#[derive(Default)]
struct Onward {
    next_rule: Branches,
    calling_chain: Branches,
}

impl Table {
    /// Every way in which `packet` may leave `base`, in the order of the rules.
    pub fn follow(&self, base: &BaseChain, packet: &Packet) -> io::Result<Vec<Ending>> {
        let mut walk = Walk {
            table: self,
            packet,
            way: Vec::new(),
            endings: Vec::new(),
            steps: 0,
        };
        let start = Branch {
            certainty: Certainty::Certain,
            mark: packet.mark,
            is_untracked: false,
        };
        let left = walk.chain(&base.name, start)?;
        walk.way.push(Place {
            chain: base.name.clone(),
            position: None,
            comment: None,
            packets: base.policy_packets,
            has_tests: false,
        });
        let fate = if base.drops_by_policy {
            Fate::Dropped
        } else {
            Fate::Accepted
        };
        left.into_iter().try_for_each(|it| walk.end(fate, it))?;
        Ok(walk.endings)
    }
}

impl Branch {
    fn at_best(self, certainty: Certainty) -> Self {
        Self {
            certainty: self.certainty.max(certainty),
            ..self
        }
    }
}

impl Walk<'_> {
    /// Returns the branches that come back from the chain.
    fn chain(&mut self, name: &str, start: Branch) -> io::Result<Branches> {
        if self.way.len() > MAX_DEPTH {
            return Err(too_many(MAX_DEPTH, "chains that jump to each other"));
        }
        let mut onward = Onward::default();
        onward.next_rule.insert(start);
        for (rule, position) in self.table.rules(name)?.iter().zip(1..) {
            for branch in std::mem::take(&mut onward.next_rule) {
                self.steps += 1;
                if self.steps > MAX_STEPS {
                    return Err(too_many(MAX_STEPS, "steps for one packet"));
                }
                let Some(certainty) = self.matches(rule, branch)? else {
                    onward.next_rule.insert(branch);
                    continue;
                };
                self.way.push(Place {
                    chain: name.into(),
                    position: Some(position),
                    comment: rule.comment.clone(),
                    packets: rule.packets,
                    has_tests: !rule.tests.is_empty(),
                });
                self.apply(rule, certainty, branch, &mut onward)?;
                self.way.pop();
            }
        }
        onward.calling_chain.append(&mut onward.next_rule);
        Ok(onward.calling_chain)
    }

    /// A rule that may or may not match leaves no doubt behind, unless it can end the packet.
    fn apply(
        &mut self,
        rule: &Rule,
        certainty: Certainty,
        branch: Branch,
        onward: &mut Onward,
    ) -> io::Result<()> {
        let mark = match rule.new_mark {
            None => branch.mark,
            Some(NewMark::Changed { kept, flipped }) => branch.mark.map(|it| it & kept ^ flipped),
            Some(NewMark::Unknown) => None,
        };
        let (taken, endings) = (
            Branch {
                mark,
                ..branch.at_best(certainty)
            },
            self.endings.len(),
        );
        let mut after = Onward::default();
        self.act(rule.action.as_ref(), taken, &mut after)?;
        if certainty != Certainty::Certain {
            if self.endings.len() == endings && after.calling_chain.is_empty() {
                let ways = std::mem::take(&mut after.next_rule);
                after.next_rule.insert(Branch {
                    mark: branch
                        .mark
                        .filter(|_| ways.iter().all(|it| it.mark == branch.mark)),
                    ..branch
                });
                after.next_rule.extend(
                    ways.into_iter()
                        .filter(|it| it.is_untracked && !branch.is_untracked),
                );
            } else {
                after.next_rule.insert(branch.at_best(certainty));
            }
        }
        onward.next_rule.append(&mut after.next_rule);
        onward.calling_chain.append(&mut after.calling_chain);
        Ok(())
    }

    fn act(
        &mut self,
        action: Option<&Action>,
        branch: Branch,
        onward: &mut Onward,
    ) -> io::Result<()> {
        let destination = self.packet.destination;
        match action {
            None => _ = onward.next_rule.insert(branch),
            Some(Action::Untrack) => {
                _ = onward.next_rule.insert(Branch {
                    is_untracked: true,
                    ..branch
                })
            }
            Some(Action::Return) => _ = onward.calling_chain.insert(branch),
            Some(Action::Jump(chain)) => onward.next_rule.extend(self.chain(chain, branch)?),
            Some(Action::Goto(chain)) => onward.calling_chain.extend(self.chain(chain, branch)?),
            Some(Action::Accept) => self.end(Fate::Accepted, branch)?,
            Some(Action::Drop) => self.end(Fate::Dropped, branch)?,
            Some(Action::Reject) => self.end(Fate::Rejected, branch)?,
            Some(Action::Queue) => self.end(Fate::Queued, branch)?,
            Some(Action::Redirect) => self.end(Fate::Redirected, branch)?,
            Some(Action::Masquerade) => self.end(Fate::Masqueraded, branch)?,
            Some(Action::Translate(address, port)) => {
                let to = (
                    address.unwrap_or(destination.ip()),
                    port.unwrap_or(destination.port()),
                );
                self.end(Fate::Translated(to.into()), branch)?;
            }
            Some(Action::VerdictFrom(map)) => {
                for (element, branch) in self.choose(map, branch, onward)? {
                    if let Some(place) = self.way.last_mut() {
                        (place.comment, place.has_tests) = (element.comment, true);
                    }
                    self.act(element.verdict.as_ref(), branch, onward)?;
                }
            }
            Some(Action::TranslateFrom(map, port)) => {
                for (Element { value, .. }, branch) in self.choose(map, branch, onward)? {
                    let (address, rest) =
                        value.split_at(value.len().min(if destination.is_ipv6() { 16 } else { 4 }));
                    let port = rest
                        .first_chunk()
                        .map(|it| u16::from_be_bytes(*it))
                        .or(*port);
                    self.act(
                        Some(&Action::Translate(address_from(address), port)),
                        branch,
                        onward,
                    )?;
                }
            }
        }
        Ok(())
    }

    /// The elements of `map` that may decide. A packet for which there is none goes on.
    fn choose(
        &self,
        map: &Lookup,
        branch: Branch,
        onward: &mut Onward,
    ) -> io::Result<Vec<(Element, Branch)>> {
        let key = self.key(map, branch);
        let elements = nftables::elements(&self.table.name, &map.set, key.as_deref().ok())?;
        let certainty = match key {
            Err(Certainty::ByChance) if elements.len() == 1 => Certainty::Certain,
            key => key.err().unwrap_or(Certainty::Certain),
        };
        if elements.is_empty() {
            onward.next_rule.insert(branch);
        } else if matches!(certainty, Certainty::DependsOn(_)) {
            onward.next_rule.insert(branch.at_best(certainty));
        }
        Ok(Vec::from_iter(
            elements
                .into_iter()
                .map(|it| (it, branch.at_best(certainty))),
        ))
    }

    /// Each part of a key of several parts fills whole 32-bit words.
    fn key(&self, lookup: &Lookup, branch: Branch) -> Result<Bytes, Certainty> {
        let mut key = Bytes::new();
        for operand in &lookup.key {
            key.extend(
                self.packet
                    .value_of(operand, branch.mark)
                    .ok_or(doubt(operand.field))?,
            );
            if lookup.key.len() > 1 {
                key.resize(key.len().next_multiple_of(4), 0);
            }
        }
        Ok(key)
    }

    /// `None` if the packet does not match.
    fn matches(&self, rule: &Rule, branch: Branch) -> io::Result<Option<Certainty>> {
        let mut certainty = Certainty::Certain;
        for test in &rule.tests {
            let (outcome, is_negated) = match test {
                Test::Within {
                    operand,
                    ranges,
                    is_negated,
                } => {
                    let is_within = |value: Bytes| {
                        let start = |end: &Bytes| &value[..end.len().min(value.len())];
                        (ranges.iter())
                            .any(|[low, high]| &low[..] <= start(low) && start(high) <= &high[..])
                    };
                    let value = self.packet.value_of(operand, branch.mark);
                    (value.map(is_within).ok_or(doubt(operand.field)), is_negated)
                }
                Test::InSet { lookup, is_negated } => match self.key(lookup, branch) {
                    Ok(key) => {
                        let found = nftables::elements(&self.table.name, &lookup.set, Some(&key))?;
                        (Ok(!found.is_empty()), is_negated)
                    }
                    Err(doubt) => (Err(doubt), is_negated),
                },
            };
            match outcome {
                Ok(holds) if holds == *is_negated => return Ok(None),
                Ok(_) => {}
                Err(doubt) => certainty = certainty.max(doubt),
            }
        }
        Ok(Some(certainty))
    }

    fn end(&mut self, fate: Fate, branch: Branch) -> io::Result<()> {
        if self.endings.len() == MAX_ENDINGS {
            return Err(too_many(MAX_ENDINGS, "endings for one packet"));
        }
        self.endings.push(Ending {
            fate: if fate == Fate::Accepted && branch.is_untracked {
                Fate::Untracked
            } else {
                fate
            },
            certainty: branch.certainty,
            way: self.way.clone(),
            mark: branch.mark,
        });
        Ok(())
    }
}

fn doubt(field: Field) -> Certainty {
    match field {
        Field::Chance => Certainty::ByChance,
        Field::Other(name) => Certainty::DependsOn(name),
        Field::InputName | Field::OutputName => Certainty::DependsOn("a device"),
        Field::Mark => Certainty::DependsOn("the mark"),
        _ => Certainty::DependsOn("the packet's header"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Family, Hook, TableName};
    use super::*;

    fn rule(tests: &[Test], action: Action) -> Rule {
        Rule {
            tests: tests.into(),
            action: Some(action),
            ..Rule::default()
        }
    }

    fn to_port(port: u16) -> Test {
        Test::equal(Field::Transport(2, 2), &port.to_be_bytes(), false)
    }

    fn fates(chains: Vec<(&str, Vec<Rule>)>, port: u16) -> io::Result<Vec<(Fate, Certainty)>> {
        let name = TableName {
            is_legacy: false,
            family: Family::Ip,
            name: "nat".into(),
        };
        let table = Table::new(name, Vec::new(), None);
        (table.chains.borrow_mut()).extend(
            chains
                .into_iter()
                .map(|(name, it)| (name.into(), it.into())),
        );
        let base = BaseChain {
            name: "base".into(),
            hook: Hook::Prerouting,
            priority: 0,
            translates: true,
            drops_by_policy: false,
            policy_packets: None,
        };
        let packet = Packet::new(6, ([10, 0, 0, 1], 0).into(), ([10, 96, 0, 1], port).into());
        let endings = table.follow(&base, &packet)?.into_iter();
        Ok(endings.map(|it| (it.fate, it.certainty)).collect())
    }

    #[test]
    fn a_service_ends_at_each_of_its_endpoints_and_another_port_at_the_policy() {
        let endpoint = |last| Action::Translate(Some([10, 1, 0, last].into()), Some(8080));
        let chains = || {
            let balancer = vec![
                rule(&[Test::of(Field::Chance)], endpoint(1)),
                rule(&[], endpoint(2)),
            ];
            vec![
                (
                    "base",
                    vec![rule(&[to_port(80)], Action::Jump("web".into()))],
                ),
                ("web", balancer),
            ]
        };
        let at = |last| {
            (
                Fate::Translated(([10, 1, 0, last], 8080).into()),
                Certainty::ByChance,
            )
        };
        assert_eq!(fates(chains(), 80).unwrap(), [at(1), at(2)]);
        assert_eq!(
            fates(chains(), 81).unwrap(),
            [(Fate::Accepted, Certainty::Certain)]
        );
    }

    #[test]
    fn an_unknown_test_leaves_doubt_only_if_its_rule_can_end_the_packet() {
        let unknown = [Test::of(Field::Other("a set"))];
        let marks = Rule {
            new_mark: Some(NewMark::Changed {
                kept: !0,
                flipped: 1,
            }),
            ..Rule::default()
        };
        let base = |first| vec![rule(&unknown, first), rule(&[], Action::Drop)];
        let harmless = vec![
            ("base", base(Action::Jump("mark".into()))),
            ("mark", vec![marks]),
        ];
        assert_eq!(
            fates(harmless, 80).unwrap(),
            [(Fate::Dropped, Certainty::Certain)]
        );
        let doubt = Certainty::DependsOn("a set");
        assert_eq!(
            fates(vec![("base", base(Action::Accept))], 80).unwrap(),
            [(Fate::Accepted, doubt), (Fate::Dropped, doubt)]
        );
    }

    #[test]
    fn a_goto_does_not_come_back_and_a_loop_is_refused() {
        let base = vec![
            rule(&[], Action::Goto("empty".into())),
            rule(&[], Action::Drop),
        ];
        let chains = vec![("base", base), ("empty", Vec::new())];
        assert_eq!(
            fates(chains, 80).unwrap(),
            [(Fate::Accepted, Certainty::Certain)]
        );
        let endless = vec![("base", vec![rule(&[], Action::Jump("base".into()))])];
        assert!(fates(endless, 80).is_err());
    }
}
