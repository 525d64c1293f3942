//! flannel's agent and its subnet file, which tell of a device that was deleted before our start.

use super::processes::ProcessScan;
use super::root::HostRoot;
use super::subnet_file::{DEFAULT_PATH, SubnetFile};
use crate::observe::routing::FlannelLease;

/// k3s has the agent built in.
const AGENTS: [&str; 4] = ["flanneld", "k3s", "k3s-server", "k3s-agent"];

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

    pub(crate) fn lease(&mut self) -> Option<FlannelLease> {
        let file = SubnetFile::read(&self.root, DEFAULT_PATH).ok()?;
        let agent = self.agents.running().ok()?.into_iter().next()?;
        Some(FlannelLease {
            agent: agent.name,
            pid: agent.pid,
            networks: file.networks,
            subnets: file.subnets,
            mtu: file.mtu,
        })
    }
}
