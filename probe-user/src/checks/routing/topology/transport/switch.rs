//! The port by which a host joins Open vSwitch, as with Antrea and OVN-Kubernetes.
//!
//! The switch answers ARP for remote addresses itself, and OVN's routers answer ping too. So probes
//! are IP packets for the address that the peer's own port has.

use ipnet::IpNet;

use super::{Found, Sources, Survey, Transport, add_range};
use crate::base::net::{Ifindex, address_at};
use crate::base::tables::{Link, LinkKind, MAIN_TABLE, Route, Tables};
use crate::checks::routing::topology::{Entries, Overlay, PeerName, Reach};

const OF_ANTREA: &str = "antrea-gw0";
const OF_OVN: &str = "ovn-k8s-mp0";
const GENEVE_PORT: u16 = 6081;

pub fn has_usual_name(link: &Link) -> bool {
    link.kind == LinkKind::Switch && [OF_ANTREA, OF_OVN].contains(&link.name.as_str())
}

/// The switch's tunnel device and its UDP port. If there are both, Geneve wins: VXLAN is then for
/// Windows nodes.
pub fn tunnel(tables: &Tables) -> Option<(Ifindex, u16)> {
    let ports = || tables.links.iter().filter(|(_, it)| it.bridged);
    let geneve = ports().find_map(|(&index, link)| match link.kind {
        LinkKind::Geneve { port } => Some((index, port)),
        _ => None,
    });
    geneve.or_else(|| {
        ports().find_map(|(&index, link)| match link.kind {
            LinkKind::Vxlan(vxlan) => vxlan.flow_based.then_some((index, vxlan.port)),
            _ => None,
        })
    })
}

/// The range of OVN-Kubernetes' one route for all pods, where the host has the address `ours`.
pub fn all_pods(tables: &Tables, index: Ifindex, ours: IpNet) -> Option<IpNet> {
    let routes = tables.routes.covering(ours.addr());
    let mut ranges = routes.filter(|it| leads_to(index, it)).map(|it| it.to);
    ranges.find(|it| (1..ours.prefix_len()).contains(&it.prefix_len()))
}

fn leads_to(index: Ifindex, route: &Route) -> bool {
    route.table == MAIN_TABLE && route.device() == Some(index)
}

/// `None` if the switch has no tunnel and belongs to no plugin, as when it only holds the uplink.
pub(super) fn survey(
    sources: Sources<'_>,
    (index, link): (Ifindex, &Link),
    known: Option<&Overlay>,
) -> Option<(Transport, Survey)> {
    let Sources { tables, own, .. } = sources;
    let is_uncovered = |it: &Link| it.bridged && matches!(it.kind, LinkKind::OtherTunnel(_));
    let lacks_tunnel = || has_usual_name(link) && !tables.links.values().any(is_uncovered);
    let present = tunnel(tables).map(|(_, port)| port);
    let port = present
        .or_else(|| known?.transport.outer().port())
        .or_else(|| lacks_tunnel().then_some(GENEVE_PORT))?;
    let is_ovn = link.name == OF_OVN;
    // OVN's port may have lost its route before netvitals started.
    let mut is_confirmed = is_ovn && present.is_some() && has_pods(tables, index);
    let mut found = Found::new();
    for ours in tables.addresses_on(index) {
        let Some(place) = (1..=2).find(|&at| address_at(ours, at) == Some(ours.addr())) else {
            continue;
        };
        let is_peers = |it: &IpNet| {
            (it.prefix_len(), it.max_prefix_len()) == (ours.prefix_len(), ours.max_prefix_len())
                && !it.contains(&ours.addr())
        };
        // Antrea has a route for each peer, via the peer's own port.
        let routed = (tables.routes.iter().filter(|it| leads_to(index, it)))
            .filter(|it| it.hop().and_then(|it| it.gateway) == address_at(it.to, place))
            .map(|it| it.to);
        let all_pods = all_pods(tables, index, ours);
        // A cluster may have several pod networks, each with its own route through the port.
        let is_routed = |range: &IpNet| {
            let route = tables.routes.lookup(range.addr());
            route.is_some_and(|it| leads_to(index, it) && it.to.prefix_len() > 0)
        };
        let listed = own.node_ranges().map(|(range, _)| range);
        let listed = listed.filter(|it| all_pods.is_some() && is_routed(it));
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
    let survey = Survey {
        is_confirmed: is_confirmed || !found.is_empty(),
        found,
        ..Survey::default()
    };
    Some((Transport::Switch { port, is_ovn }, survey))
}

/// Whether a link into another namespace is attached to the switch or bridge of `gateway`.
pub fn has_pods(tables: &Tables, gateway: Ifindex) -> bool {
    let mut links = tables.links.values();
    links.any(|it| it.far_end.is_some() && is_port_of(tables, gateway, it))
}

/// To the kernel, all bridges of Open vSwitch are one datapath, which is their ports' master.
pub fn is_port_of(tables: &Tables, gateway: Ifindex, link: &Link) -> bool {
    let is_switch = |it| (tables.links.get(&it)).is_some_and(|it| it.kind == LinkKind::Switch);
    (link.master).is_some_and(|it| it == gateway || (is_switch(it) && is_switch(gateway)))
}
