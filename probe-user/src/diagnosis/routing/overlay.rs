//! Applies the rules to one overlay, and to each of its peers.

use std::time::Duration;

use super::case::Case;
use super::fault::Fault;
use super::together::{self, Census, Lost, WITNESS_AGE, key_of, peer_key};
use super::{Policy, node, path, strays, tables};
use crate::clock::Moment;
use crate::diagnosis::{Cause, Impact, Key, Symptom};
use crate::observe::routing::{Observations, Overlay, Peer, Routing};
use crate::peers::Health;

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

pub struct Judgement {
    pub symptoms: Vec<Symptom>,
    /// For each peer, in the overlay's order.
    pub peers: Vec<(Health, Option<Cause>)>,
    /// Whether some peer may be lost, though nothing can show it yet.
    pub in_doubt: bool,
    pub undecided: Vec<Key>,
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
        undecided: Vec::new(),
    };

    if let Some(fault) = node::device_down(overlay, now)
        .filter(|_| !observations.is_spare(overlay))
        .or_else(|| node::own_address_gone(overlay, now))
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
    let mut census = Census::default();
    for (at, peer) in overlay.peers.iter().enumerate() {
        let case = Case {
            tables,
            overlay,
            peer,
            odd: odd_of(Some(at)),
            now,
        };
        let fault = match peer.entries.routing {
            _ if !has_trouble(case) => None,
            // It may still send to us through the tunnel.
            Routing::Direct => tables::rp_filter(case),
            Routing::Tunnel | Routing::Missing => PEER_RULES.iter().find_map(|rule| rule(case)),
        };
        let is_direct = peer.entries.routing == Routing::Direct && fault.is_none();
        // Bad checksums hit some of the traffic, and the rest flows.
        let is_cut_off = fault
            .as_ref()
            .is_some_and(|fault| fault.cause != Cause::ChecksumErrors || case.silence().is_some());
        let is_doubtful = fault.is_none() && is_doubtful(case, policy);
        let health = match peer.working() {
            _ if is_direct => Health::Direct,
            _ if is_cut_off => Health::Lost,
            _ if peer.answers_only_arp() => Health::Unknown,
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
        census.tunnelled += usize::from(!is_direct);
        census.silent += usize::from(is_cut_off || peer.evidence.full_size.lost.is_some());
        if !is_cut_off && peer.evidence.oversize.is_none() {
            census.witnessed = census.witnessed.max(peer.working());
        }
        if policy.active && fault.is_none() && is_being_tried(peer, now) {
            judgement.undecided.push(peer_key(peer));
        }
        judgement.in_doubt |= is_doubtful && !is_direct;
        judgement
            .peers
            .push((health, fault.as_ref().map(|fault| fault.cause)));
        lost.extend(fault.map(|fault| Lost {
            peer,
            fault,
            is_cut_off,
        }));
    }

    if census.tunnelled > 0 && judgement.undecided.len() == census.tunnelled {
        judgement.undecided.push(key_of(overlay));
    }
    judgement.symptoms = together::symptoms(overlay, lost, &census, policy, now);

    let strangers = strays::strangers(tables, overlay, odd_of(None));
    judgement
        .symptoms
        .extend(together::of_strangers(overlay, strangers, &census));
    if let Some(fault) = strays::unanswered_misses(tables, overlay) {
        let resolves_none =
            census.tunnelled >= 2 && tables.neighbors_on(overlay.index).next().is_none();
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

/// Its entries are new, or it has just come back, and probes have not yet had the time to prove
/// it or to find a cause.
fn is_being_tried(peer: &Peer, now: Moment) -> bool {
    const TIME_TO_DIAGNOSE: Duration = Duration::from_secs(5);
    let evidence = &peer.evidence;
    let is_recent = |moment: Moment| now.since(moment) <= TIME_TO_DIAGNOSE;
    let is_new = evidence.changed.is_some_and(is_recent) && evidence.round_trip().is_none();
    // Where only neighbor probes are answered, they take turns, and a narrow path shows later.
    let is_suspect = |at| evidence.oversize.is_some() && now.since(at) <= 2 * TIME_TO_DIAGNOSE;
    let is_back = evidence.awaits_full_size()
        && evidence
            .returned
            .is_some_and(|at| is_recent(at) || is_suspect(at));
    peer.is_programmed() && (is_new || is_back)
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
