//! The rules of the `routing` check: what is wrong and why, and which evidence to gather next.
//!
//! A rule about one peer is a function that is listed in `overlay::PEER_RULES`. The rules about
//! the whole node are called from [`diagnose`]. If several rules fit, the precedence of their
//! causes decides. `schedule` chooses the probes, and `capture` when to watch packets.
//!
//! This folder does no I/O, and only reads the observations. Whatever the rules keep between two
//! assessments is in [`Memory`].

mod aggregate;
mod capture;
mod certain;
mod connections;
mod context;
mod direct_routes;
mod diversions;
mod dropped_packets;
mod fault;
mod firewall;
mod flapping;
mod local_switch;
mod lost_entry;
mod memory;
mod missing_entries;
mod node;
mod overlay;
mod partial_loss;
mod plugin;
mod pod_drops;
mod pods;
mod roster;
mod route_text;
mod routed_pods;
pub mod schedule;
mod silent_peer;
mod steps;
mod summary;
mod unknown_senders;
mod wrong_entries;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

pub use self::capture::{may_skim, wants_capture};
pub use self::connections::wants_endpoints;
pub use self::memory::Memory;
use self::node::expected_device;
pub use self::pod_drops::wants_capture_on_pods;
pub use self::steps::{is_listed, local_pod_test, path_test, row};
use self::summary::{doubt, notes, reached_by_pods, summary};
use super::state::Observations;
use super::topology::Overlay;
use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::contract::peers::Health;
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Assessment, Impact, Key, Symptom};

/// A first visit is usually one probe. A quarter of the rate is allowed for other probes.
const FIRST_VISITS_A_SECOND: u64 = schedule::PACKETS_PER_SECOND as u64 * 3 / 4;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub hold: Duration,
    /// Whether probes are sent.
    pub active: bool,
}

impl Policy {
    /// How long one round trip proves a peer healthy. This is longer than a sweep of all peers
    /// takes.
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
    /// The verdict on each path of each overlay, in the overlay's order.
    pub peers: BTreeMap<Ifindex, Vec<(Health, Option<Cause>)>>,
    /// The verdict on each node of each overlay.
    pub nodes: BTreeMap<Ifindex, Vec<Health>>,
    /// True if a known fault of this node may explain why pods' packets are dropped.
    has_known_cause: bool,
}

pub fn diagnose(
    observations: &Observations,
    memory: &Memory,
    policy: Policy,
    now: Moment,
) -> Diagnosis {
    let (mut symptoms, mut peers, mut in_doubt) = (Vec::new(), BTreeMap::new(), false);
    let (mut undecided, mut still_working, mut judged) = (Vec::new(), Vec::new(), Vec::new());
    let (mut unanswering, mut brief, mut doubts) = (0, Vec::new(), Vec::new());
    for overlay in observations.overlays.values() {
        let judgement = overlay::judge(observations, memory, overlay, policy, now);
        judged.push((overlay, judgement.symptoms));
        peers.insert(overlay.index, judgement.peers);
        in_doubt |= judgement.in_doubt;
        doubts.extend(judgement.doubt);
        unanswering += judgement.unanswering;
        brief.extend(judgement.brief);
        undecided.extend(judgement.undecided);
        still_working.extend(judgement.still_working);
    }
    let is_ipv6 = |overlay: &Overlay| {
        let ends = overlay.paths.first().zip(overlay.paths.last());
        ends.filter(|(first, last)| first.is_ipv6() == last.is_ipv6())
            .map(|(first, _)| first.is_ipv6())
    };
    let works = |overlay: &Overlay| {
        peers[&overlay.index]
            .iter()
            .any(|(health, _)| *health == Health::Ok)
    };
    let sound = judged
        .iter()
        .filter(|(overlay, symptoms)| symptoms.is_empty() && works(overlay));
    let sound =
        Vec::from_iter(sound.filter_map(|(overlay, _)| Some((is_ipv6(overlay)?, overlay.name()))));
    for (overlay, found) in judged {
        let own_family =
            is_ipv6(overlay).or_else(|| Some(overlay.addresses.first()?.addr().is_ipv6()));
        let other = sound.iter().find(|(ipv6, _)| Some(!ipv6) == own_family);
        let line = other.map(|&(ipv6, device)| {
            format!("IPv{} works, through {device}", if ipv6 { 6 } else { 4 })
        });
        symptoms.extend(found.into_iter().map(|mut symptom| {
            symptom.evidence.extend(line.clone());
            symptom
        }));
    }

    for gone in observations.missed_devices() {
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
    symptoms.extend(roster::unrouted_nodes(observations, now));
    // Every pod is briefly broken during setup. Passed to the tracker, those moments would add up
    // to the hold.
    let of_pods = pods::symptoms(observations, now)
        .into_iter()
        .chain(routed_pods::symptoms(observations, now))
        .chain(local_switch::symptoms(observations, now));
    let (lasting, passing): (Vec<_>, Vec<_>) =
        of_pods.partition(|it| it.seen.length() >= policy.hold);
    symptoms.extend(lasting);
    brief.extend(passing);
    symptoms.extend(pod_drops::symptoms(observations));
    doubts.extend(pod_drops::doubt(observations, policy.hold));
    symptoms.extend(
        observations
            .routed_pods
            .forwarding_off
            .as_deref()
            .map(|sysctl| {
                node::forwarding_off(sysctl, "the network", now)
                    .symptom(Key::Named("forwarding".into()), Impact::Failed)
            }),
    );
    let of_plugin = [
        (
            "flannel's network",
            plugin::subnet_outside_network(observations, now),
        ),
        (
            "masquerade",
            plugin::masquerade_missing(observations, now)
                .filter(|_| plugin::subnet_outside_network(observations, now).is_none()),
        ),
        (
            "bridge netfilter",
            plugin::bridge_netfilter_off(observations, now),
        ),
    ];
    for (key, fault) in of_plugin {
        doubts.extend(fault.as_ref().and_then(|it| it.doubt(Duration::ZERO)));
        let fault = fault.filter(|it| it.is_proven());
        symptoms.extend(fault.map(|it| it.symptom(Key::Named(key.into()), Impact::Degraded)));
    }
    let full_table =
        node::neighbor_table_full(observations).or_else(|| node::conntrack_full(observations));
    let local_rule = diversions::local_rule_missing(&observations.tables, now);
    for (key, fault) in [
        ("a full table", full_table),
        ("the local table", local_rule),
    ] {
        if let Some(fault) = fault {
            let mut root = fault.symptom(Key::Named(key.into()), Impact::Failed);
            root.absorb_explained(&mut symptoms);
            symptoms.push(root);
        }
    }
    symptoms.retain(|it| overlay::is_supported(&observations.tables, it.cause));
    let has_broken_pods = observations.pods.iter().any(|it| it.fault.is_some());
    // A peer that has the wrong MAC for us also causes drops on this node.
    let drops_here = |it: &Symptom| it.locus == Locus::Local || it.cause == Cause::VtepMacMismatch;
    let has_known_cause = has_broken_pods || symptoms.iter().any(drops_here);
    symptoms
        .extend(firewall::pod_packets_dropped(observations, memory).filter(|_| !has_known_cause));
    let by_connections = connections::judge(observations, policy.hold, now);
    symptoms.extend(
        by_connections
            .symptoms
            .into_iter()
            .filter(|_| !has_known_cause),
    );
    let absent_agent = plugin::absent_agent(observations);
    let mut symptoms = one_for_each_subject(symptoms);
    roster::name_nodes(observations, &mut symptoms);
    symptoms
        .iter_mut()
        .for_each(|it| it.evidence.extend(absent_agent.clone()));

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
    let direct = count(Health::Direct);
    let is_proven_by_pods =
        ok + lost + unknown == 0 && !is_device_gone && by_connections.ranges_reached > 0;
    let pods_doubt = (by_connections.doubt).or(by_connections.gap.filter(|_| is_proven_by_pods));
    let (mut summary, peer_count) = match ok + lost + unknown {
        0 if is_device_gone => ("the overlay's device is gone".into(), 0),
        0 if is_proven_by_pods => (reached_by_pods(by_connections.ranges_reached), direct),
        0 => (summary(observations, 0, 0, 0, direct), direct),
        judged => (summary(observations, ok, lost, unknown, direct), judged),
    };
    if ok > 0 && lost == 0 && !symptoms.is_empty() {
        summary.push_str(", but some pod traffic is lost");
    } else if ok > 0 && pods_doubt.is_some() {
        summary.push_str(", but pods get no answer");
    }
    let lasting_doubts = || doubts.iter().filter(|it| it.has_lasted);
    in_doubt |= lasting_doubts().next().is_some();
    // A peer that was just lost is no finding yet, and does not make the other peers less proven.
    let seen_working = (ok > 0 || is_proven_by_pods) && !in_doubt && pods_doubt.is_none();
    let assessment = Assessment {
        summary,
        peers: (peer_count > 0).then_some(peer_count),
        waiting_pods: None,
        certain: certain::keys(observations, &symptoms),
        symptoms,
        brief,
        still_working,
        undecided,
        doubt: doubt(lost, unanswering)
            .or_else(|| Some(doubts.first()?.why.clone()))
            .or(pods_doubt),
        time_to_look: match policy.active && unknown > 0 {
            true => Duration::from_secs((ok + lost + unknown) as u64 / FIRST_VISITS_A_SECOND),
            false => Duration::ZERO,
        },
        seen_working,
        notes: absent_agent
            .into_iter()
            .chain(lasting_doubts().map(|it| it.why.clone()))
            .chain(notes(observations, policy, unknown))
            .chain(roster::notes(observations, now))
            .collect(),
        blind: (observations.blind.iter().cloned())
            .chain(firewall::unexplained_drops(
                observations,
                memory,
                policy.hold,
            ))
            .collect(),
        grace_from: None,
    };
    Diagnosis {
        assessment,
        peers,
        nodes,
        has_known_cause,
    }
}

/// A node is two paths of a dual-stack device. It counts once, with the worse verdict.
fn nodes(overlay: &Overlay, peers: &[(Health, Option<Cause>)]) -> Vec<Health> {
    let node = |(at, &(health, _)): (usize, &(Health, _))| match overlay.twin_of(at) {
        None if health == Health::Direct && overlay.paths[at].departed.is_some() => None,
        None => Some(health),
        Some(twin) => (!overlay.paths[at].is_ipv6()).then(|| health.min(peers[twin].0)),
    };
    peers.iter().enumerate().filter_map(node).collect()
}

/// A host that is lost on two overlays, or a sysctl or firewall that breaks both overlays, is one
/// fault.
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
