//! Sorts claims into faults. A node's findings about itself come first, and absorb what other nodes
//! see of the same fault. The remaining claims are judged by who has lost whom.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::claim::{Claim, Fault, Shape, distinct, grouped};
use super::member::{NodeId, Presence};
use super::{Fleet, graph, grouping, services};
use crate::contract::report::Effect;

pub struct Blame<'a> {
    pub faults: Vec<Fault<'a>>,
    /// Claims about hosts that have left the cluster.
    pub leftovers: Vec<Claim<'a>>,
}

struct Ledger<'a> {
    fleet: &'a Fleet,
    faults: Vec<Fault<'a>>,
    /// For each node, the indexes of its faults that can make it unreachable.
    blocking: HashMap<NodeId, Vec<usize>>,
    /// For a node and a peer, the index of the fault by which the node explains losing that peer.
    of_path: HashMap<(NodeId, NodeId), usize>,
    /// The nodes that report a silent tunnel, which proves that their device and entries exist. Sorted.
    with_tables: Vec<NodeId>,
    /// Claims of a lost peer that nothing accounts for yet.
    losses: Vec<Claim<'a>>,
    /// How many nodes would report a lost peer.
    watchers: usize,
}

pub fn blame<'a>(fleet: &'a Fleet, mut claims: Vec<Claim<'a>>) -> Blame<'a> {
    let finds_silence = claims.iter().filter(|it| it.effect() == Effect::PodsSilent);
    let with_tables = distinct(finds_silence.map(|it| it.by));
    let mut take =
        |test: fn(Claim<'_>) -> bool| Vec::from_iter(claims.extract_if(.., |it| test(*it)));
    let shared = take(|it| it.effect() == Effect::Shared);
    let isolated = take(|it| it.loses_everyone());
    let of_services = take(services::is_about_one);
    let own = take(|it| !it.names_a_peer());
    let of_tables = take(|it| it.is_local());
    let mut ledger = Ledger {
        fleet,
        faults: Vec::new(),
        blocking: HashMap::new(),
        of_path: HashMap::new(),
        with_tables,
        losses: claims,
        watchers: fleet.watchers(),
    };
    ledger.add_own(own);
    ledger.add_local_losses(of_tables);
    ledger.explain_losses();
    ledger.add_isolated(isolated);
    let leftovers = ledger.take_leftovers();

    let mut faults = std::mem::take(&mut ledger.faults);
    for (_, mut losses) in grouped(std::mem::take(&mut ledger.losses), |it| it.effect().loss()) {
        faults.extend(ledger.take_dead_nodes(&mut losses));
        faults.extend(graph::faults(fleet.members.len(), losses));
    }
    services::add(fleet, &mut faults, of_services);
    let mut faults = grouping::group(fleet, faults);
    services::add_shared(fleet, &mut faults, shared);
    Blame { faults, leftovers }
}

impl<'a> Ledger<'a> {
    fn add_own(&mut self, claims: Vec<Claim<'a>>) {
        for ((node, ..), alike) in
            grouped(claims, |it| (it.by, &it.class().check, &it.class().cause))
        {
            let root = alike[0];
            if root.cuts_off() {
                let blocking = self.blocking.entry(node).or_default();
                // Routing comes first, and is the better reason for a lost peer.
                blocking.push(self.faults.len());
            }
            self.faults.push(Fault {
                claims: alike,
                ..Fault::own(root)
            });
        }
    }

    /// The fault of `node` that accounts for what was `seen` of it.
    fn reason_on(&self, node: NodeId, seen: Effect) -> Option<usize> {
        let mut faults = self.blocking.get(&node)?.iter().copied();
        // A node goes on working when its agent ends, as long as the tables stay.
        let needs_no_agent =
            seen == Effect::PodsSilent && self.with_tables.binary_search(&node).is_ok();
        faults.find(|at| match self.faults[*at].root.effect() {
            Effect::NoAgent if needs_no_agent => false,
            effect => effect.explains(seen),
        })
    }

    /// A node that blames itself for a lost peer is believed. Missing entries are the exception: if
    /// most nodes lack the same one, or both ends lack each other's, the peer never announced it.
    fn add_local_losses(&mut self, claims: Vec<Claim<'a>>) {
        let lacking = || claims.iter().filter(|it| it.effect() == Effect::LacksEntry);
        let lackers = HashSet::<NodeId>::from_iter(lacking().map(|it| it.by));
        let mut lacked = HashMap::<NodeId, usize>::new();
        for claim in lacking() {
            *lacked.entry(claim.about).or_default() += 1;
        }
        let mut own = BTreeMap::new();
        for &claim in &claims {
            if claim.effect() == Effect::LacksEntry {
                let count = lacked[&claim.about];
                let is_mutual = lackers.contains(&claim.about) && lacked.contains_key(&claim.by);
                let has_no_agent =
                    self.reason_on(claim.about, Effect::LacksEntry)
                        .is_some_and(|at| {
                            matches!(
                                self.faults[at].root.effect(),
                                Effect::NoAgent | Effect::LacksEntry
                            )
                        });
                let is_usual = count >= 2 && count * 2 > self.watchers;
                if is_usual || is_mutual || has_no_agent || self.fleet[claim.about].is_down() {
                    self.losses.push(claim);
                    continue;
                }
            }
            let at = *own
                .entry((claim.by, &claim.class().cause))
                .or_insert_with(|| {
                    self.faults.push(Fault {
                        claims: Vec::new(),
                        ..Fault::own(claim)
                    });
                    self.faults.len() - 1
                });
            self.faults[at].claims.push(claim);
            self.of_path.insert((claim.by, claim.about), at);
        }
    }

    fn explain_losses(&mut self) {
        let local_faults = HashMap::<NodeId, usize>::from_iter(
            BTreeMap::from_iter(self.of_path.iter().map(|((by, _), at)| (*at, *by)))
                .into_iter()
                .map(|(at, by)| (by, at)),
        );
        let reporting_losses = HashSet::<NodeId>::from_iter(self.losses.iter().map(|it| it.by));
        let mut losses = std::mem::take(&mut self.losses);
        losses.retain(|&claim| {
            let (seen, root) = (claim.effect(), |at: usize| self.faults[at].root);
            let from_the_other_end = || {
                let at = self.of_path.get(&(claim.about, claim.by)).copied();
                at.filter(|at| root(*at).effect().explains(seen))
            };
            // A node reports its own fault only for peers whose packets it has seen, so it may
            // have lost this one for the same reason.
            let like_the_other_ends = || {
                let at = *local_faults.get(&claim.about)?;
                let fits =
                    root(at).effect().explains(seen) && claim.began_with(root(at).finding.since);
                (fits && seen != Effect::HostSilent && !reporting_losses.contains(&claim.about))
                    .then_some(at)
            };
            let by_its_own_fault = || {
                let at = self
                    .reason_on(claim.by, seen)
                    .filter(|_| seen != Effect::HostSilent);
                at.filter(|at| root(*at).is_routing() && root(*at).class().has_failed)
            };
            let reason = (self.reason_on(claim.about, seen))
                .or_else(from_the_other_end)
                .or_else(like_the_other_ends)
                .or_else(by_its_own_fault);
            reason
                .map(|at| self.faults[at].claims.push(claim))
                .is_none()
        });
        self.losses = losses;
    }

    /// A node that has lost every peer is at fault, unless each of those has a reason of its own.
    fn add_isolated(&mut self, claims: Vec<Claim<'a>>) {
        let fleet = self.fleet;
        let isolated = grouped(claims, |it| it.by);
        let fits = |claim: &mut Claim<'_>| {
            let mut own = isolated.get(&claim.about).into_iter().flatten();
            own.any(|it| it.effect().explains(claim.effect()))
        };
        let mut inbound = grouped(self.losses.extract_if(.., fits), |it| it.about);
        let mut known_to = HashMap::<NodeId, Vec<usize>>::new();
        for ((_, about), at) in &self.of_path {
            known_to.entry(*about).or_default().push(*at);
        }
        let expected = Vec::from_iter(fleet.expected());

        for (node, mut own) in isolated {
            let seen = own[0].effect();
            if let Some(of_others) = inbound.remove(&node) {
                own.extend(of_others);
            } else if let Some(at) = self.reason_on(node, seen) {
                self.faults[at].claims.extend(own);
                continue;
            } else {
                let knowing = known_to.get(&node).map_or(&[][..], |it| it);
                let reason = |peer: NodeId| {
                    self.reason_on(peer, seen)
                        .or(self.of_path.get(&(peer, node)).copied())
                };
                let is_down = |peer: NodeId| seen == Effect::HostSilent && fleet[peer].is_down();
                let mut peers = expected.iter().copied().filter(|peer| *peer != node);
                let has_all =
                    fleet[node].report().and_then(|it| it.peers).unwrap_or(1) < expected.len();
                let is_victim =
                    has_all && peers.clone().all(|it| reason(it).is_some() || is_down(it));
                if is_victim || knowing.len() >= 2 {
                    let mut reasons = Vec::from_iter(peers.clone().filter_map(reason));
                    let down =
                        Vec::from_iter(peers.by_ref().filter(|it| is_victim && is_down(*it)));
                    reasons.dedup();
                    for at in reasons {
                        self.faults[at].claims.extend(&own);
                    }
                    self.losses
                        .extend(down.into_iter().map(|about| Claim { about, ..own[0] }));
                    continue;
                }
            }
            self.faults
                .push(Fault::seen(Shape::CutOff, vec![node], own));
        }
    }

    /// Peers may keep their routes to a node long after it was removed.
    fn take_leftovers(&mut self) -> Vec<Claim<'a>> {
        let (fleet, is_certain) = (self.fleet, self.fleet.knows_every_address());
        let has_left = |claim: &mut Claim<'_>| {
            let is_stranger = matches!(fleet[claim.about].presence, Presence::Stranger);
            is_certain && is_stranger && claim.effect() == Effect::HostSilent
        };
        self.losses.extract_if(.., has_left).collect()
    }

    /// Takes out the nodes that are down: enough others have lost them, and they report no loss.
    fn take_dead_nodes(&self, losses: &mut Vec<Claim<'a>>) -> Vec<Fault<'a>> {
        let fleet = self.fleet;
        let reporting_losses = HashSet::<NodeId>::from_iter(losses.iter().map(|it| it.by));
        // A split has half a million claims, so they are grouped where they lie.
        losses.sort_by_key(|it| it.about);
        let by_node = losses.chunk_by(|a, b| a.about == b.about);
        let running = (by_node.clone())
            .map(|claims| (claims[0].about, claims[0].effect(), claims.len()))
            .filter(|(node, ..)| reporting_losses.contains(node));
        let running = Vec::from_iter(running);
        let enough = fleet.many().min(self.watchers);

        let mut faults = Vec::new();
        for claims in by_node {
            let node = claims[0].about;
            let (seen, accusers) = (claims[0].effect(), distinct(claims.iter().map(|it| it.by)));
            let is_quiet = match fleet[node].report() {
                None => true,
                Some(_) => seen == Effect::HostSilent && !reporting_losses.contains(&node),
            };
            // If a running node is lost in the same way and still reaches this one, the two are on
            // the same side of a split.
            let is_on_its_side = |&(other, effect, count): &(NodeId, Effect, usize)| {
                effect == seen
                    && count * 2 >= claims.len()
                    && accusers.binary_search(&other).is_err()
            };
            let is_believed = accusers.len() >= enough || fleet[node].is_down();
            if is_quiet && is_believed && !running.iter().any(is_on_its_side) {
                faults.push(Fault::seen(Shape::Down, vec![node], claims.to_vec()));
            }
        }
        let dead = distinct(faults.iter().map(|it| it.root.about));
        losses.retain(|it| dead.binary_search(&it.about).is_err());
        faults
    }
}
