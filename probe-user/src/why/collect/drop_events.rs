//! What `trace` adds to the overlay's drops: those between two pods of this node, pods' names, and chains.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::firewall;
use super::node::Node;
use super::programs::{Programs, name_functions};
use crate::base::object_name::ObjectName;
use crate::base::tables::Tables;
use crate::contract::event::{Direction, DroppedPackets, Event, PacketKind, What};
use crate::sys::bpf::Loader;
use crate::sys::root::HostRoot;
use crate::sys::ruleset::{Packet, Ruleset, Tracking};
use crate::why::drops::{Hook, NETFILTER, narrow_down, reason_of};
use crate::why::sighting::Sighting;

/// How long the pods' addresses and the tables are relied on.
const REFRESH: Duration = Duration::from_secs(2);
/// As for the overlay's drops, an event sums up this long a time.
const PERIOD: Duration = Duration::from_secs(1);
/// In one period. A port scan has more, and the rest count as lost.
const MAX_SUMS: usize = 256;
/// The most events of one batch whose chain is looked for.
const MAX_CHAINS: usize = 16;

pub struct DropEvents {
    root: HostRoot,
    node: Node,
    pods: BTreeMap<IpAddr, Option<ObjectName>>,
    read: Instant,
    programs: Option<Programs>,
    /// Of this period.
    sightings: Vec<Sighting>,
    period_began: Instant,
    lost: u64,
}

impl DropEvents {
    pub fn new(host_root: &Path) -> Result<Self> {
        let root = HostRoot::open(host_root)?;
        let node = Node::read(String::new(), &root)?;
        Ok(Self {
            pods: node.pod_addresses(),
            read: Instant::now(),
            programs: None,
            sightings: Vec::new(),
            period_began: Instant::now(),
            lost: 0,
            root,
            node,
        })
    }

    /// Begins to see the drops between this node's pods.
    pub fn watch_pods(&mut self, disabled_hooks: &[String]) -> Result<()> {
        let mut programs = Programs::load(&mut Loader::open(disabled_hooks)?)?;
        programs.watch_drops_between(self.pods.keys().copied())?;
        programs.attach_to("kfree_skb")?;
        self.programs = Some(programs);
        Ok(())
    }

    /// How many drops no event tells of.
    pub fn lost(&self) -> u64 {
        self.lost + self.programs.as_ref().map_or(0, Programs::lost)
    }

    /// Adds the drops between pods that are due, and gives each drop its names.
    pub fn complete(&mut self, events: &mut Vec<Event>) {
        self.refresh();
        events.extend(self.between_pods());
        let (mut rules, mut chains_left) = (None, MAX_CHAINS);
        for event in events {
            let What::Drop(dropped) = &mut event.what else {
                continue;
            };
            let name = |address| Some(self.pods.get(&address)?.as_ref()?.to_string());
            dropped.source_pod = dropped.source.and_then(name);
            dropped.destination_pod = dropped.destination.and_then(name);
            if dropped.reason == NETFILTER && chains_left > 0 {
                chains_left -= 1;
                let rules = rules.get_or_insert_with(|| Ruleset::read(|_| true, |_, _| {}).ok());
                dropped.chain = rules
                    .as_ref()
                    .and_then(|it| chain_of(dropped, it, &self.node.tables));
            }
        }
    }

    /// If the tables cannot be read now, the earlier ones stand.
    fn refresh(&mut self) {
        if self.read.elapsed() < REFRESH {
            return;
        }
        if let Ok(node) = Node::read(String::new(), &self.root) {
            (self.pods, self.node) = (node.pod_addresses(), node);
        }
        if let Some(programs) = &mut self.programs
            && let Err(error) = programs.watch_drops_between(self.pods.keys().copied())
        {
            tracing::error!("drops of new pods are not seen: {error:#}");
        }
        self.read = Instant::now();
    }

    fn between_pods(&mut self) -> Vec<Event> {
        if let Some(programs) = &mut self.programs {
            programs.fetch(&mut self.sightings);
        }
        if self.period_began.elapsed() < PERIOD {
            return Vec::new();
        }
        self.period_began = Instant::now();
        name_functions(&mut self.sightings);
        let mut sums = BTreeMap::new();
        for seen in std::mem::take(&mut self.sightings) {
            let Some(drop) = seen.drop().filter(|it| !it.is_of_a_sockets_copy()) else {
                continue;
            };
            let (packet, reason) = (seen.packet, reason_of(drop).unwrap_or("NOT_SPECIFIED"));
            let key = (
                reason.to_owned(),
                packet.protocol.number(),
                packet.source.ip(),
                packet.destination,
            );
            if sums.len() == MAX_SUMS && !sums.contains_key(&key) {
                self.lost += 1;
                continue;
            }
            let first = || DroppedPackets {
                reason: reason.into(),
                count: 0,
                packet: PacketKind::Local,
                direction: Direction::Tx,
                device: seen.device.map(|it| self.node.tables.name_of(it).into()),
                peer: None,
                vni: None,
                protocol: packet.protocol.to_string().to_lowercase(),
                source: Some(packet.source.ip()),
                destination: Some(packet.destination.ip()),
                source_port: Some(packet.source.port()),
                destination_port: Some(packet.destination.port()),
                source_pod: None,
                destination_pod: None,
                chain: None,
                length: packet.length.into(),
                headers: Vec::new(),
            };
            sums.entry(key).or_insert_with(first).count += 1;
        }
        let time = Timestamp::now();
        let event = |dropped| Event {
            time,
            what: What::Drop(dropped),
        };
        sums.into_values().map(event).collect()
    }
}

/// An event has neither the hook nor conntrack's state, so a chain is named only if it is the same for all.
fn chain_of(dropped: &DroppedPackets, rules: &Ruleset, tables: &Tables) -> Option<String> {
    let (source, destination) = (dropped.source?, dropped.destination?);
    let protocol = match dropped.protocol.as_str() {
        "tcp" => libc::IPPROTO_TCP,
        "udp" => libc::IPPROTO_UDP,
        _ => return None,
    };
    let is_ours = |address| tables.holder_of(address).is_some();
    let hooks: &[Hook] = match (is_ours(source), is_ours(destination)) {
        (true, _) => &[Hook::Output, Hook::Postrouting],
        (false, true) => &[Hook::Prerouting, Hook::Input],
        (false, false) => &[Hook::Prerouting, Hook::Forward, Hook::Postrouting],
    };
    let device = |address| {
        Some(
            tables
                .name_of(tables.host_route_to(address)?.device()?)
                .to_owned(),
        )
    };
    let mut suspects = Vec::new();
    for tracking in [Tracking::New, Tracking::Established] {
        let packet = Packet {
            input: device(source),
            output: device(destination),
            tracking,
            is_for_this_host: is_ours(destination),
            ..Packet::new(
                protocol as u8,
                SocketAddr::new(source, dropped.source_port?),
                SocketAddr::new(destination, dropped.destination_port?),
            )
        };
        suspects.extend(firewall::dropping_rules(rules, hooks, &packet).ok()?);
    }
    let mut chains = narrow_down(suspects, &[]).into_iter().map(|it| it.chain);
    let first = chains.next()?;
    chains.all(|it| it == first).then_some(first)
}
