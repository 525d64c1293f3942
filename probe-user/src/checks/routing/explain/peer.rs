//! Applies the rules to one path, and gives its verdict.

use std::time::Duration;

use super::aggregate::SUCCESS_AGE;
use super::context::PeerContext;
use super::fault::{Fault, Gathered};
use super::{
    Policy, direct_routes, diversions, dropped_packets, lost_entry, missing_entries, outvote,
    partial_loss, roster, silent_peer, wrong_entries,
};
use crate::base::tables::Tables;
use crate::checks::routing::delivery::PROOF_LASTS;
use crate::checks::routing::topology::Routing;
use crate::contract::peers::Health;
use crate::contract::report::Cause;

/// Among the rules that fit, a proven fault wins, and then the cause with the highest precedence. On
/// a tie, the first rule wins.
const PEER_RULES: [for<'a> fn(PeerContext<'a>) -> Option<Fault<'a>>; 24] = [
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
    silent_peer::stopped_forwarding,
    partial_loss::mtu_blackhole,
    partial_loss::packet_loss,
];

pub enum Ruling<'a> {
    NoFault,
    /// The node has left, or is routed around the tunnel.
    Bypassed,
    /// The peer is not expected to work.
    Excused,
    Outvoted,
    Doubted(Fault<'a>),
    /// The fault hits only some of the traffic.
    Impaired(Fault<'a>),
    CutOff(Fault<'a>),
}

pub fn rule_on<'a>(peer: PeerContext<'a>, gathered: &mut Gathered) -> Ruling<'a> {
    let (tables, path, connections) = (peer.tables, peer.path, peer.connections);
    let now = peer.now;
    let fault = match path.entries.routing {
        _ if path.departed.is_some() => {
            lost_entry::own_device_down(peer).or_else(|| lost_entry::route_missing(peer))
        }
        // A directly routed peer may still send to us through the tunnel.
        Routing::Direct => dropped_packets::rp_filter(peer),
        Routing::Tunnel | Routing::Missing => (PEER_RULES.iter().filter_map(|rule| rule(peer)))
            .filter(|it| {
                is_supported(tables, it.cause) && !partial_loss::may_be_chance(&path.evidence, it)
            })
            // The silence of a peer that may have left is no fault of its own.
            .min_by_key(|it| {
                (
                    !it.is_proven() && path.is_programmed(),
                    it.cause.precedence(),
                )
            }),
    };
    let Some(cause) = fault.as_ref().map(|it| it.cause) else {
        let is_bypassed = path.entries.routing == Routing::Direct || path.departed.is_some();
        return if is_bypassed {
            Ruling::Bypassed
        } else {
            Ruling::NoFault
        };
    };
    if roster::excuses(peer, cause) {
        return Ruling::Excused;
    }
    let is_partial = match cause {
        Cause::ChecksumErrors | Cause::PacketLoss => peer.silence().is_none(),
        Cause::RouteDiverted => !diversions::cuts_off(path),
        _ => false,
    };
    let pods_talk = || {
        !is_partial
            && path.entries.routing != Routing::Direct
            && outvote::of_peer(connections, path, now)
    };
    match gathered.unless_outvoted(fault, pods_talk) {
        None => Ruling::Outvoted,
        Some(fault) if !fault.is_proven() => Ruling::Doubted(fault),
        Some(fault) if is_partial => Ruling::Impaired(fault),
        Some(fault) => Ruling::CutOff(fault),
    }
}

impl Ruling<'_> {
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::Impaired(fault) | Self::CutOff(fault) => Some(fault.cause),
            _ => None,
        }
    }

    pub fn health(&self, peer: PeerContext<'_>, policy: Policy) -> Health {
        match (self, self.cause()) {
            (Self::Bypassed, _) => Health::Direct,
            (Self::Excused | Self::Doubted(_), _) => Health::Unknown,
            (Self::CutOff(_), _) | (_, Some(Cause::RouteDiverted)) => Health::Lost,
            (Self::Outvoted, _) | (_, Some(Cause::PacketLoss)) => Health::Ok,
            _ if is_proven(peer, policy) => Health::Ok,
            _ => Health::Unknown,
        }
    }
}

/// One lost probe changes nothing. Proof lasts longer than a sweep of all peers takes.
fn is_proven(peer: PeerContext<'_>, policy: Policy) -> bool {
    let (path, overlay, now) = (peer.path, peer.overlay, peer.now);
    let sweep = Duration::from_secs(if policy.active {
        overlay.paths.len() as u64
    } else {
        0
    });
    let lately = now - PROOF_LASTS - sweep;
    path.evidence.round_trip() >= Some(lately)
        && path.silence().is_none()
        && !path.is_range_unproven(lately)
        && !diversions::is_unproven(peer)
        && !is_in_doubt(peer, policy)
}

/// Whether a peer may be lost though no rule fits. Without probes, the pods' failures may be a
/// network policy's doing or a dead tunnel's.
pub fn is_in_doubt(peer: PeerContext<'_>, policy: Policy) -> bool {
    let (path, overlay, now) = (peer.path, peer.overlay, peer.now);
    let of_pods = path.evidence.pods.silence().filter(|_| !policy.active);
    let has_just_recovered = overlay.recovery.ended_outage >= Some(now - SUCCESS_AGE);
    [peer.silence(), path.block_silence(), of_pods]
        .into_iter()
        .flatten()
        .any(|it| it.length() >= policy.hold)
        || (!policy.active && diversions::is_unproven(peer))
        || (has_just_recovered && peer.awaits_new_probe())
}

/// True if probes or pods go unanswered, and the probes that would tell why are still to come. Among
/// many peers this takes a while, especially beside a scraper that a policy denies.
pub fn awaits_a_cause(PeerContext { path, .. }: PeerContext<'_>, policy: Policy) -> bool {
    let (probes, pods) = (&path.evidence.probes, &path.evidence.pods);
    (probes.answered.is_some() && probes.silence().is_some())
        || path.silence().is_some()
        || (policy.active && path.is_untried() && probes.lost().or(pods.lost()).is_some())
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
