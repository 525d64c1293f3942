//! Counts the addresses in a network agent's pool, as far as the node's tables and files show them.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use super::leases;
use crate::base::net::is_one_address;
use crate::base::plugins::is_calicos;
use crate::base::tables::{Action, MAIN_TABLE, MAX_POD_LINKS, Route, Tables};
use crate::checks::setup::state::{AgentPool, EmptyPool, Usage};
use crate::sys::netlink;
use crate::sys::root::HostRoot;

/// The Amazon VPC agent rewrites this file at each ADD and DEL. It writes under /var/run, which is
/// a link to /run.
const AWS_IPAM_FILE: &str = "/run/aws-node/ipam.json";
/// Room for some 2,000 allocations.
const MAX_FILE: u64 = 1 << 20;
/// Blocks past this many are not counted.
const MAX_RANGES: usize = 256;

#[derive(Deserialize)]
struct Checkpoint {
    allocations: Vec<Allocation>,
}

#[derive(Deserialize)]
struct Allocation {
    ipv4: Option<IpAddr>,
    ipv6: Option<IpAddr>,
}

pub fn read(root: &HostRoot, pool: EmptyPool) -> io::Result<AgentPool> {
    if let EmptyPool::Whereabouts(range) = pool {
        // Whereabouts' pods mostly use macvlan or SR-IOV, and so have no link to the host.
        let addresses = leases::addresses_of_pods().into_iter();
        let held = addresses.filter(|&it| range.offers(it)).count() as u64;
        return Ok(AgentPool::Shared { range, held });
    }
    let mut tables = Tables::default();
    netlink::read_tables(|entry| _ = tables.apply(entry))?;
    // If the node is itself a container, its uplink is a veth too. Skip links that have a subnet.
    let of_pods = (tables.links.iter())
        .filter(|(index, _)| tables.addresses_on(**index).all(is_one_address))
        .filter_map(|(_, link)| link.far_end);
    let (mut pods, mut held) = (0, BTreeSet::new());
    for far_end in of_pods.take(MAX_POD_LINKS) {
        let addresses = netlink::addresses_at(far_end)?;
        pods += u64::from(!addresses.is_empty());
        held.extend(addresses.iter().map(IpNet::addr));
    }
    let pool = allocations(root, &held)
        .or_else(|| node_range(&tables, &held))
        .or_else(|| blocks(&tables, &held));
    Ok(pool.unwrap_or(AgentPool::Unseen { pods }))
}

fn allocations(root: &HostRoot, held: &BTreeSet<IpAddr>) -> Option<AgentPool> {
    let file: Checkpoint =
        serde_json::from_slice(&root.read(AWS_IPAM_FILE, MAX_FILE).ok()?).ok()?;
    let given = BTreeSet::from_iter(file.allocations.iter().filter_map(|it| it.ipv4.or(it.ipv6)));
    Some(AgentPool::Allocations {
        count: given.len() as u64,
        without_pod: given.difference(held).copied().collect(),
    })
}

/// Cilium routes the node's range through a gateway address in that range, held by the host.
fn node_range(tables: &Tables, held: &BTreeSet<IpAddr>) -> Option<AgentPool> {
    let is_own = |route: &Route| {
        let router = route
            .hop()
            .and_then(|hop| (hop.gateway).filter(|&it| tables.holder_of(it) == Some(hop.device)));
        router.is_some_and(|it| route.to.contains(&it))
    };
    // Cilium gives out neither the first nor the last address of the range.
    usage(tables, held, is_own, 2).map(AgentPool::NodeRange)
}

/// Calico has a blackhole route for each block of this node.
fn blocks(tables: &Tables, held: &BTreeSet<IpAddr>) -> Option<AgentPool> {
    let is_own = |route: &Route| route.action == Action::Blackhole && is_calicos(route);
    usage(tables, held, is_own, 0).map(AgentPool::Blocks)
}

/// The usage of the ranges whose routes pass `is_own`. On a dual-stack node only the IPv4 ranges
/// count, since they run out first.
fn usage(
    tables: &Tables,
    held: &BTreeSet<IpAddr>,
    is_own: impl Fn(&Route) -> bool,
    unusable_per_range: u64,
) -> Option<Usage> {
    let routes = || tables.routes.iter().filter(|it| it.table == MAIN_TABLE);
    let own = BTreeSet::from_iter(routes().filter(|it| is_own(it)).map(|it| it.to));
    let is_ipv4 = own.first()?.addr().is_ipv4();
    let of_family = own.into_iter().filter(|it| it.addr().is_ipv4() == is_ipv4);
    let ranges = Vec::from_iter(of_family.take(MAX_RANGES));
    let is_inside = |address: &IpAddr| ranges.iter().any(|it| it.contains(address));

    let of_host = (tables.links.keys()).flat_map(|&index| tables.addresses_on(index));
    let borrowed = routes()
        .filter(|it| is_one_address(it.to) && it.hop().is_some_and(|hop| hop.gateway.is_some()));
    let taken = of_host.chain(borrowed.map(|it| it.to)).map(|it| it.addr());
    let taken = BTreeSet::from_iter(taken.filter(|it| is_inside(it) && !held.contains(it)));
    let sizes = ranges.iter().map(|range| {
        let bits = range.max_prefix_len() - range.prefix_len();
        2u64.saturating_pow(bits.into())
            .saturating_sub(unusable_per_range)
    });
    Some(Usage {
        size: (sizes.fold(0, u64::saturating_add)).saturating_sub(taken.len() as u64),
        held: held.iter().filter(|it| is_inside(it)).count() as u64,
        ranges,
    })
}
