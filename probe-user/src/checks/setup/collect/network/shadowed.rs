//! Finds the cluster's network when another file sorts before it, such as a runtime's sample file.

use std::path::Path;

use super::config;
use crate::base::text::some_of;
use crate::checks::setup::state::{AddressRange, LOOPBACK, Network, ShadowedNetwork};
use crate::sys::processes::Process;
use crate::sys::root::HostRoot;
use crate::sys::subnet_file::{self, SubnetFile};

/// Plugins that route their own addresses, each with the process name of its agent.
pub const AGENTS: [(&str, &str); 5] = [
    ("calico", "calico-node"),
    ("cilium-cni", "cilium-agent"),
    ("weave-net", "weaver"),
    ("antrea", "antrea-agent"),
    ("aws-cni", "aws-k8s-agent"),
];

/// The later file may be a leftover, so its network counts only with evidence that it is in use.
pub fn find(root: &HostRoot, chosen: &Network, running: &[Process]) -> Option<ShadowedNetwork> {
    let fixed = chosen.pool.as_ref().filter(|pool| !pool.uses_node_ranges);
    let ranges = Vec::from_iter(fixed.iter().flat_map(|pool| pool.range_sets.concat()));
    let stays_on_this_node = match chosen.plugins.first()?.as_str() {
        "bridge" | "ptp" => !ranges.is_empty(),
        first => first == LOOPBACK && chosen.plugins.len() == 1,
    };
    if !stays_on_this_node {
        return None;
    }
    config::after(root, chosen).find_map(|later| {
        let plugin = later.plugins.first()?.clone();
        let sign_of_life = match AGENTS.iter().find(|(name, _)| *name == plugin) {
            Some((_, agent)) => {
                let agent = running.iter().find(|it| it.name == *agent)?;
                format!("{} runs here (pid {})", agent.name, agent.pid)
            }
            None => other_lease(root, &later, &ranges)?,
        };
        Some(ShadowedNetwork {
            file: later.file,
            plugin,
            sign_of_life,
        })
    })
}

/// Describes flannel's subnets on this node, if none of `ranges` lies within them.
fn other_lease(root: &HostRoot, network: &Network, ranges: &[AddressRange]) -> Option<String> {
    let path = network.subnet_file.as_deref();
    let path = network
        .uses_flannel()
        .then(|| path.unwrap_or(Path::new(subnet_file::DEFAULT_PATH)))?;
    let subnets = Vec::from_iter(
        SubnetFile::read(root, path)
            .ok()?
            .subnets
            .iter()
            .map(|it| it.trunc()),
    );
    let is_routed = |range: &AddressRange| {
        subnets
            .iter()
            .any(|it| it.contains(&range.first) && it.contains(&range.last))
    };
    (!ranges.iter().any(is_routed))
        .then(|| format!("flannel has given this node {}", some_of(&subnets)))
}
