//! host-local's leases: a file for each address, which holds the id of its sandbox.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use crate::base::text::printable;
use crate::checks::setup::collect::runtime::cri::Sandbox;
use crate::checks::setup::state::{Lease, Pool};
use crate::sys::processes;
use crate::sys::root::{FileError, HostRoot};

const MAX_LEASE: u64 = 256;
const MAX_NAMESPACES: usize = 4096;
/// The most bytes read of a pod's `fib_trie` or `if_inet6`. A pod has few addresses and routes.
const MAX_TABLE: u64 = 64 * 1024;

/// The leased addresses. A missing folder means no leases: host-local creates it at its first call.
pub fn addresses(root: &HostRoot, folder: &Path) -> Option<Vec<IpAddr>> {
    let files = match root.list(folder) {
        Err(FileError::Missing) => Vec::new(),
        listed => listed.ok()?,
    };
    let names = files.iter().filter_map(|file| file.file_name()?.to_str());
    Some(names.filter_map(|name| name.parse().ok()).collect())
}

/// Reads a pool's leases. A lease has a pod if the runtime runs its sandbox, or if some network
/// namespace has its address. The sandbox test covers a pod with no process, and the address test
/// covers a runtime that cannot be asked.
pub fn read(
    root: &HostRoot,
    pool: &Pool,
    running: impl FnOnce() -> Vec<Sandbox>,
) -> Option<Vec<Lease>> {
    let lease = |address: IpAddr| {
        let file = pool.folder.join(address.to_string());
        let text = root.read_start(file, MAX_LEASE).ok()?;
        let id = text.split(u8::is_ascii_whitespace).next()?;
        Some(Lease {
            address,
            sandbox: printable(id, MAX_LEASE as usize),
            has_pod: false,
        })
    };
    let mut leased = addresses(root, &pool.folder)?;
    leased.retain(|&address| pool.offers(address));
    leased.sort_unstable();
    let mut leases: Vec<_> = leased.into_iter().filter_map(lease).collect();

    let running: HashSet<_> = running().into_iter().map(|sandbox| sandbox.id).collect();
    let mut in_use = None;
    for lease in &mut leases {
        lease.has_pod = running.contains(&lease.sandbox)
            || in_use
                .get_or_insert_with(addresses_of_pods)
                .contains(&lease.address);
    }
    Some(leases)
}

/// The addresses of all other network namespaces that have a process.
pub(super) fn addresses_of_pods() -> HashSet<IpAddr> {
    let mut seen = HashSet::<_>::from_iter(processes::own_network());
    let one_of_each = processes::list()
        .into_iter()
        .flatten()
        .filter(|&pid| processes::network_of(pid).is_ok_and(|network| seen.insert(network)));
    let mut addresses = HashSet::new();
    for pid in one_of_each.take(MAX_NAMESPACES) {
        let table = |name| {
            let bytes = processes::read(pid, name, MAX_TABLE).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        addresses.extend(local_ipv4(&table("net/fib_trie")));
        addresses.extend(local_ipv6(&table("net/if_inet6")));
    }
    addresses
}

/// In `fib_trie`, a local address follows `|--`, with `/32 host LOCAL` on a line below it.
fn local_ipv4(trie: &str) -> impl Iterator<Item = IpAddr> {
    let leaves = trie
        .split("|-- ")
        .filter(|it| it.contains("/32 host LOCAL"));
    leaves.filter_map(|leaf| leaf.lines().next()?.parse().ok())
}

fn local_ipv6(table: &str) -> impl Iterator<Item = IpAddr> {
    let bits = |line: &str| u128::from_str_radix(line.split(' ').next()?, 16).ok();
    let addresses = table.lines().filter_map(bits).map(Ipv6Addr::from_bits);
    addresses.map(IpAddr::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_namespaces_own_addresses_count() {
        let trie = "Main:\n  +-- 10.244.1.0/24 2 0 2\n     |-- 10.244.1.0\n        /24 link UNICAST\n     \
            |-- 10.244.1.7\n        /32 host LOCAL\n     |-- 10.244.1.9\n        /32 link UNICAST\n";
        let table = "fd000000000000000000000000000007 02 40 00 80     eth0\n";
        let found: Vec<_> = local_ipv4(trie).chain(local_ipv6(table)).collect();
        let wanted = ["10.244.1.7", "fd00::7"].map(|it| it.parse::<IpAddr>().unwrap());
        assert_eq!(found, wanted);
    }
}
