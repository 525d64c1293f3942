//! Whether flannel calls for a VXLAN device, for a start after that device was deleted.

use super::processes::ProcessScan;
use super::root::HostRoot;
use super::subnet_file::{DEFAULT_PATH, SubnetFile};
use crate::observe::routing::{ExpectedDevice, Tables};

/// k3s has the agent built in.
const AGENTS: [&str; 4] = ["flanneld", "k3s", "k3s-server", "k3s-agent"];
/// What VXLAN takes from the MTU, over IPv4 and IPv6. No other backend takes either amount.
const OVERHEADS: [u32; 2] = [50, 70];

pub struct Flannel {
    root: HostRoot,
    agents: ProcessScan,
}

impl Flannel {
    pub fn new(root: HostRoot) -> Self {
        Self {
            root,
            agents: ProcessScan::new(AGENTS),
        }
    }

    pub fn expected_device(&mut self, tables: &Tables) -> Option<ExpectedDevice> {
        let SubnetFile {
            networks,
            subnets,
            mtu,
            ..
        } = SubnetFile::read(&self.root, DEFAULT_PATH).ok()?;
        let is_for_vxlan = tables
            .links
            .values()
            .any(|link| OVERHEADS.contains(&link.mtu.wrapping_sub(mtu)));
        let reaches_peers = tables.routes.iter().any(|route| {
            let is_ours = subnets
                .iter()
                .any(|subnet| subnet.trunc().contains(&route.to));
            let has_gateway = route.hop().is_some_and(|hop| hop.gateway.is_some());
            has_gateway && !is_ours && networks.iter().any(|network| network.contains(&route.to))
        });
        let has_other_tunnel = tables
            .other_tunnels()
            .any(|(link, _)| link.up && link.mtu == mtu);
        if !is_for_vxlan || reaches_peers || has_other_tunnel {
            return None;
        }
        let agent = self.agents.running().ok()?.into_iter().next()?;
        Some(ExpectedDevice {
            agent: agent.name,
            pid: agent.pid,
            subnet: subnets.first()?.trunc(),
            mtu,
        })
    }
}
