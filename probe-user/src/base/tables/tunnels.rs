//! The settings of tunnel devices.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::net::{Ifindex, Vni};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vxlan {
    pub vni: Vni,
    pub port: u16,
    /// The source address of outer packets, if it is fixed.
    pub source: Option<IpAddr>,
    pub uplink: Option<Ifindex>,
    pub learning: bool,
    pub flow_based: bool,
    /// Whether the device answers ARP and neighbor solicitations itself.
    pub proxy: bool,
    /// Whether the device asks an agent for missing entries.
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
    /// IPIP or IP in IPv6, inside UDP.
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
