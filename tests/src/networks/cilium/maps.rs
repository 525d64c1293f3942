//! Cilium's maps of addresses.
//!
//! Modelled on `bpf/lib/eps.h` at 057312d1 and `pkg/maps/ipcache/ipcache.go` at 0141cb1c, which has both
//! layouts of the ipcache.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::bpf::{Map, MapKind};
use crate::packet::v4;
use crate::{Mac, Node, Style};

/// Offsets in the keys and values.
pub(super) const IPCACHE_ADDRESS: i16 = 8;
pub(super) const IPCACHE_HOST: i16 = 4;
pub(super) const ENDPOINT_IS_HOST: i16 = 8;
pub(super) const ENDPOINT_MAC: i16 = 16;

const IPV4: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ipcache {
    /// Until Cilium 1.17.
    V1,
    V2,
}

#[derive(Clone, Copy)]
pub(super) enum Identity {
    Host = 1,
    World = 2,
    Health = 4,
    RemoteNode = 6,
    Workload = 48_211,
}

pub(super) struct Maps {
    layout: Ipcache,
    pub ipcache: Map,
    /// This node's pods and its own addresses.
    pub endpoints: Map,
    /// Stands for the policy maps: the destinations to which nothing is allowed.
    pub denied: Map,
}

impl Ipcache {
    fn name(self) -> &'static str {
        match self {
            Self::V1 => "cilium_ipcache",
            Self::V2 => "cilium_ipcache_v2",
        }
    }

    fn value_size(self) -> u32 {
        match self {
            Self::V1 => 12,
            Self::V2 => 24,
        }
    }
}

impl Maps {
    pub fn pin(node: &Node) -> Self {
        let Style::Cilium(layout) = node.overlay().style else {
            panic!("this node does not run Cilium");
        };
        Self {
            layout,
            ipcache: Map::pinned(node, layout.name(), MapKind::Trie, 24, layout.value_size()),
            endpoints: Map::pinned(node, "cilium_lxc", MapKind::Hash, 20, 48),
            denied: Map::pinned(node, "lab_denied", MapKind::Hash, 4, 4),
        }
    }

    pub fn pin_unknown_ipcache(&self, node: &Node) {
        let name = self.layout.name();
        node.sh(format!("rm /sys/fs/bpf/tc/globals/{name}"));
        let map = Map::pinned(node, name, MapKind::Trie, 24, 40);
        map.insert(&ipcache_key(node.pod_address().into()), &[6; 40]);
    }

    pub fn cache(&self, range: IpNet, identity: Identity, host: Option<IpAddr>) {
        const HAS_HOST: u8 = 2;
        let mut value = vec![0; self.layout.value_size() as usize];
        value[..4].copy_from_slice(&(identity as u32).to_ne_bytes());
        if let Some(host) = host {
            value[4..8].copy_from_slice(&v4(host).octets());
            if self.layout == Ipcache::V2 {
                value[23] = HAS_HOST;
            }
        }
        self.ipcache.insert(&ipcache_key(range), &value);
    }

    pub fn uncache(&self, range: IpNet) {
        self.ipcache.remove(&ipcache_key(range));
    }

    pub fn add_endpoint(&self, address: IpAddr, link: u32, mac: Mac) {
        let mut value = [0; 48];
        value[..4].copy_from_slice(&link.to_ne_bytes());
        value[ENDPOINT_IS_HOST as usize] = u8::from(link == 0);
        value[ENDPOINT_MAC as usize..][..6].copy_from_slice(&mac.0);
        self.endpoints.insert(&endpoint_key(address), &value);
    }

    pub fn add_host_address(&self, address: IpAddr, mac: Mac) {
        self.add_endpoint(address, 0, mac);
    }

    pub fn deny(&self, destination: IpAddr) {
        self.denied.insert(&v4(destination).octets(), &[0; 4]);
    }
}

pub(super) fn ipcache_key(range: IpNet) -> [u8; 24] {
    let mut key = [0; 24];
    key[..4].copy_from_slice(&(32 + u32::from(range.prefix_len())).to_ne_bytes());
    key[7] = IPV4;
    key[8..12].copy_from_slice(&v4(range.addr()).octets());
    key
}

pub(super) fn endpoint_key(address: IpAddr) -> [u8; 20] {
    let mut key = [0; 20];
    key[..4].copy_from_slice(&v4(address).octets());
    key[16] = IPV4;
    key
}
