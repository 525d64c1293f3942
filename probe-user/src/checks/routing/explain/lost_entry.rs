//! Rules about a peer that has no route, where no second table shows that the route should exist.

use super::context::PeerContext;
use super::fault::{Fault, FindingText, RESTART_AGENT};
use super::route_text::{family, way_to};
use crate::base::text::{roughly, shell_word};
use crate::checks::routing::delivery::REPORTING_DELAY;
use crate::checks::routing::topology::{Routing, Transport};
use crate::contract::report::{Cause, Locus};

/// The peer's own tunnel device is down, so the kernel has removed its route.
pub fn own_device_down(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let link = peer
        .tables
        .links
        .get(&peer.path.entries.device?)
        .filter(|it| !it.up)?;
    let text = move || FindingText {
        subject: peer.subject(),
        summary: format!("{}, the tunnel to {}, is down", link.name, peer.subject()),
        evidence: vec![format!("the kernel removed its route to {}", peer.pods())],
        next: format!(
            "ip link set {} up, and then {RESTART_AGENT}",
            shell_word(&link.name)
        ),
    };
    Some(Fault::new(
        Cause::DeviceDown,
        Locus::Local,
        peer.at_present(),
        text,
    ))
}

/// Tells a lost entry from a node that has left. The entry is lost if the roster still has the
/// node, if a Service still leads there, or if its pods talked until then or still send.
/// Our own pods' other attempts prove nothing, since clients keep stale addresses.
pub fn route_missing(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (tables, overlay, path) = (peer.tables, peer.overlay, peer.path);
    let pod = path.node.ranges.first()?.addr();
    if path.entries.routing != Routing::Missing || !overlay.transport.finds_peers_by_range() {
        return None;
    }
    let calls = path.calls();
    let membership = peer.roster.still_has(path);
    let is_still_a_node = membership == Some(true);
    let is_wireguard_peer =
        path.departed.is_some() && matches!(overlay.transport, Transport::WireGuard { .. });
    // A node is drained before it is removed, and then has no pod that talks.
    let is_needed = is_still_a_node || peer.has_endpoint() || was_in_use_until_it_departed(peer);
    let (seen, is_proven) = match (path.departed, path.inbound_pod_packets()) {
        (None, _) => (peer.at_present(), true),
        _ if is_still_a_node && path.entries.reach.keeps_its_range() => (peer.at_present(), true),
        _ if !path.evidence.host.answers() || membership == Some(false) => return None,
        (_, Some(packets)) if !is_needed => (packets.span, true),
        _ if overlay.has_lost_every_peer() && is_needed => (peer.at_present(), true),
        _ if overlay.has_lost_every_peer() => (peer.since_change(), false),
        _ => (calls?, is_needed),
    };
    let text = move || {
        let (host, pods, device) = (peer.subject(), peer.pods(), peer.device());
        let (summary, confirm) = match is_wireguard_peer {
            true => (
                format!("{device} no longer has a WireGuard peer for {pods} on {host}"),
                format!("wg show {} allowed-ips", peer.quoted_device()),
            ),
            false => (
                format!("no route leads through {device} to {pods} on {host}"),
                format!("ip {}route get {pod}", family(pod)),
            ),
        };
        let mut evidence = vec![match path.departed {
            Some(_) if is_still_a_node => format!("it had one, and {host} is still a Node"),
            Some(_) => format!("it had one, and {host} still answers"),
            None => "the network plugin still lists that node".into(),
        }];
        evidence.extend(calls.map(|it| {
            format!(
                "pods on the two nodes have called each other in vain for {}",
                roughly(it.length())
            )
        }));
        evidence.extend((!is_wireguard_peer).then(|| way_to(tables, pod)));
        let bgp = if path.entries.reach.may_be_bgp() {
            "; with BGP, see that the session with that node is established (TCP 179)"
        } else {
            ""
        };
        FindingText {
            subject: host,
            summary,
            evidence,
            next: format!("{RESTART_AGENT}{bgp}; to confirm: {confirm}"),
        }
    };
    Some(Fault::new(Cause::RouteMissing,
        Locus::Local,
        seen, text).doubt_unless(
        is_proven,
        "that node may have been removed while its host stays on; a Service that leads there, packets from its pods, or --roster would show that it was not",
    ))
}

fn was_in_use_until_it_departed(
    PeerContext {
        path, connections, ..
    }: PeerContext<'_>,
) -> bool {
    let answers =
        (path.node.ranges.iter()).filter_map(|it| Some(connections.answer_from(it.trunc())?.at));
    let just_before = path.evidence.changed.map(|it| it - REPORTING_DELAY);
    // A pod that is stopped closes its connections, so they do not stall.
    path.departed.is_some_and(|it| it.was_in_use)
        || path.evidence.stalled.is_some()
        || answers.max() > just_before
}
