//! Peers that are listed outside the routing tables: in WireGuard, or in a plugin's own maps.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::net::Ifindex;

#[derive(Clone, Debug, Default)]
pub(crate) struct Listings {
    pub wireguard: BTreeMap<Ifindex, WireGuardDevice>,
    pub map: Option<PluginMap>,
}

/// It holds no key of any kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WireGuardDevice {
    pub port: u16,
    /// Each one's endpoint and allowed ranges.
    pub peers: Vec<(Option<IpAddr>, Vec<IpNet>)>,
}

/// What a plugin's pinned map says of the other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginMap {
    /// As "Cilium's ipcache".
    pub name: String,
    /// In the order of their hosts; or why they cannot be read.
    pub nodes: Result<Vec<MappedNode>, String>,
}

/// A dual-stack node is here twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappedNode {
    pub host: IpAddr,
    /// Its own address in the pod network.
    pub router: IpAddr,
    /// A namespace like a pod's, which is there to be pinged.
    pub health_endpoint: Option<IpAddr>,
    pub ranges: Vec<IpNet>,
    pub skips_tunnel: bool,
}

impl Listings {
    pub fn mapped_nodes(&self) -> &[MappedNode] {
        self.map
            .as_ref()
            .and_then(|it| it.nodes.as_deref().ok())
            .unwrap_or_default()
    }
}
