//! The address plan: how each network plugin lays out its overlay. Nothing here touches the kernel.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::Ipcache;

/// Nodes from this number on are synthetic: see [`crate::Crowd`].
pub(crate) const FIRST_SYNTHETIC: u16 = 256;
pub const SYNTHETIC_HOSTS: &str = "100.64.0.0/16";
pub const UPLINK: &str = "ens5";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// A route, a permanent neighbor and an FDB entry for each peer.
    Flannel,
    /// One route for all pods, and an agent that answers L3 misses.
    EarlyFlannel,
    /// The same tables as flannel, with three blocks for each node and routed pods.
    Calico,
    /// No FDB: each route carries a tunnel key.
    FlowBased,
    /// A tunnel device for each peer, with that peer as its fixed remote end.
    PointToPoint,
    KubeRouter,
    /// Calico's tables, written by Felix rather than by BIRD.
    Felix,
    CalicoEbpf,
    Cilium(Ipcache),
    Aws,
    Azure,
    Gke,
    Antrea,
    Ovn,
    Weave,
}

/// What carries pods' packets between two hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Vxlan,
    Geneve,
    Ipip,
    WireGuard,
    /// No tunnel: the hosts' network sees pods' addresses.
    Direct,
}

/// One pod network.
#[derive(Clone, Copy, Debug)]
pub struct Overlay {
    /// The tunnel device, or else the uplink. A final `*` stands for a suffix for each peer.
    pub device: &'static str,
    pub transport: Transport,
    pub vni: u32,
    pub port: u16,
    pub style: Style,
    pub family: Family,
    /// This overlay's pods are in 10.`network`.0.0/16, or fd00:`network`::/32.
    pub network: u8,
}

/// The overlays of a cluster, and how its hosts are wired.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub overlays: &'static [Overlay],
    /// How many nodes share a subnet. They reach each other's pods without the tunnel.
    pub rack_size: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mac(pub [u8; 6]);

/// One node's place in one overlay.
#[derive(Clone, Debug)]
pub struct Vtep {
    pub number: u16,
    /// The host's address, to which tunnel packets go.
    pub underlay: IpAddr,
    /// The node's own address among its pods: that of its tunnel device, if that has one.
    pub address: IpAddr,
    pub mac: Mac,
    pub blocks: Vec<IpNet>,
    /// The node's one pod, which lies in its last block.
    pub pod: IpAddr,
}

impl Overlay {
    pub const FLANNEL: Self = Self {
        device: "flannel.7",
        transport: Transport::Vxlan,
        vni: 7,
        port: 8475,
        style: Style::Flannel,
        family: Family::V4,
        network: 42,
    };
    pub const FLANNEL_V6: Self = Self {
        device: "flannel-v6.7",
        family: Family::V6,
        network: 43,
        ..Self::FLANNEL
    };
    pub const EARLY_FLANNEL: Self = Self {
        device: "flannel.3",
        vni: 3,
        style: Style::EarlyFlannel,
        ..Self::FLANNEL
    };
    pub const CALICO: Self = Self {
        device: "vx-blocks",
        transport: Transport::Vxlan,
        vni: 70_001,
        port: 4799,
        style: Style::Calico,
        family: Family::V4,
        network: 96,
    };
    pub const FLOW_BASED: Self = Self {
        device: "keyed0",
        vni: 33,
        port: 6090,
        style: Style::FlowBased,
        ..Self::FLANNEL
    };
    const STORAGE: Self = Self {
        device: "storage",
        vni: 912,
        port: 4795,
        network: 77,
        ..Self::FLANNEL
    };

    /// The largest inner packet that fits a 1,500-byte underlay.
    pub fn mtu(&self) -> u16 {
        match (self.style, self.transport, self.family) {
            (Style::Ovn, ..) => 1400,
            (Style::Weave, ..) => 1376,
            (_, Transport::Direct, _) => 1500,
            (_, Transport::Ipip, _) => 1480,
            (Style::Calico, Transport::WireGuard, _) => 1440,
            (_, Transport::WireGuard, _) => 1420,
            (_, _, Family::V4) => 1450,
            (_, _, Family::V6) => 1430,
        }
    }

    fn has_calico_blocks(&self) -> bool {
        matches!(self.style, Style::Calico | Style::Felix | Style::CalicoEbpf)
    }

    /// Where in its first block a node has its own address.
    fn own_position(&self) -> u32 {
        match (self.style, self.transport) {
            // These plugins allocate it as they do a pod's address.
            _ if self.has_calico_blocks() => 13,
            (Style::Cilium(_) | Style::Weave, _) => 141,
            (Style::Ovn, _) => 2,
            (Style::KubeRouter | Style::Antrea, _) | (_, Transport::Direct) => 1,
            _ => 0,
        }
    }

    /// The range that holds the pods of every real node.
    pub fn pods(&self) -> IpNet {
        let network = self.network;
        match self.family {
            Family::V4 => IpNet::new_assert(Ipv4Addr::new(10, network, 0, 0).into(), 16),
            Family::V6 => IpNet::new_assert(v6(0xfd00, network.into(), 0), 32),
        }
    }

    fn blocks(&self, number: u16) -> Vec<IpNet> {
        let first = self.pods().addr();
        let block = |start, length| IpNet::new_assert(offset(first, start), length);
        let (number32, address_bits) = (u32::from(number), self.pods().max_prefix_len());
        match (self.family, self.has_calico_blocks()) {
            (_, true) => (0..3)
                .map(|index| block((index << 14) + (number32 << 6), address_bits - 6))
                .collect(),
            (Family::V6, false) => vec![IpNet::new_assert(
                v6(0xfd00, self.network.into(), number),
                64,
            )],
            (Family::V4, false) => vec![block(number32 << 8, 24)],
        }
    }
}

impl Layout {
    pub const FLANNEL: Self = Self::of(&[Overlay::FLANNEL]);
    pub const EARLY_FLANNEL: Self = Self::of(&[Overlay::EARLY_FLANNEL]);
    pub const IPV6: Self = Self::of(&[Overlay::FLANNEL_V6]);
    pub const DUAL_STACK: Self = Self::of(&[Overlay::FLANNEL, Overlay::FLANNEL_V6]);
    pub const TWO_OVERLAYS: Self = Self::of(&[Overlay::FLANNEL, Overlay::STORAGE]);
    pub const CALICO: Self = Self::of(&[Overlay::CALICO]);
    pub const CROSS_SUBNET: Self = Self::CALICO.in_pairs();
    pub const FLOW_BASED: Self = Self::of(&[Overlay::FLOW_BASED]);

    pub const fn of(overlays: &'static [Overlay]) -> Self {
        Self {
            overlays,
            rack_size: 1,
        }
    }

    pub fn vtep(&self, overlay: &Overlay, number: u16) -> Vtep {
        let underlay = self.underlay(overlay.family, number);
        let (address, pod, blocks) = if matches!(overlay.style, Style::Aws | Style::Azure) {
            // A pod has an address of its host's subnet.
            let pod = offset(underlay, 100);
            (underlay, pod, vec![pod.into()])
        } else {
            let blocks = overlay.blocks(number);
            let address = offset(blocks[0].addr(), overlay.own_position());
            (address, offset(blocks[blocks.len() - 1].addr(), 20), blocks)
        };
        let [high, low] = number.to_be_bytes();
        Vtep {
            number,
            underlay,
            address,
            mac: Mac([0x6a, 0x1b, overlay.network, 0, high, low]),
            pod,
            blocks,
        }
    }

    /// The same overlays, with all hosts in one subnet.
    pub const fn on_one_switch(self) -> Self {
        Self {
            rack_size: 200,
            ..self
        }
    }

    /// The same overlays, with nodes 1 and 2 in one subnet, 3 and 4 in the next, and so on.
    pub const fn in_pairs(self) -> Self {
        Self {
            rack_size: 2,
            ..self
        }
    }

    pub(crate) fn rack(&self, number: u16) -> u16 {
        number.div_ceil(self.rack_size)
    }

    /// The router's address on a node's subnet.
    pub(crate) fn gateway(&self, family: Family, number: u16) -> IpNet {
        let rack = self.rack(number);
        match family {
            Family::V4 => IpNet::new_assert(Ipv4Addr::new(172, 20, rack as u8, 1).into(), 24),
            Family::V6 => IpNet::new_assert(offset(v6(0xfd17, 0x20, rack), 1), 64),
        }
    }

    pub(crate) fn underlay(&self, family: Family, number: u16) -> IpAddr {
        if number >= FIRST_SYNTHETIC {
            return offset(Ipv4Addr::new(100, 64, 0, 0).into(), number.into());
        }
        let slot = (number - 1) % self.rack_size;
        offset(self.gateway(family, number).network(), 10 + u32::from(slot))
    }

    pub(crate) fn families(&self) -> impl Iterator<Item = Family> {
        [Family::V4, Family::V6].into_iter().filter(|family| {
            self.overlays
                .iter()
                .any(|overlay| overlay.family == *family)
        })
    }
}

impl Vtep {
    /// The pod's MAC, where the network plugin has to know it.
    pub(crate) fn pod_mac(&self) -> Mac {
        let mut mac = self.mac;
        mac.0[3] = 1;
        mac
    }

    /// The address of the node's bridge, on layouts that have one.
    pub fn pod_gateway(&self) -> IpNet {
        IpNet::new_assert(
            offset(self.blocks[0].addr(), 1),
            self.blocks[0].prefix_len(),
        )
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

fn v6(first: u16, second: u16, third: u16) -> IpAddr {
    Ipv6Addr::new(first, second, third, 0, 0, 0, 0, 0).into()
}

pub(crate) fn offset(address: IpAddr, by: u32) -> IpAddr {
    match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() + by).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() + u128::from(by)).into(),
    }
}
