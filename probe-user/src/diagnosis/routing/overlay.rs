//! Applies the rules to one overlay, and gives one symptom for each fault.

use std::collections::BTreeMap;
use std::time::Duration;

use super::case::Case;
use super::fault::Fault;
use super::{Policy, node, path, strays, tables};
use crate::clock::{Moment, Span};
use crate::diagnosis::{Cause, Impact, Key, Symptom};
use crate::observe::routing::{Observations, Overlay, Peer, PeerName, Routing};
use crate::peers::Health;
use crate::report::Locus;

/// In the order of their causes: the first that fits wins.
const PEER_RULES: [for<'a> fn(Case<'a>) -> Option<Fault<'a>>; 17] = [
    path::local_firewall,
    path::own_mac_mismatch,
    path::peer_mac_mismatch,
    tables::vtep_address_wrong,
    tables::cidr_overlap,
    tables::subnet_conflict,
    tables::rp_filter,
    tables::route_missing,
    tables::neighbor_missing,
    tables::fdb_missing,
    path::vni_mismatch,
    path::peer_port_closed,
    path::checksum_errors,
    path::peer_unreachable,
    path::tunnel_blocked,
    path::tunnel_tcp_blocked,
    path::mtu_blackhole,
];

/// Too many peers cannot all be tried in time. If this many, in random order, are silent and none
/// answers, all are taken as lost; with half of them healthy that happens once in 2^24 times.
const SAMPLE: usize = 24;
/// How many of the sample must have a cause.
const CONFIRMED: usize = 6;
/// While anything is amiss, a peer that works is probed each second.
const WITNESS_AGE: Duration = Duration::from_secs(3);

pub struct Judgement {
    pub symptoms: Vec<Symptom>,
    /// For each peer, in the overlay's order.
    pub peers: Vec<(Health, Option<Cause>)>,
    /// Whether some peer may be lost, though nothing can show it yet.
    pub in_doubt: bool,
}

struct Lost<'a> {
    peer: &'a Peer,
    fault: Fault<'a>,
}

pub fn key_of(overlay: &Overlay) -> Key {
    Key::Named(overlay.name().into())
}

pub fn peer_key(peer: &Peer) -> Key {
    match (peer.name, peer.host) {
        (PeerName::Gateway(address) | PeerName::Host(address), _)
        | (PeerName::Mac(_), Some(address)) => Key::Host(address),
        (PeerName::Mac(mac), None) => Key::Named(mac.to_string()),
    }
}

pub fn judge(
    observations: &Observations,
    overlay: &Overlay,
    policy: Policy,
    now: Moment,
) -> Judgement {
    let tables = &observations.tables;
    let odd = strays::sort(tables, overlay);
    let odd_of = |at| odd.get(&at).map_or(&[][..], Vec::as_slice);
    let mut judgement = Judgement {
        symptoms: Vec::new(),
        peers: Vec::with_capacity(overlay.peers.len()),
        in_doubt: false,
    };

    if let Some(fault) =
        node::device_down(overlay, now).or_else(|| node::own_address_gone(overlay, now))
    {
        let explains = overlay.peers.iter().map(peer_key).collect();
        judgement.symptoms.push(Symptom {
            explains,
            ..fault.symptom(key_of(overlay), Impact::Failed)
        });
        judgement
            .peers
            .resize(overlay.peers.len(), (Health::Lost, Some(fault.cause)));
        return judgement;
    }

    let mut lost = Vec::new();
    let (mut tunnelled, mut silent, mut witnessed) = (0, 0, None);
    for (at, peer) in overlay.peers.iter().enumerate() {
        let case = Case {
            tables,
            overlay,
            peer,
            odd: odd_of(Some(at)),
            now,
        };
        let is_direct = peer.entries.routing == Routing::Direct;
        let fault = PEER_RULES
            .iter()
            .filter(|_| !is_direct && has_trouble(case))
            .find_map(|rule| rule(case));
        // Bad checksums hit some of the traffic, and the rest flows.
        let is_cut_off = fault
            .as_ref()
            .is_some_and(|fault| fault.cause != Cause::ChecksumErrors || case.silence().is_some());
        let is_doubtful = fault.is_none() && is_doubtful(case, policy);
        let health = match peer.working() {
            _ if is_direct => Health::Direct,
            _ if is_cut_off => Health::Lost,
            Some(at) if !is_doubtful && now.since(at) <= policy.proof_lasts(overlay) => Health::Ok,
            // One lost probe changes nothing.
            None if !is_doubtful
                && peer.evidence.round_trip().is_some()
                && peer.silence().is_none() =>
            {
                Health::Ok
            }
            _ => Health::Unknown,
        };
        tunnelled += usize::from(!is_direct);
        silent += usize::from(is_cut_off || peer.evidence.full_size.lost.is_some());
        if !is_cut_off && peer.evidence.oversize.is_none() {
            witnessed = witnessed.max(peer.working());
        }
        judgement.in_doubt |= is_doubtful && !is_direct;
        judgement
            .peers
            .push((health, fault.as_ref().map(|fault| fault.cause)));
        lost.extend(fault.map(|fault| (is_cut_off, Lost { peer, fault })));
    }

    let cut_off = lost.iter().filter(|(is_cut_off, _)| *is_cut_off).count();
    let has_witness = witnessed.is_some_and(|at| now.since(at) <= WITNESS_AGE);
    let is_sampled = policy.active && cut_off >= CONFIRMED && silent >= SAMPLE && !has_witness;
    let all_lost = tunnelled >= 2 && (cut_off == tunnelled || is_sampled);

    let mut by_cause: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (_, lost) in lost {
        by_cause
            .entry((lost.fault.cause, lost.fault.locus == Locus::Local))
            .or_default()
            .push(lost);
    }
    let mut groups: Vec<_> = by_cause.into_values().collect();
    groups.sort_by_key(|alike| std::cmp::Reverse(alike.len()));
    for (rank, alike) in groups.iter().enumerate() {
        let Fault { cause, locus, .. } = alike[0].fault;
        let onset = alike
            .iter()
            .map(|lost| lost.fault.seen.first)
            .min()
            .unwrap_or(now);
        // These two are about the node, unless some peer shows that they spare it.
        let is_about_the_node = matches!(cause, Cause::LocalFirewall | Cause::VtepMacMismatch)
            && locus == Locus::Local
            && witnessed.is_none_or(|at| at <= onset + Duration::from_secs(1));
        if is_about_the_node || (alike.len() >= 2 && (all_lost || alike.len() == tunnelled)) {
            let key = if rank == 0 {
                key_of(overlay)
            } else {
                Key::Named(format!("{} {cause} {locus}", overlay.name()))
            };
            let impact = match (is_about_the_node, all_lost) {
                (true, _) => Impact::Failed,
                (false, true) => Impact::FailedTogether,
                (false, false) => Impact::Degraded,
            };
            let needed = if is_about_the_node {
                1
            } else if alike.len() > SAMPLE || cut_off < tunnelled {
                CONFIRMED
            } else {
                alike.len()
            };
            judgement
                .symptoms
                .push(about_device(overlay, alike, tunnelled, needed, key, impact));
        } else {
            let impact = if all_lost {
                Impact::FailedTogether
            } else {
                Impact::Degraded
            };
            judgement.symptoms.extend(
                alike
                    .iter()
                    .map(|lost| lost.fault.symptom(peer_key(lost.peer), impact)),
            );
        }
    }
    hide_behind_the_node(&mut judgement.symptoms, overlay);

    let strangers = strays::strangers(tables, overlay, odd_of(None));
    judgement.symptoms.extend(
        strangers
            .into_iter()
            .map(|(key, fault)| fault.symptom(key, Impact::Degraded)),
    );
    if let Some(fault) = strays::unanswered_misses(tables, overlay) {
        let resolves_none = tunnelled >= 2 && tables.neighbors_on(overlay.index).next().is_none();
        let impact = if resolves_none {
            Impact::Failed
        } else {
            Impact::Degraded
        };
        judgement
            .symptoms
            .push(fault.symptom(Key::Named(format!("{} misses", overlay.name())), impact));
    }
    if let Some(fault) =
        node::forwarding_disabled(overlay, now).or_else(|| node::forward_dropped(overlay))
    {
        judgement.symptoms.push(fault.symptom(
            Key::Named(format!("{} forwarding", overlay.name())),
            Impact::Failed,
        ));
    }
    judgement
}

/// Spares the thousands of healthy peers the rules.
fn has_trouble(Case { peer, odd, .. }: Case<'_>) -> bool {
    let evidence = &peer.evidence;
    let has_losses = evidence
        .tunnel
        .lost
        .or(evidence.oversize)
        .or(evidence.syns)
        .is_some();
    has_losses
        || !peer.is_programmed()
        || evidence.round_trip().is_none()
        || !evidence.mishaps.is_empty()
        || !odd.is_empty()
}

/// Whether a peer may be lost though no rule fits. Without probes, unanswered SYNs may be a
/// network policy or a dead tunnel.
fn is_doubtful(case: Case<'_>, policy: Policy) -> bool {
    let Case {
        peer, overlay, now, ..
    } = case;
    let is_unanswered = || {
        peer.unanswered_syns().is_some_and(|syns| {
            syns.span.length() >= policy.hold && peer.evidence.round_trip() < Some(syns.span.first)
        })
    };
    let has_just_revived = overlay
        .pulse
        .revived
        .is_some_and(|revived| now.since(revived) <= WITNESS_AGE);
    let is_long_silent = case
        .silence()
        .is_some_and(|silence| silence.length() >= policy.hold);
    (!policy.active && is_unanswered())
        || is_long_silent
        || (has_just_revived && case.awaits_retrial())
}

/// One symptom for peers that are lost in the same way. It lasts from when `needed` of them were.
fn about_device(
    overlay: &Overlay,
    alike: &[Lost<'_>],
    peers: usize,
    needed: usize,
    key: Key,
    impact: Impact,
) -> Symptom {
    // The oldest is the example, so that the words hold still.
    let example = alike
        .iter()
        .min_by_key(|lost| (lost.peer.evidence.largest.is_none(), lost.fault.seen.first))
        .unwrap_or(&alike[0]);
    let mut symptom = example.fault.symptom(key, impact);
    let mut onsets: Vec<_> = alike.iter().map(|lost| lost.fault.seen.first).collect();
    let first = *onsets.select_nth_unstable(needed.min(alike.len()) - 1).1;
    let last = alike
        .iter()
        .map(|lost| lost.fault.seen.last)
        .fold(first, Moment::max);
    let device = overlay.name();

    symptom.seen = Span { first, last };
    symptom.explains = alike.iter().map(|lost| peer_key(lost.peer)).collect();
    symptom.subject = device.into();
    if alike.len() >= 2 {
        let extent = match alike.len() == peers {
            true => format!("all {peers} peers of {device} have this fault"),
            false => format!(
                "{} of the {peers} peers of {device} have this fault, and no other is seen to work",
                alike.len()
            ),
        };
        symptom.summary = format!("{extent}; for example, {}", symptom.summary);
    }
    if symptom.locus != Locus::Local {
        symptom.evidence.push("what every peer has in common is this node and its way to the network, so look there first".into());
    }
    if symptom.locus == Locus::Peer {
        symptom.locus = Locus::Local;
    }
    symptom
}

/// A firewall or a wrong MAC that cuts off the node also silences peers that have not shown it.
fn hide_behind_the_node(symptoms: &mut Vec<Symptom>, overlay: &Overlay) {
    let Some(at) = symptoms
        .iter()
        .position(|symptom| symptom.impact == Impact::Failed)
    else {
        return;
    };
    let mut root = symptoms.swap_remove(at);
    root.absorb(symptoms, is_silence);
    // It keeps the device's key, whichever cause has the most peers.
    if !symptoms.iter().any(|other| other.key == key_of(overlay)) {
        root.key = key_of(overlay);
        root.explains.retain(|key| *key != key_of(overlay));
    }
    symptoms.push(root);
}

/// Whether a symptom rests on nothing but lost packets.
pub fn is_silence(symptom: &Symptom) -> bool {
    symptom.cause >= Cause::PeerUnreachable
}

impl Symptom {
    /// Takes over those of `others` that it explains.
    pub(super) fn absorb(&mut self, others: &mut Vec<Self>, explains: impl Fn(&Self) -> bool) {
        for other in others.extract_if(.., |other| explains(other)) {
            self.explains
                .extend(other.explains.into_iter().chain([other.key]));
        }
    }
}
