//! Turns the kernel's running sums of traffic into what happened since the last reading.

use std::collections::{BTreeMap, HashMap};
use std::io;

use anyhow::Result;
use aya::maps::{MapData, MapError, PerCpuHashMap, PerCpuValues};
use bytemuck::Zeroable;
use netvitals_common::overlay::{
    self as record, ArrivalKey, ArrivalSample, DeviceRecord, PeerKey, PeerRecord,
};

use super::{known_address, plain_address};
use crate::base::net::{Ifindex, MacAddress};
use crate::checks::routing::delivery::{Activity, Directions, Outcome, Volume};
use crate::checks::routing::state::Counterpart;
use crate::checks::routing::topology::Arrival;
use crate::sys::bpf::batch::{BatchMap, possible_cpus};
use crate::sys::bpf::{Object, Plain};

/// A peer's record is removed after this many readings without a packet.
const IDLE_READINGS: u8 = 8;

pub struct Traffic {
    device_map: PerCpuHashMap<MapData, u32, Plain<DeviceRecord>>,
    cpus: usize,
    /// Each device's settings, and its totals at the last reading.
    devices: BTreeMap<Ifindex, DeviceRecord>,
    peer_map: BatchMap<PeerKey, PeerRecord>,
    peers: HashMap<PeerKey, (PeerRecord, u8)>,
    samples: [BatchMap<ArrivalKey, ArrivalSample>; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct DeviceTraffic {
    pub sent: Volume,
    pub received: Volume,
    pub forwarded: u64,
    /// Whether netfilter has let a new connection in, and out.
    pub opened: Directions<bool>,
    pub has_forwarded_udp: bool,
}

fn add(sum: &mut record::Volume, more: record::Volume) {
    (sum.packets, sum.bytes) = (
        sum.packets.wrapping_add(more.packets),
        sum.bytes.wrapping_add(more.bytes),
    );
}

fn growth(before: record::Volume, now: record::Volume) -> Volume {
    Volume {
        packets: now.packets.saturating_sub(before.packets),
        bytes: now.bytes.saturating_sub(before.bytes),
    }
}

impl Traffic {
    pub(super) fn take(object: &mut Object) -> Result<Self> {
        Ok(Self {
            device_map: object.take_map("DEVICES")?,
            cpus: possible_cpus()?,
            devices: BTreeMap::new(),
            peer_map: BatchMap::take(object, "PEERS")?,
            peers: HashMap::new(),
            samples: [
                BatchMap::take(object, "ARRIVALS")?,
                BatchMap::take(object, "STRANGERS")?,
            ],
        })
    }

    pub fn devices(&self) -> impl Iterator<Item = Ifindex> + use<'_> {
        self.devices.keys().copied()
    }

    pub(super) fn watch(&mut self, device: Ifindex, record: DeviceRecord) -> Result<()> {
        let settings = |it: &DeviceRecord| (it.mac, it.flow_based, it.traits);
        if self.devices.get(&device).map(settings) != Some(settings(&record)) {
            self.device_map.insert(
                device.0,
                PerCpuValues::try_from(vec![Plain(record); self.cpus])?,
                0,
            )?;
            self.devices.insert(device, record);
        }
        Ok(())
    }

    pub(super) fn forget(&mut self, device: Ifindex) {
        if self.devices.remove(&device).is_some() {
            let _ = self.device_map.remove(&device.0);
        }
    }

    pub(super) fn forget_peer(&mut self, key: &PeerKey) {
        self.peer_map.remove(key);
        self.peers.remove(key);
    }

    pub fn of_devices(&mut self) -> Result<Vec<(Ifindex, DeviceTraffic)>, MapError> {
        let read = |(&device, before): (&Ifindex, &mut DeviceRecord)| {
            let mut now = DeviceRecord {
                mac: before.mac,
                flow_based: before.flow_based,
                traits: before.traits,
                ..DeviceRecord::zeroed()
            };
            for Plain(part) in self.device_map.get(&device.0, 0)?.iter() {
                add(&mut now.sent, part.sent);
                add(&mut now.received, part.received);
                now.forwarded = now.forwarded.wrapping_add(part.forwarded);
                now.forwarded_syns = now.forwarded_syns.wrapping_add(part.forwarded_syns);
                now.forwarded_datagrams = now
                    .forwarded_datagrams
                    .wrapping_add(part.forwarded_datagrams);
                now.forwarded_syn_acks =
                    now.forwarded_syn_acks.wrapping_add(part.forwarded_syn_acks);
            }
            let traffic = DeviceTraffic {
                sent: growth(before.sent, now.sent),
                received: growth(before.received, now.received),
                forwarded: now.forwarded.saturating_sub(before.forwarded),
                has_forwarded_udp: now.forwarded_datagrams != before.forwarded_datagrams,
                opened: Directions {
                    inbound: now.forwarded_syn_acks != before.forwarded_syn_acks,
                    outbound: now.forwarded_syns != before.forwarded_syns,
                },
            };
            *before = now;
            Ok((device, traffic))
        };
        self.devices.iter_mut().map(read).collect()
    }

    /// Calls `each` for every peer that has had traffic, with its SYNs and SYN-ACKs.
    pub fn of_peers(
        &mut self,
        mut each: impl FnMut(Ifindex, Counterpart, &Activity, Directions<u64>),
    ) -> io::Result<()> {
        let mut idle = Vec::new();
        self.peer_map.read(|key, parts| {
            let now = parts.iter().fold(PeerRecord::zeroed(), sum);
            let (before, idle_readings) =
                self.peers.entry(*key).or_insert((PeerRecord::zeroed(), 0));
            let (activity, handshakes) = activity(before, &now);
            *before = now;
            *idle_readings = if activity == Activity::default() {
                idle_readings.saturating_add(1)
            } else {
                0
            };
            let device = Ifindex(key.ifindex);
            match (*idle_readings, self.devices.get(&device)) {
                (0, Some(settings)) => counterpart(key, settings)
                    .into_iter()
                    .for_each(|peer| each(device, peer, &activity, handshakes)),
                (IDLE_READINGS.., _) => idle.push(*key),
                _ => {}
            }
        })?;
        idle.iter().for_each(|key| self.forget_peer(key));
        Ok(())
    }

    pub fn arrivals(&mut self, mut each: impl FnMut(Ifindex, Arrival)) -> io::Result<()> {
        self.samples.iter_mut().try_for_each(|samples| {
            samples.drain(|key, sample| {
                let arrival = Arrival {
                    source_mac: MacAddress(key.source_mac),
                    destination_mac: MacAddress(key.destination_mac),
                    source: plain_address(sample[0].source),
                    destination: plain_address(sample[0].destination),
                    host: known_address(key.host),
                };
                each(Ifindex(key.ifindex), arrival);
            })
        })
    }
}

fn counterpart(key: &PeerKey, device: &DeviceRecord) -> Option<Counterpart> {
    match device.flow_based {
        0 => bytemuck::bytes_of(&key.id)
            .first_chunk()
            .map(|mac| Counterpart::Mac(MacAddress(*mac))),
        _ => known_address(key.id).map(Counterpart::Host),
    }
}

/// The narrow counters wrap, on each CPU and in the sum alike.
fn sum(mut sum: PeerRecord, part: &PeerRecord) -> PeerRecord {
    add(&mut sum.sent, part.sent);
    add(&mut sum.received, part.received);
    sum.syns_sent = sum.syns_sent.wrapping_add(part.syns_sent);
    sum.syn_acks_received = sum.syn_acks_received.wrapping_add(part.syn_acks_received);
    sum.acks_received = sum.acks_received.wrapping_add(part.acks_received);
    sum.resets_received = sum.resets_received.wrapping_add(part.resets_received);
    sum.adverts_received = sum.adverts_received.wrapping_add(part.adverts_received);
    sum
}

fn activity(before: &PeerRecord, now: &PeerRecord) -> (Activity, Directions<u64>) {
    let handshakes = Directions {
        outbound: now.syns_sent.wrapping_sub(before.syns_sent).into(),
        inbound: (now.syn_acks_received.wrapping_sub(before.syn_acks_received)).into(),
    };
    let volumes = Directions {
        outbound: growth(before.sent, now.sent),
        inbound: growth(before.received, now.received),
    };
    let activity = Activity {
        volumes,
        is_heard: volumes.inbound.packets > 0,
        connects: [
            (Outcome::Connected, handshakes.inbound),
            (Outcome::Unanswered, handshakes.outbound),
        ]
        .into_iter()
        .find(|(_, count)| *count > 0),
        has_acks: now.acks_received != before.acks_received,
        has_resets: now.resets_received != before.resets_received,
        has_adverts: now.adverts_received != before.adverts_received,
    };
    (activity, handshakes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_that_wrap_still_give_the_difference() {
        let on_two_cpus = |syns: [u32; 2]| {
            syns.map(|syns_sent| PeerRecord {
                syns_sent,
                ..PeerRecord::zeroed()
            })
            .iter()
            .fold(PeerRecord::zeroed(), sum)
        };
        let (before, now) = (on_two_cpus([u32::MAX - 1, 9]), on_two_cpus([3, 10]));
        assert_eq!(activity(&before, &now).1.outbound, 6);
    }
}
