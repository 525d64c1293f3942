//! Pings that the underlay hashes as different flows, and so may send along different paths.
//!
//! A tunnel takes its outer source port from the inner packet's hash. An ordinary ping's hash
//! depends on the addresses alone. But an IPv6 packet's hash covers its flow label, and a packet
//! with its own IPv4 header gets the random hash that its socket was given when it connected.

use std::io;
use std::net::{IpAddr, SocketAddr};

use etherparse::{IpHeaders, Ipv6FlowLabel, Ipv6Header, PacketBuilder};
use socket2::Socket;

use super::sockets::for_whole_packets;
use crate::checks::routing::delivery::FLOWS;

const HOPS: u8 = 64;

pub struct Flows {
    ipv4: [Option<Socket>; FLOWS as usize],
    ipv6: Option<Socket>,
    first_label: u32,
}

impl Flows {
    /// Each new value has a different random set of flows.
    pub fn new() -> Self {
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
        Self {
            ipv4: Default::default(),
            ipv6: None,
            first_label: 1 + (random & 0x3ffff) as u32,
        }
    }

    /// The kernel can choose an IPv4 source address itself, but IPv6 needs a `source`.
    pub fn send(
        &mut self,
        flow: u8,
        source: Option<IpAddr>,
        to: IpAddr,
        id: u16,
        sequence: u16,
    ) -> io::Result<()> {
        let mut ping = Vec::new();
        let (written, slot) = match (source, to) {
            (_, IpAddr::V4(to)) => {
                let from = match source {
                    Some(IpAddr::V4(source)) => source.octets(),
                    _ => [0; 4],
                };
                let packet =
                    PacketBuilder::ipv4(from, to.octets(), HOPS).icmpv4_echo_request(id, sequence);
                (
                    packet.write(&mut ping, &[]),
                    &mut self.ipv4[usize::from(flow % FLOWS)],
                )
            }
            (Some(IpAddr::V6(source)), IpAddr::V6(to)) => {
                let header = Ipv6Header {
                    flow_label: Ipv6FlowLabel::try_new(self.first_label + u32::from(flow))
                        .map_err(io::Error::other)?,
                    hop_limit: HOPS,
                    source: source.octets(),
                    destination: to.octets(),
                    ..Ipv6Header::default()
                };
                let packet = PacketBuilder::ip(IpHeaders::Ipv6(header, Default::default()));
                (
                    packet
                        .icmpv6_echo_request(id, sequence)
                        .write(&mut ping, &[]),
                    &mut self.ipv6,
                )
            }
            _ => return Err(io::ErrorKind::AddrNotAvailable.into()),
        };
        written.map_err(io::Error::other)?;
        let to = SocketAddr::new(to, 0);
        let socket = match slot {
            Some(socket) => socket,
            None => slot.insert(open(to)?),
        };
        socket.send_to(&ping, &to.into()).map(drop)
    }
}

/// Connecting gives an IPv4 socket its hash, and also fixes its source address, which this node may
/// lose. Disconnecting keeps the hash, and lets each packet take its source from its route.
fn open(first: SocketAddr) -> io::Result<Socket> {
    let socket = for_whole_packets(first)?;
    if first.is_ipv4() {
        socket.connect(&first.into())?;
        rustix::net::connect_unspec(&socket)?;
    }
    Ok(socket)
}
