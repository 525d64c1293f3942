//! Rules about a peer that lacks its route, its neighbor or its FDB entry.

use super::context::{FEW, PeerContext};
use super::fault::{Fault, FindingText, RESTART_AGENT, tally};
use super::route_text::{family, way_to};
use crate::base::tables::Tables;
use crate::checks::routing::delivery::{DropEvidence, Streak};
use crate::checks::routing::topology::{Arrival, Mismatch, Overlay, Routing};
use crate::contract::report::{Cause, Locus, Subject};

/// The peer is in the other tables, or its packets arrive, but no route leads to it.
pub fn route_missing(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (tables, overlay, path) = (peer.tables, peer.overlay, peer.path);
    let unrouted = peer.arrival(|mismatch| (mismatch == Mismatch::Unrouted).then_some(()));
    if path.entries.routing != Routing::Missing {
        let (_, arrival, streak) = unrouted.filter(|(.., streak)| streak.count >= FEW)?;
        return Some(unrouted_sender(tables, overlay, arrival, streak));
    }
    let gateway = path
        .entries
        .gateway
        .filter(|_| !overlay.transport.finds_peers_by_range())?;
    let is_a_node = peer.roster.still_has(path) == Some(true);
    let silence = (path.evidence.probes.lost())
        .filter(|it| it.count >= 2 && unrouted.is_none() && !is_a_node);
    let text = move || {
        let left = format!("its neighbor ({gateway}) and its FDB entry are in place");
        let heard =
            unrouted.map(|(_, arrival, _)| format!("packets from {} still arrive", arrival.source));
        FindingText {
            subject: peer.subject(),
            summary: format!(
                "no route leads through {} to {} on {}",
                peer.device(),
                peer.pods(),
                peer.subject()
            ),
            evidence: [left, way_to(tables, gateway)]
                .into_iter()
                .chain(heard)
                .collect(),
            next: format!(
                "{RESTART_AGENT}; to confirm: ip {}route show dev {}",
                family(gateway),
                peer.quoted_device()
            ),
        }
    };
    Some(Fault::new(Cause::RouteMissing,
        Locus::Local,
        silence.map_or(peer.at_present(), |_| peer.since_change()), text).doubt_unless(
        silence.is_none(),
        "it does not answer, so it may have left the cluster; if it has, delete its neighbor entry, or let --roster tell",
    ))
}

pub fn unrouted_sender<'a>(
    tables: &'a Tables,
    overlay: &'a Overlay,
    arrival: Arrival,
    streak: Streak,
) -> Fault<'a> {
    Fault::new(Cause::RouteMissing, Locus::Local, streak.span, move || {
        let Arrival {
            source,
            destination,
            source_mac,
            host,
            ..
        } = arrival;
        let (sender, device) = (
            match host {
                None if source_mac.is_unicast() => source_mac.to_string().into(),
                _ => Subject::Host(host.unwrap_or(source)),
            },
            overlay.name(),
        );
        FindingText {
            summary: format!(
                "packets from {source} on {sender} arrive through {device}, but no route leads back"
            ),
            subject: sender,
            evidence: vec![
                match source_mac.is_unicast() {
                    true => format!(
                        "{source} sent to {destination} from the tunnel endpoint {source_mac}"
                    ),
                    false => format!("{source} sent to {destination}"),
                },
                way_to(tables, source),
            ],
            next: format!(
                "{RESTART_AGENT}; to confirm: ip {}route get {source}",
                family(source)
            ),
        }
    })
}

/// The peer's routes go via an address that has no MAC: an L3 miss.
pub fn neighbor_missing(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (tables, overlay, path) = (peer.tables, peer.overlay, peer.path);
    let required = overlay.transport.required_entries(path);
    let gateway = path.entries.gateway.filter(|_| required.neighbor)?;
    if path.entries.routing != Routing::Tunnel || path.entries.mac.is_some() {
        return None;
    }
    let misses = overlay
        .unexpected
        .unresolved
        .get(&gateway)
        .copied()
        .filter(|misses| misses.count > 0);
    let seen = if overlay.fills_tables_on_demand(tables) {
        misses?.span
    } else {
        peer.at_present()
    };
    let text = move || FindingText {
        subject: peer.subject(),
        summary: format!(
            "{} has no neighbor entry for {gateway}, so packets for {} never leave",
            peer.device(),
            peer.pods()
        ),
        evidence: peer.evidence(
            [format!("the route via {gateway} is in place")]
                .into_iter()
                .chain(misses.map(|misses| tally(misses, "lookup", "failed"))),
        ),
        next: format!(
            "{RESTART_AGENT}; to confirm: ip {}neigh show dev {}",
            family(gateway),
            peer.quoted_device()
        ),
    };
    Some(Fault::new(Cause::NeighborMissing, Locus::Local, seen, text))
}

/// The FDB has no host for the peer's MAC: an L2 miss.
pub fn fdb_missing(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (tables, overlay, path) = (peer.tables, peer.overlay, peer.path);
    let mac = path
        .entries
        .mac
        .filter(|_| path.entries.routing == Routing::Tunnel && path.entries.host.is_none())?;
    let misses = peer
        .repeated_drop(|kind| (kind == DropEvidence::NoFdbEntry).then_some(()))
        .map(|(_, misses)| misses);
    let needs_traffic = path.entries.gateway.is_none()
        || overlay.transport.reports_misses()
        || tables.floods(overlay.index);
    let seen = if needs_traffic {
        misses?.span
    } else {
        peer.at_present()
    };
    let text = move || FindingText {
        subject: path.node.host.map_or(mac.to_string().into(), Subject::Host),
        summary: format!(
            "{} has no FDB entry for {mac}, so packets for {} are dropped",
            peer.device(),
            peer.pods()
        ),
        evidence: peer.evidence(
            [match path.entries.gateway {
                Some(gateway) => format!("the route and the neighbor ({gateway}) are in place"),
                None => "a neighbor entry names that MAC".into(),
            }]
            .into_iter()
            .chain(misses.map(|misses| tally(misses, "packet", "dropped for want of the entry"))),
        ),
        next: format!(
            "{RESTART_AGENT}; to confirm: bridge fdb show dev {}",
            peer.quoted_device()
        ),
    };
    Some(Fault::new(Cause::FdbMissing, Locus::Local, seen, text))
}
