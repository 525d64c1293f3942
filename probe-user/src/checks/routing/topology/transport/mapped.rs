//! A flow-based tunnel whose peers are in a plugin's map, as with Cilium and Calico's eBPF mode.
//! Probes go by ordinary routing, so that the plugin's own programs wrap them.

use ipnet::IpNet;

use super::{Found, Sources, Survey, Transport};
use crate::base::tables::{Route, Tables, Vxlan};
use crate::checks::routing::topology::{Entries, MappedNode, Overlay, PeerName, Reach, Routing};

/// `None` unless the plugin tunnels. Cilium has such a device in native mode too, for its services.
pub(super) fn survey(sources: Sources<'_>, known: Option<&Overlay>) -> Option<Survey> {
    let (tables, listings) = (sources.tables, sources.listings);
    let mut found = Found::new();
    for node in listings.mapped_nodes().iter().filter(|it| !it.skips_tunnel) {
        let device_to = |address| tables.host_route_to(address)?.device();
        let device = device_to(node.router).filter(|it| Some(*it) != device_to(node.host));
        let routing = match (device, tables.own_route_to(&[], node.router)) {
            (Some(_), Some(_)) => Routing::Tunnel,
            (None, Some(_)) => Routing::Direct,
            (_, None) => Routing::Missing,
        };
        let entries = Entries {
            routing,
            device,
            ..entries(sources, node)
        };
        found.insert(
            PeerName::Gateway(node.router),
            (entries, ranges(tables, node)),
        );
    }
    let has_routes = found.values().any(|(it, _)| it.routing == Routing::Tunnel);
    let did_tunnel = known.is_some_and(|it| matches!(it.transport, Transport::Mapped { .. }));
    (has_routes || did_tunnel).then(|| Survey {
        found,
        is_confirmed: true,
        ..Survey::default()
    })
}

pub(super) fn entries(sources: Sources<'_>, node: &MappedNode) -> Entries {
    Entries {
        gateway: Some(node.router),
        health_endpoint: node.health_endpoint,
        reach: Reach::MappedAddress,
        ..sources.entries_to(Some(node.host))
    }
}

/// Before Cilium 1.18 the map has no pod ranges, so the range comes from the route to the router
/// address.
pub(super) fn ranges(tables: &Tables, node: &MappedNode) -> Vec<IpNet> {
    if !node.ranges.is_empty() {
        return node.ranges.clone();
    }
    let route = tables.own_route_to(&[node.host.into()], node.router);
    vec![route.map_or(node.router.into(), |it: &Route| it.to)]
}

/// The largest inner packet that fits the uplink. `None` if the plugin has set the pods' MTU on its
/// routes.
pub(super) fn mtu(sources: Sources<'_>, survey: &Survey) -> Option<u32> {
    let (tables, mut peers) = (sources.tables, survey.found.values().map(|(it, _)| it));
    let route_mtu = |peer: &Entries| tables.host_route_to(peer.gateway?)?.mtu;
    if peers.clone().any(|it| route_mtu(it).is_some()) {
        return None;
    }
    let host = peers.find_map(|it| it.host)?;
    let uplink = tables.links.get(&tables.host_route_to(host)?.device()?)?;
    uplink.mtu.checked_sub(Vxlan::overhead(host))
}
