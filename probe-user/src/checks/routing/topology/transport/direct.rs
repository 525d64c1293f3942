//! Pods' packets leave by the uplink without a tunnel. They go to the peer's host if it is on the
//! link, or else to a network that knows the pod ranges, such as a cloud's.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Candidate, Found, Sources, Survey, Transport, add_range};
use crate::base::net::{Ifindex, is_routable, network_around};
use crate::base::tables::{LinkKind, MAIN_TABLE, Route};
use crate::checks::routing::topology::{
    Entries, MappedNode, Overlay, PeerName, RangeKind, Reach, Routing,
};

pub(super) fn uplinks(
    sources: Sources<'_>,
    tunnels: &BTreeMap<Ifindex, Overlay>,
    known: &BTreeMap<Ifindex, Overlay>,
) -> Vec<Candidate> {
    let tables = sources.tables;
    let vxlan_hosts = tables.vxlans().flat_map(|(index, ..)| tables.fdb_of(index));
    let mut uplinks = Uplinks {
        sources,
        tunnels,
        vxlan_hosts: vxlan_hosts.map(|(_, host)| host).collect(),
        taken: HashSet::new(),
        found: BTreeMap::new(),
    };
    if !sources.has_lost_tunnel {
        uplinks.add_mapped_nodes();
    }
    tables
        .routes
        .iter()
        .for_each(|route| _ = uplinks.add_route(route));
    if uplinks.is_routed_by_the_network(known) {
        sources
            .own
            .node_ranges()
            .for_each(|(range, host)| _ = uplinks.add_cloud_route(range, host));
    }
    let mut found = uplinks.found;
    for overlay in known
        .values()
        .filter(|it| it.transport == Transport::Direct)
    {
        found.entry(overlay.index).or_default();
    }
    let candidate = |(index, found): (Ifindex, Found)| {
        let link = tables.links.get(&index)?.clone();
        let survey = Survey {
            is_confirmed: !found.is_empty(),
            found,
            ..Survey::default()
        };
        Some(Candidate {
            index,
            link,
            transport: Transport::Direct,
            survey,
        })
    };
    found.into_iter().filter_map(candidate).collect()
}

struct Uplinks<'a> {
    sources: Sources<'a>,
    tunnels: &'a BTreeMap<Ifindex, Overlay>,
    vxlan_hosts: HashSet<IpAddr>,
    taken: HashSet<IpNet>,
    found: BTreeMap<Ifindex, Found>,
}

impl Uplinks<'_> {
    fn add(
        &mut self,
        device: Ifindex,
        name: PeerName,
        range: IpNet,
        entries: Entries,
    ) -> Option<()> {
        let Sources { tables, .. } = self.sources;
        let is_tunnelled = |overlay: &Overlay| {
            let owner = overlay.owner_of(tables, range.addr());
            owner.is_some_and(|at| {
                overlay.paths[at].entries.routing != Routing::Direct
                    && overlay.paths[at].departed.is_none()
            })
        };
        let is_uplink = tables.links.get(&device)?.kind.tunnel_name().is_none()
            && !self.tunnels.contains_key(&device);
        (is_uplink && !self.tunnels.values().any(is_tunnelled) && self.taken.insert(range)).then(
            || {
                add_range(self.found.entry(device).or_default(), name, range, || {
                    entries
                })
            },
        )
    }

    fn add_mapped_nodes(&mut self) {
        let Sources {
            tables, listings, ..
        } = self.sources;
        let is_via_its_host = |node: &MappedNode| {
            let hop = tables.own_route_to(&[], node.router).and_then(Route::hop);
            hop.is_some_and(|it| it.gateway == Some(node.host))
        };
        let has_direct_routes = listings.mapped_nodes().iter().any(is_via_its_host);
        for node in listings.mapped_nodes() {
            let Some(device) = tables.host_route_to(node.router).and_then(|it| it.device()) else {
                continue;
            };
            let mut entries = super::mapped::entries(self.sources, node);
            // The plugin may leave a host that is not on the link to the network's own routes.
            let is_on_link = tables
                .host_route_to(node.host)
                .and_then(|it| it.hop())
                .is_some_and(|it| it.gateway.is_none());
            if has_direct_routes
                && is_on_link
                && tables
                    .own_route_to(&[node.host.into()], node.router)
                    .is_none()
            {
                entries.routing = Routing::Missing;
            }
            for range in super::mapped::ranges(tables, node) {
                self.add(device, PeerName::Gateway(node.router), range, entries);
            }
        }
    }

    fn add_route(&mut self, route: &Route) -> Option<()> {
        let Sources { tables, own, .. } = self.sources;
        let hop = route.hop().filter(|_| route.table == MAIN_TABLE)?;
        let host = hop
            .gateway
            .filter(|it| is_routable(*it) && it.is_ipv6() == route.to.addr().is_ipv6())?;
        // Calico's CrossSubnet mode keeps the FDB entries of the peers that it routes directly.
        let kind = (own.recognises(route)).or_else(|| {
            own.kind_of_size(route.to)
                .filter(|_| self.vxlan_hosts.contains(&host))
        })?;
        // If the first hop is a router, it does not identify the node.
        let default_route = tables.routes.lookup(network_around(host, 0, 0).addr());
        let is_router = match own.host_of(route.to) {
            Some(node) if node == host => false,
            _ => default_route
                .and_then(Route::hop)
                .is_some_and(|it| it.gateway == Some(host)),
        };
        let is_switch =
            tables.links.get(&hop.device)?.kind == LinkKind::Switch && route.to.contains(&host);
        if is_router || is_switch {
            return None;
        }
        let entries = Entries {
            gateway: Some(host),
            reach: match kind {
                RangeKind::Subnet => Reach::HostAndSubnet,
                RangeKind::Block => Reach::HostAndBlocks,
            },
            ..self.sources.entries_to(Some(host))
        };
        self.add(hop.device, PeerName::Host(host), route.to, entries)
    }

    /// True if this node has never had a table of its peers, and runs no agent that keeps such a
    /// table.
    fn is_routed_by_the_network(&self, known: &BTreeMap<Ifindex, Overlay>) -> bool {
        let Sources { own, listings, .. } = self.sources;
        let mut earlier = known.values().flat_map(|it| &it.paths);
        self.tunnels.is_empty()
            && !self.sources.has_lost_tunnel
            && self.found.is_empty()
            && listings.map.is_none()
            && !own.has_agent_with_routes()
            && earlier.all(|it| it.entries.reach == Reach::LikelyAddress)
    }

    fn add_cloud_route(&mut self, range: IpNet, host: IpAddr) -> Option<()> {
        let Sources { tables, own, .. } = self.sources;
        let gateway = own.at_same_offset(own.address(range.addr().is_ipv6())?, range)?;
        let entries = Entries {
            gateway: Some(gateway),
            reach: Reach::LikelyAddress,
            ..self.sources.entries_to(Some(host))
        };
        self.add(
            tables.host_route_to(gateway)?.device()?,
            PeerName::Gateway(gateway),
            range,
            entries,
        )
    }
}
