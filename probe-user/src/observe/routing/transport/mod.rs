//! The ways in which a device carries pods' packets to other nodes. Each has a file here, and the
//! rules ask [`Transport`] instead of knowing any of them.

mod vxlan;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
pub use vxlan::Vxlan;

use super::{Entries, Link, LinkKind, Path, PeerName, Tables};
use crate::net::{Ifindex, Vni};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Vxlan(Vxlan),
}

/// What a firewall between two hosts must let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outer {
    Udp(u16),
}

/// What a path needs besides its route.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequiredEntries {
    pub neighbor: bool,
    pub fdb: bool,
}

/// What the kernel's tables say of one device.
pub(super) struct Survey {
    pub found: Found,
    /// True if a route leads through it to some peer.
    pub has_routes: bool,
    /// The ranges that are routed to the device itself, with no gateway.
    pub on_link: Vec<IpNet>,
    /// True if only a network plugin would set it up like this.
    pub is_confirmed: bool,
    /// True if it has what is left of a plugin's device that went down.
    pub is_likely: bool,
}

/// Each path's entries, and the ranges that are routed to it.
pub(super) type Found = BTreeMap<PeerName, (Entries, Vec<IpNet>)>;

impl Transport {
    pub(super) fn of(link: &Link) -> Option<Self> {
        match link.kind {
            LinkKind::Vxlan(vxlan) => vxlan.is_routed(link).then_some(Self::Vxlan(vxlan)),
            LinkKind::OtherTunnel(_) | LinkKind::Bridge | LinkKind::Other => None,
        }
    }

    pub(super) fn survey(
        self,
        tables: &Tables,
        index: Ifindex,
        addresses: &[IpNet],
        flushed: &[Path],
    ) -> Survey {
        match self {
            Self::Vxlan(vxlan) => vxlan.survey(tables, index, addresses, flushed),
        }
    }

    /// The bytes that it adds to a pod's packet for `host`.
    pub fn overhead(self, host: IpAddr) -> u32 {
        match self {
            Self::Vxlan(_) => Vxlan::overhead(host),
        }
    }

    pub fn outer(self) -> Outer {
        match self {
            Self::Vxlan(vxlan) => Outer::Udp(vxlan.port),
        }
    }

    pub fn required_entries(self, path: &Path) -> RequiredEntries {
        match self {
            Self::Vxlan(vxlan) => vxlan.required_entries(path),
        }
    }

    /// Whether the peer can be sent an ARP request or a neighbor solicitation.
    pub(super) fn takes_neighbor_probes(self, addresses: &[IpNet], path: &Path) -> bool {
        match self {
            Self::Vxlan(vxlan) => vxlan.takes_neighbor_probes(addresses, path),
        }
    }

    /// True if each route names its own host, so that MACs mean nothing.
    pub fn is_flow_based(self) -> bool {
        match self {
            Self::Vxlan(vxlan) => vxlan.flow_based,
        }
    }

    /// True if it asks an agent for the entries that it lacks.
    pub fn reports_misses(self) -> bool {
        match self {
            Self::Vxlan(vxlan) => vxlan.reports_misses,
        }
    }

    pub fn vni(self) -> Vni {
        match self {
            Self::Vxlan(vxlan) => vxlan.vni,
        }
    }

    /// The source address of its outer packets, if that is fixed.
    pub fn source(self) -> Option<IpAddr> {
        match self {
            Self::Vxlan(vxlan) => vxlan.source,
        }
    }

    /// The device that its outer packets leave by, if that is fixed.
    pub fn uplink(self) -> Option<Ifindex> {
        match self {
            Self::Vxlan(vxlan) => vxlan.uplink,
        }
    }
}

impl Outer {
    pub fn udp_port(self) -> u16 {
        match self {
            Self::Udp(port) => port,
        }
    }

    pub fn tcpdump_filter(self) -> String {
        match self {
            Self::Udp(port) => format!("udp port {port}"),
        }
    }
}

impl fmt::Display for Outer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Udp(port) => write!(f, "UDP {port}"),
        }
    }
}
