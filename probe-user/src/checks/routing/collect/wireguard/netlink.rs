//! The peers of a WireGuard device.
//!
//! The kernel's reply also holds the device's private key and the preshared keys. No key is decoded
//! here, and the buffer that the reply came in is wiped.

use std::io;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use netlink_bindings::wireguard::{IterableWgallowedip, IterableWgdevice, Request};

use crate::base::net::Ifindex;
use crate::base::tables::TABLE_LIMIT;
use crate::checks::routing::topology::PEER_LIMIT;
use crate::sys::netlink::Replies;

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
    let mut request = Request::new().op_get_device_dump();
    request.encode().push_ifindex(device.0);
    let mut replies = Replies::to(&request)?;
    let mut found = Device::default();
    while let Some(reply) = replies.read()? {
        found.add(reply);
        if found.peers.len() > PEER_LIMIT || found.ranges > TABLE_LIMIT {
            return Err(io::Error::other("it has too many peers or allowed ranges"));
        }
    }
    match replies.was_interrupted() {
        true => Err(io::ErrorKind::Interrupted.into()),
        false => Ok(found),
    }
}

impl Device {
    fn add(&mut self, reply: IterableWgdevice<'_>) {
        self.port = reply.get_listen_port().unwrap_or(self.port);
        for peer in reply.get_peers().into_iter().flatten() {
            // A peer whose ranges continue from the previous message comes without a handshake time.
            if let Ok(time) = peer.get_last_handshake_time() {
                let handshake = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(time.sec));
                self.peers.push(Peer {
                    host: peer.get_endpoint().ok().map(|it| it.ip().to_canonical()),
                    ranges: Vec::new(),
                    handshake: handshake.filter(|_| time.sec > 0),
                });
            }
            let ranges = peer
                .get_allowedips()
                .into_iter()
                .flatten()
                .filter_map(range);
            if let Some(latest) = self.peers.last_mut() {
                latest.ranges.extend(ranges.inspect(|_| self.ranges += 1));
            }
        }
    }
}

fn range(allowed: IterableWgallowedip<'_>) -> Option<IpNet> {
    let range = IpNet::new(allowed.get_ipaddr().ok()?, allowed.get_cidr_mask().ok()?);
    Some(range.ok()?.trunc())
}

#[cfg(test)]
mod tests {
    use netlink_bindings::wireguard::Wgdevice;

    use super::*;
    use crate::sys::netlink::attribute;

    // From `linux/wireguard.h`.
    const DEVICE_PEERS: u16 = 8;
    const PEER_ENDPOINT: u16 = 4;
    const PEER_HANDSHAKE: u16 = 6;
    const PEER_RANGES: u16 = 9;
    const RANGE_ADDRESS: u16 = 2;
    const RANGE_LENGTH: u16 = 3;

    #[test]
    fn a_peer_whose_ranges_fill_two_messages_is_one_peer() {
        let message = |own: &[Vec<u8>], third: u8| {
            let range = [
                attribute(RANGE_ADDRESS, &[10, 5, third, 0]),
                attribute(RANGE_LENGTH, &[24]),
            ];
            let ranges = attribute(PEER_RANGES, &attribute(0, &range.concat()));
            let peer = attribute(0, &[own.concat(), ranges].concat());
            attribute(DEVICE_PEERS, &peer)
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
        device.add(Wgdevice::new(&message(&own, 1)));
        device.add(Wgdevice::new(&message(&[], 2)));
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
