//! This node's own share of the pod network. Routes and devices are the pod network's if they
//! resemble it, which tells them from static routes and VPNs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::roster::Roster;
use super::transport::weave;
use super::{FlannelLease, Listings, LocalPods, cilium};
use crate::base::net::{Ifindex, address_at, is_one_address, is_routable, network_around};
use crate::base::plugins::is_calicos;
use crate::base::tables::{Action, LinkKind, MAIN_TABLE, Route, Tables};

const MAX_RANGES: usize = 256;
const KUBE_ROUTER_PROTOCOL: u8 = 17;
/// Those of routes that the kernel, an administrator, a router's advertisement or DHCP has made.
const HOST_PROTOCOLS: [u8; 4] = [2, 4, 9, 16];

/// What a node does with packets for the addresses of its range that no pod has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeKind {
    /// It tries to forward them.
    Subnet,
    /// It has a blackhole route, as with Calico.
    Block,
}

#[derive(Clone, Debug, Default)]
pub struct OwnNetwork {
    ranges: Vec<(IpNet, RangeKind)>,
    /// flannel's whole network.
    networks: Vec<IpNet>,
    /// The ranges that the roster gives other nodes, if ours is in use here.
    node_ranges: BTreeMap<IpNet, IpAddr>,
    runs_calico: bool,
    /// The largest packet that a pod here sends, or that the last one did.
    pub pod_mtu: Option<u32>,
    /// For IPv4, then IPv6: an address of this host in its pod ranges.
    addresses: [Option<IpAddr>; 2],
    /// Or else Cilium's router address, which is in no range that the node knows of.
    routers: [Option<IpAddr>; 2],
    /// And where it has none, one of a block that no pod has.
    spares: [Option<IpAddr>; 2],
}

/// What the node's own network is derived from.
pub struct Surroundings<'a> {
    pub tables: &'a Tables,
    pub roster: &'a Roster,
    pub flannel: Option<&'a FlannelLease>,
    pub pods: &'a LocalPods,
    pub listings: &'a Listings,
    pub runs_calico: bool,
}

impl OwnNetwork {
    /// The network as it is now. Of `self` it keeps what the node has stopped showing.
    pub fn renewed(&self, seen: Surroundings<'_>) -> Self {
        let Surroundings { tables, roster, .. } = seen;
        let holds_part_of =
            |range: &IpNet| tables.addresses().any(|(_, it)| range.contains(&it.addr()));
        // An earlier network plugin may have left the file behind.
        let lease = seen
            .flannel
            .filter(|it| it.agent.is_some() || it.subnets.iter().any(holds_part_of));
        let given = Vec::from_iter(roster.own_ranges().iter().copied().filter(holds_part_of));

        let subnets = lease
            .into_iter()
            .flat_map(|it| &it.subnets)
            .chain(&given)
            .copied();
        let blocks = BTreeSet::from_iter(blocks(tables)).into_iter();
        let mut ranges = Vec::from_iter(
            (blocks.map(|it| (it, RangeKind::Block)))
                .chain(subnets.map(|it| (it.trunc(), RangeKind::Subnet)))
                .take(MAX_RANGES),
        );
        // Docker has such bridges too, and no peer has a route to them.
        if ranges.is_empty() {
            ranges.extend(
                likeliest_bridges(tables)
                    .into_iter()
                    .map(|it| (it, RangeKind::Subnet)),
            );
        }
        // Pods and routes outlast a lost subnet file, and so the peers must.
        let still_in_use = || {
            let known = self.networks.iter().copied();
            Vec::from_iter(known.filter(|it| ranges.iter().any(|(ours, _)| it.contains(ours))))
        };
        let mut own = Self {
            networks: lease.map_or_else(still_in_use, |it| it.networks.clone()),
            ranges,
            node_ranges: roster.pod_ranges().filter(|_| !given.is_empty()).collect(),
            runs_calico: seen.runs_calico,
            ..Self::default()
        };
        let without_pods = [self.pod_mtu, lease.map(|it| it.mtu)];
        own.pod_mtu = cilium::pod_mtu(tables, seen.pods)
            .or_else(|| seen.pods.largest_packet(tables, own.pod_links(tables)))
            .or(without_pods.into_iter().flatten().min());
        for ipv6 in [false, true] {
            let held = tables.addresses().map(|(_, it)| it.addr());
            let address = held
                .into_iter()
                .find(|&it| it.is_ipv6() == ipv6 && own.holds(it));
            own.addresses[usize::from(ipv6)] = address;
            own.routers[usize::from(ipv6)] =
                (seen.listings.map.as_ref()).and_then(|_| Some(cilium::own_range(tables, ipv6)?.0));
            own.spares[usize::from(ipv6)] =
                own.find_spare(tables, ipv6).filter(|_| address.is_none());
        }
        own
    }

    /// Other containers have such links too, on bridges of their own.
    fn pod_links(&self, tables: &Tables) -> impl Iterator<Item = Ifindex> {
        let with_own_address = tables.addresses().filter(|(_, it)| self.holds(it.addr()));
        let switches = (tables.links.iter())
            .filter(|(_, it)| it.kind == LinkKind::Switch || weave::is_its_bridge(it));
        let bridges = BTreeSet::from_iter(
            (with_own_address.map(|(index, _)| index)).chain(switches.map(|(index, _)| *index)),
        );
        let bridged = tables.links.iter().filter_map(move |(&index, link)| {
            let master = link.far_end.and(link.master)?;
            bridges.contains(&master).then_some(index)
        });
        // Where the node is itself a container, its uplink has a far end too.
        let with_subnet = tables.addresses().filter(|(_, it)| !is_one_address(*it));
        let uplinks = BTreeSet::from_iter(with_subnet.map(|(index, _)| index));
        let routed = tables.routed_pods().map(|(_, link)| link);
        bridged.chain(routed.filter(move |it| !uplinks.contains(it)))
    }

    fn find_spare(&self, tables: &Tables, ipv6: bool) -> Option<IpAddr> {
        let blocks = self
            .of_family(ipv6)
            .filter(|(_, kind)| *kind == RangeKind::Block);
        // Calico hands out the low addresses first.
        let mut addresses = blocks.flat_map(|(it, _)| {
            (1..=u8::MAX)
                .rev()
                .filter_map(move |at| address_at(it, at.into()))
        });
        addresses.find(|&it| {
            tables
                .routes
                .lookup(it)
                .is_some_and(|it| it.action == Action::Blackhole)
        })
    }

    fn of_family(&self, ipv6: bool) -> impl Iterator<Item = (IpNet, RangeKind)> {
        (self.ranges.iter().copied()).filter(move |(it, _)| it.addr().is_ipv6() == ipv6)
    }

    /// Whether flannel or Calico runs here, which write routes to the peers.
    pub fn has_agent_with_routes(&self) -> bool {
        self.runs_calico
            || !self.networks.is_empty()
            || self.ranges.iter().any(|(_, it)| *it == RangeKind::Block)
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|(it, _)| it.contains(&address))
    }

    pub fn holds_in_a_block(&self, address: IpAddr) -> bool {
        self.ranges
            .iter()
            .any(|(it, kind)| *kind == RangeKind::Block && it.contains(&address))
    }

    pub fn address(&self, ipv6: bool) -> Option<IpAddr> {
        self.addresses[usize::from(ipv6)]
    }

    /// One that other nodes reach only as they reach this node's pods.
    pub fn address_among_pods(&self, ipv6: bool) -> Option<IpAddr> {
        self.routers[usize::from(ipv6)].or(self.address(ipv6))
    }

    pub fn spare(&self, ipv6: bool) -> Option<IpAddr> {
        self.spares[usize::from(ipv6)]
    }

    /// One that other nodes route to this one.
    pub fn any_pod_address(&self, ipv6: bool) -> Option<IpAddr> {
        let mut ranges = self.of_family(ipv6).map(|(it, _)| it);
        let in_use = self
            .of_family(ipv6)
            .find(|(it, _)| self.address(ipv6).is_some_and(|ours| it.contains(&ours)));
        address_at(in_use.map(|(it, _)| it).or(ranges.next())?, 2)
    }

    /// The address that has the place in a peer's `range` that `ours` has in our subnet.
    pub fn counterpart_of(&self, ours: IpAddr, range: IpNet) -> Option<IpAddr> {
        let (own, kind) = self.ranges.iter().find(|(it, _)| it.contains(&ours))?;
        let is_alike = *kind == RangeKind::Subnet && ours.is_ipv6() == range.addr().is_ipv6();
        let place = (0..4).find(|&at| address_at(*own, at) == Some(ours))?;
        address_at(range, place).filter(|_| is_alike)
    }

    /// The kind of our own range of this size.
    pub fn kind_of_size(&self, range: IpNet) -> Option<RangeKind> {
        let mut ours = self.of_family(range.addr().is_ipv6());
        let (_, kind) = ours.find(|(it, _)| it.prefix_len() == range.prefix_len())?;
        (!self.holds(range.addr())).then_some(kind)
    }

    /// Whether `range` has the size of one of ours, and lies near it.
    pub fn resembles(&self, range: IpNet) -> bool {
        let near = network_around(range.addr(), 16, 32);
        self.kind_of_size(range).is_some() && self.ranges.iter().any(|(it, _)| near.contains(it))
    }

    /// The node that the roster gives this range.
    pub fn host_of(&self, range: IpNet) -> Option<IpAddr> {
        self.node_ranges.get(&range).copied()
    }

    pub fn node_ranges(&self) -> impl Iterator<Item = (IpNet, IpAddr)> {
        self.node_ranges.iter().map(|(&range, &host)| (range, host))
    }

    /// The kind of range that `route` leads to, if a network plugin shows it to be another node's.
    pub fn recognises(&self, route: &Route) -> Option<RangeKind> {
        let same_size = self.kind_of_size(route.to);
        if is_calicos(route) {
            // A node has no block until its first pod starts.
            let is_usual = route.to.max_prefix_len() - route.to.prefix_len() == 6;
            let is_block = same_size == Some(RangeKind::Block)
                || (is_usual && self.runs_calico && !self.holds(route.to.addr()));
            let is_subnet = self.runs_calico && self.host_of(route.to).is_some();
            return (is_block || is_subnet).then_some(RangeKind::Block);
        }
        let is_flannels = !HOST_PROTOCOLS.contains(&route.protocol)
            && (self.networks.iter().any(|it| it.contains(&route.to))
                || (!self.networks.is_empty() && self.resembles(route.to)));
        let is_plugins = is_flannels
            || route.protocol == KUBE_ROUTER_PROTOCOL
            || self.host_of(route.to).is_some();
        same_size.filter(|_| is_plugins)
    }
}

/// Blackhole routes that Calico has made, or that have a pod inside.
fn blocks(tables: &Tables) -> impl Iterator<Item = IpNet> {
    let is_block = |route: &&Route| {
        let size = route.to.max_prefix_len() - route.to.prefix_len();
        route.action == Action::Blackhole
            && route.table == MAIN_TABLE
            && (1..=12).contains(&size)
            && is_routable(route.to.addr())
    };
    let around_pods = tables
        .routed_pods()
        .flat_map(|(pod, _)| tables.routes.covering(pod));
    let of_calico = tables.routes.iter().filter(|it| is_calicos(it));
    of_calico
        .chain(around_pods)
        .filter(is_block)
        .map(|it| it.to)
}

/// The subnets of bridges that have a route to a range like their own, or else of all.
fn likeliest_bridges(tables: &Tables) -> Vec<IpNet> {
    let mut subnets = Vec::from_iter(pod_bridges(tables).map(|it| it.trunc()).take(MAX_RANGES));
    let leads_away = |route: &&Route| {
        let is_tunnel = |device| {
            tables
                .links
                .get(&device)
                .is_some_and(|it| it.kind.tunnel_name().is_some())
        };
        route
            .hop()
            .is_some_and(|it| it.gateway.is_some() || is_tunnel(it.device))
    };
    let shape = |range: IpNet| (range.prefix_len(), network_around(range.addr(), 16, 32));
    let routes = tables.routes.iter().filter(|_| subnets.len() > 1);
    let shapes = BTreeSet::from_iter(routes.filter(leads_away).map(|it| shape(it.to)));
    if subnets.iter().any(|it| shapes.contains(&shape(*it))) {
        subnets.retain(|it| shapes.contains(&shape(*it)));
    }
    subnets
}

/// The subnets of bridges that have pods, or that kube-router has made for them.
fn pod_bridges(tables: &Tables) -> impl Iterator<Item = IpNet> {
    let with_pods = BTreeSet::from_iter(
        tables
            .links
            .values()
            .filter_map(|it| it.far_end.and(it.master)),
    );
    let is_pods = move |index| {
        let link = tables
            .links
            .get(&index)
            .filter(|it| it.kind == LinkKind::Bridge);
        link.is_some_and(|it| with_pods.contains(&index) || it.name == "kube-bridge")
    };
    let is_gateway = |it: &IpNet| address_at(*it, 1) == Some(it.addr());
    (tables.addresses())
        .filter_map(move |(index, it)| (is_pods(index) && is_gateway(&it)).then_some(it))
}
