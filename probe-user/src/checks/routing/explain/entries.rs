//! Rules about a peer whose entries in this node's tables are wrong or missing.

use std::net::IpAddr;

use super::context::{FEW, PeerContext, Unexpected};
use super::fault::{Fault, FindingText, tally};
use super::route_text::{family, route_text, way_to};
use crate::base::net::network_around;
use crate::base::tables::{Action, LinkKind, Tables, Underlay};
use crate::checks::routing::delivery::{DropEvidence, Streak};
use crate::checks::routing::topology::{Arrival, Mismatch, Overlay, Routing, Transport};
use crate::contract::report::Subject;
use crate::contract::report::{Cause, Locus};

pub const RESTART_AGENT: &str =
    "restart the network plugin's agent on this node, which rewrites its entries";

/// The FDB sends the peer's packets to this node, or to an address that the peer does not have.
pub fn vtep_address_wrong(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext { path, overlay, .. } = peer;
    let host = path.entries.host.filter(|_| path.is_programmed())?;
    let next = move || {
        format!(
            "on the node that holds {}, name the right interface to the network plugin (flannel: --iface; Calico: IP_AUTODETECTION_METHOD)",
            peer.pods()
        )
    };
    if path.entries.underlay == Some(Underlay::Local) {
        return Some(Fault::new(
            Cause::VtepAddressWrong,
            Locus::Peer,
            peer.at_present(),
            move || {
                FindingText {
            subject: Subject::Host(path.entries.gateway.unwrap_or(host)),
            summary: format!("packets for {} are tunnelled to {host}, which is this node's own address", peer.pods()),
            evidence: peer.evidence([format!("the peer has published {host}, as nodes do that all pick the same NAT interface")]),
            next: next(),
        }
            },
        ));
    }

    // If another node sends from the peer's range, `subnet_conflict` is the better explanation.
    let silence = peer.silence().filter(|_| subnet_conflict(peer).is_none())?;
    let heard_from = peer
        .arrival(|mismatch| matches!(mismatch, Mismatch::OtherHost(_)).then_some(()))
        .and_then(|(_, arrival, _)| arrival.host);
    let mut same_host = overlay.with_host(host).map(|at| &overlay.paths[at]);
    let other_node = same_host.find(|other| {
        let is_same_node = other.node.mac == path.node.mac
            && (other.entries.gateway.map(family) != path.entries.gateway.map(family)
                || other.is_ipv6() != path.is_ipv6());
        other.name != path.name
            && !is_same_node
            && other.working().is_some_and(|at| at > silence.first)
    });
    // A host with two interfaces may rightly send from one and receive on the other.
    let is_elsewhere = other_node.is_some() || (heard_from.is_some() && path.host_is_silent());
    is_elsewhere.then(|| {
        Fault::new(Cause::VtepAddressWrong, Locus::Peer, silence, move || {
            FindingText {
                subject: Subject::Host(heard_from.or(path.entries.gateway).unwrap_or(host)),
                summary: format!(
                    "packets for {} are tunnelled to {host}, but that node is not there",
                    peer.pods()
                ),
                evidence: peer.evidence(
                    [
                        other_node.map(|other| {
                            format!(
                                "{host} answers for {}",
                                PeerContext {
                                    path: other,
                                    ..peer
                                }
                                .pods()
                            )
                        }),
                        other_node
                            .and_then(|other| {
                                other.node.mac.filter(|_| other.node.mac == path.node.mac)
                            })
                            .map(|mac| format!("both have the MAC {mac}, as cloned machines may")),
                        heard_from.map(|actual| format!("its own packets come from {actual}")),
                    ]
                    .into_iter()
                    .flatten(),
                ),
                next: format!(
                    "if that node is gone, delete it from the cluster; or else, {}",
                    next()
                ),
            }
        })
    })
}

/// The way to the peer's host leads into the tunnel, a blackhole, or a local bridge.
pub fn cidr_overlap(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext {
        tables,
        overlay,
        path,
        ..
    } = peer;
    let (Some(host), Some(Underlay::Route(route))) = (path.entries.host, path.entries.underlay)
    else {
        return None;
    };
    // Policy rules may send tunnel packets another way. On a direct route the pods keep working,
    // but the host's own packets, such as those to etcd, are lost.
    let loses_the_host = path.entries.reach.is_host() && path.ignores_ping();
    if path.working().is_some() && !loses_the_host {
        return None;
    }
    let uplink = overlay
        .transport
        .uplink()
        .or_else(|| tables.holder_of(overlay.transport.source()?))
        .or_else(|| {
            tables
                .routes
                .lookup(network_around(host, 0, 0).addr())?
                .device()
        });
    let (seen, place) = match route.action {
        Action::Blackhole => (peer.at_present(), "a blackhole route"),
        Action::Refuse if (1..route.to.max_prefix_len()).contains(&route.to.prefix_len()) => {
            (peer.at_present(), "a route that refuses them")
        }
        Action::Forward(hop) if overlay.transport == Transport::Direct => {
            overlay
                .owner_of(tables, host)
                .and(hop.gateway)
                .filter(|it| *it != host)?;
            (
                peer.silence()
                    .or(loses_the_host.then(|| peer.at_present()))?,
                "the pod range of another node",
            )
        }
        Action::Forward(hop) if hop.device == path.entries.device.unwrap_or(overlay.index) => {
            (peer.at_present(), "the tunnel itself")
        }
        Action::Forward(hop) if uplink.is_some_and(|uplink| uplink != hop.device) => {
            match tables.links.get(&hop.device)?.kind {
                LinkKind::Bridge if hop.gateway.is_none() => (
                    peer.silence().filter(|_| path.host_is_silent())?,
                    "a local bridge",
                ),
                LinkKind::Vxlan(_) => (peer.silence()?, "another tunnel"),
                _ if overlay.transport.finds_peers_by_range()
                    && overlay.owner_of(tables, host).is_some() =>
                {
                    (peer.silence()?, "the pod range of another node")
                }
                _ => return None,
            }
        }
        Action::Forward(_) | Action::Refuse | Action::Throw | Action::Local => return None,
    };
    Some(Fault::new(
        Cause::CidrOverlap,
        Locus::Local,
        seen,
        move || FindingText {
            subject: Subject::Host(host),
            summary: format!(
                "{} covers the host {host}, so {}packets for it go into {place}",
                route.to,
                if overlay.transport == Transport::Direct {
                    ""
                } else {
                    "tunnel "
                }
            ),
            evidence: peer.evidence([format!(
                "packets for {host} take the route \"{}\"",
                route_text(tables, &route)
            )]),
            next: format!(
                "give pods a range that holds no host's address; to confirm: ip {}route get {host}",
                family(host)
            ),
        },
    ))
}

/// The peer has our device's MAC. The peer's device then mistakes our frames for its own, and drops
/// them.
pub fn own_mac_cloned(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext { path, overlay, .. } = peer;
    let mac = path
        .entries
        .mac
        .filter(|_| !overlay.transport.is_flow_based() && path.working().is_none());
    let mac = mac.filter(|&mac| {
        Some(mac) == overlay.link.mac && path.entries.underlay != Some(Underlay::Local)
    })?;
    Some(Fault::new(
        Cause::VtepMacMismatch,
        Locus::Peer,
        peer.at_present(),
        move || {
            FindingText {
        subject: peer.subject(),
        summary: format!("the node that holds {} has the same MAC as {} here, {mac}", peer.pods(), peer.device()),
        evidence: peer.evidence(["cloned machines derive the same MAC from their /etc/machine-id".into()]),
        next: "give each node a machine id of its own, then delete the device on one of them and restart its agent".into(),
    }
        },
    ))
}

/// The tables give a peer the range of this node's own pods.
pub fn own_range_taken(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let range = peer.overlay.own_range_in(peer.path)?;
    Some(Fault::new(
        Cause::SubnetConflict,
        Locus::Local,
        peer.at_present(),
        move || FindingText {
            subject: Subject::Range(range),
            summary: format!(
                "{range} is this node's own pod range, and is also routed to {}",
                peer.subject()
            ),
            evidence: vec![format!(
                "{} here has its first address, and a route to it via that peer",
                peer.device()
            )],
            next: format!(
                "compare this node's pod range with that of {}; drain the one that should not hold {range}, and let it join again",
                peer.subject()
            ),
        },
    ))
}

/// Packets from the peer's range come from another node.
pub fn subnet_conflict(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let routed_elsewhere = |mismatch| match mismatch {
        Mismatch::RoutedElsewhere { range, .. } => Some(range),
        _ => None,
    };
    let (range, arrival, streak) = peer
        .arrival(routed_elsewhere)
        .filter(|(.., streak)| streak.count >= FEW)?;
    let (heard_from, routed_to) = (arrival.host?, peer.path.entries.host?);
    Some(Fault::new(
        Cause::SubnetConflict,
        Locus::Peer,
        streak.span,
        move || FindingText {
            subject: Subject::Range(range),
            summary: format!(
                "{range} is routed to {routed_to}, but its packets come from {heard_from}"
            ),
            evidence: vec![
                format!(
                    "{} sent to {} from the tunnel endpoint {}",
                    arrival.source, arrival.destination, arrival.source_mac
                ),
                format!("answers go to {routed_to}, which does not have that pod"),
            ],
            next: format!(
                "compare the pod ranges of {routed_to} and {heard_from}; drain the one that should not hold {range}, and let it join again"
            ),
        },
    ))
}

/// The reverse-path filter drops the peer's packets, inner or outer.
pub fn rp_filter(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let inner = peer
        .unexpected
        .iter()
        .find_map(|unexpected| match *unexpected {
            Unexpected::Filtered(source, streak) if streak.count >= FEW => Some((source, streak)),
            _ => None,
        });
    let outer = || {
        peer.repeated_drop(|kind| {
            peer.path
                .node
                .host
                .filter(|_| kind == DropEvidence::ReversePath)
        })
    };
    let (source, streak) = inner.or_else(outer)?;
    Some(filtered(
        peer.tables,
        peer.overlay,
        peer.path.node.host,
        source,
        streak,
    ))
}

pub fn filtered<'a>(
    tables: &'a Tables,
    overlay: &'a Overlay,
    host: Option<IpAddr>,
    source: IpAddr,
    streak: Streak,
) -> Fault<'a> {
    Fault::new(Cause::RpFilter, Locus::Local, streak.span, move || {
        let entrance = if host == Some(source) {
            "the device that they come in on"
        } else {
            overlay.name()
        };
        FindingText {
            subject: Subject::Host(host.unwrap_or(source)),
            summary: format!(
                "the reverse-path filter drops packets from {source}, since the route back does not use {entrance}"
            ),
            evidence: vec![
                tally(streak, "packet", "dropped as IP_RPFILTER"),
                way_to(tables, source),
            ],
            next: format!(
                "mend the route to {source}, or loosen the filter: sysctl -w net.ipv4.conf.all.rp_filter=2"
            ),
        }
    })
}

/// The peer is in the other tables, or its packets arrive, but no route leads to it.
pub fn route_missing(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext {
        tables,
        overlay,
        path,
        ..
    } = peer;
    let unrouted = peer.arrival(|mismatch| (mismatch == Mismatch::Unrouted).then_some(()));
    if path.entries.routing != Routing::Missing {
        let (_, arrival, streak) = unrouted.filter(|(.., streak)| streak.count >= FEW)?;
        return Some(unrouted_sender(tables, overlay, arrival, streak));
    }
    let gateway = path
        .entries
        .gateway
        .filter(|_| !overlay.transport.finds_peers_by_range())?;
    Some(Fault::new(
        Cause::RouteMissing,
        Locus::Local,
        peer.at_present(),
        move || {
            let left = match path.entries.mac {
                Some(_) => format!("its neighbor ({gateway}) and its FDB entry are in place"),
                None => format!(
                    "the kernel removed its route and neighbor when {} went down or lost its address",
                    peer.device()
                ),
            };
            let heard = unrouted
                .map(|(_, arrival, _)| format!("packets from {} still arrive", arrival.source));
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
        },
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
    let PeerContext {
        tables,
        overlay,
        path,
        ..
    } = peer;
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
    Some(Fault::new(
        Cause::NeighborMissing,
        Locus::Local,
        seen,
        move || FindingText {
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
        },
    ))
}

/// The FDB has no host for the peer's MAC: an L2 miss.
pub fn fdb_missing(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext {
        tables,
        overlay,
        path,
        ..
    } = peer;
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
    Some(Fault::new(
        Cause::FdbMissing,
        Locus::Local,
        seen,
        move || FindingText {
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
                .chain(
                    misses.map(|misses| tally(misses, "packet", "dropped for want of the entry")),
                ),
            ),
            next: format!(
                "{RESTART_AGENT}; to confirm: bridge fdb show dev {}",
                peer.quoted_device()
            ),
        },
    ))
}
