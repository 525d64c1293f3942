//! Packets and lookups on an overlay that do not fit its tables.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Overlay, Transport};
use crate::base::clock::{Moment, Span};
use crate::base::net::{MacAddress, block_around, is_routable};
use crate::base::tables::{Route, Tables};
use crate::checks::routing::delivery::Streak;

/// The most entries of each kind. Further entries are ignored.
const LIMIT: usize = 256;
/// A sender with no route back is remembered for this long, which covers TCP's first
/// retransmissions.
const RETRY: Duration = Duration::from_secs(9);
/// A sender that has kept trying for the hold is remembered for this long, which covers TCP's later
/// retransmissions.
const LATE_RETRY: Duration = Duration::from_secs(70);
/// A neighbor lookup takes up to six seconds to fail.
const MISS_MEMORY: Duration = Duration::from_secs(12);

/// One inner packet that came out of the tunnel, as a sample of its sender's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    pub source_mac: MacAddress,
    pub destination_mac: MacAddress,
    pub source: IpAddr,
    pub destination: IpAddr,
    /// The source address of the outer packet.
    pub host: Option<IpAddr>,
}

/// How an arriving packet disagrees with the tables. A `usize` is a position in `Overlay::paths`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The destination address is ours, but the destination MAC is not.
    Misaddressed,
    /// The source address is routed to another node than the sender.
    RoutedElsewhere { owner: usize, range: IpNet },
    /// No route leads back to the source address.
    Unrouted,
    /// The host and the source address are a peer's, but the source MAC is not.
    OtherMac(usize),
    /// The source MAC is a peer's, but the host is not.
    OtherHost(usize),
}

#[derive(Clone, Debug, Default)]
pub struct UnexpectedTraffic {
    /// By source MAC and source block. Each assessment compares these with the tables again, so a
    /// repair clears them at once.
    pub arrivals: BTreeMap<(MacAddress, IpNet), (Arrival, Streak)>,
    /// Inner packets that the reverse-path filter dropped: the source address, and the sender's MAC
    /// if known.
    pub reverse_path: BTreeMap<IpNet, (IpAddr, Option<MacAddress>, Streak)>,
    /// Neighbors that the kernel is trying to resolve, and how often each lookup has failed.
    pub unresolved: BTreeMap<IpAddr, Streak>,
}

impl UnexpectedTraffic {
    pub fn reverse_path_dropped(
        &mut self,
        source: IpAddr,
        sender: Option<MacAddress>,
        count: u64,
        now: Moment,
    ) {
        let (span, has_room) = (Span::at(now), self.reverse_path.len() < LIMIT);
        match self.reverse_path.get_mut(&block_around(source)) {
            Some((.., streak)) => streak.add(span, count),
            None if has_room => drop(self.reverse_path.insert(
                block_around(source),
                (source, sender, Streak { span, count }),
            )),
            None => {}
        }
    }

    pub fn missed(&mut self, address: IpAddr, failures: u64, now: Moment) {
        let span = Span::at(now);
        if is_routable(address)
            && (self.unresolved.len() < LIMIT || self.unresolved.contains_key(&address))
        {
            self.unresolved
                .entry(address)
                .or_insert(Streak { span, count: 0 })
                .add(span, failures);
        }
    }
}

impl Overlay {
    pub fn arrived(&mut self, tables: &Tables, arrival: Arrival, now: Moment) {
        self.learn_host(tables, &arrival);
        self.note_remote_pod(tables, &arrival, now);
        let (key, span) = (
            (arrival.source_mac, block_around(arrival.source)),
            Span::at(now),
        );
        if self.mismatch(tables, &arrival).is_none() {
            return self.clear_mismatch(&arrival);
        }
        let arrivals = &mut self.unexpected.arrivals;
        if arrivals.len() < LIMIT || arrivals.contains_key(&key) {
            let (latest, streak) = arrivals
                .entry(key)
                .or_insert((arrival, Streak { span, count: 0 }));
            *latest = arrival;
            streak.add(span, 1);
        }
    }

    fn note_remote_pod(&mut self, tables: &Tables, arrival: &Arrival, now: Moment) {
        let owner = self
            .owner_of(tables, arrival.source)
            .filter(|_| self.transport.finds_peers_by_range());
        let Some(path) = owner.map(|at| &mut self.paths[at]) else {
            return;
        };
        path.note_live_address(arrival.source);
        // A packet for one of this host's own addresses is a probe, and not from a pod.
        if let Some(departure) = &mut path.departed
            && tables.holder_of(arrival.destination).is_none()
        {
            Streak::extend(&mut departure.inbound, Span::at(now), 1);
        }
    }

    /// A matching packet clears earlier mismatches.
    fn clear_mismatch(&mut self, good: &Arrival) {
        let mut arrivals = std::mem::take(&mut self.unexpected.arrivals);
        arrivals.retain(|_, (earlier, _)| {
            let is_readdressed = earlier.source_mac == good.source_mac
                && earlier.destination_mac != good.destination_mac;
            // A node with ranges of its own may relay another node's packets, as for a Service.
            let is_relayed = earlier.source == good.source
                && earlier.source_mac != good.source_mac
                && self
                    .with_mac(earlier.source_mac)
                    .any(|at| self.paths[at].is_programmed());
            !(is_readdressed || is_relayed)
        });
        self.unexpected.arrivals = arrivals;
    }

    /// If a neighbor or FDB entry is missing, the peer's own packets still reveal its host address.
    fn learn_host(&mut self, tables: &Tables, arrival: &Arrival) {
        let Some(owner) = self.owner_of(tables, arrival.source) else {
            return;
        };
        let path = &mut self.paths[owner];
        if path.node.host.is_none()
            && arrival.host.is_some_and(|host| host != arrival.source)
            && path.node.mac.is_none_or(|mac| mac == arrival.source_mac)
        {
            path.node.host = arrival.host;
            if self.transport.finds_peers_by_range() {
                path.entries.host = arrival.host;
                path.entries.underlay = arrival.host.map(|it| tables.underlay_to(it));
            } else {
                path.node.mac = Some(arrival.source_mac);
            }
            self.index_peers();
        }
    }

    pub fn mismatch(&self, tables: &Tables, arrival: &Arrival) -> Option<Mismatch> {
        let Arrival {
            source_mac,
            destination_mac,
            source,
            destination,
            host,
        } = *arrival;
        if !is_routable(source) || !is_routable(destination) {
            return None;
        }
        if self.transport.is_flow_based() {
            // MACs mean nothing on a flow-based device. If no route names any peer, BPF programs
            // may do the routing.
            let is_for_pods =
                self.is_like_a_pod(source) && self.is_for_our_pods(tables, destination);
            let is_unrouted =
                is_for_pods && host != Some(source) && self.has_no_way_to(tables, source);
            let has_peers =
                !self.paths.is_empty() || matches!(self.transport, Transport::Ipip { .. });
            let is_remembered =
                self.transport.finds_peers_by_range() && self.owner_of(tables, source).is_some();
            return (is_unrouted && has_peers && !is_remembered).then_some(Mismatch::Unrouted);
        }
        let sender = self.with_mac(source_mac).next();
        if self.link.mac != Some(destination_mac) {
            let is_known =
                sender.is_some() || host.is_some_and(|host| self.with_host(host).next().is_some());
            let is_another_device = || {
                tables
                    .links
                    .values()
                    .any(|link| link.mac == Some(destination_mac))
            };
            // A peer may still hold the entries of a node that had our address before us.
            return (is_known && self.leads_here(tables, destination) && !is_another_device())
                .then_some(Mismatch::Misaddressed);
        }

        // A packet from the host's own address says nothing about pod ranges, and its answer
        // rightly bypasses the tunnel.
        if host == Some(source) {
            return None;
        }
        if let Some(at) = self.owner_of(tables, source) {
            let (entries, ranges) = (self.paths[at].entries, &self.paths[at].node.ranges);
            let differs = host.zip(entries.host).map(|(from, to)| from != to);
            return match (entries.mac? == source_mac, differs?) {
                (true, false) => None,
                (true, true) => Some(Mismatch::OtherHost(at)),
                (false, false) => Some(Mismatch::OtherMac(at)),
                (false, true) => {
                    let range = ranges
                        .iter()
                        .filter(|range| range.contains(&source))
                        .max_by_key(|range| range.prefix_len())?;
                    Some(Mismatch::RoutedElsewhere {
                        owner: at,
                        range: *range,
                    })
                }
            };
        }

        // Outside clients are rightly answered by the default route.
        let needs_a_route = match sender {
            Some(_) => self.is_like_a_pod(source),
            None => self.is_for_our_pods(tables, destination),
        };
        (needs_a_route && self.has_no_way_to(tables, source)).then_some(Mismatch::Unrouted)
    }

    fn has_no_way_to(&self, tables: &Tables, address: IpAddr) -> bool {
        let takes_the_tunnel = |route: &Route| route.device() == Some(self.index);
        tables.own_route_to(&self.addresses, address).is_none()
            && !tables.routes.covering(address).any(takes_the_tunnel)
            && !self.leads_here(tables, address)
    }

    /// A packet for our device's own address does not count: it is a probe, as from a removed node.
    fn is_for_our_pods(&self, tables: &Tables, destination: IpAddr) -> bool {
        tables.holder_of(destination) != Some(self.index) && self.leads_here(tables, destination)
    }

    /// Whether an address belongs to this host or to one of its pods.
    fn leads_here(&self, tables: &Tables, address: IpAddr) -> bool {
        let is_local_pod = || {
            let hop = tables
                .routes
                .lookup(address)
                .filter(|route| route.to.prefix_len() > 0)
                .and_then(|route| route.hop());
            hop.is_some_and(|hop| {
                hop.gateway.is_none()
                    && hop.device != self.index
                    && Some(hop.device) != self.transport.uplink()
            })
        };
        tables.holder_of(address).is_some() || is_local_pod()
    }

    /// Forgets what has paused for longer than `gap`, or has been repaired.
    pub fn age_unexpected(&mut self, tables: &Tables, hold: Duration, gap: Duration, now: Moment) {
        let mut arrivals = std::mem::take(&mut self.unexpected.arrivals);
        arrivals.retain(
            |_, (arrival, streak)| match self.mismatch(tables, arrival) {
                None => false,
                Some(Mismatch::Unrouted) => !streak.has_paused(
                    if streak.span.length() < hold {
                        RETRY
                    } else {
                        LATE_RETRY
                    },
                    now,
                ),
                // The other mismatches may be repaired on the sender. The only sign of such a
                // repair is that the packets stop.
                Some(_) => !streak.has_paused(gap, now),
            },
        );
        let UnexpectedTraffic {
            reverse_path,
            unresolved,
            ..
        } = &mut self.unexpected;
        reverse_path.retain(|_, (.., streak)| !streak.has_paused(gap, now));
        unresolved.retain(|&address, streak| {
            tables.neighbor(self.index, address).is_none()
                && !streak.has_paused(gap.max(MISS_MEMORY), now)
        });
        self.unexpected.arrivals = arrivals;
    }
}
