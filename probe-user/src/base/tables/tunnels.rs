//! The settings of tunnel devices.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::net::{Ifindex, Vni};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vxlan {
    pub vni: Vni,
    pub port: u16,
    /// The source address of its packets, if that is fixed.
    pub source: Option<IpAddr>,
    pub uplink: Option<Ifindex>,
    pub learning: bool,
    pub flow_based: bool,
    /// It answers ARP and neighbor solicitations itself.
    pub proxy: bool,
    /// It asks an agent for entries that it lacks.
    pub reports_misses: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerTunnel {
    pub host: IpAddr,
    pub wrapping: Wrapping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wrapping {
    Ipip,
    /// IP in IPv6.
    Ipv6,
    /// Either of those inside UDP.
    Udp {
        port: u16,
        is_gue: bool,
    },
    Geneve {
        port: u16,
    },
}

impl Wrapping {
    pub fn name(self) -> &'static str {
        match self {
            Self::Geneve { .. } => "Geneve",
            _ => "IPIP",
        }
    }
}
