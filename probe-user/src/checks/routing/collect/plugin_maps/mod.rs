//! Reads the other nodes from the map that Cilium or Calico's eBPF mode has pinned. It never writes
//! to the map.
//!
//! Such a map has an entry for every pod, and announces no change. So the larger the map, the less
//! often it is read whole. In between, the known nodes are looked up one by one.

mod layouts;

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::time::Instant;

use self::layouts::{Entry, Layout, Role};
use crate::base::clock::cpu_time;
use crate::base::net::network_around;
use crate::checks::routing::topology::{MappedNode, PEER_LIMIT, PluginMap};
use crate::sys::bpf::pinned::{PLUGINS_FOLDER, PinnedMap};
use crate::sys::root::{FileError, HostRoot};

/// Only the first layout that has a pinned map is read. An upgrade may leave an older map behind.
const PLUGINS: [&[Layout]; 3] = [
    &[Layout::Ipcache],
    &[Layout::OldIpcache],
    &[
        Layout::CalicoRoutes { ipv6: false },
        Layout::CalicoRoutes { ipv6: true },
    ],
];
/// Whole readings take at most 1/`COST_FACTOR` of a core, and so do lookups.
const COST_FACTOR: u32 = 300;
const MAX_STEPS: usize = 2_000_000;
const MAX_ENTRIES: usize = 4 * PEER_LIMIT;

pub struct PluginMaps {
    root: HostRoot,
    /// The ids of the maps that `nodes` were read from.
    ids: Vec<u32>,
    nodes: Vec<MappedNode>,
    next_walk: Instant,
    next_lookups: Instant,
}

impl PluginMaps {
    pub fn new(root: HostRoot) -> Self {
        let now = Instant::now();
        Self {
            root,
            ids: Vec::new(),
            nodes: Vec::new(),
            next_walk: now,
            next_lookups: now,
        }
    }

    /// `None` if no plugin has pinned a map.
    pub fn read(&mut self) -> Option<PluginMap> {
        PLUGINS.into_iter().find_map(|layouts| {
            let opened = layouts.iter().filter_map(|&it| self.open(it).transpose());
            let nodes = match opened.collect::<Result<Vec<_>, _>>() {
                Ok(maps) if maps.is_empty() => return None,
                Ok(maps) => self
                    .refresh(&maps)
                    .map(|()| self.nodes.clone())
                    .map_err(|it| format!("it cannot be read: {it}")),
                Err(why) => Err(why),
            };
            Some(PluginMap {
                name: layouts[0].names().1,
                nodes,
            })
        })
    }

    fn open(&self, layout: Layout) -> Result<Option<(Layout, PinnedMap)>, String> {
        let path = format!("{PLUGINS_FOLDER}/{}", layout.names().0);
        let pin = match self.root.locate(&path) {
            Err(FileError::Missing) => return Ok(None),
            pin => pin.map_err(|error| format!("{path} {error}"))?,
        };
        let map = PinnedMap::open(&pin).map_err(|error| format!("cannot open {path}: {error}"))?;
        if (map.key_size, map.value_size) != layout.sizes() {
            return Err(format!(
                "{path} has keys of {} bytes and values of {}, a layout that this netvitals does not know",
                map.key_size, map.value_size
            ));
        }
        Ok(Some((layout, map)))
    }

    fn refresh(&mut self, maps: &[(Layout, PinnedMap)]) -> io::Result<()> {
        let (ids, now, started) = (
            Vec::from_iter(maps.iter().map(|(_, it)| it.id)),
            Instant::now(),
            cpu_time(),
        );
        let after_pause = || now + cpu_time().saturating_sub(started) * COST_FACTOR;
        if ids != self.ids || now >= self.next_walk {
            let walked = walk(maps);
            self.next_walk = after_pause();
            match walked {
                Ok(entries) => (self.nodes, self.ids) = (nodes(entries), ids),
                // The map kept changing during the walk, so the known nodes are kept.
                Err(error) if error.kind() == io::ErrorKind::Interrupted && ids == self.ids => {}
                Err(error) => return Err(error),
            }
        } else if now >= self.next_lookups {
            self.nodes.retain_mut(|node| {
                let host = node.host;
                let is_listed = |address, role| {
                    (maps.iter())
                        .any(|(layout, map)| look_up(*layout, map, address) == Some((role, host)))
                };
                // The health endpoint may get another address when the node's agent restarts.
                node.health_endpoint
                    .take_if(|it| !is_listed(*it, Role::HealthEndpoint));
                is_listed(node.router, Role::Node)
            });
            self.next_lookups = after_pause();
        }
        Ok(())
    }
}

fn walk(maps: &[(Layout, PinnedMap)]) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (layout, map) in maps {
        map.walk(MAX_STEPS, |key, value| {
            entries.extend(
                layout
                    .decode(key, value)
                    .filter(|_| entries.len() <= MAX_ENTRIES),
            )
        })?;
    }
    match entries.len() > MAX_ENTRIES {
        true => Err(io::Error::other(format!(
            "more than {MAX_ENTRIES} of its entries are about nodes"
        ))),
        false => Ok(entries),
    }
}

/// What `address` is, and on which host.
fn look_up(layout: Layout, map: &PinnedMap, address: IpAddr) -> Option<(Role, IpAddr)> {
    let (key, mut value) = (layout.key_of(address), vec![0; map.value_size]);
    let is_there = map.look_up(&key, &mut value).ok()?;
    let entry = layout.decode(&key, &value).filter(|_| is_there)?;
    Some((entry.role, entry.host))
}

/// A host may have several addresses in the map. Its router address is the address among its pods.
fn nodes(entries: Vec<Entry>) -> Vec<MappedNode> {
    let mut by_host = BTreeMap::<(IpAddr, bool), Vec<Entry>>::new();
    for entry in entries {
        by_host
            .entry((entry.host, entry.range.addr().is_ipv6()))
            .or_default()
            .push(entry);
    }
    let node = |((host, _), entries): ((IpAddr, bool), Vec<Entry>)| {
        let with_role = |role| entries.iter().filter(move |it| it.role == role);
        let mut ranges = Vec::from_iter(with_role(Role::PodRange).map(|it| it.range));
        ranges.sort_unstable();
        ranges.dedup();
        let health_endpoint = with_role(Role::HealthEndpoint)
            .map(|it| it.range.addr())
            .next();
        let router = with_role(Role::Node).max_by_key(|it| {
            let is_near = health_endpoint
                .is_some_and(|near| network_around(near, 16, 64).contains(&it.range));
            (
                ranges.iter().any(|range| range.contains(&it.range)),
                is_near,
                it.range,
            )
        })?;
        Some(MappedNode {
            host,
            router: router.range.addr(),
            health_endpoint,
            skips_tunnel: router.skips_tunnel,
            ranges,
        })
    };
    by_host
        .into_iter()
        .filter_map(node)
        .take(PEER_LIMIT)
        .collect()
}
