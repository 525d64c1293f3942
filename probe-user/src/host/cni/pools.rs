//! Counts the free addresses of the network that pods get unless they ask for another.

use std::path::Path;

use super::{config, leases};
use crate::host::root::HostRoot;
use crate::host::subnet_file::{self, SubnetFile};
use crate::observe::setup::{AddressRange, Network, Pool};

#[derive(Default)]
pub struct PoolReader {
    /// The node's range, where only host-local's error has told it.
    learned: Option<AddressRange>,
}

impl PoolReader {
    /// `flanneld` is the agent's view of the files, if it runs. `reported` are the ranges that
    /// failing calls have found empty.
    pub fn read(
        &mut self,
        root: &HostRoot,
        network: &Network,
        flanneld: Option<HostRoot>,
        reported: &[AddressRange],
    ) -> Option<Vec<Pool>> {
        let is_multus = network.plugins.first()?.starts_with("multus");
        let inner = is_multus.then(|| config::behind_multus(root, network));
        let network = inner.as_ref().map_or(Some(network), Option::as_ref)?;
        let config = network.pool.as_ref()?;
        let leased = leases::addresses(root, &config.folder)?;
        let pool = |ranges| Pool::new(config, ranges, &leased);

        let mut range_sets = config.range_sets.clone();
        if config.uses_node_ranges {
            let flannel_files = network.uses_flannel().then_some(root).or(flanneld.as_ref());
            let mut ranges = flannel_files
                .and_then(|files| flannel_ranges(files, network))
                .unwrap_or_default();
            if ranges.is_empty() {
                // A range that is not full in this folder is another network's.
                let full = reported.iter().find(|&&range| pool(vec![range]).free == 0);
                self.learned = full.copied().or(self.learned);
                ranges.extend(self.learned);
            }
            range_sets.extend(ranges.into_iter().map(|range| vec![range]));
        }
        Some(range_sets.into_iter().map(pool).collect())
    }
}

fn flannel_ranges(root: &HostRoot, network: &Network) -> Option<Vec<AddressRange>> {
    let path = network.subnet_file.as_deref();
    let file = SubnetFile::read(root, path.unwrap_or(Path::new(subnet_file::DEFAULT_PATH))).ok()?;
    let subnets = file.subnets.into_iter();
    Some(subnets.filter_map(AddressRange::of_subnet).collect())
}
