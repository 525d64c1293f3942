//! Finds host-local's lease folder for the default pod network.

use std::net::IpAddr;
use std::path::Path;

use super::leases;
use crate::checks::setup::collect::network::config;
use crate::checks::setup::state::{LeaseFolder, Network};
use crate::sys::root::HostRoot;
use crate::sys::subnet_file::{self, SubnetFile};

const MAX_BRIDGE_ADDRESSES: usize = 16;

/// `flanneld` is the root folder of the flanneld process, if it runs.
pub fn read(root: &HostRoot, network: &Network, flanneld: Option<HostRoot>) -> Option<LeaseFolder> {
    let is_multus = network.plugins.first()?.starts_with("multus");
    let inner = is_multus.then(|| config::behind_multus(root, network));
    let network = inner.as_ref().map_or(Some(network), Option::as_ref)?;
    let config = network.pool.clone()?;
    let flannel_files = network.uses_flannel().then_some(root).or(flanneld.as_ref());
    let subnet_file = flannel_files
        .filter(|_| config.uses_node_ranges)
        .and_then(|files| {
            let path = network.subnet_file.as_deref();
            SubnetFile::read(files, path.unwrap_or(Path::new(subnet_file::DEFAULT_PATH))).ok()
        });
    Some(LeaseFolder {
        leased: leases::addresses(root, &config.folder)?,
        node_subnets: subnet_file.map(|file| file.subnets).unwrap_or_default(),
        bridge_addresses: Vec::new(),
        config,
    })
}

/// The IPv4 addresses of one of the host's devices.
pub fn addresses_of(device: &str) -> Vec<IpAddr> {
    let all = nix::ifaddrs::getifaddrs().into_iter().flatten();
    all.filter(|it| it.interface_name == device)
        .filter_map(|it| Some(it.address?.as_sockaddr_in()?.ip().into()))
        .take(MAX_BRIDGE_ADDRESSES)
        .collect()
}
