//! A connection's first packet, as far as it is known.

use std::net::{IpAddr, SocketAddr};

use super::rule::{Bytes, Field, Operand};

const TCP_FLAGS_AT: usize = 13;
const SYN: u8 = 2;

#[derive(Clone, Debug)]
pub struct Packet {
    /// An `IPPROTO_*` number.
    pub protocol: u8,
    /// An unspecified address or a port of 0 is unknown.
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The devices by which it comes and leaves.
    pub input: Option<String>,
    pub output: Option<String>,
    pub mark: Option<u32>,
    pub tracking: Tracking,
    /// Whether the destination is an address of this host.
    pub is_for_this_host: bool,
}

/// What conntrack makes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    New,
    /// New, and its destination has been translated.
    Translated,
    Invalid,
    /// A later packet of a connection, or an answer. Its TCP flags are not known.
    Established,
}

impl Packet {
    /// A new, unmarked packet on its way through this host.
    pub fn new(protocol: u8, source: SocketAddr, destination: SocketAddr) -> Self {
        Self {
            protocol,
            source,
            destination,
            input: None,
            output: None,
            mark: Some(0),
            tracking: Tracking::New,
            is_for_this_host: false,
        }
    }

    /// `None` if it is not known. `mark` is the packet's mark at this rule.
    pub(super) fn value_of(&self, operand: &Operand, mark: Option<u32>) -> Option<Bytes> {
        let mut value = self.read(operand.field, mark)?;
        if !operand.mask.is_empty() {
            value.resize(operand.mask.len(), 0);
        }
        (value.iter_mut().zip(&operand.mask)).for_each(|(byte, mask)| *byte &= mask);
        (value.iter_mut().zip(&operand.flipped)).for_each(|(byte, flipped)| *byte ^= flipped);
        Some(value)
    }

    fn read(&self, field: Field, mark: Option<u32>) -> Option<Bytes> {
        let number = |it: u32| Some(it.to_ne_bytes()[..].into());
        let bytes =
            |at: u16, length: u8| (0..length.into()).map(move |it: usize| usize::from(at) + it);
        let device = |name: &Option<String>| {
            let mut name = Bytes::from(name.as_ref()?.as_bytes());
            name.resize(libc::IFNAMSIZ, 0);
            Some(name)
        };
        let [state, xtables_state, status] = match self.tracking {
            Tracking::New => [8, 8, 0],
            Tracking::Translated => [8, 8 | 128, 32],
            Tracking::Invalid => [1, 1, 0],
            Tracking::Established => [2, 2, 0],
        };
        match field {
            Field::Network(at, length) => bytes(at, length).map(|at| self.network(at)).collect(),
            Field::Transport(at, length) => {
                bytes(at, length).map(|at| self.transport(at)).collect()
            }
            Field::Family if self.destination.is_ipv6() => {
                Some([libc::NFPROTO_IPV6 as u8][..].into())
            }
            Field::Family => Some([libc::NFPROTO_IPV4 as u8][..].into()),
            Field::Protocol => Some([self.protocol][..].into()),
            Field::InputName => device(&self.input),
            Field::OutputName => device(&self.output),
            Field::Mark => number(mark?),
            Field::State => number(state),
            Field::XtablesState => number(xtables_state),
            Field::Status if self.tracking == Tracking::Established => None,
            Field::Status => number(status),
            Field::DestinationType if self.is_for_this_host => number(libc::RTN_LOCAL.into()),
            Field::DestinationType => number(libc::RTN_UNICAST.into()),
            Field::Chance | Field::Other(_) => None,
        }
    }

    fn network(&self, at: usize) -> Option<u8> {
        let of = |address: SocketAddr, from: usize| match address.ip() {
            address if address.is_unspecified() => None,
            IpAddr::V4(address) => Some(address.octets()[at - from]),
            IpAddr::V6(address) => address.octets().get(at - from).copied(),
        };
        match (self.destination.is_ipv6(), at) {
            (false, 9) | (true, 6) => Some(self.protocol),
            (false, 12..16) => of(self.source, 12),
            (false, 16..20) => of(self.destination, 16),
            (true, 8..24) if self.source.is_ipv6() => of(self.source, 8),
            (true, 24..40) => of(self.destination, 24),
            _ => None,
        }
    }

    fn transport(&self, at: usize) -> Option<u8> {
        match at {
            0..2 if self.source.port() != 0 => Some(self.source.port().to_be_bytes()[at]),
            2..4 => Some(self.destination.port().to_be_bytes()[at - 2]),
            TCP_FLAGS_AT if self.tracking == Tracking::Established => None,
            TCP_FLAGS_AT if self.protocol == libc::IPPROTO_TCP as u8 => Some(SYN),
            _ => None,
        }
    }
}
