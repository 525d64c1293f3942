//! The few fields that are kept of one Node. They are published and recorded as they are here.

use std::net::IpAddr;
use std::ops::Not;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

/// Four times what Kubernetes supports.
pub const MAX_NODES: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    /// Addresses that the network plugin has published come first.
    #[serde(deserialize_with = "tight")]
    pub addresses: Vec<IpAddr>,
    /// The Node's `podCIDRs`, which many plugins ignore, or the ranges that OVN-Kubernetes
    /// assigned.
    #[serde(deserialize_with = "tight")]
    pub ranges: Vec<IpNet>,
    pub created: Timestamp,
    /// `None` unless the Node is Ready.
    pub ready_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaving: Option<Leaving>,
    pub plugin: Option<Plugin>,
    /// True if the Node's pods run outside the pod network, as with a virtual kubelet.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_virtual: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub is_windows: bool,
    /// The addresses of the Node's witness pod.
    #[serde(deserialize_with = "tight")]
    pub witness: Vec<IpAddr>,
}

/// A list that is parsed has room for four items, and these mostly hold one.
fn tight<'de, D: Deserializer<'de>, T: Clone + Deserialize<'de>>(
    list: D,
) -> Result<Vec<T>, D::Error> {
    Vec::deserialize(list).map(|it| it.as_slice().into())
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leaving {
    BeingDeleted,
    ShutDown,
}

/// The network plugin whose agent has annotated a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plugin {
    Flannel,
    Calico { tunnel_address: Option<IpAddr> },
}
