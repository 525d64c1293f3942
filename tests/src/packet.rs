//! Hand-made packets, for what no well-behaved kernel would send.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rustix::net::{AddressFamily, SendFlags, SocketType, ipproto, sendto, socket};

use crate::{Host, Mac};

pub const ETHERTYPE_IPV4: u16 = 0x0800;
pub const ETHERTYPE_ARP: u16 = 0x0806;
pub const ETHERTYPE_VLAN: u16 = 0x8100;
pub const ETHERTYPE_IPV6: u16 = 0x86dd;

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

pub fn vxlan(vni: u32, frame: &[u8]) -> Vec<u8> {
    [&[0x08, 0, 0, 0], &(vni << 8).to_be_bytes(), frame].concat()
}

pub fn ethernet(source: Mac, destination: Mac, ethertype: u16, payload: &[u8]) -> Vec<u8> {
    [
        &destination.0[..],
        &source.0,
        &ethertype.to_be_bytes(),
        payload,
    ]
    .concat()
}

pub fn ipv4(source: Ipv4Addr, destination: Ipv4Addr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let length = (20 + payload.len() as u16).to_be_bytes();
    let fixed = [
        0x45, 0, length[0], length[1], 0, 0, 0, 0, 64, protocol, 0, 0,
    ];
    let mut header = [&fixed[..], &source.octets(), &destination.octets()].concat();
    let sum = checksum(&header);
    header[10..12].copy_from_slice(&sum);
    [&header, payload].concat()
}

/// A UDP datagram with the given checksum; 0 stands for none.
pub fn udp(port: u16, checksum: u16, payload: &[u8]) -> Vec<u8> {
    let header = [50_505, port, 8 + payload.len() as u16, checksum].map(u16::to_be_bytes);
    [header.as_flattened(), payload].concat()
}

/// The Internet checksum of RFC 1071.
pub fn checksum(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let mut sum: u32 = bytes.chunks(2).map(word).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    (!(sum as u16)).to_be_bytes()
}

/// The IPv4 address in `address`, for packets that exist in that family only.
#[track_caller]
pub fn v4(address: IpAddr) -> Ipv4Addr {
    match address {
        IpAddr::V4(address) => address,
        IpAddr::V6(_) => panic!("{address} is not an IPv4 address"),
    }
}

impl Host {
    /// Sends a UDP `datagram`, header included, exactly as given.
    pub fn send_raw_udp(&self, destination: IpAddr, datagram: &[u8]) {
        let family = if destination.is_ipv4() {
            AddressFamily::INET
        } else {
            AddressFamily::INET6
        };
        let raw = self.within(|| socket(family, SocketType::RAW, Some(ipproto::UDP)));
        let raw = raw.expect("root may open raw sockets");
        sendto(
            raw,
            datagram,
            SendFlags::empty(),
            &SocketAddr::new(destination, 0),
        )
        .expect("a route to the destination");
    }
}
