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
    /// The plugin's map, as it was read.
    pub pinned: Option<PluginMap>,
    /// `pinned`, but without its nodes if the plugin is not the pod network.
    pub map: Option<PluginMap>,
}

/// Holds no WireGuard key of any kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WireGuardDevice {
    pub port: u16,
    /// Each peer's endpoint and allowed ranges.
    pub peers: Vec<(Option<IpAddr>, Vec<IpNet>)>,
}

/// What a plugin's pinned map says of the other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginMap {
    pub name: MapName,
    /// The nodes, sorted by host, or why they are not known.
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

/// A dual-stack node has one of these for each address family.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappedNode {
    pub host: IpAddr,
    /// The node's own address in the pod network.
    pub router: IpAddr,
    /// The address of a pod-like namespace that exists to be pinged.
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
