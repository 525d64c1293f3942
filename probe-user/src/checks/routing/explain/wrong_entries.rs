//! Rules about a peer whose entries in this node's tables lead to the wrong place.

use super::context::{FEW, PeerContext};
use super::fault::{Fault, FindingText};
use super::route_text::{family, route_text};
use crate::base::net::network_around;
use crate::base::tables::{Action, LinkKind, Underlay};
use crate::checks::routing::topology::{Mismatch, Transport};
use crate::contract::report::{Cause, Locus, Subject};

/// The FDB sends the peer's packets to this node, or to an address that the peer does not have.
pub fn vtep_address_wrong(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext { path, overlay, .. } = peer;
    let host = path.entries.host.filter(|_| path.is_programmed())?;
    let cause = Cause::VtepAddressWrong;
    let next = move || {
        format!(
            "on the node that holds {}, name the right interface to the network plugin (flannel: --iface; Calico: IP_AUTODETECTION_METHOD)",
            peer.pods()
        )
    };
    if path.entries.underlay == Some(Underlay::Local) {
        let text = move || FindingText {
            subject: Subject::Host(path.entries.gateway.unwrap_or(host)),
            summary: format!(
                "packets for {} are tunnelled to {host}, which is this node's own address",
                peer.pods()
            ),
            evidence: peer.evidence([format!(
                "the peer has published {host}, as nodes do that all pick the same NAT interface"
            )]),
            next: next(),
        };
        return Some(Fault::new(cause, Locus::Peer, peer.at_present(), text));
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
    let text = move || {
        let (pods, next) = (peer.pods(), next());
        let mut lines = Vec::new();
        if let Some(path) = other_node {
            lines.push(format!(
                "{host} answers for {}",
                PeerContext { path, ..peer }.pods()
            ));
            let mac = path.node.mac.filter(|it| Some(*it) == peer.path.node.mac);
            lines.extend(mac.map(|it| format!("both have the MAC {it}, as cloned machines may")));
        }
        lines.extend(heard_from.map(|actual| format!("its own packets come from {actual}")));
        FindingText {
            subject: Subject::Host(heard_from.or(path.entries.gateway).unwrap_or(host)),
            summary: format!(
                "packets for {pods} are tunnelled to {host}, but that node is not there"
            ),
            evidence: peer.evidence(lines),
            next: format!("if that node is gone, delete it from the cluster; or else, {next}"),
        }
    };
    is_elsewhere.then(|| Fault::new(cause, Locus::Peer, silence, text))
}

/// The way to the peer's host leads into the tunnel, a blackhole, or a local bridge.
pub fn cidr_overlap(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (tables, overlay, path) = (peer.tables, peer.overlay, peer.path);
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
    let text = move || FindingText {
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
    };
    Some(Fault::new(Cause::CidrOverlap, Locus::Local, seen, text))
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
    let text = move || {
        FindingText {
        subject: peer.subject(),
        summary: format!("the node that holds {} has the same MAC as {} here, {mac}", peer.pods(), peer.device()),
        evidence: peer.evidence(["cloned machines derive the same MAC from their /etc/machine-id".into()]),
        next: "give each node a machine id of its own, then delete the device on one of them and restart its agent".into(),
    }
    };
    Some(Fault::new(
        Cause::VtepMacMismatch,
        Locus::Peer,
        peer.at_present(),
        text,
    ))
}

/// The tables give a peer the range of this node's own pods.
pub fn own_range_taken(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let range = peer.overlay.own_range_in(peer.path)?;
    let text = move || FindingText {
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
    };
    Some(Fault::new(
        Cause::SubnetConflict,
        Locus::Local,
        peer.at_present(),
        text,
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
    let mut sender = peer.overlay.with_mac(arrival.source_mac);
    let has_its_own_range = sender.any(|at| peer.overlay.paths[at].is_programmed());
    let text = move || FindingText {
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
    };
    Some(Fault::new(Cause::SubnetConflict,
        Locus::Peer,
        streak.span, text).doubt_unless(
        !has_its_own_range,
        "that node has a range of its own, and may only pass these packets on; netvitals check there shows whether its pods have the wrong addresses",
    ))
}
