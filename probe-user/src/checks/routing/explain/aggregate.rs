//! Turns the faults of an overlay's peers into symptoms: one symptom per peer, or one for all peers
//! that share a fault.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::Policy;
use super::fault::Fault;
use crate::base::clock::{Moment, Span};
use crate::base::text::some_of;
use crate::checks::routing::topology::{Overlay, Path};
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key, Symptom};

/// A large cluster's peers cannot all be probed in time. If this many peers, in random order, are
/// silent and none answers, all peers count as lost. With half of the peers healthy, that happens
/// once in 2^24 times.
const SILENT_FOR_ALL: usize = 24;
/// How many of the silent peers must have a known cause.
const CONFIRMED: usize = 6;
/// While any probe is being lost, one working peer is probed each second. So a working peer's last
/// answer is at most this old.
pub const SUCCESS_AGE: Duration = Duration::from_secs(3);

pub struct Lost<'a> {
    pub path: &'a Path,
    pub fault: Fault<'a>,
    pub is_cut_off: bool,
}

#[derive(Default)]
pub struct PathCounts {
    /// How many peers are judged.
    pub tunnelled: usize,
    /// How many peers are cut off, or have lost their latest probe.
    pub silent: usize,
    /// The latest round trip of a peer that has no fault.
    pub latest_success: Option<Moment>,
}

pub fn key_of(overlay: &Overlay) -> Key {
    Key::Named(overlay.name().into())
}

pub fn peer_key(path: &Path) -> Key {
    path.address()
        .map_or_else(|| Key::Named(format!("{:?}", path.name)), Key::Host)
}

pub fn symptoms(
    overlay: &Overlay,
    lost: Vec<Lost<'_>>,
    counts: &PathCounts,
    policy: Policy,
    now: Moment,
) -> Vec<Symptom> {
    let PathCounts {
        tunnelled,
        silent,
        latest_success,
    } = *counts;
    let cut_off = lost.iter().filter(|lost| lost.is_cut_off).count();
    let has_working_peer = latest_success.is_some_and(|at| now.since(at) <= SUCCESS_AGE);
    let is_extrapolated =
        policy.active && cut_off >= CONFIRMED && silent >= SILENT_FOR_ALL && !has_working_peer;
    let all_lost = (cut_off == tunnelled || is_extrapolated) && are_several_nodes(&lost);

    let mut by_cause: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for lost in lost {
        by_cause
            .entry((
                lost.fault.cause.precedence(),
                lost.fault.locus == Locus::Local,
            ))
            .or_default()
            .push(lost);
    }
    let mut groups: Vec<_> = by_cause.into_values().collect();
    groups.sort_by_key(|alike| Reverse(alike.len()));
    let some_are_blocked = groups
        .iter()
        .any(|alike| alike[0].fault.cause == Cause::TunnelBlocked);

    let (mut symptoms, mut root) = (Vec::new(), None);
    for (rank, alike) in groups.iter().enumerate() {
        let Fault { cause, locus, .. } = alike[0].fault;
        let onset = alike
            .iter()
            .map(|lost| lost.fault.seen.first)
            .min()
            .unwrap_or(now);
        // These faults show only on peers that send to us. The other peers are just silent.
        let is_about_the_node = match (cause, locus) {
            (Cause::LocalFirewall | Cause::VtepMacMismatch, Locus::Local) => {
                latest_success.is_none_or(|at| at <= onset + Duration::from_secs(1))
            }
            (Cause::VniMismatch, _) => all_lost && some_are_blocked,
            _ => false,
        };
        let impact = if all_lost {
            Impact::FailedTogether
        } else {
            Impact::Degraded
        };
        if is_about_the_node && root.is_none() {
            root = Some(about_device(
                overlay,
                alike,
                tunnelled,
                1,
                key_of(overlay),
                Impact::Failed,
            ));
        } else if (all_lost || alike.len() == tunnelled) && are_several_nodes(alike) {
            let key = if rank == 0 {
                key_of(overlay)
            } else {
                Key::Named(format!("{} {cause} {locus}", overlay.name()))
            };
            let needed = if alike.len() > SILENT_FOR_ALL || is_extrapolated {
                CONFIRMED
            } else {
                alike.len()
            };
            symptoms.push(about_device(overlay, alike, tunnelled, needed, key, impact));
        } else {
            symptoms.extend(
                alike
                    .iter()
                    .map(|lost| lost.fault.symptom(peer_key(lost.path), impact)),
            );
        }
    }
    if let Some(mut root) = root {
        root.absorb_explained(&mut symptoms);
        symptoms.push(root);
    }
    symptoms
}

/// An outage of every peer is one episode of the device, represented by the first peers to return.
pub fn of_flaps(
    overlay: &Overlay,
    flaps: Vec<Lost<'_>>,
    counts: &PathCounts,
    now: Moment,
) -> Vec<Symptom> {
    let all_returned = overlay.recovery.ended_outage;
    let (shared, own): (Vec<_>, Vec<_>) =
        (flaps.into_iter()).partition(|it| Some(it.fault.seen.first) < all_returned);
    let of_peer = |it: &Lost<'_>| it.fault.symptom(peer_key(it.path), Impact::Degraded);
    let mut episodes = Vec::from_iter(own.iter().map(of_peer));
    if !shared.is_empty() && all_returned > Some(now - SUCCESS_AGE) {
        let (key, impact) = (key_of(overlay), Impact::FailedTogether);
        episodes.push(Symptom {
            explains: overlay.paths.iter().map(peer_key).collect(),
            ..about_device(overlay, &shared, counts.tunnelled, 1, key, impact)
        });
    }
    episodes
}

/// Where several nodes send to us and the tables hold no peer at all, every peer is lost.
pub fn of_unknown_senders(
    overlay: &Overlay,
    senders: BTreeMap<Key, Fault<'_>>,
    counts: &PathCounts,
) -> Vec<Symptom> {
    let mut symptoms: Vec<_> = senders
        .into_iter()
        .map(|(key, fault)| fault.symptom(key, Impact::Degraded))
        .collect();
    symptoms.sort_by_key(|symptom| symptom.seen.first);
    let [first, second, ..] = &symptoms[..] else {
        return symptoms;
    };
    if counts.tunnelled > 0
        || symptoms
            .iter()
            .any(|symptom| symptom.cause != Cause::RouteMissing)
    {
        return symptoms;
    }
    let (device, senders) = (
        overlay.name(),
        some_of(symptoms.iter().map(|symptom| &symptom.subject)),
    );
    let mut all = Symptom {
        key: key_of(overlay),
        subject: device.into(),
        impact: Impact::Failed,
        summary: format!("{device} has no route to any peer, though packets arrive from {senders}"),
        seen: second.seen,
        ..first.clone()
    };
    all.absorb(&mut symptoms, |_| true);
    vec![all]
}

/// On a dual-stack device one node is two paths.
fn are_several_nodes(lost: &[Lost<'_>]) -> bool {
    (lost.windows(2)).any(|pair| !pair[0].path.node.is_same_as(&pair[1].path.node))
}

/// One symptom for peers that are lost in the same way. It starts when `needed` peers had been
/// lost.
fn about_device(
    overlay: &Overlay,
    alike: &[Lost<'_>],
    peers: usize,
    needed: usize,
    key: Key,
    impact: Impact,
) -> Symptom {
    // The oldest fault is the example, so that the text does not keep changing.
    let example = alike
        .iter()
        .min_by_key(|lost| (lost.path.evidence.largest.is_none(), lost.fault.seen.first));
    let mut symptom = example.unwrap_or(&alike[0]).fault.symptom(key, impact);
    let mut onsets: Vec<_> = alike.iter().map(|lost| lost.fault.seen.first).collect();
    let first = *onsets.select_nth_unstable(needed.min(alike.len()) - 1).1;
    let last = alike
        .iter()
        .map(|lost| lost.fault.seen.last)
        .fold(first, Moment::max);
    let device = overlay.name();

    symptom.seen = Span { first, last };
    symptom.explains = alike.iter().map(|lost| peer_key(lost.path)).collect();
    // The route or rule is the thing to fix, however many peers it diverts.
    if symptom.cause != Cause::RouteDiverted {
        symptom.subject = device.into();
    }
    let extent = match alike.len() {
        1 => None,
        2 if peers == 2 => Some(format!("both peers of {device} have this fault")),
        all if all == peers => Some(format!("all {peers} peers of {device} have this fault")),
        some => Some(format!(
            "{some} of the {peers} peers of {device} have this fault, and no other is seen to work"
        )),
    };
    if let Some(extent) = extent {
        symptom.summary = format!("{extent}; for example, {}", symptom.summary);
        let hosts = some_of(alike.iter().filter_map(|lost| lost.path.node.host));
        symptom
            .evidence
            .extend((!hosts.is_empty()).then(|| format!("their hosts are {hosts}")));
    }
    if symptom.locus != Locus::Local {
        symptom.next_per_peer = Some(symptom.next.clone());
        symptom.next = format!(
            "no peer is spared, so look first at this node's settings, link and security group; then: {}",
            symptom.next
        );
    }
    if symptom.locus == Locus::Peer {
        symptom.locus = Locus::Local;
    }
    symptom
}
