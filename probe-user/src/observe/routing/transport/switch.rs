//! The port by which a host joins Open vSwitch, as with Antrea and OVN-Kubernetes.
//!
//! The switch answers ARP for remote addresses itself, and OVN's routers answer ping too. So probes
//! are IP packets for the address that the peer's own port has.

use ipnet::IpNet;

use super::{Found, Sources, Survey, Transport, add_range};
use crate::net::{Ifindex, address_at};
use crate::observe::routing::{Entries, LinkKind, MAIN_TABLE, PeerName, Reach};

/// `None` if the switch has no tunnel, as where it only holds the uplink.
pub(super) fn survey(sources: Sources<'_>, index: Ifindex) -> Option<(Transport, Survey)> {
    let Sources { tables, own, .. } = sources;
    let port = tables
        .links
        .values()
        .filter(|it| it.bridged)
        .find_map(|it| match it.kind {
            LinkKind::Geneve { port } => Some(port),
            LinkKind::Vxlan(vxlan) => vxlan.flow_based.then_some(vxlan.port),
            _ => None,
        })?;
    let (mut found, mut is_confirmed) = (Found::new(), false);
    for ours in tables.addresses_on(index) {
        let Some(place) = (1..=2).find(|&at| address_at(ours, at) == Some(ours.addr())) else {
            continue;
        };
        let is_peers = |it: &IpNet| {
            (it.prefix_len(), it.max_prefix_len()) == (ours.prefix_len(), ours.max_prefix_len())
                && !it.contains(&ours.addr())
        };
        let through_it = || {
            (tables.routes.iter()).filter(|it| it.table == MAIN_TABLE && it.device() == Some(index))
        };
        // Antrea has a route for each peer, via the peer's own port.
        let routed = through_it()
            .filter(|it| it.hop().and_then(|it| it.gateway) == address_at(it.to, place))
            .map(|it| it.to);
        // OVN-Kubernetes has one for all pods.
        let all_pods = through_it()
            .map(|it| it.to)
            .find(|it| it.contains(&ours) && (1..ours.prefix_len()).contains(&it.prefix_len()));
        let listed = own
            .node_ranges()
            .map(|(range, _)| range)
            .filter(|it| all_pods.is_some_and(|all| all.contains(it)));
        is_confirmed |= all_pods.is_some();
        for range in routed.chain(listed).filter(is_peers) {
            let Some(gateway) = address_at(range, place) else {
                continue;
            };
            add_range(&mut found, PeerName::Gateway(gateway), range, || Entries {
                gateway: Some(gateway),
                reach: Reach::MappedAddress,
                ..sources.entries_to(own.host_of(range))
            });
        }
    }
    let has_routes = !found.is_empty();
    let survey = Survey {
        found,
        has_routes,
        is_confirmed: is_confirmed || has_routes,
        ..Survey::default()
    };
    Some((Transport::Switch { port }, survey))
}
