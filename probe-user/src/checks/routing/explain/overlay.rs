//! Applies the rules to one overlay, and to each of its peers.

use super::aggregate::{self, Lost, PathCounts, SUCCESS_AGE, key_of, peer_key};
use super::context::PeerContext;
use super::fault::{Doubt, Fault};
use super::{
    Memory, Policy, direct_routes, diversions, dropped_packets, firewall, flapping, local_switch,
    lost_entry, missing_entries, node, partial_loss, roster, silent_peer, unknown_senders,
    wrong_entries,
};
use crate::base::clock::Moment;
use crate::base::tables::Tables;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Overlay, Path, PeerName, Routing};
use crate::contract::peers::Health;
use crate::contract::report::Cause;
use crate::engine::assessment::{Impact, Key, Symptom};

/// Among the rules that fit, a proven fault wins, and then the cause with the highest precedence. On
/// a tie, the first rule wins.
const PEER_RULES: [for<'a> fn(PeerContext<'a>) -> Option<Fault<'a>>; 23] = [
    dropped_packets::local_firewall,
    dropped_packets::own_mac_mismatch,
    dropped_packets::peer_mac_mismatch,
    wrong_entries::own_mac_cloned,
    wrong_entries::vtep_address_wrong,
    wrong_entries::cidr_overlap,
    wrong_entries::own_range_taken,
    wrong_entries::subnet_conflict,
    dropped_packets::rp_filter,
    missing_entries::route_missing,
    lost_entry::route_missing,
    diversions::route_diverted,
    missing_entries::neighbor_missing,
    missing_entries::fdb_missing,
    dropped_packets::vni_mismatch,
    dropped_packets::peer_port_closed,
    dropped_packets::checksum_errors,
    silent_peer::peer_unreachable,
    silent_peer::tunnel_blocked,
    direct_routes::pod_traffic_blocked,
    partial_loss::tunnel_tcp_blocked,
    partial_loss::mtu_blackhole,
    partial_loss::packet_loss,
];

pub struct Judgement {
    pub symptoms: Vec<Symptom>,
    pub brief: Vec<Symptom>,
    /// The verdict on each path, in the overlay's order.
    pub peers: Vec<(Health, Option<Cause>)>,
    /// Whether some peer may be lost, though nothing can show it yet.
    pub in_doubt: bool,
    /// The oldest fault that may be a healthy situation.
    pub doubt: Option<Doubt>,
    /// How many peers do not answer, and have no symptom yet.
    pub unanswering: usize,
    pub undecided: Vec<Key>,
    pub still_working: Vec<Key>,
}

pub fn judge(
    observations: &Observations,
    memory: &Memory,
    overlay: &Overlay,
    policy: Policy,
    now: Moment,
) -> Judgement {
    let tables = &observations.tables;
    let unexpected = unknown_senders::sort(tables, overlay);
    let unexpected_of = |at| unexpected.get(&at).map_or(&[][..], Vec::as_slice);
    let mut judgement = Judgement {
        symptoms: Vec::new(),
        brief: Vec::new(),
        peers: Vec::with_capacity(overlay.paths.len()),
        in_doubt: false,
        doubt: None,
        unanswering: 0,
        undecided: Vec::new(),
        still_working: Vec::new(),
    };

    if let Some(verdict) = local_switch::verdict_on_peers(observations, overlay.index) {
        judgement.peers.resize(overlay.paths.len(), verdict);
        return judgement;
    }
    if let Some(fault) = node::device_down(overlay, now)
        .filter(|_| !observations.is_spare(overlay))
        .or_else(|| node::own_address_gone(overlay, now))
        .or_else(|| node::device_without_its_peers(overlay, now))
    {
        let explains = overlay.paths.iter().map(peer_key).collect();
        judgement.symptoms.push(Symptom {
            explains,
            ..fault.symptom(key_of(overlay), Impact::Failed)
        });
        judgement
            .peers
            .resize(overlay.paths.len(), (Health::Lost, Some(fault.cause)));
        return judgement;
    }

    let (mut lost, mut flaps, mut unproven) = (Vec::new(), Vec::new(), Vec::new());
    let mut counts = PathCounts::default();
    let proven_from = now - policy.proof_lasts(overlay);
    let passed_rules = memory.passed_rules(observations, overlay);
    for (at, path) in overlay.paths.iter().enumerate() {
        let has_passed_rules = passed_rules.get(at) == Some(&true);
        if let Some(calm) = path
            .calm()
            .filter(|_| has_passed_rules && !unexpected.contains_key(&Some(at)))
        {
            counts.tunnelled += 1;
            counts.latest_success = counts.latest_success.max(calm.round_trip);
            judgement
                .peers
                .push(match calm.round_trip >= Some(proven_from) {
                    true => (Health::Ok, None),
                    false => (Health::Unknown, None),
                });
            continue;
        }
        let peer = PeerContext {
            tables,
            ruleset: &observations.ruleset,
            roster: &observations.roster,
            connections: &observations.connections,
            hold: policy.hold,
            overlay,
            path,
            unexpected: unexpected_of(Some(at)),
            now,
        };
        let fault = match path.entries.routing {
            _ if !needs_rules(peer, has_passed_rules) => None,
            _ if path.departed.is_some() => {
                lost_entry::own_device_down(peer).or_else(|| lost_entry::route_missing(peer))
            }
            // A directly routed peer may still send to us through the tunnel.
            Routing::Direct => dropped_packets::rp_filter(peer),
            Routing::Tunnel | Routing::Missing => (PEER_RULES.iter().filter_map(|rule| rule(peer)))
                .filter(|fault| is_supported(tables, fault.cause))
                .filter(|fault| !partial_loss::may_be_chance(path, fault))
                // The silence of a peer that may have left is no fault of its own.
                .min_by_key(|it| {
                    (
                        !it.is_proven() && path.is_programmed(),
                        it.cause.precedence(),
                    )
                }),
        };
        let is_excused = (fault.as_ref()).is_some_and(|it| roster::excuses(peer, it.cause));
        let mut fault = fault.filter(|_| !is_excused);
        if let Some(fault) = fault.take_if(|it| !it.is_proven()) {
            judgement.peers.push((Health::Unknown, None));
            counts.tunnelled += usize::from(path.is_programmed());
            unproven.push(fault);
            continue;
        }
        // A node that has left is not judged, just like a node that is routed around the tunnel.
        let is_direct =
            (path.entries.routing == Routing::Direct || path.departed.is_some()) && fault.is_none();
        let cause = fault.as_ref().map(|fault| fault.cause);
        let is_cut_off = match cause {
            // These faults hit only some of the traffic.
            Some(Cause::ChecksumErrors | Cause::PacketLoss) => peer.silence().is_some(),
            Some(Cause::RouteDiverted) => diversions::cuts_off(path),
            other => other.is_some(),
        };
        let is_doubtful = fault.is_none() && !is_excused && is_doubtful(peer, policy);
        let health = match path.working() {
            _ if is_direct => Health::Direct,
            _ if is_excused => Health::Unknown,
            _ if is_cut_off || cause == Some(Cause::RouteDiverted) => Health::Lost,
            _ if cause == Some(Cause::PacketLoss) => Health::Ok,
            _ if path.is_range_unproven(proven_from) => Health::Unknown,
            _ if path.answers_only_arp() || diversions::is_unproven(path, now) => Health::Unknown,
            Some(at) if !is_doubtful && at >= proven_from => Health::Ok,
            // One lost probe changes nothing.
            None if !is_doubtful
                && path.evidence.round_trip().is_some()
                && path.silence().is_none() =>
            {
                Health::Ok
            }
            _ => Health::Unknown,
        };
        counts.tunnelled += usize::from(!is_direct && !is_excused);
        counts.silent += usize::from(
            is_cut_off
                || (path
                    .evidence
                    .full_size
                    .probes
                    .lost
                    .filter(|_| !path.ignores_ping()))
                .or(path.evidence.detour.lost)
                .is_some(),
        );
        let reaches_its_pods =
            !path.entries.reach.is_host() || path.evidence.range.probes.lost.is_none();
        if !is_cut_off
            && path.evidence.full_size.too_large.is_none()
            && !diversions::is_unproven(path, now)
            && reaches_its_pods
        {
            counts.latest_success = counts.latest_success.max(path.working());
        }
        if policy.active && fault.is_none() && path.is_undecided(now) {
            judgement.undecided.push(peer_key(path));
        }
        let rests_on_drops = matches!(
            cause,
            Some(Cause::LocalFirewall | Cause::VniMismatch | Cause::PeerPortClosed)
        );
        if rests_on_drops && path.working().is_some() {
            judgement.still_working.push(peer_key(path));
        }
        judgement.in_doubt |= is_doubtful && !is_direct;
        let is_unjudged = fault.is_none() && !is_excused && !is_direct;
        judgement.unanswering +=
            usize::from(is_unjudged && (is_doubtful || awaits_a_cause(path, policy)));
        let flap = flapping::flap(peer).filter(|it| {
            is_unjudged
                && !roster::excuses(peer, it.cause)
                && !partial_loss::may_be_chance(path, it)
        });
        flaps.extend(flap.map(|fault| Lost {
            path,
            fault,
            is_cut_off: true,
        }));
        judgement.peers.push((health, cause));
        lost.extend(fault.map(|fault| Lost {
            path,
            fault,
            is_cut_off,
        }));
    }

    if counts.tunnelled > 0 && judgement.undecided.len() == counts.tunnelled {
        judgement.undecided.push(key_of(overlay));
    }
    if !lost.is_empty() && judgement.still_working.len() == lost.len() {
        judgement.still_working.push(key_of(overlay));
    }
    judgement.brief = aggregate::of_flaps(overlay, flaps, &counts, now);
    judgement.symptoms = aggregate::symptoms(overlay, lost, &counts, policy, now);
    for symptom in &mut judgement.symptoms {
        symptom
            .evidence
            .extend(working_twin(overlay, &symptom.key, &judgement.peers));
    }

    let senders = unknown_senders::faults(tables, overlay, unexpected_of(None));
    judgement
        .symptoms
        .extend(aggregate::of_unknown_senders(overlay, senders, &counts));
    if let Some(fault) = unknown_senders::unanswered_misses(tables, overlay) {
        let resolves_none =
            counts.tunnelled >= 2 && tables.neighbors_on(overlay.index).next().is_none();
        let impact = if resolves_none {
            Impact::Failed
        } else {
            Impact::Degraded
        };
        judgement
            .symptoms
            .push(fault.symptom(Key::Named(format!("{} misses", overlay.name())), impact));
    }
    let of_forwarding = node::forwarding_disabled(overlay, now)
        .or_else(|| firewall::forward_dropped(&observations.ruleset, overlay))
        .map(|it| (it, Impact::Failed))
        .or_else(|| {
            Some((
                firewall::udp_dropped(&observations.ruleset, overlay)?,
                Impact::Degraded,
            ))
        });
    if let Some((fault, impact)) = of_forwarding {
        let key = Key::Named(format!("{} forwarding", overlay.name()));
        match fault.is_proven() {
            true => judgement.symptoms.push(fault.symptom(key, impact)),
            false => unproven.push(fault),
        }
    }
    let oldest = unproven.iter().max_by_key(|it| it.seen.length());
    judgement.doubt = oldest.and_then(|it| it.doubt(policy.hold));
    judgement
}

/// A line of evidence, if the same node works in the other address family.
fn working_twin(
    overlay: &Overlay,
    key: &Key,
    verdicts: &[(Health, Option<Cause>)],
) -> Option<String> {
    let Key::Host(gateway) = *key else {
        return None;
    };
    let twin = overlay.twin_of(overlay.position(PeerName::Gateway(gateway))?)?;
    let family = if gateway.is_ipv6() { "IPv4" } else { "IPv6" };
    (verdicts[twin] == (Health::Ok, None)).then(|| format!("{family} to the same node works"))
}

/// False for a healthy path, so that the rules do not run for thousands of healthy paths.
fn needs_rules(
    PeerContext {
        path,
        overlay,
        unexpected,
        ..
    }: PeerContext<'_>,
    has_passed_rules: bool,
) -> bool {
    let evidence = &path.evidence;
    let has_losses = evidence
        .tunnel
        .probes
        .lost
        .or(evidence.full_size.too_large)
        .or(evidence.tcp.syns)
        .or(evidence.tcp.stalls)
        .is_some();
    // The first sweep of thousands of peers takes minutes.
    let is_waiting_for_its_turn = has_passed_rules && evidence.visits.last.is_none();
    has_losses
        || !path.is_programmed()
        || (evidence.round_trip().is_none() && !is_waiting_for_its_turn)
        || !evidence.drops.is_empty()
        || !unexpected.is_empty()
        || path.detour.is_some()
        || evidence.range.probes.lost.is_some()
        || path.ignores_ping()
        || evidence.loss.is_measuring()
        || overlay.own_range_in(path).is_some()
}

/// Whether a peer may be lost though no rule fits. Without probes, unanswered SYNs may be a
/// network policy or a dead tunnel.
fn is_doubtful(peer: PeerContext<'_>, policy: Policy) -> bool {
    let PeerContext {
        path, overlay, now, ..
    } = peer;
    let is_unanswered = || {
        path.unanswered_syns().is_some_and(|syns| {
            syns.span.length() >= policy.hold && path.evidence.round_trip() < Some(syns.span.first)
        })
    };
    let has_just_recovered = overlay
        .recovery
        .ended_outage
        .is_some_and(|ended_outage| now.since(ended_outage) <= SUCCESS_AGE);
    let is_long_silent = (peer.silence().into_iter().chain(path.block_silence()))
        .any(|silence| silence.length() >= policy.hold);
    (!policy.active && (is_unanswered() || diversions::is_unproven(path, now)))
        || is_long_silent
        || (has_just_recovered && peer.awaits_new_probe())
}

/// True if probes or pods' packets go unanswered, and the probes that would tell why are still to
/// come. Among many peers this takes a while, especially beside a scraper that a policy denies.
fn awaits_a_cause(path: &Path, policy: Policy) -> bool {
    let (probes, traffic) = (path.evidence.tunnel.probes, &path.evidence.traffic);
    let is_unanswered = probes.lost.is_some() || traffic.sent > traffic.heard;
    let has_stopped = probes.answered.is_some() && probes.losses() >= 2 && path.working().is_none();
    has_stopped || path.silence().is_some() || (policy.active && path.is_untried() && is_unanswered)
}

/// An entry that did not fit into our copy of a table is not missing.
pub fn is_supported(tables: &Tables, cause: Cause) -> bool {
    use Cause::*;
    let needs_whole_tables = matches!(
        cause,
        DeviceMissing
            | LocalRuleMissing
            | CidrOverlap
            | RouteMissing
            | RouteDiverted
            | NeighborMissing
            | FdbMissing
            | PodLinkBroken
    );
    tables.entries_omitted == 0 || !needs_whole_tables
}
