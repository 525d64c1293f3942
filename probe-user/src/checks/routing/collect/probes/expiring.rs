//! Pings with a TTL of 1, whose destination need not match the route that they take.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use etherparse::{IpNumber, Ipv4Header, PacketBuilder};
use socket2::Socket;

use super::sockets::for_whole_packets;
use crate::checks::routing::delivery::Method;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Outer, Overlay, Path};

/// Only sends. The answers arrive on other sockets.
#[derive(Default)]
pub struct Expiring {
    sockets: [Option<Socket>; 2],
    /// Whether the answers to an unused address can be caught.
    pub may_borrow: bool,
}

/// How many packets one probe took.
#[derive(PartialEq)]
pub enum Packets {
    One,
    Two,
}

impl Expiring {
    /// Sends a ping along the route to `towards`. Its destination is `towards`, or for a bounce,
    /// one of our own pod addresses.
    pub fn send(
        &mut self,
        observations: &Observations,
        (overlay, path): (&Overlay, &Path),
        method: Method,
        towards: IpAddr,
        (id, sequence): (u16, u16),
    ) -> io::Result<Packets> {
        let (own, ipv6) = (&observations.own, towards.is_ipv6());
        let of_family = |it: &IpAddr| it.is_ipv6() == ipv6;
        // From a pod's address, the answer also proves the peer's route back.
        let source = (overlay.addresses.iter().map(|it| it.addr()).find(of_family))
            .or(own.address(ipv6))
            .or(own.spare(ipv6).filter(|_| {
                self.may_borrow && matches!(method, Method::RangeScan | Method::RangeBounce)
            }))
            .or_else(|| {
                observations
                    .tables
                    .addresses_on(overlay.index)
                    .map(|it| it.addr())
                    .find(of_family)
            })
            .or_else(|| {
                let uplink = observations
                    .tables
                    .routes
                    .lookup(path.entries.host?)?
                    .device()?;
                observations
                    .tables
                    .addresses_on(uplink)
                    .map(|it| it.addr())
                    .find(of_family)
            });
        let destination = match method {
            Method::Bounce | Method::RangeBounce => own.any_pod_address(ipv6).or(source),
            _ => Some(towards),
        };
        let header = match (source.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), destination) {
            (IpAddr::V4(from), Some(IpAddr::V4(to))) => {
                PacketBuilder::ipv4(from.octets(), to.octets(), 1)
            }
            (IpAddr::V6(from), Some(IpAddr::V6(to))) => {
                PacketBuilder::ipv6(from.octets(), to.octets(), 1)
            }
            _ => return Err(io::ErrorKind::AddrNotAvailable.into()),
        };
        let mut ping = Vec::new();
        match ipv6 {
            true => header
                .icmpv6_echo_request(id, sequence)
                .write(&mut ping, &[]),
            false => header
                .icmpv4_echo_request(id, sequence)
                .write(&mut ping, &[]),
        }
        .map_err(io::Error::other)?;

        self.send_raw(&ping, towards)?;
        // An IPIP device copies the inner TTL to the outer packet, so the first router drops the
        // ping above. The ping still makes conntrack admit the answer, and a copy wrapped by hand
        // reaches the peer.
        match (overlay.transport.outer(), path.entries.host) {
            (Outer::Ipip, Some(IpAddr::V4(host))) => {
                self.send_raw(
                    &wrapped(overlay.transport.source(), host, &ping)?,
                    host.into(),
                )?;
                Ok(Packets::Two)
            }
            _ => Ok(Packets::One),
        }
    }

    fn send_raw(&mut self, packet: &[u8], towards: IpAddr) -> io::Result<()> {
        let towards = SocketAddr::new(towards, 0);
        let socket = match &mut self.sockets[usize::from(towards.is_ipv6())] {
            Some(socket) => socket,
            slot => slot.insert(for_whole_packets(towards)?),
        };
        socket.send_to(packet, &towards.into()).map(drop)
    }
}

/// Without a `source`, the kernel chooses the address.
fn wrapped(source: Option<IpAddr>, host: Ipv4Addr, inner: &[u8]) -> io::Result<Vec<u8>> {
    const HOPS: u8 = 64;
    let source = match source {
        Some(IpAddr::V4(source)) => source,
        _ => Ipv4Addr::UNSPECIFIED,
    };
    let header = Ipv4Header::new(
        inner.len() as u16,
        HOPS,
        IpNumber::IPV4,
        source.octets(),
        host.octets(),
    );
    Ok([&header.map_err(io::Error::other)?.to_bytes()[..], inner].concat())
}
