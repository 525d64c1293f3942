//! Small values that name things on a network.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The kernel's number for a device. It may be reused once the device is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ifindex(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MacAddress(pub [u8; 6]);

impl MacAddress {
    /// In an FDB, the address of the default entry, used for frames that match no other entry.
    pub const ZERO: Self = Self([0; 6]);
    pub const BROADCAST: Self = Self([0xff; 6]);

    pub fn is_unicast(self) -> bool {
        self != Self::ZERO && self.0[0] & 1 == 0
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl Serialize for MacAddress {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for MacAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let bytes = text
            .split(':')
            .map(|byte| u8::from_str_radix(byte, 16).ok());
        let bytes = bytes.collect::<Option<Vec<_>>>();
        let mac = bytes.and_then(|bytes| bytes.try_into().ok());
        mac.map(Self).ok_or(de::Error::custom("not a MAC address"))
    }
}

/// A VXLAN network identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Vni(pub u32);

impl fmt::Display for Vni {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VNI {}", self.0)
    }
}

/// Whether an address can name one host or pod beyond the link.
pub fn is_routable(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address == Ipv4Addr::BROADCAST,
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_link_local || address.is_unspecified() || address.is_multicast() || address.is_loopback())
}

/// True for the ranges that the internet does not route, and that clusters use.
pub fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let is_special = matches!(
                address.octets(),
                [100, 64..128, ..] | [198, 18 | 19, ..] | [240..=255, ..]
            );
            address.is_private() || address.is_link_local() || address.is_loopback() || is_special
        }
        IpAddr::V6(address) => {
            address.is_unique_local() || address.is_unicast_link_local() || address.is_loopback()
        }
    }
}

/// True for a /32 or a /128.
pub fn is_one_address(range: IpNet) -> bool {
    range.prefix_len() == range.max_prefix_len()
}

/// The network that contains `address`, with the prefix length `v4` or `v6`, by its family.
pub fn network_around(address: IpAddr, v4: u8, v6: u8) -> IpNet {
    let length = if address.is_ipv4() {
        v4.min(32)
    } else {
        v6.min(128)
    };
    IpNet::new_assert(address, length).trunc()
}

/// The block of 64 addresses by which the kernel programs sum unexpected packets.
pub fn block_around(address: IpAddr) -> IpNet {
    network_around(address, 26, 122)
}

/// The address at offset `place` in `range`, if the range is large enough.
pub fn address_at(range: IpNet, place: u32) -> Option<IpAddr> {
    let address = match range.network() {
        IpAddr::V4(first) => IpAddr::from(Ipv4Addr::from_bits(first.to_bits().checked_add(place)?)),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits().checked_add(place.into())?).into(),
    };
    range.contains(&address).then_some(address)
}

/// An IPv4 address mapped into IPv6, which `to_canonical` undoes.
pub fn as_ipv6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

/// An address from 4 or 16 bytes in network order.
pub fn address_from(bytes: &[u8]) -> Option<IpAddr> {
    match <[u8; 4]>::try_from(bytes) {
        Ok(octets) => Some(Ipv4Addr::from(octets).into()),
        Err(_) => Some(Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).into()),
    }
}

/// The address for binding a packet socket to `device`, or for sending a frame on it.
#[cfg(target_os = "linux")]
pub fn link_address(device: Ifindex, ethertype: u16, to: MacAddress) -> socket2::SockAddr {
    let mut storage = socket2::SockAddrStorage::zeroed();
    // SAFETY: `sockaddr_ll` is one of this platform's socket addresses.
    let link = unsafe { storage.view_as::<libc::sockaddr_ll>() };
    (link.sll_family, link.sll_protocol) = (libc::AF_PACKET as u16, ethertype.to_be());
    (link.sll_ifindex, link.sll_halen) = (device.0 as i32, 6);
    link.sll_addr[..6].copy_from_slice(&to.0);
    // SAFETY: the storage holds an address of the family that it names, and of this length.
    unsafe { socket2::SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as u32) }
}
