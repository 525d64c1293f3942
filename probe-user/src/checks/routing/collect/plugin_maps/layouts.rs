//! The entries of the maps in which Cilium and Calico list the cluster's addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::net::{address_from, is_one_address, is_routable};
use crate::checks::routing::topology::MapName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// From Cilium 1.18: `bpf/lib/eps.h`.
    Ipcache,
    /// Until Cilium 1.17: `pkg/maps/ipcache/ipcache.go`.
    OldIpcache,
    /// `felix/bpf/routes/map.go`, as of Calico 3.28.
    CalicoRoutes { ipv6: bool },
}

/// A map entry about another node. Entries for pods and outside addresses are skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub range: IpNet,
    pub host: IpAddr,
    pub role: Role,
    pub skips_tunnel: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One of the node's own addresses, other than its host address.
    Node,
    HealthEndpoint,
    PodRange,
}

impl Layout {
    /// The map's pinned file name, and the name shown to users.
    pub fn names(self) -> (&'static str, MapName) {
        match self {
            Self::Ipcache => ("cilium_ipcache_v2", MapName::Ipcache),
            Self::OldIpcache => ("cilium_ipcache", MapName::Ipcache),
            Self::CalicoRoutes { ipv6: false } => ("cali_v4_routes", MapName::CalicoRoutes),
            Self::CalicoRoutes { ipv6: true } => ("cali_v6_routes", MapName::CalicoRoutes),
        }
    }

    /// The size of a key and of a value, in bytes.
    pub fn sizes(self) -> (usize, usize) {
        match self {
            Self::Ipcache => (24, 24),
            Self::OldIpcache => (24, 12),
            Self::CalicoRoutes { ipv6: false } => (8, 8),
            Self::CalicoRoutes { ipv6: true } => (20, 20),
        }
    }

    pub fn key_of(self, address: IpAddr) -> Vec<u8> {
        let (octets, family) = match address {
            IpAddr::V4(address) => (address.octets().to_vec(), 1),
            IpAddr::V6(address) => (address.octets().to_vec(), 2),
        };
        let bits = 8 * octets.len() as u32;
        let mut key = match self {
            Self::CalicoRoutes { .. } => [&bits.to_ne_bytes()[..], &octets].concat(),
            _ => [&(32 + bits).to_ne_bytes()[..], &[0, 0, 0, family], &octets].concat(),
        };
        key.resize(self.sizes().0, 0);
        key
    }

    pub fn decode(self, key: &[u8], value: &[u8]) -> Option<Entry> {
        let entry = match self {
            _ if (key.len(), value.len()) != self.sizes() => None,
            Self::CalicoRoutes { .. } => calico(key, value),
            _ => cilium(key, value),
        }?;
        let is_another_address = entry.range != entry.host.into();
        (is_routable(entry.host) && is_routable(entry.range.addr()) && is_another_address)
            .then_some(entry)
    }
}

fn number(bytes: &[u8]) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.first_chunk()?))
}

fn cilium(key: &[u8], value: &[u8]) -> Option<Entry> {
    const SKIPS_TUNNEL: u8 = 1;
    const HAS_IPV6_HOST: u8 = 4;
    const HEALTH: u32 = 4;
    // Another cluster of a mesh may reuse our addresses.
    let address = match key[4..8] {
        [0, 0, _, 1] => &key[8..12],
        [0, 0, _, 2] => &key[8..24],
        _ => return None,
    };
    let range = IpNet::new(
        address_from(address)?,
        number(key)?.checked_sub(32)?.try_into().ok()?,
    )
    .ok()?
    .trunc();
    let flags = *value.last()?;
    let has_ipv6_host = value.len() == 24 && flags & HAS_IPV6_HOST != 0;
    let role = match number(value)? {
        _ if !is_one_address(range) => Role::PodRange,
        HEALTH => Role::HealthEndpoint,
        // The identities of a remote node, of the API server's node, and of nodes with identities
        // of their own.
        6 | 7 | 0x0200_0000..=0x02ff_ffff => Role::Node,
        _ => return None,
    };
    let host = address_from(&value[4..if has_ipv6_host { 20 } else { 8 }])?;
    Some(Entry {
        range,
        host,
        role,
        skips_tunnel: flags & SKIPS_TUNNEL != 0,
    })
}

fn calico(key: &[u8], value: &[u8]) -> Option<Entry> {
    const WORKLOAD: u32 = 0x04;
    const LOCAL: u32 = 0x08;
    const HOST: u32 = 0x10;
    const SAME_SUBNET: u32 = 0x20;
    const TUNNELLED: u32 = 0x40;
    let (range, flags) = (
        IpNet::new(address_from(&key[4..])?, number(key)?.try_into().ok()?)
            .ok()?
            .trunc(),
        number(value)?,
    );
    let role = match flags & (WORKLOAD | LOCAL | HOST) {
        WORKLOAD if !is_one_address(range) => Role::PodRange,
        HOST if flags & TUNNELLED != 0 && is_one_address(range) => Role::Node,
        _ => return None,
    };
    Some(Entry {
        range,
        host: address_from(&value[4..])?,
        role,
        skips_tunnel: flags & SAME_SUBNET != 0,
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const LAYOUTS: [Layout; 4] = [
        Layout::Ipcache,
        Layout::OldIpcache,
        Layout::CalicoRoutes { ipv6: false },
        Layout::CalicoRoutes { ipv6: true },
    ];

    #[test]
    fn a_router_address_is_found_in_each_layout_and_a_pod_is_not() {
        let (router, host) = (IpAddr::from([10, 9, 2, 77]), [192, 0, 2, 12]);
        for (layout, of_router, of_pod) in [
            (LAYOUTS[0], 6_u32, 51_234_u32),
            (LAYOUTS[1], 7, 51_234),
            (LAYOUTS[2], 0x51, 0x45),
        ] {
            let decode = |kind: u32| {
                let mut value = [kind.to_ne_bytes(), host].concat();
                value.resize(layout.sizes().1, 0);
                layout.decode(&layout.key_of(router), &value)
            };
            let entry = Entry {
                range: router.into(),
                host: host.into(),
                role: Role::Node,
                skips_tunnel: false,
            };
            assert_eq!(
                (decode(of_router), decode(of_pod)),
                (Some(entry), None),
                "{layout:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded(4000))]

        #[test]
        fn any_bytes_give_a_usable_entry_or_none(
            layout in prop::sample::select(LAYOUTS.to_vec()),
            bits in 0..200_u32,
            bytes in vec(prop::sample::select(vec![0_u8, 0, 0, 1, 2, 4, 6, 10, 0x50, 0xff]), 44),
            cut in 0..2_usize,
        ) {
            let (key_size, value_size) = layout.sizes();
            let key = [&bits.to_ne_bytes()[..], &bytes[..key_size - 4 - cut]].concat();
            if let Some(entry) = layout.decode(&key, &bytes[20..20 + value_size]) {
                prop_assert!(cut == 0 && entry.range == entry.range.trunc() && is_routable(entry.host));
                prop_assert_eq!(is_one_address(entry.range), entry.role != Role::PodRange);
            }
        }
    }
}
