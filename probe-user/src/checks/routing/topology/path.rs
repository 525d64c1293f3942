//! The way to one other node, in one address family, over one device.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Departure, Detour};
use crate::base::net::{Ifindex, MacAddress, Vni, address_at};
use crate::base::tables::Underlay;
use crate::checks::routing::delivery::{Directions, Evidence, Volume};

/// What tells a peer from the others on its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerName {
    /// The address that the peer's routes go via, as with flannel and Calico.
    Gateway(IpAddr),
    /// The MAC of the peer's FDB entry, where one route covers every pod, as with early flannel.
    Mac(MacAddress),
    /// The host that the peer's routes lead to: by their gateway, their tunnel key or their device.
    Host(IpAddr),
}

/// What the kernel's tables hold for a peer now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entries {
    pub routing: Routing,
    /// Where IP probes go: the peer's address in the pod network, or its host on a direct route.
    pub gateway: Option<IpAddr>,
    pub mac: Option<MacAddress>,
    /// Where tunnel packets for the peer go.
    pub host: Option<IpAddr>,
    /// The route to `host`. `None` while the host is unknown.
    pub underlay: Option<Underlay>,
    /// The VNI of the peer's routes, on a flow-based device.
    pub vni: Option<Vni>,
    /// Whether a packet from this host to the gateway takes the tunnel.
    pub takes_ip_probes: bool,
    pub reach: Reach,
    /// The device that the peer's routes lead to, if it differs from the overlay's.
    pub device: Option<Ifindex>,
    /// An address on the peer that answers as a pod would.
    pub health_endpoint: Option<IpAddr>,
}

impl Entries {
    pub(super) const UNROUTED: Self = Self {
        routing: Routing::Missing,
        gateway: None,
        mac: None,
        host: None,
        underlay: None,
        vni: None,
        takes_ip_probes: false,
        reach: Reach::Neighbor,
        device: None,
        health_endpoint: None,
    };
}

/// What on a peer can be made to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The peer's tunnel device answers ARP as well as IP probes.
    Neighbor,
    /// The peer's host address answers only ARP, across a bridge that spans the nodes.
    AcrossBridge,
    /// The gateway answers. So does a packet for any pod address whose TTL expires on the peer.
    Address,
    /// Only the gateway answers, since a plugin's programs forward all other packets.
    MappedAddress,
    /// The gateway answers once the peer has had a pod.
    LikelyAddress,
    /// The peer answers a packet that it would route back to us, when the TTL expires there. The
    /// answer reveals the gateway.
    Bounce,
    /// Some pod address answers, which a scan must find. The answer reveals the gateway.
    Scan,
    /// The host answers. Separately, so does any address of the peer's pod range.
    HostAndSubnet,
    /// The host answers. Separately, so does each address of the peer's blocks that a pod has.
    HostAndBlocks,
}

impl Reach {
    /// True if the gateway is the peer's host, so that its answers say nothing about the peer's
    /// pods.
    pub fn is_host(self) -> bool {
        matches!(self, Self::HostAndSubnet | Self::HostAndBlocks)
    }

    /// False with Calico, where a node may give up a block that has no pods.
    pub fn keeps_its_range(self) -> bool {
        !self.learns_gateway() && self != Self::HostAndBlocks
    }

    pub fn may_be_bgp(self) -> bool {
        self.is_host() || self == Self::Bounce
    }

    /// True if the gateway is in no table, and must be learned from an answer.
    pub fn learns_gateway(self) -> bool {
        matches!(self, Self::Bounce | Self::Scan)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    Tunnel,
    /// The peer's routes go around the tunnel, as in Calico's CrossSubnet mode.
    Direct,
    Missing,
}

/// Another node of the cluster. Each field outlives the table entry that it came from, for as long
/// as the peer has any entry.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// The node's address in the underlay.
    pub host: Option<IpAddr>,
    /// The MAC of the node's tunnel device.
    pub mac: Option<MacAddress>,
    /// The node's pod ranges.
    pub ranges: SmallVec<[IpNet; 1]>,
}

impl Node {
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.mac.is_some() || self.host.is_some())
            && (self.mac, self.host) == (other.mac, other.host)
    }
}

/// A dual-stack node has one path for each address family.
#[derive(Clone, Debug)]
pub struct Path {
    pub name: PeerName,
    pub node: Node,
    pub entries: Entries,
    /// Set if pods' packets for all or part of the peer's ranges do not take the tunnel.
    pub detour: Option<Box<Detour>>,
    /// Whether the peer can be sent an ARP request or a neighbor solicitation.
    pub takes_neighbor_probes: bool,
    /// The largest packet that pods send to the peer, and so the size of a full-size probe. It is
    /// the smallest of these MTUs: the device's, that of the route to the peer's pods, that of the
    /// largest pod link at its smaller end, and that of Cilium's WireGuard device.
    pub mtu: u32,
    /// What captures have counted.
    pub volumes: Directions<Volume>,
    pub evidence: Evidence,
    /// Set once no table holds the peer any more.
    pub departed: Option<Departure>,
}

impl Path {
    /// The address that identifies the peer for as long as it is a peer.
    pub fn address(&self) -> Option<IpAddr> {
        match self.name {
            PeerName::Gateway(address) | PeerName::Host(address) => Some(address),
            PeerName::Mac(_) => self.node.host,
        }
    }

    pub fn is_ipv6(&self) -> bool {
        let address = self.entries.gateway.or_else(|| {
            let range = self
                .node
                .ranges
                .first()
                .filter(|_| self.entries.reach != Reach::Neighbor);
            Some(range?.addr())
        });
        address.is_some_and(|it| it.is_ipv6())
    }

    /// Whether the tables take a packet for the peer as far as the underlay.
    pub fn is_programmed(&self) -> bool {
        let knows_the_way =
            self.entries.host.is_some() || self.entries.reach == Reach::MappedAddress;
        self.entries.routing == Routing::Tunnel && knows_the_way
    }

    /// The address that probes go to, and a second address on which the peer may answer.
    ///
    /// Before Linux 5.14 the first address of a subnet is also a broadcast address. A peer whose
    /// bridge is older than its tunnel device then answers nothing on that address, though its pods
    /// work.
    pub fn probed_addresses(&self) -> (Option<IpAddr>, Option<IpAddr>) {
        let gateway = self.entries.gateway;
        let own_range = (self.node.ranges.iter())
            .find(|it| it.addr().is_ipv4() && Some(it.addr()) == gateway)
            .filter(|_| self.takes_neighbor_probes);
        match own_range.and_then(|&range| address_at(range, 1)) {
            Some(bridge) if self.evidence.probes_bridge => (Some(bridge), gateway),
            bridge => (gateway, bridge),
        }
    }

    /// The first 256 addresses of the peer's ranges, in the order in which a scan tries them.
    pub fn pod_addresses(&self) -> impl Iterator<Item = IpAddr> + Clone {
        // The first address of a subnet may be a broadcast address.
        let first = u32::from(self.entries.reach == Reach::HostAndSubnet);
        let ranges = self.node.ranges.iter();
        let addresses =
            ranges.flat_map(move |&range| (first..).map_while(move |at| address_at(range, at)));
        addresses.take(usize::from(u8::MAX) + 1)
    }

    /// Where a scan would try `address`.
    fn position_of(&self, address: IpAddr) -> Option<u8> {
        self.pod_addresses()
            .position(|it| it == address)?
            .try_into()
            .ok()
    }

    /// Notes that a pod of the peer has `address`, which saves a scan.
    pub fn note_live_address(&mut self, address: IpAddr) {
        if self.evidence.range.lost().is_some() || self.evidence.scan.live_position.is_none() {
            self.evidence.scan.live_position = self
                .position_of(address)
                .or(self.evidence.scan.live_position);
        }
    }

    /// True once a scan has tried every pod address since the last answer.
    pub fn is_scan_exhausted(&self) -> bool {
        let scan = self.evidence.scan;
        usize::from(scan.misses) + usize::from(scan.live_position.is_some())
            >= self.pod_addresses().count()
    }
}
