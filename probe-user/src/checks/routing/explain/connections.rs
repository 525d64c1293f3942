//! What the pods' own connections say about routing.

use std::collections::BTreeSet;
use std::time::Duration;

use super::fault::{Fault, FindingText, tally};
use super::route_text::{family, way_to};
use crate::base::clock::Moment;
use crate::base::tables::Route;
use crate::base::text::{plural, some_of};
use crate::checks::routing::delivery::{Endpoint, Silence};
use crate::checks::routing::state::{Observations, Way};
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::{Impact, Key, Symptom};

pub struct PodsVerdict {
    /// How many ranges that have no peer have answered pods lately, and have not gone silent since.
    pub ranges_reached: usize,
    /// Set while pods keep getting no answer, though that may be a policy's doing.
    pub doubt: Option<String>,
    /// Since when several ranges have been silent, with no answer from any other.
    pub unanswered_since: Option<Moment>,
    pub symptoms: Vec<Symptom>,
}

/// A silent range, with only the pairs whose packets all take `way` now.
struct Silent {
    silence: Silence,
    way: Way,
}

/// Why packets that take some way can reach no pod.
#[derive(Clone, Copy)]
enum DeadEnd {
    /// They stay on this node, where no pod has the address.
    OwnRange,
    /// This node's network gives each node's range a route, and this range has none.
    NoRoute,
    /// The range answered while it had a peer, and now it is left to the network.
    PeerLost,
}

/// `has_peers` says whether anything but the pods' answers can prove this node.
pub fn judge(
    observations: &Observations,
    has_peers: bool,
    hold: Duration,
    now: Moment,
) -> PodsVerdict {
    let (connections, silent) = (&observations.connections, silent_ranges(observations, now));
    let is_silent = |range| (silent.binary_search_by_key(&range, |it| it.silence.range)).is_ok();
    let ranges_reached = match connections.could_show_silence(now) {
        true => (connections
            .proven_without_peer(now)
            .filter(|it| !is_silent(*it)))
        .count(),
        false => 0,
    };
    let beyond_this_node = (silent.iter()).filter(|it| {
        !matches!(it.way, Way::OwnRange(_)) && !connections.is_filtered(it.silence.range)
    });
    let began = |it: &Silent| it.silence.failures.span.first;
    let unanswered = Vec::from_iter(
        beyond_this_node
            .clone()
            .filter(|it| connections.is_all_silent_during(&it.silence)),
    );
    let has_lasted = |it: &&Silent| it.silence.failures.span.length() >= hold;
    let mut doubted = Vec::from_iter(unanswered.iter().copied().filter(has_lasted));
    if doubted.len() < 2 {
        // No probe vouches for a range that has no peer, and another range's answers do not either.
        let is_cut_off_alone = |it: &&Silent| match has_peers {
            true => {
                has_lasted(it)
                    && it.silence.is_widespread()
                    && (connections.lasting_endpoint_in(it.silence.range, hold)).is_some()
            }
            false => ranges_reached > 0,
        };
        let without_peer = beyond_this_node.filter(|it| matches!(it.way, Way::Network(_)));
        doubted = without_peer.filter(is_cut_off_alone).collect();
    }
    let symptom = |silent: &Silent| {
        let fault = pod_connections_fail(observations, silent, hold)?;
        let key = Key::Named(format!("connections to {}", silent.silence.range));
        Some(fault.symptom(key, Impact::Degraded))
    };
    PodsVerdict {
        ranges_reached,
        doubt: no_answer_from(doubted),
        unanswered_since: unanswered
            .iter()
            .map(|it| began(it))
            .min()
            .filter(|_| unanswered.len() >= 2),
        symptoms: silent.iter().filter_map(symptom).collect(),
    }
}

/// True if a verdict may depend on whether a Service leads to a silent range.
pub fn wants_endpoints(observations: &Observations, now: Moment) -> bool {
    let has_no_peer = |it: &Silent| !matches!(it.way, Way::Peer(_));
    let silent = silent_ranges(observations, now);
    (silent.iter()).any(|it| has_no_peer(it) && it.silence.remotes().len() >= 2)
}

fn silent_ranges(observations: &Observations, now: Moment) -> Vec<Silent> {
    let with_way = |mut silence: Silence| {
        let mut way = None;
        silence.pairs.retain(|&pair| {
            let destination = observations.destination(pair);
            destination.is_some_and(|it| it.way == *way.get_or_insert(it.way))
        });
        Some(Silent { silence, way: way? })
    };
    let silences = observations.connections.silences(now).into_iter();
    silences.filter_map(with_way).collect()
}

fn no_answer_from(doubted: Vec<&Silent>) -> Option<String> {
    let pods = BTreeSet::from_iter(doubted.iter().flat_map(|it| it.silence.pods()));
    (!doubted.is_empty()).then(|| {
        format!(
            "pods here ({}) get no answer from {}; a network policy that denies them looks the same, and an answer from there to any pod would settle it",
            some_of(pods),
            some_of(doubted.iter().map(|it| it.silence.range)),
        )
    })
}

/// `None` for a way that may work or is not fully known, or if only one address is silent: its pod
/// may just be gone.
fn dead_end(observations: &Observations, Silent { silence, way }: &Silent) -> Option<DeadEnd> {
    if silence.remotes().len() < 2 || observations.tables.entries_omitted > 0 {
        return None;
    }
    let connections = &observations.connections;
    let had_peer = (connections.answer_from(silence.range)).is_some_and(|it| it.is_from_a_peer);
    let is_default = |route: Route| route.to.prefix_len() == 0;
    let network_carries_pods = || {
        connections
            .proven_without_peer(silence.failures.span.last)
            .next()
            .is_some()
    };
    let expects_routes = || {
        let is_flannels =
            |overlay| (observations.flannel.as_ref()).is_some_and(|it| it.is_of(overlay));
        (observations.overlays.values()).any(|it| !it.paths.is_empty() || is_flannels(it))
    };
    match way {
        Way::Peer(_) => None,
        Way::OwnRange(route) => {
            (observations.knows_every_address_behind(route)).then_some(DeadEnd::OwnRange)
        }
        Way::Network(_) if network_carries_pods() => None,
        Way::Network(route) if route.is_none_or(is_default) && expects_routes() => {
            Some(DeadEnd::NoRoute)
        }
        Way::Network(_) => had_peer.then_some(DeadEnd::PeerLost),
    }
}

/// Several addresses of one range are silent, the packets take a way that reaches no pod, and a
/// Service shows that the cluster has a pod there. A node that was removed has no endpoints.
fn pod_connections_fail<'a>(
    observations: &'a Observations,
    silent: &'a Silent,
    hold: Duration,
) -> Option<Fault<'a>> {
    let Silence {
        range, failures, ..
    } = &silent.silence;
    let dead_end = dead_end(observations, silent)?;
    let Endpoint { service, address } =
        observations.connections.lasting_endpoint_in(*range, hold)?;
    let text = move || {
        let tables = &observations.tables;
        let (pods, remotes) = (silent.silence.pods(), silent.silence.remotes());
        let (why, next) = match dead_end {
            DeadEnd::OwnRange => (
                "which this node takes for its own range",
                "compare the nodes' pod ranges, which must differ: kubectl get pods -A -o wide; if they do, kube-proxy's endpoints are stale",
            ),
            DeadEnd::NoRoute => (
                "to which no route of the pod network leads",
                "see why the network plugin's agent here has not learned of that node: read its log, and check its connection to the API server or its BGP sessions",
            ),
            DeadEnd::PeerLost => (
                "since their packets stopped going straight to its node or through a tunnel",
                "turn the network plugin's encapsulation on again, or have the network route the pods' ranges",
            ),
        };
        FindingText {
            subject: Subject::Range(*range),
            summary: format!("pods here get no answer from {range}, {why}"),
            evidence: vec![
                format!(
                    "{}, from {} ({}) to {}",
                    tally(*failures, "connect", "went unanswered"),
                    plural(pods.len(), "pod"),
                    some_of(&pods),
                    some_of(&remotes),
                ),
                format!(
                    "the Service at {service} leads to {address}, so the cluster has a pod there"
                ),
                way_to(tables, address),
            ],
            next: format!(
                "{next}; to see the way: ip {}route get {address}",
                family(address)
            ),
        }
    };
    Some(Fault::new(
        Cause::PodConnectionsFail,
        Locus::Local,
        failures.span,
        text,
    ))
}
