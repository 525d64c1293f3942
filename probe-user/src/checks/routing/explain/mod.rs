//! The rules of the `routing` check: what is wrong and why, and which evidence to gather next.
//!
//! A rule about one peer is a function that is listed in `peer::PEER_RULES`. The rules about
//! the whole node are called from [`diagnose`]. If several rules fit, the precedence of their
//! causes decides, and `outvote` says when pods that talk overrule them. `schedule` chooses the
//! probes, and `capture` when to watch packets.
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
mod outvote;
mod overlay;
mod partial_loss;
mod peer;
mod plugin;
mod pod_drops;
mod pod_links;
mod pods;
mod roster;
mod route_text;
mod routed_pods;
pub mod schedule;
mod silent_peer;
mod steps;
mod summary;
mod trouble;
mod unknown_senders;
pub mod witnesses;
mod wrong_entries;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

pub use self::capture::wants_capture;
pub use self::connections::wants_endpoints;
use self::fault::Gathered;
pub use self::memory::Memory;
use self::overlay::{Judge, Verdict};
pub use self::pod_drops::wants_capture_on_pods;
pub use self::steps::{is_listed, local_pod_test, path_test, row};
use self::summary::{doubt, notes, reached_by_pods, summary};
pub use self::trouble::trouble;
use super::delivery::WINDOW;
use super::state::{Observations, PeerId};
use super::topology::Overlay;
use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::contract::peers::Health;
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Assessment, Impact, Symptom};

/// A first visit is usually one probe. A quarter of the rate is allowed for other probes.
const FIRST_VISITS_A_SECOND: u64 = schedule::PACKETS_PER_SECOND as u64 * 3 / 4;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub hold: Duration,
    /// Whether probes are sent.
    pub active: bool,
}

pub struct Diagnosis {
    pub assessment: Assessment,
    /// The verdict on each path of each overlay, in the overlay's order.
    pub peers: BTreeMap<Ifindex, Vec<Verdict>>,
    /// The verdict on each node of each overlay.
    pub nodes: BTreeMap<Ifindex, Vec<Health>>,
    /// The verdict on each other witness, in their order. Empty while this node has none.
    pub witnesses: Vec<Verdict>,
    /// True if a known fault of this node may explain why pods' packets are dropped.
    has_known_cause: bool,
    suspects: BTreeSet<PeerId>,
    pods_unanswered_since: Option<Moment>,
    explained_witnesses: witnesses::Explained,
}

pub fn diagnose(
    observations: &Observations,
    memory: &Memory,
    policy: Policy,
    now: Moment,
) -> Diagnosis {
    let (mut gathered, mut suspects) = (Gathered::default(), BTreeSet::new());
    let (mut peers, mut nodes, mut ends) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for overlay in observations.overlays.values() {
        let first = gathered.symptoms.len();
        let verdicts = Judge {
            observations,
            memory,
            overlay,
            policy,
            now,
        }
        .judge(&mut gathered, &mut suspects);
        let works = verdicts.iter().any(|(health, _)| *health == Health::Ok);
        ends.push((overlay, first..gathered.symptoms.len(), works));
        nodes.insert(overlay.index, of_nodes(overlay, &verdicts));
        peers.insert(overlay.index, verdicts);
    }
    add_working_family(&ends, &mut gathered.symptoms);
    let is_device_gone = node::judge_missing_devices(observations, &mut gathered, now);
    gathered
        .symptoms
        .extend(roster::unrouted_nodes(observations, now));
    local_switch::judge(observations, &mut gathered, policy.hold, now);
    let has_broken_pods = pods::judge(observations, &mut gathered, policy.hold, now);
    pod_drops::judge(observations, &mut gathered, policy.hold);
    plugin::judge(observations, &mut gathered, now);
    node::judge_settings(observations, &mut gathered, now);
    gathered
        .symptoms
        .retain(|it| peer::is_supported(&observations.tables, it.cause));

    let has_paths = nodes.values().flatten().any(|it| *it != Health::Direct);
    // A peer that has the wrong MAC for us also causes drops on this node.
    let drops_here = |it: &Symptom| it.locus == Locus::Local || it.cause == Cause::VtepMacMismatch;
    let has_known_cause = has_broken_pods || gathered.symptoms.iter().any(drops_here);
    let has_witness_proof = observations.witnesses.has_answer_since(now - WINDOW);
    let of_pods = connections::judge(
        observations,
        has_paths || has_witness_proof,
        policy.hold,
        now,
    );
    if !has_known_cause {
        (gathered.symptoms).extend(firewall::pod_packets_dropped(observations, memory));
        gathered.symptoms.extend(of_pods.symptoms);
    }
    let of_witnesses = witnesses::judge(
        observations,
        &memory.explained_witnesses,
        &mut gathered,
        policy.hold,
        now,
    );

    let every_node = nodes.values().flatten().chain(&of_witnesses.other_nodes);
    let count = |wanted| every_node.clone().filter(|it| **it == wanted).count();
    let [ok, lost, unknown, direct] =
        [Health::Ok, Health::Lost, Health::Unknown, Health::Direct].map(count);
    let judged = ok + lost + unknown;
    let stopped_agent = plugin::stopped_agent(observations);
    let absent_agent = stopped_agent.map(plugin::note_of_stopped);
    let mut symptoms = one_for_each_subject(gathered.symptoms);
    witnesses::followed::add_evidence(observations, &mut symptoms);
    roster::name_nodes(observations, &mut symptoms);
    (symptoms.iter_mut()).for_each(|it| it.evidence.extend(absent_agent.clone()));

    let is_proven_by_pods = !has_paths && ok == 0 && !is_device_gone && of_pods.ranges_reached > 0;
    let mut summary = match judged {
        0 if is_device_gone => "the overlay's device is gone".into(),
        _ if is_proven_by_pods && lost == 0 => reached_by_pods(of_pods.ranges_reached),
        _ => summary(observations, ok, lost, unknown, direct),
    };
    if ok > 0 && lost == 0 && !symptoms.is_empty() {
        summary.push_str(", but some pod traffic is lost");
    } else if ok > 0 && of_pods.doubt.is_some() {
        summary.push_str(", but pods get no answer");
    }
    let lasting_doubts = || gathered.doubts.iter().filter(|it| it.has_lasted);
    let is_in_doubt = gathered.is_any_peer_in_doubt
        || lasting_doubts().next().is_some()
        || of_pods.doubt.is_some();
    let unvisited = if policy.active && unknown > 0 {
        judged
    } else {
        0
    };
    let assessment = Assessment {
        summary,
        peers: [judged, direct * usize::from(!is_device_gone)]
            .into_iter()
            .find(|it| *it > 0),
        waiting_pods: None,
        certain: certain::keys(observations, &symptoms),
        symptoms,
        doubt: doubt(lost, gathered.unanswering)
            .or_else(|| Some(gathered.doubts.first()?.why.clone()))
            .or(of_pods.doubt),
        time_to_look: Duration::from_secs(unvisited as u64 / FIRST_VISITS_A_SECOND),
        // A peer that was just lost is no finding yet, and does not make the other peers less proven.
        seen_working: (ok > 0 || is_proven_by_pods) && !is_in_doubt,
        notes: (absent_agent.into_iter())
            .chain(lasting_doubts().map(|it| it.why.clone()))
            .chain(gathered.outvoted)
            .chain(of_witnesses.notes)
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
        brief: gathered.brief,
        still_working: gathered.still_working,
        undecided: gathered.undecided,
        grace_from: None,
        stopped_agent: stopped_agent.map(Into::into),
        round_trip: observations.witnesses.usual_round_trip(),
    };
    Diagnosis {
        assessment,
        peers,
        nodes,
        witnesses: of_witnesses.verdicts,
        has_known_cause,
        suspects,
        pods_unanswered_since: of_pods.unanswered_since,
        explained_witnesses: of_witnesses.explained,
    }
}

/// Says in the symptoms of each overlay that a device of the other address family works. Each of
/// `ends` has an overlay, the positions of its symptoms, and whether any of its peers works.
fn add_working_family(ends: &[(&Overlay, std::ops::Range<usize>, bool)], symptoms: &mut [Symptom]) {
    let is_ipv6 = |overlay: &Overlay| match (overlay.paths.first(), overlay.paths.last()) {
        (Some(first), Some(last)) => (first.is_ipv6() == last.is_ipv6()).then(|| first.is_ipv6()),
        _ => Some(overlay.addresses.first()?.addr().is_ipv6()),
    };
    for (sound, ..) in ends
        .iter()
        .filter(|(_, found, works)| found.is_empty() && *works)
    {
        let Some(ipv6) = is_ipv6(sound) else { continue };
        let of_other_family = ends.iter().filter(|(it, ..)| is_ipv6(it) == Some(!ipv6));
        for at in of_other_family.flat_map(|(_, found, _)| found.clone()) {
            let line = format!(
                "IPv{} works, through {}",
                if ipv6 { 6 } else { 4 },
                sound.name()
            );
            symptoms[at].evidence.push(line);
        }
    }
}

/// A node is two paths of a dual-stack device. It counts once, with the worse verdict.
fn of_nodes(overlay: &Overlay, peers: &[Verdict]) -> Vec<Health> {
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
