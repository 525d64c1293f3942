//! Tells the programs which host has each pod range, and reads the answers to probes from borrowed
//! addresses.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{self, MapData, RingBuf};
use ipnet::IpNet;
use netvitals_common::Address;

use super::{kernel_address, mirror};
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Routing, Transport};
use crate::sys::bpf::{Object, Plain};

/// More than one second's probes can cause.
const REPLIES_AT_ONCE: usize = 256;

pub struct Ranges {
    map: LpmTrie<MapData, Plain<Address>, Plain<Address>>,
    hosts: HashMap<IpNet, IpAddr>,
    borrowed_map: maps::HashMap<MapData, Plain<Address>, u8>,
    borrowed: HashSet<IpAddr>,
    replies: RingBuf<MapData>,
}

impl Ranges {
    pub(super) fn take(object: &mut Object) -> Result<Self> {
        Ok(Self {
            map: object.take_map("RANGES")?,
            hosts: HashMap::new(),
            borrowed_map: object.take_map("BORROWED")?,
            borrowed: HashSet::new(),
            replies: object.take_map("REPLIES")?,
        })
    }

    /// Returns how many ranges and addresses did not fit into the maps.
    pub(super) fn follow(&mut self, observations: &Observations) -> u64 {
        let overlays = (observations.overlays.values()).filter(|it| {
            it.transport.has_one_entry_for_a_peer()
                && !matches!(it.transport, Transport::Switch { .. })
        });
        let mut paths = Vec::from_iter(
            overlays
                .flat_map(|it| &it.paths)
                .filter(|it| it.entries.routing != Routing::Direct),
        );
        // If a departed peer and a current peer have the same range, the current peer wins.
        paths.sort_by_key(|it| it.departed.is_none());
        let mut wanted = HashMap::with_capacity(self.hosts.len());
        for path in paths {
            wanted.extend(
                path.node
                    .ranges
                    .iter()
                    .filter_map(|&it| Some((it, path.node.host?))),
            );
        }
        for (range, _) in self
            .hosts
            .extract_if(|range, _| !wanted.contains_key(range))
        {
            let _ = self.map.remove(&key(range));
        }
        for (&range, &host) in &wanted {
            if self.hosts.get(&range) != Some(&host)
                && self
                    .map
                    .insert(&key(range), Plain(kernel_address(host)), 0)
                    .is_ok()
            {
                self.hosts.insert(range, host);
            }
        }
        let spares = [false, true]
            .into_iter()
            .filter_map(|it| observations.own.spare(it))
            .collect();
        mirror(&mut self.borrowed_map, &mut self.borrowed, &spares, |it| {
            Plain(kernel_address(it))
        }) + (wanted.len() - self.hosts.len()) as u64
    }

    /// Calls `each` with the start of each ICMP packet that has come for a borrowed address.
    pub fn replies(&mut self, mut each: impl FnMut(&[u8])) {
        for _ in 0..REPLIES_AT_ONCE {
            match self.replies.next() {
                Some(packet) => each(&packet),
                None => return,
            }
        }
    }
}

impl AsFd for Ranges {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.replies.as_fd()
    }
}

fn key(range: IpNet) -> Key<Plain<Address>> {
    let mapped_bits = 128 - u32::from(range.max_prefix_len());
    Key::new(
        mapped_bits + u32::from(range.prefix_len()),
        Plain(kernel_address(range.network())),
    )
}
