//! Peers that no table holds any more. Either the node left the cluster, or its entries were lost.
//! Such a peer is remembered for as long as anything suggests the second.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use ipnet::IpNet;

use super::{Entries, Found, Overlay, Path, PeerName, Reach, Routing, Transport};
use crate::base::clock::{Moment, Span};
use crate::base::tables::{Route, Tables};
use crate::checks::routing::delivery::{Streak, WINDOW};

/// How long a peer is remembered after the last sign that it is needed.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub last_needed: Moment,
    /// Whether pods got answers from the peer until its entry went.
    pub was_in_use: bool,
    /// The packets that its pods have sent to ours since.
    pub inbound: Option<Streak>,
}

/// How the kernel removed all of an overlay's routes at once. No node's removal explains that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wipe {
    /// The device went down, or lost its address.
    Flushed,
    DeviceDeleted,
}

impl Overlay {
    /// Ends a wipe once the agent is writing the routes again. In a network that was made anew, all
    /// peers may have new addresses.
    pub(super) fn follow_wipe(&mut self, found: &Found) {
        let routed = || {
            found
                .iter()
                .filter(|(_, (it, _))| it.routing != Routing::Missing)
        };
        let is_back = |name| {
            self.peer(name)
                .is_some_and(|it| it.entries.routing == Routing::Missing)
        };
        if 2 * routed().count() >= self.paths.len() || routed().any(|(name, _)| is_back(*name)) {
            self.wipe = None;
        }
    }

    /// The known paths that are missing from `found`, and whose pods have no other route. Where a
    /// peer has several entries, a removal takes them all and a fault leaves some.
    pub(super) fn departed_peers(
        &self,
        tables: &Tables,
        found: &Found,
        now: Moment,
    ) -> BTreeMap<PeerName, Entries> {
        let is_listed = |it: &Path| {
            it.entries.reach == Reach::LikelyAddress
                || (it.entries.reach == Reach::MappedAddress && self.transport.lacks_own_device())
        };
        let mut gone = Vec::from_iter(self.paths.iter().filter(|it| {
            (self.transport.has_one_entry_for_a_peer() || self.wipe.is_some())
                && !found.contains_key(&it.name)
                && !is_listed(it)
                && !it.is_forgotten(now)
        }));
        if gone.is_empty() {
            return BTreeMap::new();
        }
        let in_use = HashSet::<_>::from_iter(found.values().flat_map(|(_, ranges)| ranges));
        let is_served = |range: &IpNet| in_use.contains(range) || self.is_rerouted(tables, *range);
        gone.retain(|it| {
            it.entries.routing != Routing::Direct
                && (it.node.ranges.is_empty() || !it.node.ranges.iter().all(is_served))
        });
        let unrouted = |it: &Path| Entries {
            routing: Routing::Missing,
            mac: None,
            ..it.entries
        };
        gone.into_iter().map(|it| (it.name, unrouted(it))).collect()
    }

    fn is_rerouted(&self, tables: &Tables, range: IpNet) -> bool {
        let is_its_own = |it: &Route| it.hop().is_some() && range.contains(&it.to);
        // A removed WireGuard peer leaves the route to the device behind, which is now a dead end.
        let is_dead_end = matches!(self.transport, Transport::WireGuard { .. })
            && (tables.host_route_to(range.addr()))
                .is_some_and(|it| it.device() == Some(self.index));
        !is_dead_end && tables.routes.covering(range.addr()).any(is_its_own)
    }

    /// The paths whose packets take this device, or would if they had their routes.
    pub fn tunnelled(&self) -> impl Iterator<Item = &Path> + Clone {
        self.paths
            .iter()
            .filter(|it| it.entries.routing != Routing::Direct)
    }

    /// For a deleted device: whether its peers' pods are routed again, through any other.
    pub fn is_replaced(&self, tables: &Tables) -> bool {
        let mut ranges = self
            .tunnelled()
            .filter_map(|it| it.node.ranges.first())
            .peekable();
        ranges.peek().is_some()
            && ranges
                .take(3)
                .all(|it| tables.own_route_to(&self.addresses, it.addr()).is_some())
    }

    /// True if several peers disappeared together and no peer is left.
    pub fn has_lost_every_peer(&self) -> bool {
        let mut times = self
            .paths
            .iter()
            .map(|it| it.departed.and(it.evidence.changed));
        let Some(Some(first)) = times.next() else {
            return false;
        };
        let is_close = |at: Moment| at.since(first).max(first.since(at)) <= Duration::from_secs(5);
        self.paths.len() >= 2 && times.all(|it| it.is_some_and(is_close))
    }

    /// Returns whether a departed peer has expired, so that the peers must be derived again.
    pub fn age_departed(&mut self, tables: &Tables, now: Moment) -> bool {
        let are_all_missed = self.has_lost_every_peer();
        let mut has_expired = false;
        for path in self.paths.iter_mut().filter(|it| it.departed.is_some()) {
            let device = path.entries.device.and_then(|it| tables.links.get(&it));
            let is_needed = (path.evidence.host.answers()
                && (are_all_missed || path.calls().is_some()))
                || (self.wipe.is_some() && !path.host_is_silent())
                || device.is_some_and(|it| !it.up)
                || !self.link.up;
            if let Some(departure) = &mut path.departed {
                departure.inbound.take_if(|it| it.has_paused(WINDOW, now));
                departure.last_needed = if is_needed {
                    now
                } else {
                    departure.last_needed
                };
            }
            has_expired |= path.is_forgotten(now);
        }
        has_expired
    }
}

impl Path {
    fn is_forgotten(&self, now: Moment) -> bool {
        self.departed
            .is_some_and(|it| now.since(it.last_needed) > MEMORY)
    }

    /// Repeated packets from the departed peer's pods, which show that it still has pods.
    pub fn inbound_pod_packets(&self) -> Option<Streak> {
        self.departed?.inbound.filter(|it| it.count >= 3)
    }

    /// How long pods on either node have tried in vain to reach the other.
    pub fn calls(&self) -> Option<Span> {
        let inbound = self.inbound_pod_packets().map(|it| it.span);
        let inbound = inbound.filter(|it| self.evidence.pods.answered < Some(it.first));
        (inbound.into_iter().chain(self.evidence.pods.silence())).max_by_key(|it| it.length())
    }
}
