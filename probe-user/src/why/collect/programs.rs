//! The kernel programs that follow a connection's packets.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use aya::maps::{self, Array, MapData, RingBuf};
use aya::programs::tp_btf::BtfTracePointLink;
use bytemuck::{Contiguous, Zeroable};
use netvitals_common::Address;
use netvitals_common::follow::{self, End, FollowLayout, Headers, MAX_PODS, Point, traits};

use crate::base::net::Ifindex;
use crate::contract::why::Protocol;
use crate::sys::bpf::{Loader, Object, Plain, kernel_address, plain_address};
use crate::sys::kernel_symbols;
use crate::why::sighting::{
    Direction, Drop, Event, IcmpError, IcmpKind, Namespace, Packet, PacketKind, Sighting, Tunnel,
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/follow.bpf.o");

/// Those that forget a packet come first, so that none is remembered past its end.
const TRACEPOINTS: [&str; 4] = [
    "consume_skb",
    "kfree_skb",
    "net_dev_queue",
    "netif_receive_skb",
];
/// The most that are kept of one connection. A packet and its answer make about 20.
const MAX_SIGHTINGS: usize = 4096;

const SYN: u16 = 0x02;
const RESET: u16 = 0x04;
const ACK: u16 = 0x10;

pub struct Programs {
    object: Object,
    links: Vec<BtfTracePointLink>,
    clients: maps::HashMap<MapData, Plain<End>, Plain<End>>,
    awaited_in: Array<MapData, u32>,
    in_flight: maps::HashMap<MapData, u64, Plain<follow::Sighting>>,
    pods: maps::HashMap<MapData, Plain<Address>, u8>,
    sightings: RingBuf<MapData>,
    overflows: Array<MapData, u64>,
    left_out: u64,
    reasons: HashMap<u32, String>,
}

impl Programs {
    /// They cost nothing until they are attached.
    pub fn load(loader: &mut Loader) -> Result<Self> {
        let mut object = loader.load::<FollowLayout>(OBJECT)?;
        for tracepoint in TRACEPOINTS {
            loader.prepare(&mut object, tracepoint)?;
        }
        let reasons = loader.types().enumerators("skb_drop_reason");
        let reasons = reasons.filter_map(|(name, value)| {
            let name = name.strip_prefix("SKB_DROP_REASON_")?;
            (name != "NOT_SPECIFIED").then(|| (value, name.into()))
        });
        Ok(Self {
            links: Vec::new(),
            clients: object.take_map("CLIENTS")?,
            awaited_in: object.take_map("AWAITED_IN")?,
            in_flight: object.take_map("IN_FLIGHT")?,
            pods: object.take_map("PODS")?,
            sightings: object.take_map("SIGHTINGS")?,
            overflows: object.take_map("OVERFLOWS")?,
            left_out: 0,
            reasons: reasons.collect(),
            object,
        })
    }

    pub fn attach(&mut self) -> Result<()> {
        TRACEPOINTS
            .into_iter()
            .try_for_each(|it| self.attach_to(it))
    }

    pub fn attach_to(&mut self, tracepoint: &str) -> Result<()> {
        let program = self.object.tracepoint(tracepoint)?;
        let link = program.attach()?;
        self.links.push(program.take_link(link)?);
        Ok(())
    }

    pub fn detach(&mut self) {
        self.links.clear();
    }

    /// Reports every drop on the node of a packet between two of these addresses.
    pub fn watch_drops_between(&mut self, pods: impl Iterator<Item = IpAddr>) -> Result<()> {
        let wanted =
            HashSet::<Address>::from_iter(pods.take(MAX_PODS as usize).map(kernel_address));
        let known = Vec::from_iter(self.pods.keys().flatten());
        for gone in known.iter().filter(|it| !wanted.contains(&it.0)) {
            self.pods.remove(gone)?;
        }
        Ok((wanted.into_iter()).try_for_each(|it| self.pods.insert(Plain(it), 1, 0))?)
    }

    /// Follows the connection of `client`, and no longer any other. With a port of 0 that is the next
    /// one from its address to `server`.
    pub fn follow(
        &mut self,
        protocol: Protocol,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<()> {
        self.forget();
        let end = |it: SocketAddr| End {
            address: kernel_address(it.ip()),
            port: it.port(),
            protocol: protocol.number().into(),
        };
        let server = match client.port() {
            0 => end(server),
            _ => End::zeroed(),
        };
        Ok(self.clients.insert(Plain(end(client)), Plain(server), 0)?)
    }

    /// Where the next connection must pass, to be taken for the one that [`Self::follow`] waits for.
    pub fn await_in(&mut self, namespace: Namespace) -> Result<()> {
        Ok(self.awaited_in.set(0, u32::try_from(namespace.0)?, 0)?)
    }

    /// The programs may remove an entry first, which is as good.
    fn forget(&mut self) {
        for client in Vec::from_iter(self.clients.keys().flatten()) {
            let _ = self.clients.remove(&client);
        }
        for packet in Vec::from_iter(self.in_flight.keys().flatten()) {
            let _ = self.in_flight.remove(&packet);
        }
        self.fetch(&mut Vec::new());
    }

    /// Adds what has been seen since the last call.
    pub fn fetch(&mut self, sightings: &mut Vec<Sighting>) {
        for _ in 0..MAX_SIGHTINGS {
            let Some(record) = self.sightings.next() else {
                return;
            };
            let record = bytemuck::try_pod_read_unaligned(&record).ok();
            match sightings.len() {
                ..MAX_SIGHTINGS => {
                    sightings.extend(record.and_then(|it| decode(&it, &self.reasons)))
                }
                _ => self.left_out += 1,
            }
        }
    }

    /// How many sightings did not fit.
    pub fn lost(&self) -> u64 {
        self.left_out + self.overflows.get(&0, 0).unwrap_or(0)
    }
}

/// Names the kernel's function for each drop that has no reason.
pub fn name_functions(sightings: &mut [Sighting]) {
    let drops = sightings.iter_mut().filter_map(|it| match &mut it.event {
        Event::Dropped(drop) if drop.reason.is_none() => Some(drop),
        _ => None,
    });
    let drops = Vec::from_iter(drops);
    let mut locations = Vec::from_iter(drops.iter().map(|it| it.location));
    locations.sort_unstable();
    locations.dedup();
    let functions = kernel_symbols::functions_at(&locations);
    for drop in drops {
        drop.function = functions.get(&drop.location).cloned();
    }
}

fn decode(record: &follow::Sighting, reasons: &HashMap<u32, String>) -> Option<Sighting> {
    let device = |index| (index != 0).then_some(Ifindex(index));
    let outer = Some(&record.outer).filter(|_| record.traits & traits::WRAPPED != 0);
    let error = outer.and_then(icmp_error);
    let event = match (error, Point::from_integer(record.point)?) {
        (Some(error), _) => Event::Quoted(error),
        (None, Point::Sent) => Event::Sent,
        (None, Point::Received) => Event::Received,
        (None, Point::Dropped) => Event::Dropped(Drop {
            reason: reasons.get(&record.reason).cloned(),
            location: record.location,
            function: None,
            entrance: device(record.entrance),
            exit: device(record.exit),
            mark: record.mark,
        }),
    };
    Some(Sighting {
        event,
        direction: match record.traits & traits::ANSWER {
            0 => Direction::Request,
            _ => Direction::Answer,
        },
        namespace: Namespace(record.namespace.into()),
        device: device(record.device),
        packet: packet(&record.packet),
        tunnel: outer.filter(|_| error.is_none()).map(|it| {
            let (source, destination) = ends(it);
            Tunnel {
                protocol: it.protocol as u8,
                source,
                destination,
            }
        }),
    })
}

fn ends(headers: &Headers) -> (SocketAddr, SocketAddr) {
    (
        (plain_address(headers.source), headers.source_port).into(),
        (plain_address(headers.destination), headers.destination_port).into(),
    )
}

fn packet(headers: &Headers) -> Packet {
    let is_tcp = headers.protocol == u16::from(Protocol::Tcp.number());
    let has = |flag| headers.tcp_flags & flag != 0;
    let (source, destination) = ends(headers);
    Packet {
        protocol: if is_tcp { Protocol::Tcp } else { Protocol::Udp },
        source,
        destination,
        length: headers.length,
        kind: match () {
            () if !is_tcp => PacketKind::Datagram,
            () if has(RESET) => PacketKind::Reset,
            () if has(SYN) && has(ACK) => PacketKind::SynAck,
            () if has(SYN) => PacketKind::Syn,
            () if headers.payload > 0 => PacketKind::Data,
            () => PacketKind::Ack,
        },
        sequence: headers.sequence,
        acknowledgement: headers.acknowledgement,
    }
}

fn icmp_error(headers: &Headers) -> Option<IcmpError> {
    let from = plain_address(headers.source);
    let [kind, code] = headers.source_port.to_be_bytes();
    matches!(
        headers.protocol.into(),
        libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6
    )
    .then(|| IcmpError {
        from,
        kind: IcmpKind::of(from, kind, code, headers.sequence),
    })
}
