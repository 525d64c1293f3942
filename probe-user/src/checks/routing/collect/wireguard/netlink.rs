//! The peers of a WireGuard device.
//!
//! The kernel's reply also holds the device's private key and the preshared keys. No key is decoded
//! here, and the buffer that the reply came in is wiped.

use std::io;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use netlink_packet_core::NLM_F_DUMP;
use rustix::net::netlink::GENERIC;

use crate::base::net::{Ifindex, address_from};
use crate::base::tables::TABLE_LIMIT;
use crate::checks::routing::topology::PEER_LIMIT;
use crate::sys::netlink::{Attributes, Replies, attribute, request, split};

// From `linux/wireguard.h`.
const GET_DEVICE: [u8; 4] = [0, 1, 0, 0];
const DEVICE_INDEX: u16 = 1;
const DEVICE_PORT: u16 = 6;
const DEVICE_PEERS: u16 = 8;
const PEER_ENDPOINT: u16 = 4;
const PEER_HANDSHAKE: u16 = 6;
const PEER_RANGES: u16 = 9;
const RANGE_ADDRESS: u16 = 2;
const RANGE_LENGTH: u16 = 3;

#[derive(Debug, Default, PartialEq)]
pub struct Device {
    pub port: u16,
    pub peers: Vec<Peer>,
    ranges: usize,
}

#[derive(Debug, PartialEq)]
pub struct Peer {
    pub host: Option<IpAddr>,
    pub ranges: Vec<IpNet>,
    pub handshake: Option<SystemTime>,
}

pub fn read(device: Ifindex) -> io::Result<Device> {
    let question = [
        &GET_DEVICE[..],
        &attribute(DEVICE_INDEX, &device.0.to_ne_bytes()),
    ]
    .concat();
    let mut replies = Replies::to(Some(GENERIC), &request(family()?, NLM_F_DUMP, &question))?;
    let mut found = Device::default();
    while let Some(reply) = replies.read()? {
        found.add(reply.payload());
        if found.peers.len() > PEER_LIMIT || found.ranges > TABLE_LIMIT {
            return Err(io::Error::other("it has too many peers or allowed ranges"));
        }
    }
    match replies.was_interrupted() {
        true => Err(io::ErrorKind::Interrupted.into()),
        false => Ok(found),
    }
}

/// The number that the kernel has given WireGuard's messages.
fn family() -> io::Result<u16> {
    let name = attribute(libc::CTRL_ATTR_FAMILY_NAME as u16, b"wireguard\0");
    let question = [&[libc::CTRL_CMD_GETFAMILY as u8, 1, 0, 0][..], &name].concat();
    let mut replies = Replies::to(
        Some(GENERIC),
        &request(libc::GENL_ID_CTRL as u16, 0, &question),
    )?;
    let number = replies.read()?.and_then(|reply| {
        let (_, attributes) = split::<4>(reply.payload())?;
        attributes.array(libc::CTRL_ATTR_FAMILY_ID as u16)
    });
    Ok(u16::from_ne_bytes(
        number.ok_or(io::ErrorKind::InvalidData)?,
    ))
}

impl Device {
    fn add(&mut self, message: &[u8]) {
        let Some((_, attributes)) = split::<4>(message) else {
            return;
        };
        self.port = attributes
            .array(DEVICE_PORT)
            .map_or(self.port, u16::from_ne_bytes);
        for (_, peer) in attributes.nested(DEVICE_PEERS).iter() {
            let peer = Attributes(peer);
            // A peer whose ranges go on from the last message comes without its other attributes.
            if let Some(time) = peer.get(PEER_HANDSHAKE) {
                let seconds = time.first_chunk().map_or(0, |it| u64::from_ne_bytes(*it));
                self.peers.push(Peer {
                    host: peer.get(PEER_ENDPOINT).and_then(host),
                    ranges: Vec::new(),
                    handshake: (SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)))
                        .filter(|_| seconds > 0),
                });
            }
            let ranges = peer
                .nested(PEER_RANGES)
                .iter()
                .filter_map(|(_, it)| range(Attributes(it)));
            if let Some(latest) = self.peers.last_mut() {
                latest.ranges.extend(ranges.inspect(|_| self.ranges += 1));
            }
        }
    }
}

/// From a `sockaddr_in` or a `sockaddr_in6`.
fn host(endpoint: &[u8]) -> Option<IpAddr> {
    let is_ipv4 = i32::from(u16::from_ne_bytes(*endpoint.first_chunk()?)) == libc::AF_INET;
    Some(address_from(endpoint.get(if is_ipv4 { 4..8 } else { 8..24 })?)?.to_canonical())
}

fn range(attributes: Attributes<'_>) -> Option<IpNet> {
    let [length] = attributes.array(RANGE_LENGTH)?;
    Some(
        IpNet::new(attributes.address(RANGE_ADDRESS)?, length)
            .ok()?
            .trunc(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_whose_ranges_fill_two_messages_is_one_peer() {
        let message = |own: &[Vec<u8>], third: u8| {
            let range = [
                attribute(RANGE_ADDRESS, &[10, 5, third, 0]),
                attribute(RANGE_LENGTH, &[24]),
            ];
            let ranges = attribute(PEER_RANGES, &attribute(0, &range.concat()));
            let peer = attribute(0, &[own.concat(), ranges].concat());
            [GET_DEVICE.into(), attribute(DEVICE_PEERS, &peer)].concat()
        };
        let endpoint = [
            &(libc::AF_INET as u16).to_ne_bytes()[..],
            &[202, 108, 192, 0, 2, 7],
            &[0; 8],
        ];
        let own = [
            attribute(PEER_HANDSHAKE, &[0; 16]),
            attribute(PEER_ENDPOINT, &endpoint.concat()),
        ];
        let mut device = Device::default();
        device.add(&message(&own, 1));
        device.add(&message(&[], 2));
        let peer = Peer {
            host: "192.0.2.7".parse().ok(),
            ranges: ["10.5.1.0/24", "10.5.2.0/24"]
                .map(|it| it.parse().unwrap())
                .into(),
            handshake: None,
        };
        assert_eq!(device.peers, [peer]);
    }
}
