//! This node's own share of the pod network. A route or device belongs to the pod network if it
//! resembles this share, which tells it from static routes and VPNs.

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
/// The protocols of routes made by the kernel, an administrator, a router advertisement or DHCP.
const HOST_PROTOCOLS: [u8; 4] = [2, 4, 9, 16];

/// What a node does with packets for unused addresses of its pod range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeKind {
    /// The node tries to forward the packets.
    Subnet,
    /// The node discards the packets with a blackhole route, as with Calico.
    Block,
}

#[derive(Clone, Debug, Default)]
pub struct OwnNetwork {
    ranges: Vec<(IpNet, RangeKind)>,
    /// flannel's whole network.
    networks: Vec<IpNet>,
    /// The ranges that the roster gives other nodes. Empty unless this node uses its own Node's
    /// range.
    node_ranges: BTreeMap<IpNet, IpAddr>,
    runs_calico: bool,
    /// The largest packet that a pod here sends. Kept after the last pod has gone.
    pub pod_mtu: Option<u32>,
    /// For IPv4, then IPv6: an address of this host in its pod ranges.
    addresses: [Option<IpAddr>; 2],
    /// Cilium's router address for each family, which lies in no range that the node knows.
    routers: [Option<IpAddr>; 2],
    /// For a family in which the host has no pod address: an unused address from one of its blocks.
    spares: [Option<IpAddr>; 2],
}

/// What the node's own network is derived from.
pub struct NetworkSources<'a> {
    pub tables: &'a Tables,
    pub roster: &'a Roster,
    pub flannel: Option<&'a FlannelLease>,
    pub pods: &'a LocalPods,
    pub listings: &'a Listings,
    pub runs_calico: bool,
}

impl OwnNetwork {
    /// The network as it is now. Values that the node no longer shows are kept from `self`.
    pub fn renewed(&self, seen: NetworkSources<'_>) -> Self {
        let NetworkSources { tables, roster, .. } = seen;
        let holds_part_of =
            |range: &IpNet| tables.addresses().any(|(_, it)| range.contains(&it.addr()));
        // An earlier network plugin may have left flannel's subnet file behind.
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
        // Bridges are the last resort, since Docker has similar bridges that no peer routes to.
        if ranges.is_empty() {
            ranges.extend(
                likeliest_bridges(tables)
                    .into_iter()
                    .map(|it| (it, RangeKind::Subnet)),
            );
        }
        // Pods and routes keep working after the subnet file is lost, so the peers must stay known.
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

    /// The pods' links. Other containers have similar links, but on bridges of their own.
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

    /// Whether flannel or Calico runs here. Both write routes to the peers.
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

    /// An address of this host that other nodes reach by the same route as this node's pods.
    pub fn address_among_pods(&self, ipv6: bool) -> Option<IpAddr> {
        self.routers[usize::from(ipv6)].or(self.address(ipv6))
    }

    pub fn spare(&self, ipv6: bool) -> Option<IpAddr> {
        self.spares[usize::from(ipv6)]
    }

    /// Any pod address that other nodes route to this node.
    pub fn any_pod_address(&self, ipv6: bool) -> Option<IpAddr> {
        let mut ranges = self.of_family(ipv6).map(|(it, _)| it);
        let in_use = self
            .of_family(ipv6)
            .find(|(it, _)| self.address(ipv6).is_some_and(|ours| it.contains(&ours)));
        address_at(in_use.map(|(it, _)| it).or(ranges.next())?, 2)
    }

    /// The address at the same offset in a peer's `range` as `ours` has in our subnet.
    pub fn at_same_offset(&self, ours: IpAddr, range: IpNet) -> Option<IpAddr> {
        let (own, kind) = self.ranges.iter().find(|(it, _)| it.contains(&ours))?;
        let is_alike = *kind == RangeKind::Subnet && ours.is_ipv6() == range.addr().is_ipv6();
        let place = (0..4).find(|&at| address_at(*own, at) == Some(ours))?;
        address_at(range, place).filter(|_| is_alike)
    }

    /// The kind of our own range that has the same size as `range`. `None` if `range` is ours.
    pub fn kind_of_size(&self, range: IpNet) -> Option<RangeKind> {
        let mut ours = self.of_family(range.addr().is_ipv6());
        let (_, kind) = ours.find(|(it, _)| it.prefix_len() == range.prefix_len())?;
        (!self.holds(range.addr())).then_some(kind)
    }

    /// Whether `range` has the size of one of our ranges, and lies near our ranges.
    pub fn resembles(&self, range: IpNet) -> bool {
        let near = network_around(range.addr(), 16, 32);
        self.kind_of_size(range).is_some() && self.ranges.iter().any(|(it, _)| near.contains(it))
    }

    /// Whether `address` lies in the pod network, as far as this node can tell from one of its `pod`s.
    pub fn may_be_a_pod(&self, pod: IpAddr, address: IpAddr) -> bool {
        network_around(pod, 16, 48).contains(&address)
            || self.networks.iter().any(|it| it.contains(&address))
    }

    /// The range around `address` that has the size of our own ranges, or else the usual size.
    pub fn range_like_ours(&self, address: IpAddr) -> IpNet {
        let ours = self
            .of_family(address.is_ipv6())
            .map(|(it, _)| it.prefix_len())
            .max();
        network_around(address, ours.unwrap_or(24), ours.unwrap_or(64))
    }

    /// The host of the node to which the roster gives `range`.
    pub fn host_of(&self, range: IpNet) -> Option<IpAddr> {
        self.node_ranges.get(&range).copied()
    }

    pub fn node_ranges(&self) -> impl Iterator<Item = (IpNet, IpAddr)> {
        self.node_ranges.iter().map(|(&range, &host)| (range, host))
    }

    /// The kind of range that `route` leads to, if it is a network plugin's route to another node.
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

/// The subnets of the pod bridges. If routes lead to ranges like some of the subnets, only those
/// subnets.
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

/// The subnets of bridges that have pods, and of kube-router's bridge.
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
