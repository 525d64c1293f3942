//! One device that carries pods' packets to other nodes, its paths, and the evidence that concerns
//! all of them.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::path::Node;
use super::{
    Candidate, Departure, Entries, Forwarding, Path, PeerName, Reach, Routing, Survey, Transport,
    UnexpectedTraffic, Wipe,
};
use crate::base::clock::{Moment, Span};
use crate::base::net::{Ifindex, MacAddress, network_around};
use crate::base::tables::{Link, LinkKind, Route, Tables};
use crate::checks::routing::delivery::{
    Evidence, REPORTING_DELAY, Recovery, Streak, has_shared_loss_ended,
};

/// The most peers that are followed on one device.
pub const PEER_LIMIT: usize = 60_000;

#[derive(Clone, Debug)]
pub struct Overlay {
    pub index: Ifindex,
    pub link: Link,
    pub transport: Transport,
    pub addresses: Vec<IpNet>,
    /// The ranges that are routed to the device without a gateway.
    pub on_link: Vec<IpNet>,
    /// The bridge of this node's pods, if the pods' range contains the device's own address.
    pub pod_bridge: Option<String>,
    /// True if the device sends from a fixed address that this node no longer has.
    pub source_is_gone: bool,
    /// Set from when the kernel removed all of the device's routes until they are back.
    pub wipe: Option<Wipe>,
    /// True once the device has had peers, or a /32 or /128 address.
    pub is_confirmed: bool,
    /// Sorted by name.
    pub paths: Vec<Path>,
    pub peers_omitted: usize,
    by_mac: Vec<(MacAddress, usize)>,
    by_host: Vec<(IpAddr, usize)>,
    /// Filled only if the transport finds peers by range. `prefix_lengths` has the ranges' lengths.
    by_range: Vec<(IpNet, usize)>,
    prefix_lengths: BTreeSet<u8>,
    /// Since when the packet programs have seen what passes. They always see the drops.
    pub capturing_since: Option<Moment>,
    /// Signs of a fault that only a capture can find, such as a sender that no table holds.
    pub hints: Option<Streak>,
    /// The wider networks around every pod range that the overlay has ever had.
    pod_space: HashSet<IpNet>,

    pub settings: Sysctls,
    pub unexpected: UnexpectedTraffic,

    pub forwarding: Forwarding,
    /// `recovery` follows all round trips with any peer, and `full_size_recovery` only full-size
    /// probes.
    pub recovery: Recovery,
    pub full_size_recovery: Recovery,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sysctls {
    /// The name of the sysctl that turns forwarding off for the overlay, if any does.
    pub forwarding_off: Option<String>,
    /// Whether the kernel asks an agent for neighbors.
    pub solicits_agent: bool,
    /// The name of the sysctl that lets packets across the pods' bridge bypass netfilter, if any
    /// does.
    pub bridge_filter_off: Option<String>,
    /// Whether `arp_ignore` is set. Read only for Weave's bridge.
    pub ignores_arp_for_other_devices: bool,
    /// The device's address, if the kernel takes it for the broadcast address of the pods' bridge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_for_broadcast: Option<IpAddr>,
}

impl Overlay {
    /// A new tunnel is captured for a moment, so that what was wrong from the start shows.
    pub(super) fn with(index: Ifindex, link: &Link, transport: Transport, now: Moment) -> Self {
        Self {
            index,
            link: link.clone(),
            transport,
            addresses: Vec::new(),
            on_link: Vec::new(),
            pod_bridge: None,
            is_confirmed: false,
            source_is_gone: false,
            wipe: None,
            paths: Vec::new(),
            peers_omitted: 0,
            by_mac: Vec::new(),
            by_host: Vec::new(),
            by_range: Vec::new(),
            prefix_lengths: BTreeSet::new(),
            capturing_since: (!transport.lacks_own_device()).then_some(now),
            hints: None,
            pod_space: HashSet::new(),
            settings: Sysctls::default(),
            unexpected: UnexpectedTraffic::default(),
            forwarding: Forwarding::default(),
            recovery: Recovery::default(),
            full_size_recovery: Recovery::default(),
        }
    }

    pub(super) fn with_no_peers(&self, link: Link) -> Candidate {
        Candidate {
            index: self.index,
            link,
            transport: self.transport,
            survey: Survey::default(),
        }
    }

    /// Brings the overlay in line with the tables. Only unchanged paths keep their evidence.
    /// Returns whether the device now looks like the pod network's.
    pub(super) fn update(&mut self, tables: &Tables, candidate: Candidate, now: Moment) -> bool {
        let Candidate {
            link,
            transport,
            mut survey,
            ..
        } = candidate;
        let addresses = Vec::from_iter(
            tables
                .addresses_on(self.index)
                .filter(|_| transport != Transport::Direct),
        );
        let source_is_gone = (transport.source()).is_some_and(|it| tables.holder_of(it).is_none());
        let is_same = (self.link.up, self.link.mac, self.link.mtu) == (link.up, link.mac, link.mtu)
            && (self.transport, self.source_is_gone) == (transport, source_is_gone);
        self.follow_wipe(&survey.found);
        let departed = self.departed_peers(tables, &survey.found, now);
        (survey.found).extend(
            departed
                .iter()
                .map(|(name, entries)| (*name, (*entries, Vec::new()))),
        );
        let found = survey.found;

        self.peers_omitted = found.len().saturating_sub(PEER_LIMIT);
        // Old paths are popped from the front and new paths pushed to the back, to reuse the
        // allocation.
        let mut paths = VecDeque::from(std::mem::take(&mut self.paths));
        let mut old_ones = paths.len();
        paths.reserve_exact((found.len() - self.peers_omitted).saturating_sub(old_ones));
        for (name, (entries, ranges)) in found.into_iter().take(PEER_LIMIT) {
            let mut known = None;
            while old_ones > 0 && paths.front().is_some_and(|old| old.name <= name) {
                old_ones -= 1;
                known = paths.pop_front().filter(|old| old.name == name);
            }
            let mut path = known.unwrap_or_else(|| Path {
                name,
                entries,
                node: Node::default(),
                detour: None,
                takes_neighbor_probes: false,
                mtu: link.mtu,
                volumes: Default::default(),
                evidence: Evidence::new_at(now),
                departed: None,
            });
            path.departed = departed.contains_key(&name).then(|| {
                path.departed.unwrap_or(Departure {
                    last_needed: now,
                    was_in_use: path.evidence.pods.answered_since(now - REPORTING_DELAY),
                    inbound: None,
                })
            });
            if !ranges.is_empty() && ranges[..] != path.node.ranges[..] {
                let evidence = &mut path.evidence;
                (evidence.range, evidence.bounces, evidence.scan) = Default::default();
                evidence.note_change(now);
                path.node.ranges = SmallVec::from_slice(&ranges);
            }
            let entries = with_what_was_learned(tables, self.index, transport, &path, entries);
            if !is_same || path.entries != entries {
                path.evidence = Evidence::new_at(now);
            }
            (path.entries, path.node.mac, path.node.host) = (
                entries,
                entries.mac.or(path.node.mac),
                entries.host.or(path.node.host),
            );
            path.takes_neighbor_probes = transport.takes_neighbor_probes(&addresses, &path);
            paths.push_back(path);
        }
        paths.drain(..old_ones);
        self.paths = paths.into();
        self.wipe.take_if(|_| {
            self.paths
                .iter()
                .all(|it| it.entries.routing != Routing::Missing)
        });

        self.is_confirmed |= survey.is_confirmed;
        self.on_link = survey.on_link;
        (
            self.link,
            self.transport,
            self.source_is_gone,
            self.addresses,
        ) = (link, transport, source_is_gone, addresses);
        self.index_peers();
        self.is_confirmed || survey.is_likely
    }

    /// `own` are this host's addresses in its pod ranges. They are passed in because an uplink has
    /// no such address itself.
    pub(super) fn find_pod_bridge(&mut self, tables: &Tables, own: impl Iterator<Item = IpAddr>) {
        if self.transport.lacks_own_device() {
            self.addresses = own.map(IpNet::from).collect();
            self.pod_space
                .extend(self.addresses.iter().map(|it| wider_network(it.addr())));
        }
        self.pod_bridge = pod_bridge(tables, &self.addresses);
    }

    /// Sets each path's MTU to the smallest that the device, the pods' links and the routes allow.
    pub(super) fn find_path_mtus(&mut self, tables: &Tables, pod_mtu: Option<u32>) {
        let of_route = |address| {
            let mtu = tables.host_route_to(address).and_then(|it| it.mtu);
            mtu.map_or(u32::MAX, u32::from)
        };
        for path in &mut self.paths {
            let ranges = match path.node.ranges.is_empty() {
                true => &self.on_link[..],
                false => &path.node.ranges[..],
            };
            let to_pods = ranges.iter().map(|it| of_route(it.broadcast())).max();
            let mtu = [to_pods, pod_mtu]
                .into_iter()
                .flatten()
                .fold(self.link.mtu, u32::min);
            if path.mtu != mtu {
                let evidence = &mut path.evidence;
                (evidence.full_size, evidence.too_large, evidence.largest) = Default::default();
                path.mtu = mtu;
            }
        }
    }

    /// Call this after a change of this node that makes the peers' earlier answers worthless.
    pub fn forget_evidence(&mut self, now: Moment) {
        for path in self.paths.iter_mut().filter(|it| it.departed.is_none()) {
            path.evidence = Evidence::new_at(now);
        }
    }

    /// Records `address`, from which a probe was answered, as the peer's address in the pod
    /// network.
    pub fn learn_gateway(&mut self, tables: &Tables, name: PeerName, address: IpAddr) {
        let Some(at) = self
            .position(name)
            .filter(|&at| self.owner_of(tables, address) == Some(at))
        else {
            return;
        };
        let path = &mut self.paths[at];
        if path.entries.reach.learns_gateway() {
            path.entries.gateway = Some(address);
            path.entries =
                with_what_was_learned(tables, self.index, self.transport, path, path.entries);
        }
    }

    pub(super) fn index_peers(&mut self) {
        fn index<T: Ord>(peers: &[Path], key: impl Fn(&Path) -> Option<T>) -> Vec<(T, usize)> {
            let mut index: Vec<_> = peers
                .iter()
                .enumerate()
                .filter_map(|(at, path)| Some((key(path)?, at)))
                .collect();
            index.sort_unstable();
            index.shrink_to_fit();
            index
        }
        self.by_mac = index(&self.paths, |path| path.node.mac);
        self.by_host = index(&self.paths, |path| path.node.host);
        let numbered = self
            .paths
            .iter()
            .enumerate()
            .filter(|_| self.transport.finds_peers_by_range());
        self.by_range = numbered
            .flat_map(|(at, path)| path.node.ranges.iter().map(move |&it| (it, at)))
            .collect();
        self.by_range.sort_unstable();
        self.prefix_lengths = self
            .by_range
            .iter()
            .map(|(it, _)| it.prefix_len())
            .collect();
        let ranges = self
            .paths
            .iter()
            .flat_map(|path| &path.node.ranges)
            .chain(&self.addresses);
        if self.pod_space.len() > PEER_LIMIT {
            self.pod_space.clear();
        }
        self.pod_space
            .extend(ranges.map(|range| wider_network(range.addr())));
    }

    pub fn name(&self) -> &str {
        &self.link.name
    }

    /// The paths that have had any trouble or change within the window.
    pub fn needing_attention(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter(|it| it.evidence.needs_attention())
    }

    /// Forgets the failures that have paused for longer than `gap`, and a loss that all have got over.
    pub fn age_paths(&mut self, gap: Duration, now: Moment) {
        let has_ended =
            has_shared_loss_ended(|| self.needing_attention().map(|it| &it.evidence.loss), now);
        for evidence in self.paths.iter_mut().map(|it| &mut it.evidence) {
            if has_ended && evidence.loss.may_have_ended(now) {
                evidence.loss.forget_measurement();
            }
            evidence.age(gap, now);
        }
    }

    /// False where a plugin's own programs may carry the pods' packets, whatever the routes say.
    pub(super) fn is_routed_by_the_kernel(&self) -> bool {
        let has_programs = match self.transport {
            Transport::Mapped { .. } | Transport::Switch { .. } | Transport::Weave { .. } => true,
            Transport::Direct => {
                (self.paths.first()).is_none_or(|it| it.entries.reach == Reach::MappedAddress)
            }
            other => {
                other.is_flow_based() && !other.finds_peers_by_range() && self.paths.is_empty()
            }
        };
        self.is_confirmed && !has_programs
    }

    /// The range of `path` that is also this node's own pod range: it starts at our device's
    /// address.
    pub fn own_range_in(&self, path: &Path) -> Option<IpNet> {
        let is_ours = |address: &IpAddr| self.addresses.iter().any(|it| it.addr() == *address);
        let gateway = path.entries.gateway.filter(is_ours)?;
        (path.node.ranges.iter().copied()).find(|range| range.addr() == gateway)
    }

    /// Another peer of the same address family with the same MAC as `path`.
    pub fn clone_of(&self, path: &Path) -> Option<&Path> {
        let mac = path
            .entries
            .mac
            .filter(|_| !self.transport.is_flow_based())?;
        let mut same_mac = self.with_mac(mac).map(|at| &self.paths[at]);
        same_mac.find(|other| other.name != path.name && other.is_ipv6() == path.is_ipv6())
    }

    /// True while so many peers are silent that each can have only a few probes.
    pub fn has_mass_outage(&self) -> bool {
        const MANY: usize = 6;
        let mut losing = self
            .needing_attention()
            .filter(|it| it.evidence.probes.lost().is_some() && it.working().is_none());
        losing.nth(MANY).is_some()
    }

    pub fn position(&self, name: PeerName) -> Option<usize> {
        self.paths
            .binary_search_by_key(&name, |path| path.name)
            .ok()
    }

    pub fn peer(&self, name: PeerName) -> Option<&Path> {
        Some(&self.paths[self.position(name)?])
    }

    /// Positions in `paths`. A dual-stack device has two paths for each MAC.
    pub fn with_mac(&self, mac: MacAddress) -> impl Iterator<Item = usize> {
        matching(&self.by_mac, mac)
    }

    pub fn with_host(&self, host: IpAddr) -> impl Iterator<Item = usize> {
        matching(&self.by_host, host)
    }

    /// The position of the same node's path in the other address family.
    pub fn twin_of(&self, at: usize) -> Option<usize> {
        let is_ipv6 = |at: usize| self.paths[at].is_ipv6();
        // IPv4 gateways sort first.
        let is_dual_stack = is_ipv6(0) != is_ipv6(self.paths.len() - 1);
        let mac = self.paths[at].node.mac.filter(|_| is_dual_stack)?;
        self.with_mac(mac)
            .find(|&other| is_ipv6(other) != is_ipv6(at))
    }

    /// The position of the path that a packet for `address` takes.
    pub fn owner_of(&self, tables: &Tables, address: IpAddr) -> Option<usize> {
        if self.transport.finds_peers_by_range() {
            let around = self
                .prefix_lengths
                .iter()
                .rev()
                .filter_map(|&it| IpNet::new(address, it).ok());
            return around
                .flat_map(|it| matching(&self.by_range, it.trunc()))
                .next();
        }
        let hop = tables
            .routes
            .covering(address)
            .find(|route| route.device() == Some(self.index))?
            .hop()?;
        match (
            hop.tunnel.filter(|_| self.transport.is_flow_based()),
            hop.gateway,
        ) {
            (Some(key), _) => self.position(PeerName::Host(key.host)),
            (None, Some(gateway)) => self.position(PeerName::Gateway(gateway)),
            (None, None) => self
                .with_mac(tables.neighbor(self.index, address)?.mac)
                .next(),
        }
    }

    /// Whether an address lies near the known pod ranges, unlike a host's or an outside client's.
    pub fn is_like_a_pod(&self, address: IpAddr) -> bool {
        self.pod_space.contains(&wider_network(address))
    }

    /// Whether `range` holds the host of a peer, or lies near or around the pods.
    pub fn has_part_in(&self, range: IpNet) -> bool {
        let first = self
            .by_host
            .partition_point(|(it, _)| *it < range.network());
        let is_wide = range.prefix_len() < wider_network(range.addr()).prefix_len();
        (self.by_host.get(first)).is_some_and(|(host, _)| range.contains(host))
            || self.is_like_a_pod(range.addr())
            || (is_wide && self.pod_space.iter().any(|it| range.contains(it)))
    }

    /// True if entries are added on demand, so that a missing entry may just not have been needed
    /// yet.
    pub fn fills_tables_on_demand(&self, tables: &Tables) -> bool {
        self.transport.reports_misses() || self.settings.solicits_agent || tables.floods(self.index)
    }

    pub fn note_round_trip(&mut self, is_full_size: bool, now: Moment) {
        let several = |silence: fn(&Path) -> Option<Span>| {
            self.paths.iter().filter_map(silence).nth(1).is_some()
        };
        self.recovery
            .note_round_trip(now, || several(Path::silence));
        if is_full_size {
            self.full_size_recovery
                .note_round_trip(now, || several(|it| it.evidence.too_large.silence()));
        }
    }
}

/// Adds to `entries` what was learned from the peer's packets, and whether IP probes reach the
/// peer.
fn with_what_was_learned(
    tables: &Tables,
    index: Ifindex,
    transport: Transport,
    path: &Path,
    mut entries: Entries,
) -> Entries {
    if entries.reach.learns_gateway() {
        let is_its_own = |address: &IpAddr| path.node.ranges.iter().any(|it| it.contains(address));
        entries.gateway = path.entries.gateway.filter(is_its_own);
    }
    if entries.reach == Reach::MappedAddress && entries.host.is_none() {
        entries.host = path.node.host;
        entries.underlay = entries.host.map(|it| tables.underlay_to(it));
    }
    if entries.reach != Reach::Neighbor {
        let route = entries.gateway.and_then(|it| tables.host_route_to(it));
        entries.takes_ip_probes = entries.reach.is_host()
            || route.is_some_and(|it| transport.carries(index, &entries, &it));
    }
    entries
}

fn pod_bridge(tables: &Tables, addresses: &[IpNet]) -> Option<String> {
    let around_us = addresses
        .iter()
        .flat_map(|it| tables.routes.covering(it.addr()));
    let on_link = around_us
        .filter_map(Route::hop)
        .filter(|hop| hop.gateway.is_none());
    let mut links = on_link.filter_map(|hop| tables.links.get(&hop.device));
    let bridge = links.find(|link| link.kind == LinkKind::Bridge)?;
    Some(bridge.name.clone())
}

pub(super) fn wider_network(address: IpAddr) -> IpNet {
    network_around(address, 16, 32)
}

fn matching<T: Ord + Copy>(index: &[(T, usize)], key: T) -> impl Iterator<Item = usize> {
    let first = index.partition_point(|(other, _)| *other < key);
    index[first..]
        .iter()
        .take_while(move |(other, _)| *other == key)
        .map(|&(_, at)| at)
}
