//! Peers that are listed outside the routing tables: in WireGuard, or in a plugin's own maps.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::cilium;
use crate::base::net::Ifindex;
use crate::base::tables::Tables;

#[derive(Clone, Debug, Default)]
pub struct Listings {
    pub wireguard: BTreeMap<Ifindex, WireGuardDevice>,
    /// The map as it was read.
    pub pinned: Option<PluginMap>,
    /// The same, without its nodes if they are not the pod network's.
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
    pub name: MapName,
    /// In the order of their hosts; or why they are not known.
    pub nodes: Result<Vec<MappedNode>, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize)]
pub enum MapName {
    #[serde(rename = "Cilium's ipcache")]
    #[strum(to_string = "Cilium's ipcache")]
    Ipcache,
    #[serde(rename = "Calico's map of routes")]
    #[strum(to_string = "Calico's map of routes")]
    CalicoRoutes,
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
    pub fn refresh(&mut self, tables: &Tables) {
        const CHAINED: &str = "no pod here has its address from Cilium, as when it is chained on another plugin, so the addresses that it lists need not answer";
        self.map = match &self.pinned {
            Some(PluginMap {
                name: name @ MapName::Ipcache,
                nodes: Ok(nodes),
            }) if !cilium::is_the_pod_network(tables, nodes) => Some(PluginMap {
                name: *name,
                nodes: Err(CHAINED.into()),
            }),
            pinned => pinned.clone(),
        };
    }

    pub fn mapped_nodes(&self) -> &[MappedNode] {
        self.map
            .as_ref()
            .and_then(|it| it.nodes.as_deref().ok())
            .unwrap_or_default()
    }
}
