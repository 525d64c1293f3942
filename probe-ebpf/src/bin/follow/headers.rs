//! Reads a packet's headers, and finds the packet that it carries.

use netvitals_common::follow::Headers;

use crate::packet::{
    Bytes, ETHERNET_HEADER, ICMP, ICMPV6, IPIP, IPV4, IPV6, IPV6_IN_IP, Ip, Skb, TCP, Transport,
    UDP,
};

/// The length of the headers of UDP, ICMP, VXLAN and Geneve alike.
const SHORT_HEADER: u32 = 8;
const IPV6_HEADER: u16 = 40;
/// Geneve's protocol type for an Ethernet frame. VXLAN has no such field.
const GENEVE_ETHERNET: u16 = 0x6558;

/// Fills `headers` from the IP packet at `offset`, and returns where its transport header starts.
#[inline(always)]
pub fn read(bytes: &Skb, offset: u32, headers: &mut Headers) -> Option<u32> {
    let [first, second] = bytes.get::<[u32; 2]>(offset)?.map(u32::from_be);
    // The label is IPv4's identification, or IPv6's flow label.
    let (ethertype, length, label) = match first >> 28 {
        4 => (IPV4, first as u16, second >> 16),
        6 => (
            IPV6,
            ((second >> 16) as u16).wrapping_add(IPV6_HEADER),
            first & 0xffff,
        ),
        _ => return None,
    };
    let ip = Ip::parse(bytes, offset, ethertype).filter(|it| it.transport != 0)?;
    (headers.source, headers.destination) = (ip.source, ip.destination);
    (headers.protocol, headers.length) = (ip.protocol.into(), length);
    (headers.acknowledgement, headers.tcp_flags) = (0, 0);

    let [ports, sequence] = bytes.get::<[u32; 2]>(ip.transport)?.map(u32::from_be);
    (headers.source_port, headers.destination_port) = ((ports >> 16) as u16, ports as u16);
    headers.sequence = sequence;
    headers.fingerprint = match ip.protocol {
        TCP => sequence,
        _ => label << 16 | u32::from(length),
    };
    let mut header_length = SHORT_HEADER;
    if let Some(tcp) = ip.transport(bytes, TCP) {
        (headers.acknowledgement, headers.tcp_flags) = (tcp.acknowledgement(), tcp.flags().into());
        header_length = Transport::header_length(tcp);
    }
    headers.payload = length.wrapping_sub((ip.transport - offset + header_length) as u16);
    Some(ip.transport)
}

/// Where an inner IP packet would start: in IPIP, VXLAN, Geneve or an ICMP error.
#[inline(always)]
pub fn inner_offset(bytes: &Skb, transport: u32, outer: &Headers) -> Option<u32> {
    let after_header = transport + SHORT_HEADER;
    let icmp_type = outer.source_port >> 8;
    match outer.protocol as u8 {
        IPIP | IPV6_IN_IP => Some(transport),
        ICMP => matches!(icmp_type, 3 | 11).then_some(after_header),
        ICMPV6 => matches!(icmp_type, 1..=3).then_some(after_header),
        UDP => {
            let word = u32::from_be(bytes.get(after_header)?);
            let options = match word as u16 {
                GENEVE_ETHERNET => (word >> 24 & 0x3f) * 4,
                _ => 0,
            };
            Some(after_header + SHORT_HEADER + options + ETHERNET_HEADER)
        }
        _ => None,
    }
}
