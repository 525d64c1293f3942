//! The bytes of probes, and of the replies to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::checksum::Sum16BitWords;
use netvitals_common::overlay::IPIP_PORT;

use crate::base::net::{MacAddress, Vni, address_from};

pub const ETHERTYPE_ARP: u16 = 0x0806;
pub const ETHERTYPE_IPV6: u16 = 0x86dd;
pub const UDP: u8 = 17;
pub(super) const IPIP: u8 = 4;
const ICMP: u8 = 1;
const ICMPV6: u8 = 58;
/// The code of both "no route" and "out of hops", in both families.
const CODE_NOT_FORWARDED: u8 = 0;
/// Ethernet and IPv4, with the lengths of their addresses.
const ARP_PREFIX: [u8; 6] = [0, 1, 8, 0, 6, 4];

pub mod icmp4 {
    pub const ECHO_REPLY: u8 = 0;
    pub const UNREACHABLE: u8 = 3;
    pub const ECHO_REQUEST: u8 = 8;
    pub const TIME_EXCEEDED: u8 = 11;
    pub const CODE_PROTOCOL: u8 = 2;
    pub const CODE_PORT: u8 = 3;
    pub const CODE_TOO_BIG: u8 = 4;
}

pub mod icmp6 {
    pub const UNREACHABLE: u8 = 1;
    pub const TIME_EXCEEDED: u8 = 3;
    pub const ECHO_REQUEST: u8 = 128;
    pub const ECHO_REPLY: u8 = 129;
    pub const SOLICITATION: u8 = 135;
    pub const ADVERTISEMENT: u8 = 136;
    pub const CODE_PORT: u8 = 4;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// This address answered an ARP request or a neighbor solicitation.
    Neighbor(IpAddr),
    Echo {
        from: IpAddr,
        id: u16,
        sequence: u16,
    },
    /// An echo request ran out of hops, or had no route onwards.
    Expired { at: IpAddr, id: u16, sequence: u16 },
}

/// An ICMP error about a tunnel packet that we sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub by: IpAddr,
    pub host: IpAddr,
    pub port: u16,
    pub port_is_closed: bool,
}

fn padded(mut packet: Vec<u8>, size: u32) -> Vec<u8> {
    packet.resize(packet.len().max(size.min(65_535) as usize), 0);
    packet
}

/// The request has no sender address, as in duplicate address detection. So the peer answers
/// without a route lookup, and adds nothing to its neighbor table.
pub fn arp_request(sender: MacAddress, target: Ipv4Addr, size: u32) -> Vec<u8> {
    padded(
        [
            &ARP_PREFIX[..],
            &[0, 1],
            &sender.0,
            &[0; 4],
            &[0; 6],
            &target.octets(),
        ]
        .concat(),
        size,
    )
}

/// A whole IPv6 packet. It omits the option with our MAC, which would change the peer's neighbor
/// table. The padding follows the end of the packet, where a receiver ignores it.
pub fn solicitation(source: Ipv6Addr, target: Ipv6Addr, size: u32) -> Vec<u8> {
    const LENGTH: u8 = 24;
    let addresses = [source.octets(), target.octets()].concat();
    let mut message = [
        &[icmp6::SOLICITATION, 0, 0, 0, 0, 0, 0, 0][..],
        &target.octets(),
    ]
    .concat();
    let sum = checksum(&[&addresses[..], &[0, LENGTH, 0, ICMPV6], &message].concat());
    message[2..4].copy_from_slice(&sum);
    padded(
        [
            &[0x60, 0, 0, 0, 0, LENGTH, ICMPV6, 255][..],
            &addresses,
            &message,
        ]
        .concat(),
        size,
    )
}

/// The ICMP message of an IP packet of `size` bytes. For IPv6 the kernel sets the checksum.
pub fn echo_request(to: IpAddr, id: u16, sequence: u16, size: u32) -> Vec<u8> {
    let (kind, ip_header) = if to.is_ipv4() {
        (icmp4::ECHO_REQUEST, 20)
    } else {
        (icmp6::ECHO_REQUEST, 40)
    };
    let mut message = [
        &[kind, 0, 0, 0][..],
        &id.to_be_bytes(),
        &sequence.to_be_bytes(),
    ]
    .concat();
    if to.is_ipv4() {
        // The padding is zeros, which do not change the checksum.
        let sum = checksum(&message);
        message[2..4].copy_from_slice(&sum);
    }
    padded(message, size.saturating_sub(ip_header))
}

/// An ARP request in a VXLAN header. A flow-based device gives ARP no tunnel key, so we wrap the
/// request ourselves.
pub fn encapsulated_arp(
    vni: Vni,
    source: MacAddress,
    destination: MacAddress,
    request: &[u8],
) -> Vec<u8> {
    wrapped_arp([0x0800_0000, vni.0 << 8], source, destination, request)
}

/// An ARP request in a Geneve header with no options.
pub(super) fn geneve_arp(
    vni: Vni,
    source: MacAddress,
    destination: MacAddress,
    request: &[u8],
) -> Vec<u8> {
    const CARRIES_ETHERNET: u32 = 0x6558;
    wrapped_arp([CARRIES_ETHERNET, vni.0 << 8], source, destination, request)
}

fn wrapped_arp(
    header: [u32; 2],
    source: MacAddress,
    destination: MacAddress,
    request: &[u8],
) -> Vec<u8> {
    let header = header.map(u32::to_be_bytes).concat();
    [
        &header[..],
        &destination.0,
        &source.0,
        &ETHERTYPE_ARP.to_be_bytes(),
        request,
    ]
    .concat()
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    Sum16BitWords::new()
        .add_slice(bytes)
        .ones_complement()
        .to_ne_bytes()
}

fn number(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// An IPv4 packet's source, destination, protocol and payload.
fn split_ipv4(packet: &[u8]) -> Option<(IpAddr, IpAddr, u8, &[u8])> {
    let length = usize::from(packet.first()? & 0xf) * 4;
    let (header, payload) = packet.split_at_checked(length)?;
    Some((
        address_from(header.get(12..16)?)?,
        address_from(header.get(16..20)?)?,
        header[9],
        payload,
    ))
}

pub fn parse_arp(packet: &[u8]) -> Option<Reply> {
    let packet: &[u8; 28] = packet.first_chunk()?;
    let answers_a_probe =
        packet[..6] == ARP_PREFIX && packet[6..8] == [0, 2] && packet[24..] == [0; 4];
    address_from(&packet[14..18])
        .filter(|_| answers_a_probe)
        .map(Reply::Neighbor)
}

pub(super) fn arp_sender(packet: &[u8]) -> Option<MacAddress> {
    Some(MacAddress(*packet.get(8..)?.first_chunk()?)).filter(|it| it.is_unicast())
}

/// A raw IPv4 socket gives the IP header too.
pub fn parse_icmp4(packet: &[u8]) -> Option<Reply> {
    let (from, _, _, message) = split_ipv4(packet)?;
    let numbers = |echo| number(echo, 4).zip(number(echo, 6));
    match *message.first_chunk()? {
        [icmp4::ECHO_REPLY, _] => {
            numbers(message).map(|(id, sequence)| Reply::Echo { from, id, sequence })
        }
        [
            icmp4::TIME_EXCEEDED | icmp4::UNREACHABLE,
            CODE_NOT_FORWARDED,
        ] => {
            let (.., protocol, echo) = split_ipv4(message.get(8..)?)?;
            let (id, sequence) =
                numbers(echo).filter(|_| (protocol, echo[0]) == (ICMP, icmp4::ECHO_REQUEST))?;
            Some(Reply::Expired {
                at: from,
                id,
                sequence,
            })
        }
        _ => None,
    }
}

/// An ICMP packet of either family, from its IP header on.
pub(super) fn parse_icmp(packet: &[u8]) -> Option<Reply> {
    match packet.first()? >> 4 {
        6 => parse_icmp6(address_from(packet.get(8..24)?)?, packet.get(40..)?),
        _ => parse_icmp4(packet),
    }
}

pub fn parse_icmp6(from: IpAddr, message: &[u8]) -> Option<Reply> {
    const SOLICITED: u8 = 0x40;
    match *message.first()? {
        icmp6::ECHO_REPLY => Some(Reply::Echo {
            from,
            id: number(message, 4)?,
            sequence: number(message, 6)?,
        }),
        icmp6::ADVERTISEMENT if message.get(4)? & SOLICITED != 0 => {
            address_from(message.get(8..24)?).map(Reply::Neighbor)
        }
        icmp6::TIME_EXCEEDED | icmp6::UNREACHABLE
            if (*message.get(14)?, *message.get(48)?, message[1])
                == (ICMPV6, icmp6::ECHO_REQUEST, CODE_NOT_FORWARDED) =>
        {
            Some(Reply::Expired {
                at: from,
                id: number(message, 52)?,
                sequence: number(message, 54)?,
            })
        }
        _ => None,
    }
}

pub fn parse_rejection4(packet: &[u8]) -> Option<Rejection> {
    let (by, _, _, message) = split_ipv4(packet)?;
    let (_, host, protocol, udp) = split_ipv4(message.get(8..)?)?;
    let is_rejection = message[0] == icmp4::UNREACHABLE
        && message[1] != icmp4::CODE_TOO_BIG
        && matches!(protocol, UDP | IPIP);
    is_rejection.then_some(Rejection {
        by,
        host,
        port: if protocol == IPIP {
            IPIP_PORT
        } else {
            number(udp, 2)?
        },
        port_is_closed: matches!(message[1], icmp4::CODE_PORT | icmp4::CODE_PROTOCOL),
    })
}

pub fn parse_rejection6(by: IpAddr, message: &[u8]) -> Option<Rejection> {
    let (host, port) = (address_from(message.get(32..48)?)?, number(message, 50)?);
    let is_rejection = message[0] == icmp6::UNREACHABLE && message[14] == UDP;
    is_rejection.then_some(Rejection {
        by,
        host,
        port,
        port_is_closed: message[1] == icmp6::CODE_PORT,
    })
}

#[cfg(test)]
mod tests {
    use etherparse::{Icmpv4Type, Icmpv6Type, PacketBuilder, SlicedPacket, TransportSlice};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const HERE: [u8; 4] = [192, 0, 2, 1];
    const THERE: [u8; 4] = [192, 0, 2, 2];

    #[test]
    fn solicitation_is_valid_to_an_independent_parser_whatever_its_padding() {
        let (source, target) = (
            "fd00::1".parse::<Ipv6Addr>().unwrap(),
            "fd00::2".parse::<Ipv6Addr>().unwrap(),
        );
        let packet = solicitation(source, target, 1430);
        let Some(TransportSlice::Icmpv6(message)) =
            SlicedPacket::from_ip(&packet).unwrap().transport
        else {
            panic!("it is not ICMPv6");
        };
        assert_eq!(
            (packet.len(), message.icmp_type()),
            (1430, Icmpv6Type::NeighborSolicitation)
        );
        assert!(message.is_checksum_valid(source.octets(), target.octets()));
    }

    #[test]
    fn echo_request_makes_an_ip_packet_of_the_size_asked_for() {
        let mut expected = Vec::new();
        PacketBuilder::ipv4(HERE, THERE, 64)
            .icmpv4_echo_request(7, 9)
            .write(&mut expected, &[0; 1422])
            .unwrap();
        assert_eq!(expected.len(), 1450);
        assert_eq!(echo_request(THERE.into(), 7, 9, 1450), expected[20..]);
    }

    #[test]
    fn only_a_reply_to_a_probe_is_taken_from_arp() {
        let reply = |operation, asker: [u8; 4]| {
            [
                &ARP_PREFIX[..],
                &[0, operation],
                &[2; 6],
                &THERE,
                &[4; 6],
                &asker,
            ]
            .concat()
        };
        assert_eq!(
            parse_arp(&reply(2, [0; 4])),
            Some(Reply::Neighbor(THERE.into()))
        );
        assert_eq!(
            (parse_arp(&reply(2, HERE)), parse_arp(&reply(1, [0; 4]))),
            (None, None)
        );
    }

    #[test]
    fn closed_port_is_told_from_other_errors() {
        use etherparse::icmpv4::DestUnreachableHeader::{
            FilterProhibited, FragmentationNeeded, Port,
        };
        let error = |code| {
            let (mut quoted, mut packet) = (Vec::new(), Vec::new());
            PacketBuilder::ipv4(HERE, THERE, 64)
                .udp(50_000, 8472)
                .write(&mut quoted, &[])
                .unwrap();
            PacketBuilder::ipv4(THERE, HERE, 64)
                .icmpv4(Icmpv4Type::DestinationUnreachable(code))
                .write(&mut packet, &quoted)
                .unwrap();
            parse_rejection4(&packet)
        };
        let closed = Rejection {
            by: THERE.into(),
            host: THERE.into(),
            port: 8472,
            port_is_closed: true,
        };
        assert_eq!(error(Port), Some(closed));
        assert_eq!(
            error(FilterProhibited),
            Some(Rejection {
                port_is_closed: false,
                ..closed
            })
        );
        assert_eq!(error(FragmentationNeeded { next_hop_mtu: 1400 }), None);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(4000))]

        #[test]
        fn what_a_short_packet_gives_a_longer_one_gives_too(
            first in prop::sample::select(vec![0_u8, 1, 3, 0x40, 0x45, 0x4f, 129, 136]),
            rest in vec(prop::sample::select(vec![0_u8, 3, 17, 0x45, 58, 128, 0xff]), 0..96),
            cut in 0..96_usize,
        ) {
            let (packet, from) = ([&[first][..], &rest].concat(), IpAddr::from(THERE));
            let parse = |bytes: &[u8]| {
                ([parse_arp(bytes), parse_icmp4(bytes), parse_icmp6(from, bytes)], [parse_rejection4(bytes), parse_rejection6(from, bytes)])
            };
            let (short, whole) = (parse(&packet[..cut.min(packet.len())]), parse(&packet));
            prop_assert!(short.0.iter().zip(whole.0).all(|(short, whole)| short.is_none() || *short == whole));
            prop_assert!(short.1.iter().zip(whole.1).all(|(short, whole)| short.is_none() || *short == whole));
        }
    }
}
