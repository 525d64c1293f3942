//! The `ipam` section of a plugin's configuration, read as host-local reads it.

use std::net::IpAddr;
use std::path::PathBuf;

use super::{Object, field};
use crate::checks::setup::state::{AddressRange, PoolConfig};

const DATA_FOLDER: &str = "/var/lib/cni/networks";
const MAX_RANGES: usize = 16;
/// Calico replaces a subnet that starts with this word with the node's pod range.
const NODE_RANGE: &str = "usepodcidr";

/// With `is_flannel`, `ranges` is ignored: flannel replaces it with the ranges of its subnet file.
pub fn pool(network: &str, ipam: &Object<'_>, is_flannel: bool) -> PoolConfig {
    let listed: Vec<Vec<&_>> = field(ipam, "ranges")
        .filter(|_| !is_flannel)
        .unwrap_or_default();
    let mut uses_node_ranges = is_flannel;
    let mut read = |object: &Object<'_>| {
        let subnet: String = field(object, "subnet")?;
        uses_node_ranges |= subnet.to_lowercase().starts_with(NODE_RANGE);
        range(&subnet, object)
    };
    let mut range_sets = Vec::from_iter(read(ipam).map(|range| vec![range]));
    for set in listed.iter().take(MAX_RANGES) {
        // Skip a set with an unreadable range, which would otherwise look full too early.
        let ranges = set.iter().map(|range| read(&super::decode(range)?));
        let ranges = (1..=MAX_RANGES).contains(&set.len()).then_some(ranges);
        range_sets.extend(ranges.and_then(Iterator::collect::<Option<Vec<_>>>));
    }
    let data_folder: Option<PathBuf> = field(ipam, "dataDir");
    let data_folder = data_folder.filter(|folder| folder.is_absolute());
    PoolConfig {
        network: network.into(),
        folder: data_folder.unwrap_or(DATA_FOLDER.into()).join(network),
        range_sets,
        uses_node_ranges,
        bridge: None,
    }
}

fn range(subnet: &str, object: &Object<'_>) -> Option<AddressRange> {
    let usual = AddressRange::of_subnet(subnet.parse().ok()?)?;
    let address = |name, usual| field::<IpAddr>(object, name).unwrap_or(usual);
    let range = AddressRange {
        first: address("rangeStart", usual.first),
        last: address("rangeEnd", usual.last),
        gateway: address("gateway", usual.gateway),
    };
    (range.first <= range.last && range.first.is_ipv4() == range.last.is_ipv4()).then_some(range)
}
