//! Looks a Service's backends up in the maps that Cilium has pinned.
//!
//! A Service's key is its address, port, slot, protocol and scope. Slot 0 holds how many slots follow,
//! and each of those a backend's id. A backend begins with its address and port.

use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::base::net::address_from;
use crate::checks::services::state::{Lead, MAX_ENDPOINTS, Protocol, Target};
use crate::sys::bpf::pinned::{PLUGINS_FOLDER, PinnedMap};
use crate::sys::conntrack::{TCP, UDP};
use crate::sys::root::HostRoot;

/// For IPv4, then IPv6.
pub struct Cilium([Option<Maps>; 2]);

struct Maps {
    services: PinnedMap,
    backends: PinnedMap,
}

impl Cilium {
    pub fn open(root: &HostRoot) -> Option<Self> {
        let open = |name: String| {
            PinnedMap::open(&root.locate(format!("{PLUGINS_FOLDER}/{name}")).ok()?).ok()
        };
        let families = [4, 6].map(|family| {
            Some(Maps {
                services: open(format!("cilium_lb{family}_services_v2"))?,
                backends: [3, 2]
                    .into_iter()
                    .find_map(|it| open(format!("cilium_lb{family}_backends_v{it}")))?,
            })
        });
        families
            .iter()
            .any(Option::is_some)
            .then_some(Self(families))
    }

    /// `None` if the maps lack the Service.
    pub fn lead(&self, target: Target) -> Option<Lead> {
        let maps = self.0[usize::from(target.address.is_ipv6())].as_ref()?;
        let protocol = if target.protocol == Protocol::Tcp {
            TCP
        } else {
            UDP
        };
        // Before Cilium 1.17 every Service has protocol 0.
        let found = [protocol, 0]
            .into_iter()
            .find_map(|it| maps.backends_of(target.address, it).transpose())?;
        Some(match found {
            Ok(backends) if backends.is_empty() => Lead::NoEndpoints,
            Ok(backends) => Lead::Endpoints(backends),
            Err(error) => Lead::Unknown(format!("Cilium's maps cannot be read: {error}")),
        })
    }
}

impl Maps {
    fn backends_of(
        &self,
        service: SocketAddr,
        protocol: u8,
    ) -> io::Result<Option<Vec<SocketAddr>>> {
        let octets = match service.ip() {
            IpAddr::V4(it) => it.octets().to_vec(),
            IpAddr::V6(it) => it.octets().to_vec(),
        };
        let unknown_layout = || io::Error::other("their layout is unknown");
        let look_up = |map: &PinnedMap, key: &[u8]| {
            let mut value = vec![0; map.value_size];
            match map.look_up(key, &mut value) {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => Err(unknown_layout()),
                found => Ok(found?.then_some(value)),
            }
        };
        let slot = |slot: u16| {
            let key = [
                &octets[..],
                &service.port().to_be_bytes(),
                &slot.to_ne_bytes(),
                &[protocol, 0, 0, 0],
            ];
            look_up(&self.services, &key.concat())
        };
        let Some(front) = slot(0)? else {
            return Ok(None);
        };
        let count = front
            .get(4..)
            .and_then(|it| it.first_chunk())
            .ok_or_else(unknown_layout)?;
        let mut backends = Vec::new();
        for number in 1..=u16::from_ne_bytes(*count).min(MAX_ENDPOINTS as u16) {
            // Cilium may be rewriting the slots.
            let Some(backend) = slot(number)?
                .map(|it| look_up(&self.backends, &it[..4]))
                .transpose()?
                .flatten()
            else {
                return Err(io::Error::other("a backend is missing"));
            };
            let (address, rest) = backend
                .split_at_checked(octets.len())
                .ok_or_else(unknown_layout)?;
            let endpoint =
                address_from(address).zip(rest.first_chunk().map(|it| u16::from_be_bytes(*it)));
            backends.push(endpoint.ok_or_else(unknown_layout)?.into());
        }
        Ok(Some(backends))
    }
}
