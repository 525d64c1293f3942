//! Peers whose only table entry has disappeared. Either the node left the cluster, or the entry was
//! lost. Such a peer is remembered for as long as anything suggests a lost entry.

use std::collections::HashSet;
use std::time::Duration;

use ipnet::IpNet;

use super::{Entries, Found, Overlay, Path, PeerName, Reach, Routing, Transport};
use crate::base::clock::Moment;
use crate::base::tables::{Route, Tables};
use crate::checks::routing::delivery::Streak;

/// How long a peer is remembered after its only entry went, or after pods last tried to reach it.
const MEMORY: Duration = Duration::from_secs(600);

impl Overlay {
    /// The known paths that are missing from `found`, and whose pods have no other route. They are
    /// returned without ranges, which marks them as departed.
    pub(super) fn departed_peers(
        &self,
        tables: &Tables,
        found: &Found,
        now: Moment,
    ) -> Vec<(PeerName, (Entries, Vec<IpNet>))> {
        let is_listed = |it: &Path| {
            it.entries.reach == Reach::LikelyAddress
                || (it.entries.reach == Reach::MappedAddress
                    && self.transport.is_captured_on_demand())
        };
        let mut gone = Vec::from_iter(self.paths.iter().filter(|it| {
            self.transport.has_one_entry_for_a_peer()
                && !found.contains_key(&it.name)
                && !is_listed(it)
                && !it.is_forgotten(now)
        }));
        if gone.is_empty() {
            return Vec::new();
        }
        let in_use = HashSet::<_>::from_iter(found.values().flat_map(|(_, ranges)| ranges));
        let is_rerouted = |range: &IpNet| {
            let is_its_own = |it: &Route| it.hop().is_some() && range.contains(&it.to);
            // A removed WireGuard peer leaves the route to the device behind, which is now a dead
            // end.
            let leads_here = || {
                (tables.host_route_to(range.addr()))
                    .is_some_and(|it| it.device() == Some(self.index))
            };
            let is_dead_end = matches!(self.transport, Transport::WireGuard { .. }) && leads_here();
            in_use.contains(range)
                || (!is_dead_end && tables.routes.covering(range.addr()).any(is_its_own))
        };
        gone.retain(|it| {
            it.entries.routing != Routing::Direct && !it.node.ranges.iter().all(is_rerouted)
        });
        let unrouted = |it: &Path| Entries {
            routing: Routing::Missing,
            ..it.entries
        };
        gone.into_iter()
            .map(|it| (it.name, (unrouted(it), Vec::new())))
            .collect()
    }

    /// True if several peers disappeared together and no peer is left. Removing a node does not
    /// explain that.
    pub fn has_lost_every_peer(&self) -> bool {
        let mut times = self
            .paths
            .iter()
            .map(|it| it.evidence.changed.filter(|_| it.departed.is_some()));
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
            if path.evidence.host.probes.answers()
                && (are_all_missed || path.unanswered_pod_syns().is_some())
            {
                path.departed = Some(now);
            }
            let device = path.entries.device.and_then(|it| tables.links.get(&it));
            if device.is_some_and(|it| !it.up) || !self.link.up {
                path.departed = Some(now);
            }
            has_expired |= path.is_forgotten(now);
        }
        has_expired
    }
}

impl Path {
    fn is_forgotten(&self, now: Moment) -> bool {
        self.departed.is_some_and(|it| now.since(it) > MEMORY)
    }

    /// Repeated packets from the departed peer's pods, which show that it still has pods.
    pub fn inbound_pod_packets(&self) -> Option<Streak> {
        self.evidence
            .range
            .inbound_attempts
            .filter(|it| it.count >= 3)
    }

    /// Repeated attempts by pods on either node to connect to the other node, none of which
    /// succeeded.
    pub fn unanswered_pod_syns(&self) -> Option<Streak> {
        let attempts = [self.evidence.tcp.syns, self.evidence.range.inbound_attempts]
            .into_iter()
            .flatten();
        let unanswered = attempts
            .filter(|it| it.count >= 3 && self.evidence.tcp.round_trip < Some(it.span.first));
        unanswered.max_by_key(|it| it.span.length())
    }
}
