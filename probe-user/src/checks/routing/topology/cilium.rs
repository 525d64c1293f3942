//! What a node's own tables say of Cilium. Its devices have fixed names.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{LocalPods, MappedNode};
use crate::base::net::Ifindex;
use crate::base::tables::{Link, Route, Tables};

const POD_LINKS: &str = "lxc";
const HEALTH_LINK: &str = "lxc_health";
const WIREGUARD: &str = "cilium_wg0";

/// The links of the pods that Cilium itself has connected.
fn pod_links(tables: &Tables) -> impl Iterator<Item = Ifindex> {
    (tables.links.iter())
        .filter(|(_, it)| it.name.starts_with(POD_LINKS) && it.name != HEALTH_LINK)
        .filter_map(|(&index, it)| it.far_end.map(|_| index))
}

/// The router address and the node's own pod range, which Cilium routes via that address.
pub(super) fn own_range(tables: &Tables, ipv6: bool) -> Option<(IpAddr, IpNet)> {
    let range = |(device, address): (_, IpNet)| {
        let router = Some(address.addr()).filter(|it| it.is_ipv6() == ipv6)?;
        let is_via_router = |route: &&Route| {
            (route.hop()).is_some_and(|it| (it.device, it.gateway) == (device, Some(router)))
        };
        Some((
            router,
            tables.routes.covering(router).find(is_via_router)?.to,
        ))
    };
    tables.addresses().find_map(range)
}

/// Whether Cilium is the pod network, so that the router addresses of `nodes` can be probed.
///
/// Chained on another plugin, Cilium still gives each node a router address from its own pool. No
/// route leads to that pool unless Cilium tunnels.
pub(super) fn is_the_pod_network(tables: &Tables, nodes: &[MappedNode]) -> bool {
    let is_tunnelled = |node: &MappedNode| {
        let gateway = tables
            .host_route_to(node.router)
            .and_then(|it| it.hop()?.gateway);
        gateway.is_some_and(|it| tables.holder_of(it).is_some())
    };
    pod_links(tables).next().is_some()
        || nodes.iter().any(is_tunnelled)
        || has_own_range_for_all_pods(tables)
}

/// Decides on a node that has no pod yet. Cilium's chart omits the route to the node's own range
/// when Cilium is chained.
fn has_own_range_for_all_pods(tables: &Tables) -> bool {
    let ranges = [false, true].map(|ipv6| own_range(tables, ipv6));
    let ranges = Vec::from_iter(ranges.into_iter().flatten().map(|(_, range)| range));
    let is_on_a_bridge = |link: &Link| link.far_end.is_some() && link.bridged;
    !ranges.is_empty()
        && !tables.links.values().any(is_on_a_bridge)
        && (tables.routed_pods()).all(|(pod, _)| ranges.iter().any(|it| it.contains(&pod)))
}

/// The largest packet that Cilium's pods send. With WireGuard, a route inside each pod limits
/// packets to the WireGuard device's MTU. With native routing, no host route shows this limit.
pub(super) fn pod_mtu(tables: &Tables, pods: &LocalPods) -> Option<u32> {
    let wireguard = tables.links.values().find(|it| it.name == WIREGUARD);
    let of_links = pods.largest_packet(tables, pod_links(tables));
    of_links.into_iter().chain(wireguard.map(|it| it.mtu)).min()
}
