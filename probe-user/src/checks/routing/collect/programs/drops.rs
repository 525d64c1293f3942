//! Reads the counts of dropped packets, and decodes the sample packet that comes with each count.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;

use anyhow::Result;
use etherparse::{IpNumber, LaxIpSlice};
use netvitals_common::overlay::{DropKey, DropRecord, place};
use netvitals_common::stage;

use super::known_address;
use super::reasons::Reasons;
use crate::base::net::{Ifindex, MacAddress, Vni};
use crate::checks::routing::delivery::{Dropped, DroppedSyn, Packet, Reason};
use crate::checks::routing::state::Stage;
use crate::sys::bpf::Object;
use crate::sys::bpf::batch::BatchMap;
use crate::sys::bpf::btf::KernelTypes;

/// UDP, VXLAN and the inner Ethernet header.
const TUNNEL_HEADERS: usize = 8 + 8 + 14;

pub struct Drops {
    reasons: Reasons,
    total_map: BatchMap<u32, u64>,
    totals: HashMap<u32, u64>,
    details: [BatchMap<DropKey, DropRecord>; 2],
}

/// The first packet of a group of drops.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DropSample {
    pub protocol: Option<u8>,
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    pub ports: Option<(u16, u16)>,
    pub length: u32,
    /// From the IP header on, cut before any payload.
    pub headers: Vec<u8>,
    /// Set only if the kernel gave no reason, and lacks some of the reasons that apply at this
    /// stage.
    pub stage: Option<Stage>,
}

impl Drops {
    pub(super) fn take(object: &mut Object, types: &KernelTypes) -> Result<Self> {
        Ok(Self {
            reasons: Reasons::of(types.enumerators("skb_drop_reason")),
            total_map: BatchMap::take(object, "DROP_TOTALS")?,
            totals: HashMap::new(),
            details: [
                BatchMap::take(object, "OUTER_DROPS")?,
                BatchMap::take(object, "INNER_DROPS")?,
            ],
        })
    }

    /// How many packets were dropped for each reason since the last call.
    pub fn totals(&mut self) -> io::Result<Vec<(Reason, u64)>> {
        let mut new = Vec::new();
        self.total_map.read(|&reason, parts| {
            let total: u64 = parts.iter().sum();
            let count = total.saturating_sub(self.totals.insert(reason, total).unwrap_or_default());
            new.extend((count > 0).then(|| (self.reasons.name(reason), count)));
        })?;
        Ok(new)
    }

    pub fn details(&mut self, mut each: impl FnMut(Dropped, DropSample)) -> io::Result<()> {
        self.details.iter_mut().try_for_each(|details| {
            details.drain(|key, record| {
                let (dropped, mut sample) =
                    decode_drop(key, &record[0], self.reasons.name(key.reason));
                sample
                    .stage
                    .take_if(|_| !self.reasons.lacks_some_at(key.reason));
                each(dropped, sample);
            })
        })
    }
}

pub fn decode_drop(key: &DropKey, record: &DropRecord, reason: Reason) -> (Dropped, DropSample) {
    let (inbound, is_outer) = (
        key.place & place::INBOUND != 0,
        key.place & place::OUTER != 0,
    );
    let captured = &record.headers[..record.headers.len().min(record.captured as usize)];
    let mut sample = DropSample {
        length: record.length,
        ..DropSample::default()
    };
    if let Some((ip, transport)) = split_ip(captured) {
        let protocol = ip.payload_ip_number();
        let ports = transport
            .first_chunk()
            .filter(|_| matches!(protocol, IpNumber::TCP | IpNumber::UDP));
        sample.ports =
            ports.map(|&[a, b, c, d]| (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])));
        (sample.protocol, sample.source, sample.destination) = (
            Some(protocol.0),
            Some(ip.source_addr()),
            Some(ip.destination_addr()),
        );
        sample.headers = captured[..header_length(captured, is_outer).min(captured.len())].to_vec();
    }

    sample.stage = match key.reason {
        stage::BEFORE_ROUTING => {
            (sample.source.zip(sample.destination)).map(|(source, destination)| {
                Stage::BeforeRouting {
                    entrance: Ifindex(record.device),
                    source,
                    destination,
                }
            })
        }
        stage::DELIVERED => Some(Stage::Delivered),
        stage::LEAVING => Some(Stage::Leaving),
        stage::ELSEWHERE => Some(Stage::Elsewhere),
        _ => None,
    };

    let (remote, local) = match inbound {
        true => (sample.source, sample.destination),
        false => (sample.destination, sample.source),
    };
    let packet = match is_outer {
        true => Packet::Outer {
            host: known_address(key.remote),
            port: sample.ports.map_or(0, |(_, port)| port),
            vni: Vni(key.vni),
        },
        false => Packet::Inner {
            device: Ifindex(key.ifindex),
            forwarded: key.place & place::FORWARDED != 0,
            mac: Some(MacAddress(key.mac)).filter(|mac| mac.is_unicast()),
            remote,
            syn: local
                .filter(|_| key.place & place::SYN != 0)
                .map(|local| DroppedSyn {
                    local,
                    on: Ifindex(record.device),
                }),
            datagram: local.filter(|_| key.place & place::DATAGRAM != 0),
        },
    };
    (
        Dropped {
            reason,
            count: record.count,
            inbound,
            packet,
        },
        sample,
    )
}

/// Splits a possibly truncated IP packet into its headers and payload. A later fragment has no
/// payload.
fn split_ip(bytes: &[u8]) -> Option<(LaxIpSlice<'_>, &[u8])> {
    let (ip, _) = LaxIpSlice::from_slice(bytes).ok()?;
    let payload = ip.payload().payload;
    let transport = if ip.is_fragmenting_payload() && !is_first_fragment(&ip) {
        &payload[..0]
    } else {
        payload
    };
    Some((ip, transport))
}

fn is_first_fragment(ip: &LaxIpSlice<'_>) -> bool {
    ip.ipv4()
        .is_some_and(|ip| ip.header().fragments_offset().value() == 0)
}

/// How many bytes of a packet are headers. A tunnel packet's inner headers count too.
fn header_length(bytes: &[u8], is_tunnel: bool) -> usize {
    let Some((ip, transport)) = split_ip(bytes) else {
        return 0;
    };
    let ip_length = (transport.as_ptr() as usize)
        .saturating_sub(bytes.as_ptr() as usize)
        .min(bytes.len());
    let transport_length = match ip.payload_ip_number() {
        IpNumber::UDP if is_tunnel => {
            TUNNEL_HEADERS
                + header_length(transport.get(TUNNEL_HEADERS..).unwrap_or_default(), false)
        }
        IpNumber::TCP => transport
            .get(12)
            .map_or(20, |offset| usize::from(offset >> 4) * 4),
        IpNumber::UDP | IpNumber::ICMP | IpNumber::IPV6_ICMP => 8,
        _ => 0,
    };
    ip_length + transport_length.min(transport.len())
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use etherparse::PacketBuilder;
    use netvitals_common::overlay::HEADER_BYTES;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn decode(place: u16, packet: &[u8]) -> (Dropped, DropSample) {
        let mut record = DropRecord {
            count: 1,
            length: packet.len() as u32,
            captured: packet.len() as u32,
            ..DropRecord::zeroed()
        };
        let kept = packet.len().min(HEADER_BYTES);
        record.headers[..kept].copy_from_slice(&packet[..kept]);
        decode_drop(
            &DropKey {
                place,
                ..DropKey::zeroed()
            },
            &record,
            Reason::NETFILTER,
        )
    }

    #[test]
    fn sample_keeps_every_header_and_no_payload() {
        let (mut frame, mut packet) = (vec![8, 0, 0, 0, 0, 0, 1, 0], Vec::new());
        let inner = PacketBuilder::ethernet2([2; 6], [4; 6])
            .ipv4([10, 0, 1, 2], [10, 0, 2, 2], 64)
            .tcp(40_000, 443, 1, 1);
        inner.write(&mut frame, &[b's'; 400]).unwrap();
        PacketBuilder::ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64)
            .udp(50_000, 8472)
            .write(&mut packet, &frame)
            .unwrap();

        let (dropped, sample) = decode(place::OUTER, &packet);
        assert!(matches!(dropped.packet, Packet::Outer { port: 8472, .. }));
        assert_eq!(sample.headers, packet[..20 + 8 + 8 + 14 + 20 + 20]);
        let (dropped, sample) = decode(place::INBOUND, &frame[22..]);
        assert!(
            matches!(dropped.packet, Packet::Inner { remote: Some(source), .. } if source == IpAddr::from([10, 0, 1, 2]))
        );
        assert_eq!(
            (sample.ports, sample.headers.len()),
            (Some((40_000, 443)), 40)
        );
    }

    proptest! {
        #![proptest_config(crate::base::seeded(4000))]

        #[test]
        fn sample_of_any_record_is_a_prefix_of_it(
            place in 0..8_u16,
            version in prop::sample::select(vec![0x40_u8, 0x45, 0x4f, 0x60]),
            rest in vec(prop::sample::select(vec![0_u8, 1, 6, 17, 44, 0x45, 0x60, 0xff]), 0..200),
        ) {
            let packet = [&[version][..], &rest].concat();
            prop_assert!(packet.starts_with(&decode(place, &packet).1.headers));
        }
    }
}
