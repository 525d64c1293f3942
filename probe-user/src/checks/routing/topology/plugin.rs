//! What the network plugin's own files and processes say.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Overlay, Transport};

/// The names under which Calico's Felix runs.
pub const CALICO_AGENTS: [&str; 4] = ["calico-node", "calico-felix", "calico", "felix"];

/// flannel's subnet file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FlannelLease {
    /// `None` unless flannel's agent is seen running.
    #[serde(flatten)]
    pub agent: Option<Agent>,
    pub networks: Vec<IpNet>,
    pub subnets: Vec<IpNet>,
    pub mtu: u32,
    /// Whether flannel has said that it masquerades what leaves the pod network.
    pub masquerades: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    #[serde(rename = "agent")]
    pub name: String,
    pub pid: u32,
}

impl Overlay {
    /// Felix always gives its devices these names. They decide only notes about the agent, no
    /// verdict.
    pub fn is_calicos(&self) -> bool {
        matches!(
            self.name(),
            "vxlan.calico" | "vxlan-v6.calico" | "wireguard.cali" | "wg-v6.cali"
        )
    }
}

impl FlannelLease {
    /// Whether the lease belongs to `overlay`. False for a file that an earlier plugin left behind.
    pub fn is_of(&self, overlay: &Overlay) -> bool {
        let is_inside = |address: &IpNet| self.subnets.iter().any(|it| it.contains(address));
        self.is_for(&overlay.addresses)
            || (overlay.transport == Transport::Direct && overlay.addresses.iter().any(is_inside))
    }

    /// flannel gives its device the first address of the subnet.
    pub fn is_for(&self, device_addresses: &[IpNet]) -> bool {
        let is_first =
            |address: &IpNet| self.subnets.iter().any(|it| it.network() == address.addr());
        device_addresses.iter().any(is_first)
    }

    /// This node's subnet, if `address` is in flannel's network.
    pub fn subnet_for(&self, address: IpAddr) -> Option<IpNet> {
        let mut subnets = self.subnets.iter().map(IpNet::trunc);
        let subnet = subnets.find(|it| it.addr().is_ipv6() == address.is_ipv6())?;
        let mut ours = self.networks.iter().chain([&subnet]);
        ours.any(|it| it.contains(&address)).then_some(subnet)
    }
}
