//! One routed overlay: a VXLAN device, its peers, and the evidence that concerns all of them.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use super::oddities::Oddities;
use super::peer::{Peer, PeerName, Routing};
use super::streak::{Pulse, Streak};
use super::tables::{Link, Tables, Vxlan};
use super::topology::Survey;
use crate::clock::{Moment, Span};
use crate::net::{Ifindex, MacAddress, network_around};

/// The most peers that are followed on one device.
pub const PEER_LIMIT: usize = 60_000;

#[derive(Clone, Debug)]
pub struct Overlay {
    pub index: Ifindex,
    pub link: Link,
    pub vxlan: Vxlan,
    pub addresses: Vec<IpNet>,
    /// The ranges that it reaches without a gateway.
    pub on_link: Vec<IpNet>,
    /// The bridge of this node's pods, where their range holds the device's own address.
    pub pod_bridge: Option<String>,
    /// Whether its fixed source address is no longer one of ours.
    pub source_is_gone: bool,
    /// Whether it has lost its routes with its link or its address, and has had none since.
    pub flushed: bool,
    /// Whether more than its FDB has ever shown it to be a network plugin's.
    pub is_vouched_for: bool,
    /// In the order of their names.
    pub peers: Vec<Peer>,
    pub peers_omitted: usize,
    by_mac: Vec<(MacAddress, usize)>,
    by_host: Vec<(IpAddr, usize)>,
    /// The wide networks around the pod ranges that it has or once had.
    pod_space: HashSet<IpNet>,

    pub settings: Sysctls,
    pub oddities: Oddities,

    pub unforwarded: Unforwarded,
    /// Of round trips with any peer, and of those at full size.
    pub pulse: Pulse,
    pub full_size_pulse: Pulse,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sysctls {
    /// The name of the one that keeps its packets from being forwarded.
    pub forwarding_off: Option<String>,
    /// Whether the kernel asks an agent for neighbors.
    pub solicits_agent: bool,
}

/// What netfilter dropped between pods and peers since a packet was last forwarded.
#[derive(Clone, Debug, Default)]
pub struct Unforwarded {
    pub inbound: Option<Streak>,
    pub outbound: Option<Streak>,
    /// Only the first few.
    pub peers: BTreeSet<PeerName>,
}

impl Overlay {
    pub fn new(index: Ifindex, link: &Link, vxlan: Vxlan) -> Self {
        Self {
            index,
            link: link.clone(),
            vxlan,
            addresses: Vec::new(),
            on_link: Vec::new(),
            pod_bridge: None,
            is_vouched_for: false,
            source_is_gone: false,
            flushed: false,
            peers: Vec::new(),
            peers_omitted: 0,
            by_mac: Vec::new(),
            by_host: Vec::new(),
            pod_space: HashSet::new(),
            settings: Sysctls::default(),
            oddities: Oddities::default(),
            unforwarded: Unforwarded::default(),
            pulse: Pulse::default(),
            full_size_pulse: Pulse::default(),
        }
    }

    /// Brings it in line with the tables. Evidence is kept only for paths that have not changed.
    /// Returns whether the device looks like a routed overlay now.
    pub fn refresh(&mut self, tables: &Tables, link: &Link, vxlan: Vxlan, now: Moment) -> bool {
        let addresses: Vec<_> = tables.addresses_on(self.index).collect();
        let source_is_gone = vxlan
            .source
            .is_some_and(|source| tables.holder_of(source).is_none());
        let is_same = (
            self.link.up,
            self.link.mac,
            self.link.mtu,
            self.vxlan,
            self.source_is_gone,
        ) == (link.up, link.mac, link.mtu, vxlan, source_is_gone);
        let survey = Survey::new(tables, self.index, vxlan, &addresses);
        let mut found = survey.peers();

        self.flushed &= !found
            .values()
            .any(|(entries, _)| entries.routing == Routing::Tunnel);
        for peer in self.peers.iter().filter(|_| self.flushed) {
            if let (PeerName::Gateway(gateway), Some(mac)) = (peer.name, peer.mac)
                && let Some(entries) = survey.stranded(gateway, mac)
            {
                found.entry(peer.name).or_insert((entries, Vec::new()));
            }
        }

        let unproven = || Evidence {
            changed: Some(now),
            ..Evidence::default()
        };
        self.peers_omitted = found.len().saturating_sub(PEER_LIMIT);
        let mut before = std::mem::take(&mut self.peers).into_iter().peekable();
        self.peers.reserve_exact(found.len() - self.peers_omitted);
        for (name, (entries, ranges)) in found.into_iter().take(PEER_LIMIT) {
            while before.next_if(|old| old.name < name).is_some() {}
            let mut peer = before
                .next_if(|old| old.name == name)
                .unwrap_or_else(|| Peer {
                    name,
                    entries,
                    ranges: Vec::new(),
                    mac: None,
                    host: None,
                    takes_neighbor_probes: false,
                    sent: Default::default(),
                    received: Default::default(),
                    evidence: Box::new(unproven()),
                });
            if !is_same || peer.entries != entries {
                *peer.evidence = unproven();
            }
            if !ranges.is_empty() {
                peer.ranges = ranges;
            }
            (peer.entries, peer.mac, peer.host) = (
                entries,
                entries.mac.or(peer.mac),
                entries.host.or(peer.host),
            );
            peer.takes_neighbor_probes = takes_neighbor_probes(vxlan, &addresses, &peer);
            self.peers.push(peer);
        }

        self.is_vouched_for |= !self.peers.is_empty() || survey.has_lone_address();
        let is_overlay = self.is_vouched_for || survey.has_fdb();
        (self.on_link, self.pod_bridge) = (survey.on_link_ranges(), survey.pod_bridge());
        (self.link, self.vxlan, self.source_is_gone, self.addresses) =
            (link.clone(), vxlan, source_is_gone, addresses);
        self.index_peers();
        is_overlay
    }

    pub(super) fn index_peers(&mut self) {
        fn index<T: Ord>(peers: &[Peer], key: impl Fn(&Peer) -> Option<T>) -> Vec<(T, usize)> {
            let mut index: Vec<_> = peers
                .iter()
                .enumerate()
                .filter_map(|(at, peer)| Some((key(peer)?, at)))
                .collect();
            index.sort_unstable();
            index
        }
        self.by_mac = index(&self.peers, |peer| peer.mac);
        self.by_host = index(&self.peers, |peer| peer.host);
        let ranges = self
            .peers
            .iter()
            .flat_map(|peer| &peer.ranges)
            .chain(&self.addresses);
        if self.pod_space.len() > PEER_LIMIT {
            self.pod_space.clear();
        }
        self.pod_space
            .extend(ranges.map(|range| surroundings(range.addr())));
    }

    pub fn name(&self) -> &str {
        &self.link.name
    }

    pub fn position(&self, name: PeerName) -> Option<usize> {
        self.peers
            .binary_search_by_key(&name, |peer| peer.name)
            .ok()
    }

    pub fn peer(&self, name: PeerName) -> Option<&Peer> {
        Some(&self.peers[self.position(name)?])
    }

    /// Positions in `peers`. A dual-stack device has two peers for each MAC.
    pub fn with_mac(&self, mac: MacAddress) -> impl Iterator<Item = usize> {
        matching(&self.by_mac, mac)
    }

    pub fn with_host(&self, host: IpAddr) -> impl Iterator<Item = usize> {
        matching(&self.by_host, host)
    }

    /// The peer that a packet for `address` is sent to.
    pub fn owner_of(&self, tables: &Tables, address: IpAddr) -> Option<usize> {
        let hop = tables
            .routes
            .covering(address)
            .find(|route| route.device() == Some(self.index))?
            .hop()?;
        match (hop.tunnel.filter(|_| self.vxlan.flow_based), hop.gateway) {
            (Some(key), _) => self.position(PeerName::Host(key.host)),
            (None, Some(gateway)) => self.position(PeerName::Gateway(gateway)),
            (None, None) => self
                .with_mac(tables.neighbor(self.index, address)?.mac)
                .next(),
        }
    }

    /// Whether an address lies near the known pod ranges, unlike a host's or an outside client's.
    pub fn is_like_a_pod(&self, address: IpAddr) -> bool {
        self.pod_space.contains(&surroundings(address))
    }

    /// Whether an entry that is absent may just not have been needed yet.
    pub fn fills_tables_on_demand(&self, tables: &Tables) -> bool {
        self.vxlan.reports_misses || self.settings.solicits_agent || tables.floods(self.index)
    }

    pub(super) fn note_round_trip(&mut self, is_full_size: bool, now: Moment) {
        let several = |silence: fn(&Peer) -> Option<Span>| {
            self.peers.iter().filter_map(silence).nth(1).is_some()
        };
        self.pulse.beat(now, || several(Peer::silence));
        if is_full_size {
            self.full_size_pulse
                .beat(now, || several(Peer::size_silence));
        }
    }

    /// The bytes around an inner packet: its Ethernet header, and VXLAN, UDP and IP.
    pub fn overhead(host: IpAddr) -> u32 {
        14 + 8 + 8 + if host.is_ipv4() { 20 } else { 40 }
    }
}

fn takes_neighbor_probes(vxlan: Vxlan, addresses: &[IpNet], peer: &Peer) -> bool {
    let target = match peer.name {
        PeerName::Mac(_) => peer.entries.host,
        PeerName::Gateway(_) | PeerName::Host(_) => peer.entries.gateway,
    };
    match target {
        _ if vxlan.proxy => false,
        Some(IpAddr::V4(_)) => true,
        // The answer is routed, so it needs a source address, and finds no tunnel key.
        Some(IpAddr::V6(_)) => {
            !vxlan.flow_based && addresses.iter().any(|address| address.addr().is_ipv6())
        }
        None => false,
    }
}

fn surroundings(address: IpAddr) -> IpNet {
    network_around(address, 16, 32)
}

fn matching<T: Ord + Copy>(index: &[(T, usize)], key: T) -> impl Iterator<Item = usize> {
    let first = index.partition_point(|(other, _)| *other < key);
    index[first..]
        .iter()
        .take_while(move |(other, _)| *other == key)
        .map(|&(_, at)| at)
}
