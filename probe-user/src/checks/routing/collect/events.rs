//! Builds the events that report overlay packets.

use std::net::IpAddr;

use super::programs::DropSample;
use crate::base::net::{Ifindex, MacAddress};
use crate::base::tables::{LinkKind, Vxlan};
use crate::checks::routing::delivery::{Directions, Dropped, Packet, Volume};
use crate::checks::routing::state::{Counterpart, Observations};
use crate::contract::event::{Direction, DroppedPackets, Layer, Miss, PacketKind, Traffic, What};

/// The host that has this MAC, or else this pod.
fn host_of(
    observations: &Observations,
    device: Ifindex,
    mac: Option<MacAddress>,
    pod: Option<IpAddr>,
) -> Option<IpAddr> {
    let overlay = observations.overlay_on(device)?;
    let by_mac = mac.into_iter().flat_map(|it| overlay.with_mac(it));
    let by_pod = pod.and_then(|it| overlay.owner_of(&observations.tables, it));
    by_mac
        .chain(by_pod)
        .find_map(|at| overlay.paths[at].node.host)
}

pub fn traffic(
    observations: &Observations,
    device: Ifindex,
    peer: Counterpart,
    volumes: Directions<Volume>,
    handshakes: Directions<u64>,
) -> impl Iterator<Item = What> {
    let (host, mac) = match peer {
        Counterpart::Mac(mac) => (host_of(observations, device, Some(mac), None), Some(mac)),
        Counterpart::Host(host) => (Some(host), None),
    };
    let ways = [
        (Direction::Tx, volumes.outbound, handshakes.outbound),
        (Direction::Rx, volumes.inbound, handshakes.inbound),
    ];
    ways.into_iter()
        .filter(|(_, volume, _)| volume.packets > 0)
        .map(move |(direction, volume, handshakes)| {
            What::Vxlan(Traffic {
                device: observations.tables.name_of(device).into(),
                peer: host,
                mac: mac.map(|mac| mac.to_string()),
                direction,
                packets: volume.packets,
                bytes: volume.bytes,
                handshakes,
            })
        })
}

pub fn l2_miss(observations: &Observations, device: Ifindex, mac: MacAddress, count: u64) -> What {
    What::Miss(Miss {
        device: observations.tables.name_of(device).into(),
        layer: Layer::L2,
        address: mac.to_string(),
        peer: host_of(observations, device, Some(mac), None),
        count,
    })
}

pub fn l3_miss(observations: &Observations, device: Ifindex, address: IpAddr, count: u64) -> What {
    What::Miss(Miss {
        device: observations.tables.name_of(device).into(),
        layer: Layer::L3,
        address: address.to_string(),
        peer: host_of(observations, device, None, Some(address)),
        count,
    })
}

pub fn dropped(observations: &Observations, dropped: &Dropped, sample: &DropSample) -> What {
    let (packet, device, peer, vni) = match dropped.packet {
        Packet::Outer { host, vni, port } => {
            let has_vni = observations.tables.links.values().any(|it| match it.kind {
                LinkKind::Vxlan(Vxlan { port: own, .. }) | LinkKind::Geneve { port: own } => {
                    own == port
                }
                _ => false,
            });
            let vni = host.filter(|_| has_vni).map(|_| vni.0);
            (PacketKind::Outer, None, host, vni)
        }
        Packet::Inner {
            device,
            mac,
            remote,
            ..
        } => {
            let peer = host_of(observations, device, mac, remote);
            (PacketKind::Inner, Some(device), peer, None)
        }
    };
    let protocol = match sample.protocol {
        Some(6) => "tcp".into(),
        Some(17) => "udp".into(),
        Some(1 | 58) => "icmp".into(),
        Some(number) => number.to_string(),
        // A routed overlay carries nothing else that is not IP.
        None => "arp".into(),
    };
    What::Drop(DroppedPackets {
        reason: dropped.reason.0.into(),
        count: dropped.count,
        packet,
        direction: if dropped.inbound {
            Direction::Rx
        } else {
            Direction::Tx
        },
        device: device.map(|device| observations.tables.name_of(device).into()),
        peer,
        vni,
        protocol,
        source: sample.source,
        destination: sample.destination,
        source_port: sample.ports.map(|(source, _)| source),
        destination_port: sample.ports.map(|(_, destination)| destination),
        source_pod: None,
        destination_pod: None,
        chain: None,
        length: sample.length,
        headers: sample.headers.clone(),
    })
}
