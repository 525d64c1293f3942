//! What the node shows of an address pool that a network agent manages instead of host-local.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::AddressRange;

/// An agent reserves up to this many addresses that no device holds, as Cilium does for ingress.
const RESERVED: u64 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentPool {
    /// The blocks that Calico has given this node, of a pool that the whole cluster shares.
    Blocks(Usage),
    /// The range that Cilium has given this node.
    NodeRange(Usage),
    /// The addresses that Amazon's agent has given to sandboxes.
    Allocations {
        count: u64,
        without_pod: Vec<IpAddr>,
    },
    /// A range of Whereabouts, and how many of its addresses this node's pods hold.
    Shared { range: AddressRange, held: u64 },
    /// Nothing on the node shows the pool. This many pods have a link to the host.
    Unseen { pods: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub ranges: Vec<IpNet>,
    /// Excludes the host's own addresses, and addresses that other nodes have borrowed.
    pub size: u64,
    pub held: u64,
}

impl AgentPool {
    pub fn is_full_of_pods(&self) -> bool {
        matches!(self, Self::Blocks(it) | Self::NodeRange(it) if it.without_pod() <= RESERVED)
    }
}

impl Usage {
    pub fn without_pod(&self) -> u64 {
        self.size.saturating_sub(self.held)
    }
}
