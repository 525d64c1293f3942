//! What the kernel programs saw of a followed packet.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use crate::base::net::Ifindex;
use crate::contract::why::Protocol;

/// The inode number of a network namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub event: Event,
    pub direction: Direction,
    pub namespace: Namespace,
    pub device: Option<Ifindex>,
    pub packet: Packet,
    /// The tunnel's packet around it.
    pub tunnel: Option<Tunnel>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Sent,
    Received,
    Dropped(Drop),
    /// An ICMP error that quotes the packet has passed.
    Quoted(IcmpError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Request,
    Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub protocol: Protocol,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// With the IP header.
    pub length: u16,
    pub kind: PacketKind,
    pub sequence: u32,
    pub acknowledgement: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketKind {
    Syn,
    SynAck,
    Reset,
    /// A TCP segment with a payload.
    Data,
    Ack,
    Datagram,
}

/// The ports mean something only for UDP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tunnel {
    pub protocol: u8,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drop {
    /// The kernel's name for the reason, without `SKB_DROP_REASON_`, if it gave one.
    pub reason: Option<String>,
    /// The address of the kernel's code that dropped it.
    pub location: u64,
    /// The function at that address. It is looked up only where the reason is missing.
    pub function: Option<String>,
    pub entrance: Option<Ifindex>,
    /// The device of its route, once it has one.
    pub exit: Option<Ifindex>,
    pub mark: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IcmpError {
    pub from: IpAddr,
    pub kind: IcmpKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IcmpKind {
    NoRoute,
    HostUnreachable,
    PortUnreachable,
    Prohibited,
    TooBig { mtu: u32 },
    TimeExceeded,
    Other { kind: u8, code: u8 },
}

impl Sighting {
    pub fn drop(&self) -> Option<&Drop> {
        match &self.event {
            Event::Dropped(drop) => Some(drop),
            _ => None,
        }
    }
}

impl Drop {
    /// Raw and packet sockets get copies, and drop those that they have no use for.
    pub fn is_of_a_sockets_copy(&self) -> bool {
        let function = self.function.as_deref().unwrap_or_default();
        match self.reason.as_deref() {
            Some("PACKET_SOCK_ERROR") => true,
            Some("SOCKET_FILTER") => self.exit.is_none(),
            _ => (["raw_", "rawv6_", "packet_", "tpacket_"].iter())
                .any(|it| function.starts_with(it)),
        }
    }
}

impl IcmpKind {
    /// `rest` is the second word of the ICMP header.
    pub fn of(from: IpAddr, kind: u8, code: u8, rest: u32) -> Self {
        match (from.is_ipv6(), kind, code) {
            (false, 3, 0) | (true, 1, 0) => Self::NoRoute,
            (false, 3, 1) | (true, 1, 3) => Self::HostUnreachable,
            (false, 3, 3) | (true, 1, 4) => Self::PortUnreachable,
            (false, 3, 9 | 10 | 13) | (true, 1, 1 | 5 | 6) => Self::Prohibited,
            (false, 3, 4) => Self::TooBig { mtu: rest & 0xffff },
            (true, 2, _) => Self::TooBig { mtu: rest },
            (false, 11, _) | (true, 3, _) => Self::TimeExceeded,
            _ => Self::Other { kind, code },
        }
    }
}

impl fmt::Display for IcmpKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoute => f.write_str("network unreachable"),
            Self::HostUnreachable => f.write_str("host unreachable"),
            Self::PortUnreachable => f.write_str("port unreachable"),
            Self::Prohibited => f.write_str("administratively prohibited"),
            Self::TooBig { mtu } => write!(f, "too big, at most {mtu} bytes pass"),
            Self::TimeExceeded => f.write_str("time exceeded"),
            Self::Other { kind, code } => write!(f, "type {kind}, code {code}"),
        }
    }
}

impl Tunnel {
    /// What a firewall between the hosts must allow.
    pub fn traffic(&self) -> String {
        match i32::from(self.protocol) {
            libc::IPPROTO_UDP => format!("UDP {}", self.destination.port()),
            libc::IPPROTO_IPIP => "IPIP".into(),
            libc::IPPROTO_ESP => "ESP".into(),
            other => format!("IP protocol {other}"),
        }
    }
}
