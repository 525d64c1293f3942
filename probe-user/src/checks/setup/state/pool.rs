//! The addresses that host-local can give to this node's pods, and who holds them.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::StaleBridge;
use crate::base::clock::{Moment, Span};

/// Where a network keeps its leases, and which addresses it gives out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolConfig {
    pub network: String,
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub folder: PathBuf,
    /// A pod needs one address from each set.
    pub range_sets: Vec<Vec<AddressRange>>,
    /// Whether the plugin adds the node's own pod ranges, which the file does not hold.
    pub uses_node_ranges: bool,
    /// The bridge to which the plugin gives the gateway's address.
    pub bridge: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AddressRange {
    pub first: IpAddr,
    pub last: IpAddr,
    /// Never given to a pod.
    pub gateway: IpAddr,
}

/// One reading of a network's leases.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseFolder {
    pub config: PoolConfig,
    /// From flannel's subnet file, if the network uses the node's ranges.
    pub node_subnets: Vec<IpNet>,
    pub leased: Vec<IpAddr>,
    /// The addresses of the network's bridge. Read only while a plugin's error mentions them.
    pub bridge_addresses: Vec<IpAddr>,
}

/// One set of ranges, with the free addresses that its lease folder shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub network: String,
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub folder: PathBuf,
    pub ranges: Vec<AddressRange>,
    pub free: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub address: IpAddr,
    /// The id of the sandbox that holds the lease.
    pub sandbox: String,
    pub has_pod: bool,
}

/// A pool that was full at each of the latest readings.
#[derive(Clone, Debug, PartialEq)]
pub struct FullPool {
    pub pool: Pool,
    pub leases: Vec<Lease>,
    pub read: Span,
    /// For how long some lease has had no pod. This is briefly true when any pod starts or ends.
    pub leak: Option<Span>,
}

impl AddressRange {
    /// The range that host-local uses by default. It refuses a subnet of fewer than four addresses.
    pub fn of_subnet(subnet: IpNet) -> Option<Self> {
        let (first, last) = match subnet.trunc() {
            _ if subnet.prefix_len() + 2 > subnet.max_prefix_len() => return None,
            IpNet::V4(net) => (net.hosts().next()?.into(), net.hosts().next_back()?.into()),
            IpNet::V6(net) => (net.hosts().nth(1)?.into(), net.broadcast().into()),
        };
        Some(Self {
            first,
            last,
            gateway: first,
        })
    }

    /// The first range that host-local names when it has no address left.
    pub fn in_message(message: &str) -> Option<Self> {
        let (_, ranges) = message.split_once("addresses available in range set: ")?;
        let is_part = |it: char| it.is_ascii_hexdigit() || ".:-".contains(it);
        let (first, last) = ranges.split(|it| !is_part(it)).next()?.split_once('-')?;
        let first = first.parse().ok()?;
        Some(Self {
            first,
            last: last.trim_end_matches('.').parse().ok()?,
            gateway: first,
        })
    }

    /// Whether a pod may get this address.
    pub fn offers(&self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address) && address != self.gateway
    }

    pub fn size(&self) -> u64 {
        let number = |address| match address {
            IpAddr::V4(address) => u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits(),
        };
        let has_gateway = (self.first..=self.last).contains(&self.gateway);
        let processes = number(self.last).saturating_sub(number(self.first));
        u64::try_from(processes.saturating_add(u128::from(!has_gateway))).unwrap_or(u64::MAX)
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

impl LeaseFolder {
    /// `reported` are the ranges that host-local's errors call exhausted. If no file has the node's
    /// range, it is taken from those errors and kept in `learned`.
    pub(super) fn pools(
        &self,
        mut reported: impl Iterator<Item = AddressRange>,
        learned: &mut Option<AddressRange>,
    ) -> Vec<Pool> {
        let subnets = self.node_subnets.iter().copied();
        let mut node_ranges: Vec<_> = subnets.filter_map(AddressRange::of_subnet).collect();
        if self.config.uses_node_ranges && node_ranges.is_empty() {
            // A reported range that is not full in this folder belongs to another network.
            *learned = reported
                .find(|&it| it.size() > 0 && self.pool(vec![it]).free == 0)
                .or(*learned);
            node_ranges.extend(*learned);
        }
        let stated = self.config.range_sets.iter().cloned();
        let sets = stated.chain(node_ranges.into_iter().map(|range| vec![range]));
        sets.map(|ranges| self.pool(ranges)).collect()
    }

    /// The bridge plugin refuses a bridge whose IPv4 address is not the gateway.
    pub(super) fn stale_bridge(&self, pools: &[Pool]) -> Option<StaleBridge> {
        let ranges = pools.iter().flat_map(|pool| &pool.ranges);
        let gateways = Vec::from_iter(ranges.map(|it| it.gateway).filter(IpAddr::is_ipv4));
        let has_gateway = self.bridge_addresses.iter().any(|it| gateways.contains(it));
        Some(StaleBridge {
            name: self.config.bridge.clone().filter(|_| !has_gateway)?,
            address: *self.bridge_addresses.iter().find(|it| it.is_ipv4())?,
            gateway: *gateways.first()?,
        })
    }

    fn pool(&self, ranges: Vec<AddressRange>) -> Pool {
        let size = ranges.iter().map(AddressRange::size);
        let mut pool = Pool {
            network: self.config.network.clone(),
            folder: self.config.folder.clone(),
            free: size.fold(0, u64::saturating_add),
            ranges,
        };
        let taken = self.leased.iter().filter(|&&address| pool.offers(address));
        pool.free = pool.free.saturating_sub(taken.count() as u64);
        pool
    }
}

impl Pool {
    pub fn offers(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.offers(address))
    }

    /// Whether `range`, from host-local's error, is one of this pool's ranges.
    pub fn has_range(&self, range: &AddressRange) -> bool {
        let is_same = |own: &AddressRange| (own.first, own.last) == (range.first, range.last);
        self.ranges.iter().any(is_same)
    }
}

impl FullPool {
    pub(super) fn after(earlier: Option<Self>, pool: Pool, leases: Vec<Lease>, at: Moment) -> Self {
        let earlier = earlier.filter(|earlier| earlier.pool == pool);
        let now = Span::at(at);
        let mut full = Self {
            pool,
            leases,
            read: earlier.as_ref().map_or(now, |it| it.read.join(now)),
            leak: None,
        };
        let lasting = earlier
            .filter(|earlier| earlier.leaked().any(|it| full.leases.contains(it)))
            .and_then(|earlier| earlier.leak);
        if full.leaked().next().is_some() {
            full.leak = Some(lasting.map_or(now, |span| span.join(now)));
        }
        full
    }

    pub fn leaked(&self) -> impl Iterator<Item = &Lease> {
        self.leases.iter().filter(|lease| !lease.has_pod)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_subnet(subnet: &str) -> Option<(String, u64)> {
        let range = AddressRange::of_subnet(subnet.parse().unwrap())?;
        Some((range.to_string(), range.size()))
    }

    #[test]
    fn a_subnet_offers_what_host_local_does() {
        for (subnet, range, size) in [
            ("10.42.7.1/24", "10.42.7.1-10.42.7.254", 253),
            ("10.88.0.0/30", "10.88.0.1-10.88.0.2", 1),
            ("fd00::/120", "fd00::1-fd00::ff", 254),
            (
                "fd00::/56",
                "fd00::1-fd00::ff:ffff:ffff:ffff:ffff",
                u64::MAX,
            ),
        ] {
            assert_eq!(of_subnet(subnet), Some((range.into(), size)));
        }
        assert_eq!(of_subnet("10.88.0.0/31"), None);
    }

    #[test]
    fn the_range_is_read_from_a_message_however_that_is_wrapped() {
        let start = "failed to allocate for range 0: no IP addresses available in range set: ";
        for rest in ["", ",10.2.0.1-10.2.0.9", "': more", "."] {
            let range = AddressRange::in_message(&format!("{start}10.1.0.1-10.1.0.6{rest}"));
            assert_eq!(range.unwrap().to_string(), "10.1.0.1-10.1.0.6");
        }
        assert_eq!(AddressRange::in_message("range is full"), None);
    }
}
