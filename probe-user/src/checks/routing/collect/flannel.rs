//! flannel's subnet file, and which network plugins' agents run.

use crate::checks::routing::topology::{Agent, CALICO_AGENTS, FlannelLease};
use crate::sys::processes::{self, ProcessScan};
use crate::sys::root::HostRoot;
use crate::sys::subnet_file::{DEFAULT_PATH, SubnetFile};

/// k3s has the agent built in.
const AGENTS: [&str; 4] = ["flanneld", "k3s", "k3s-server", "k3s-agent"];

pub struct Flannel {
    root: HostRoot,
    agents: ProcessScan,
    sees_processes: bool,
}

pub struct PluginReading {
    pub lease: Option<FlannelLease>,
    /// `None` if processes cannot be seen, or were not looked at.
    pub agents: Option<Vec<String>>,
}

impl Flannel {
    pub fn new(root: HostRoot, more: &[String]) -> Self {
        let names = AGENTS
            .into_iter()
            .chain(CALICO_AGENTS)
            .chain(more.iter().map(String::as_str));
        Self {
            root,
            agents: ProcessScan::new(names),
            sees_processes: processes::blindness().is_none(),
        }
    }

    /// Processes are scanned only if there is a subnet file, or if the agents `are_wanted`.
    pub fn read(&mut self, are_wanted: bool) -> PluginReading {
        let file = SubnetFile::read(&self.root, DEFAULT_PATH).ok();
        let running = (are_wanted || file.is_some())
            .then(|| self.agents.running().ok())
            .flatten();
        let flanneld = running
            .iter()
            .flatten()
            .find(|it| !CALICO_AGENTS.contains(&it.name.as_str()));
        let lease = file.map(|file| FlannelLease {
            agent: flanneld.map(|it| Agent {
                name: it.name.clone(),
                pid: it.pid,
            }),
            networks: file.networks,
            subnets: file.subnets,
            mtu: file.mtu,
            masquerades: file.masquerades,
        });
        let names = |running: Vec<processes::Process>| {
            Vec::from_iter(std::collections::BTreeSet::from_iter(
                running.into_iter().map(|it| it.name),
            ))
        };
        PluginReading {
            lease,
            agents: running.filter(|_| self.sees_processes).map(names),
        }
    }
}
