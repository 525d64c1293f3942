//! Loads the kernel programs that count overlay traffic, drops and misses, and reads their maps.
//! This folder only reads the observations.

mod attachment;
mod devices;
mod drops;
mod ranges;
mod reasons;
mod traffic;

use std::collections::HashSet;
use std::io;
use std::mem::size_of;
use std::net::IpAddr;

use anyhow::Result;
use aya::maps::{self, MapData, PerCpuArray};
use netvitals_common::Address;
use netvitals_common::overlay::{
    MAX_DEVICES, MissKey, Overflow, OverlayLayout, PeerKey, PeerRecord,
};

use self::attachment::Attachment;
pub use self::drops::DropSample;
use self::drops::Drops;
#[cfg(feature = "fuzz")]
pub use self::drops::decode_drop;
use self::ranges::Ranges;
pub use self::traffic::Traffic;
use crate::base::net::Ifindex;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::Routing;
use crate::sys::bpf::batch::{BatchMap, possible_cpus};
use crate::sys::bpf::{Hooks, Loader, Object, Plain, kernel_address, plain_address};

/// `vxlan` stands for whichever hooks see the packets on this kernel.
pub const HOOKS: [&str; 3] = ["vxlan", "kfree_skb", "neigh_timer_handler"];

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../bpf/overlay.bpf.o");

pub struct OverlayPrograms {
    object: Object,
    attachment: Option<Attachment>,
    misses_a_device: bool,
    hooks: Hooks,
    pub traffic: Traffic,
    pub drops: Drops,
    pub ranges: Ranges,
    /// Whether `kfree_skb` is attached.
    pub sees_drops: bool,
    misses: BatchMap<MissKey, u64>,
    known_map: maps::HashMap<MapData, Plain<PeerKey>, u8>,
    known: HashSet<PeerKey>,
    ports_map: maps::HashMap<MapData, u16, u8>,
    ports: HashSet<u16>,
    overflow_counts: PerCpuArray<MapData, u64>,
    overflows: [u64; 3],
}

/// How many peers can have traffic at once. Each has a record for every CPU. Only peers in the
/// tables get a record, so forged MACs evict nothing.
fn active_peer_limit(cpus: usize) -> u32 {
    const BUDGET: usize = 16 << 20;
    (BUDGET / (size_of::<PeerRecord>() * cpus.max(1))).clamp(1024, 8192) as u32
}

impl OverlayPrograms {
    pub fn load(loader: &mut Loader, hooks: &Hooks) -> Result<Self> {
        loader.set_map_size("PEERS", active_peer_limit(possible_cpus()?));
        let mut object = loader.load::<OverlayLayout>(OBJECT)?;
        let attachment = hooks.record(HOOKS[0], Attachment::prepare(loader, &mut object));
        let [sees_drops, _] = [HOOKS[1], HOOKS[2]].map(|hook| {
            hooks
                .record(hook, loader.attach(&mut object, hook))
                .is_some()
        });
        Ok(Self {
            ranges: Ranges::take(&mut object)?,
            sees_drops,
            traffic: Traffic::take(&mut object)?,
            drops: Drops::take(&mut object, loader.types())?,
            misses: BatchMap::take(&mut object, "MISSES")?,
            known_map: object.take_map("KNOWN")?,
            known: HashSet::new(),
            ports_map: object.take_map("PORTS")?,
            ports: HashSet::new(),
            overflow_counts: object.take_map("OVERFLOW_COUNTS")?,
            overflows: [0; 3],
            hooks: hooks.clone(),
            attachment,
            misses_a_device: false,
            object,
        })
    }

    /// Whether the packet programs loaded, but failed to attach to some device. A retry may
    /// succeed.
    pub fn misses_a_device(&self) -> bool {
        self.misses_a_device
    }

    /// Stops watching a device, whose index another device may reuse.
    pub fn forget(&mut self, device: Ifindex) {
        self.traffic.forget(device);
        if let Some(attachment) = &mut self.attachment {
            attachment.remove(device);
        }
    }

    /// Tells the programs which devices, ports and peers there are. Returns how many did not fit.
    pub fn follow(&mut self, observations: &Observations, sees_everything: bool) -> u64 {
        let (tables, wanted) = (
            &observations.tables,
            devices::to_watch(observations, sees_everything),
        );
        let gone = Vec::from_iter(self.traffic.devices().filter(|it| !wanted.contains_key(it)));
        gone.into_iter().for_each(|device| self.forget(device));

        let mut left_out = self.ranges.follow(observations);
        for (index, device) in wanted {
            if self.traffic.watch(index, device.settings).is_err() {
                left_out += 1;
            } else if let Some(attachment) = &mut self.attachment {
                match device.has_packet_hook {
                    true => attachment.add(index, tables.name_of(index)),
                    false => attachment.remove(index),
                }
            }
        }
        if let Some(attachment) = &mut self.attachment {
            let outcome = attachment.update(&mut self.object);
            self.misses_a_device = self.hooks.record(HOOKS[0], outcome).is_none();
        }
        let of_overlays = observations
            .overlays
            .values()
            .filter_map(|it| it.transport.outer().port());
        let of_vxlans = tables
            .vxlans()
            .map(|(.., vxlan)| vxlan.port)
            .take(MAX_DEVICES as usize);
        let ports = of_overlays.chain(of_vxlans).collect();

        left_out += mirror(&mut self.ports_map, &mut self.ports, &ports, |port| port);
        let mut known = HashSet::with_capacity(self.known.len());
        for overlay in observations.overlays.values() {
            let counts_for_it = |it: &Ifindex| observations.overlay_index(*it) == overlay.index;
            let device = self
                .traffic
                .devices()
                .find(counts_for_it)
                .unwrap_or(overlay.index);
            for peer in overlay
                .paths
                .iter()
                .filter(|peer| peer.entries.routing != Routing::Direct)
            {
                let host = peer.node.host.map(kernel_address);
                known.extend(host.map(PeerKey::any_device));
                known.extend(match overlay.transport.is_flow_based() {
                    true => host.map(|id| PeerKey {
                        ifindex: peer
                            .entries
                            .device
                            .filter(|_| overlay.transport.lacks_own_device())
                            .unwrap_or(device)
                            .0,
                        id,
                    }),
                    false => peer
                        .node
                        .mac
                        .map(|mac| PeerKey::by_mac(overlay.index.0, mac.0)),
                });
            }
        }
        let deleted: Vec<_> = self.known.difference(&known).copied().collect();
        left_out += mirror(&mut self.known_map, &mut self.known, &known, Plain);
        // The programs count a peer's packets for as long as the peer has a record.
        deleted
            .iter()
            .for_each(|peer| self.traffic.forget_peer(peer));
        left_out
    }

    /// Calls `each` with the neighbors that failed since the last call, and how often.
    pub fn misses(&mut self, mut each: impl FnMut(Ifindex, IpAddr, u64)) -> io::Result<()> {
        self.object.flush_log();
        self.misses
            .drain(|key, count| each(Ifindex(key.ifindex), plain_address(key.id), count[0]))
    }

    /// How many entries did not fit into each map since the last call.
    pub fn overflows(&mut self) -> [(&'static str, u64); 3] {
        [
            ("peers_map", Overflow::Peers),
            ("drops_map", Overflow::Drops),
            ("misses_map", Overflow::Misses),
        ]
        .map(|(name, slot)| {
            let before = self.overflows[slot as usize];
            let total = self
                .overflow_counts
                .get(&(slot as u32), 0)
                .map_or(before, |counts| counts.iter().sum());
            self.overflows[slot as usize] = total;
            (name, total.saturating_sub(before))
        })
    }
}

/// Makes a map hold the `wanted` keys. Returns how many it refused.
fn mirror<T: Copy + Eq + std::hash::Hash, K: aya::Pod>(
    map: &mut maps::HashMap<MapData, K, u8>,
    held: &mut HashSet<T>,
    wanted: &HashSet<T>,
    key: impl Fn(T) -> K,
) -> u64 {
    for old in held.extract_if(|item| !wanted.contains(item)) {
        let _ = map.remove(&key(old));
    }
    for &item in wanted {
        if !held.contains(&item) && map.insert(key(item), 1, 0).is_ok() {
            held.insert(item);
        }
    }
    (wanted.len() - held.len()) as u64
}

fn known_address(address: Address) -> Option<IpAddr> {
    (address != Address::NONE).then(|| plain_address(address))
}
