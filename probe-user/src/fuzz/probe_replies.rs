//! Whatever arrives on the prober's sockets.

use std::net::Ipv6Addr;

use crate::checks::routing::collect::probes::wire;

pub fn run(packet: &[u8]) {
    let from = Ipv6Addr::LOCALHOST.into();
    wire::parse_arp(packet);
    let (four, four_rejected) = (wire::parse_icmp4(packet), wire::parse_rejection4(packet));
    let (six, six_rejected) = (
        wire::parse_icmp6(from, packet),
        wire::parse_rejection6(from, packet),
    );
    // Nothing is both an answer and a rejection.
    assert!(four.is_none() || four_rejected.is_none());
    assert!(six.is_none() || six_rejected.is_none());
}
