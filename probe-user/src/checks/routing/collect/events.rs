//! Builds the events that report overlay packets.

use std::net::IpAddr;

use super::programs::DropSample;
use crate::base::net::{Ifindex, MacAddress};
use crate::base::tables::{LinkKind, Vxlan};
use crate::checks::routing::delivery::{Directions, Dropped, Packet, Volume};
use crate::checks::routing::state::{Counterpart, Observations};
use crate::contract::event::{Direction, DroppedPackets, Layer, Miss, PacketKind, Traffic, What};

fn host_of_mac(observations: &Observations, device: Ifindex, mac: MacAddress) -> Option<IpAddr> {
    let overlay = observations
        .overlays
        .get(&observations.overlay_index(device))?;
    overlay
        .with_mac(mac)
        .find_map(|at| overlay.paths[at].node.host)
}

fn host_of_pod(observations: &Observations, device: Ifindex, pod: IpAddr) -> Option<IpAddr> {
    let overlay = observations
        .overlays
        .get(&observations.overlay_index(device))?;
    overlay.paths[overlay.owner_of(&observations.tables, pod)?]
        .node
        .host
}

pub fn traffic(
    observations: &Observations,
    device: Ifindex,
    peer: Counterpart,
    volumes: Directions<Volume>,
    handshakes: Directions<u64>,
) -> impl Iterator<Item = What> {
    let (host, mac) = match peer {
        Counterpart::Mac(mac) => (host_of_mac(observations, device, mac), Some(mac)),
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
    let (peer, device) = (
        host_of_mac(observations, device, mac),
        observations.tables.name_of(device).into(),
    );
    What::Miss(Miss {
        device,
        layer: Layer::L2,
        address: mac.to_string(),
        peer,
        count,
    })
}

pub fn l3_miss(observations: &Observations, device: Ifindex, address: IpAddr, count: u64) -> What {
    let (peer, device) = (
        host_of_pod(observations, device, address),
        observations.tables.name_of(device).into(),
    );
    What::Miss(Miss {
        device,
        layer: Layer::L3,
        address: address.to_string(),
        peer,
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
            (
                PacketKind::Outer,
                None,
                host,
                host.filter(|_| has_vni).map(|_| vni.0),
            )
        }
        Packet::Inner {
            device,
            mac,
            remote,
            ..
        } => {
            let by_mac = mac.and_then(|mac| host_of_mac(observations, device, mac));
            (
                PacketKind::Inner,
                Some(device),
                by_mac.or_else(|| host_of_pod(observations, device, remote?)),
                None,
            )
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
        length: sample.length,
        headers: sample.headers.clone(),
    })
}
