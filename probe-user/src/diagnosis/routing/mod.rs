//! The rules of the `routing` check.
//!
//! A rule about a peer is a function in `entries` or `lost_packets`, listed in `overlay::PEER_RULES`.
//! A rule about the node is one in `node`. The table of causes decides between rules that both fit.

mod aggregate;
mod context;
mod entries;
mod fault;
mod lost_packets;
mod node;
mod overlay;
mod steps;
#[cfg(test)]
mod tests;
mod unknown_senders;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

pub(crate) use node::expected_device;
pub use steps::{path_test, row};

use super::{Assessment, Cause, Impact, Key, Symptom};
use crate::clock::Moment;
use crate::net::Ifindex;
use crate::observe::routing::{Observations, Overlay};
use crate::peers::Health;
use crate::text::plural;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub hold: Duration,
    /// Whether probes are sent.
    pub active: bool,
}

impl Policy {
    /// How long one round trip shows a peer to be healthy: longer than a sweep of probes takes.
    fn proof_lasts(self, overlay: &Overlay) -> Duration {
        let sweep = if self.active {
            overlay.paths.len() as u64
        } else {
            0
        };
        Duration::from_secs(300 + sweep)
    }
}

pub struct Diagnosis {
    pub assessment: Assessment,
    /// For each peer of each overlay, in the overlay's order.
    pub peers: BTreeMap<Ifindex, Vec<(Health, Option<Cause>)>>,
    /// For each node of each overlay.
    pub nodes: BTreeMap<Ifindex, Vec<Health>>,
}

pub fn diagnose(observations: &Observations, policy: Policy, now: Moment) -> Diagnosis {
    let (mut symptoms, mut peers, mut in_doubt) = (Vec::new(), BTreeMap::new(), false);
    let mut undecided = Vec::new();
    for overlay in observations.overlays.values() {
        let judgement = overlay::judge(observations, overlay, policy, now);
        symptoms.extend(judgement.symptoms);
        peers.insert(overlay.index, judgement.peers);
        in_doubt |= judgement.in_doubt;
        undecided.extend(judgement.undecided);
    }

    for gone in &observations.deleted {
        let symptom =
            node::device_deleted(gone, now).symptom(Key::Named(gone.name.clone()), Impact::Failed);
        let explains = gone.peers.iter().copied().map(Key::Host).collect();
        symptoms.push(Symptom {
            explains,
            ..symptom
        });
    }
    let lease = observations
        .flannel
        .as_ref()
        .filter(|_| observations.overlays.is_empty());
    let expected_device = lease.and_then(|lease| expected_device(lease, &observations.tables));
    if let Some(expected) = expected_device
        .as_ref()
        .filter(|_| observations.deleted.is_empty())
    {
        symptoms.push(
            node::device_expected(expected, now)
                .symptom(Key::Named("flannel's device".into()), Impact::Failed),
        );
    }
    if let Some(fault) =
        node::neighbor_table_full(observations).or_else(|| node::conntrack_full(observations))
    {
        let mut root = fault.symptom(Key::Named("a full table".into()), Impact::Failed);
        root.absorb_explained(&mut symptoms);
        symptoms.push(root);
    }

    let nodes: BTreeMap<_, _> = observations
        .overlays
        .values()
        .zip(peers.values())
        .map(|(overlay, peers)| (overlay.index, nodes(overlay, peers)))
        .collect();
    let count = |wanted| {
        nodes
            .values()
            .flatten()
            .filter(|health| **health == wanted)
            .count()
    };
    let (ok, lost, unknown) = (
        count(Health::Ok),
        count(Health::Lost),
        count(Health::Unknown),
    );
    let is_device_gone = !observations.deleted.is_empty() || expected_device.is_some();
    let mut summary = match ok + lost + unknown {
        0 if is_device_gone => "the overlay's device is gone".into(),
        _ => summary(observations, ok, lost, unknown, count(Health::Direct)),
    };
    if ok > 0 && lost == 0 && !symptoms.is_empty() {
        summary.push_str(", but some pod traffic is lost");
    }
    let assessment = Assessment {
        summary,
        symptoms: one_for_each_subject(symptoms),
        undecided,
        // A peer that was just lost is no finding yet, and takes nothing from the others.
        seen_working: ok > 0 && !in_doubt,
        notes: notes(observations, policy, unknown),
        blind: observations.blind.clone(),
        grace_from: None,
    };
    Diagnosis {
        assessment,
        peers,
        nodes,
    }
}

/// A node is two peers of a dual-stack device, and counts once, as the worse.
fn nodes(overlay: &Overlay, peers: &[(Health, Option<Cause>)]) -> Vec<Health> {
    let node = |(at, &(health, _)): (usize, &(Health, _))| match overlay.twin_of(at) {
        None => Some(health),
        Some(twin) => (!overlay.paths[at].is_ipv6()).then(|| health.min(peers[twin].0)),
    };
    peers.iter().enumerate().filter_map(node).collect()
}

/// A host that is lost on two overlays, or a sysctl or firewall that breaks both, is one fault.
fn one_for_each_subject(mut symptoms: Vec<Symptom>) -> Vec<Symptom> {
    symptoms.sort_by_key(|symptom| symptom.cause.precedence());
    let mut kept: Vec<Symptom> = Vec::with_capacity(symptoms.len());
    let (mut by_subject, mut by_key) = (HashMap::new(), HashMap::new());
    for symptom in symptoms {
        let shares_rules =
            |other: &Symptom| (other.cause, other.impact) == (symptom.cause, Impact::Failed);
        let is_netfilter = symptom.impact == Impact::Failed
            && matches!(symptom.cause, Cause::LocalFirewall | Cause::ForwardDropped);
        let earlier = by_key
            .get(&symptom.key)
            .or_else(|| by_subject.get(&symptom.subject))
            .copied();
        let earlier = earlier.or_else(|| {
            kept.iter()
                .take_while(|_| is_netfilter)
                .position(shares_rules)
        });
        if let Some(first) = earlier.map(|at: usize| &mut kept[at]) {
            if first.subject != symptom.subject {
                first.evidence.push(format!("also {}", symptom.summary));
            }
            if first.impact == Impact::Degraded {
                first.impact = symptom.impact;
            }
            first
                .explains
                .extend(symptom.explains.into_iter().chain([symptom.key]));
        } else {
            by_subject.insert(symptom.subject.clone(), kept.len());
            by_key.insert(symptom.key.clone(), kept.len());
            kept.push(symptom);
        }
    }
    kept
}

fn summary(
    observations: &Observations,
    ok: usize,
    lost: usize,
    unknown: usize,
    direct: usize,
) -> String {
    let peers = plural(ok + lost + unknown, "peer");
    match (ok, lost, unknown) {
        (0, 0, 0) if observations.overlays.is_empty() => "no routed VXLAN overlay here".into(),
        (0, 0, 0) if direct > 0 => format!(
            "{} routed around the tunnel, and none through it",
            plural(direct, "peer")
        ),
        (0, 0, 0) => "no peers in the kernel's tables".into(),
        (_, 0, 0) => format!("{peers} reached"),
        (_, 0, _) => format!("{ok} of {peers} reached, {unknown} not proven"),
        (_, _, 0) => format!("{lost} of {peers} lost"),
        _ => format!("{lost} of {peers} lost, {unknown} not proven"),
    }
}

fn notes(observations: &Observations, policy: Policy, unknown: usize) -> Vec<String> {
    let tables = &observations.tables;
    // Loading ipip makes a tunl0 everywhere, but leaves it down.
    let others: BTreeSet<_> = tables
        .other_tunnels()
        .filter(|(link, _)| link.up)
        .map(|(link, kind)| (kind, &link.name))
        .take(8)
        .collect();
    let mut notes: Vec<_> = others
        .into_iter()
        .map(|(kind, name)| {
            format!("{name} is a tunnel of a kind that netvitals does not cover ({kind})")
        })
        .collect();

    for (index, link, vxlan) in tables.vxlans().filter(|(_, link, _)| link.up).take(8) {
        let (overlay, device) = (observations.overlays.get(&index), &link.name);
        if overlay.is_some_and(|overlay| !overlay.paths.is_empty()) {
            continue;
        }
        if vxlan.flow_based {
            notes.push(format!("the peers of {device} are not in the kernel's tables, as with Cilium and Open vSwitch: its packets are counted, but not diagnosed"));
        } else if overlay.is_some() && tables.fdb_of(index).next().is_some() {
            notes.push(format!(
                "{device} has FDB entries, but no route or neighbor that uses them"
            ));
        }
    }
    if !policy.active && unknown > 0 {
        notes.push("probes are off, so only TCP traffic proves a peer".into());
    }
    notes
}
