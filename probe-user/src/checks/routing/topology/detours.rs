//! Routes and rules that take pods' packets for a peer away from its tunnel.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{LocalPods, Overlay, Path, Routing, Transport};
use crate::base::clock::Moment;
use crate::base::tables::{Action, Decision, Query, Route, Rule, Tables};

/// Policy rules may route each pod differently. At most this many kinds of pod are checked.
const MAX_SENDERS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Detour {
    /// The diverted addresses: one of the peer's ranges, or part of a range.
    pub part: IpNet,
    pub by: Decision,
    /// True if a probe for the peer's tunnel address takes the detour too, and so can test it.
    pub takes_probes: bool,
    /// True if the route looks like a network plugin's: it sends the peer's exact range, or one
    /// borrowed address, straight to a peer's host or into another tunnel.
    pub looks_intended: bool,
}

impl Overlay {
    pub fn find_detours(&mut self, tables: &Tables, pods: &LocalPods, now: Moment) {
        if self.transport.finds_peers_by_range() && !self.is_routed_by_the_kernel() {
            return;
        }
        let senders = [false, true].map(|ipv6| self.senders(tables, pods, ipv6));
        let mut found = BTreeMap::<_, Detour>::new();
        for (at, part) in self.parts_to_check(tables) {
            for &(from, entrance) in &senders[usize::from(part.addr().is_ipv6())] {
                let detour = self.detour(tables, &self.paths[at], part, from, entrance);
                if found
                    .get(&at)
                    .is_none_or(|it| it.looks_intended && !it.takes_probes)
                {
                    found.extend(detour.map(|it| (at, it)));
                }
            }
        }
        for (at, path) in self.paths.iter_mut().enumerate() {
            let detour = found.remove(&at).map(Box::new);
            if path.detour != detour {
                (path.detour, path.evidence.detour) = (detour, Default::default());
                // What was lost until now took another way.
                path.evidence.range.forget_losses();
                path.evidence.note_change(now);
            }
        }
    }

    /// The source address and ingress device of one pod of each kind that the policy rules tell
    /// apart.
    fn senders<'a>(
        &self,
        tables: &'a Tables,
        pods: &LocalPods,
        ipv6: bool,
    ) -> Vec<(Option<IpAddr>, &'a str)> {
        let of_family = pods
            .iter()
            .filter(|it| self.is_like_a_pod(it.address) && it.address.is_ipv6() == ipv6);
        let rules = tables.rules(ipv6).iter();
        let by_sender =
            Vec::from_iter(rules.filter(|it| it.from.is_some() || it.entrance.is_some()));
        let mut kinds = BTreeMap::new();
        for pod in of_family {
            let entrance = tables.name_of(pod.entrance);
            let picks = |rule: &&Rule| {
                rule.from.is_none_or(|it| it.contains(&pod.address))
                    && rule.entrance.as_ref().is_none_or(|it| it == entrance)
            };
            let picked_by = Vec::from_iter(by_sender.iter().map(picks));
            if kinds.len() < MAX_SENDERS {
                kinds
                    .entry(picked_by)
                    .or_insert((Some(pod.address), entrance));
            }
        }
        // With no pod yet, the routes can still be checked if no rule depends on the sender.
        if by_sender.is_empty() && kinds.is_empty() {
            return vec![(None, "")];
        }
        kinds.into_values().collect()
    }

    /// The ranges that another route or rule may divert, each with its path's position in `paths`.
    fn parts_to_check(&self, tables: &Tables) -> BTreeSet<(usize, IpNet)> {
        let others = tables
            .routes
            .iter()
            .filter(|it| it.device() != Some(self.index) || self.transport == Transport::Direct);
        let rules = [false, true].map(|ipv6| tables.rules(ipv6));
        let named = rules.iter().flat_map(|it| it.iter()).filter_map(|it| it.to);
        let inside_a_range = |part: IpNet| {
            let at = self.owner_of(tables, part.addr())?;
            let ranges = &self.paths[at].node.ranges;
            ranges
                .iter()
                .any(|it| it.contains(&part))
                .then_some((at, part))
        };
        let is_foreign = |route: &Route, at: usize| {
            !self
                .transport
                .carries(self.index, &self.paths[at].entries, route)
        };
        let taken = others
            .filter_map(|route| inside_a_range(route.to).filter(|&(at, _)| is_foreign(route, at)));
        let mut parts = BTreeSet::from_iter(taken.chain(named.filter_map(inside_a_range)));
        let are_plain = rules.map(|it| it.are_plain());
        for (at, path) in self.paths.iter().enumerate() {
            let ranges = path
                .node
                .ranges
                .iter()
                .filter(|it| !are_plain[usize::from(it.addr().is_ipv6())]);
            parts.extend(ranges.map(|&range| (at, range)));
        }
        parts.retain(|&(at, _)| self.paths[at].entries.routing == Routing::Tunnel);
        parts
    }

    fn detour(
        &self,
        tables: &Tables,
        path: &Path,
        part: IpNet,
        from: Option<IpAddr>,
        entrance: &str,
    ) -> Option<Detour> {
        let gateway = path.entries.gateway.filter(|it| part.contains(it));
        let to = gateway.unwrap_or(part.addr());
        let by = tables.decide(Query { from, to, entrance });
        if (by.route).is_some_and(|it| self.transport.carries(self.index, &path.entries, &it)) {
            return None;
        }
        let narrower = [
            by.route.map(|it| it.to),
            by.rule.as_ref().and_then(|it| it.to),
        ];
        let narrower = narrower.into_iter().flatten().filter(|it| it.contains(&to));
        let part = narrower.chain([part]).max_by_key(IpNet::prefix_len)?;
        let is_one_address = crate::base::net::is_one_address(part);

        let hop = by.route.and_then(|it| it.hop());
        let link = hop.and_then(|hop| tables.links.get(&hop.device));
        let is_a_host = |address| self.with_host(address).next().is_some();
        // Calico lends single addresses of one node's block to another.
        let is_here = by.route.is_some_and(|it| it.action == Action::Local)
            || (hop.is_some_and(|it| it.gateway.is_none())
                && link.is_some_and(|it| it.far_end.is_some()));
        if is_one_address && (is_here || is_a_host(to)) {
            return None;
        }
        let is_exact = by
            .route
            .is_some_and(|it| is_one_address || path.node.ranges.contains(&it.to));
        let leads_to_a_peer = hop.and_then(|it| it.gateway).is_some_and(is_a_host)
            || link.is_some_and(|it| it.kind.tunnel_name().is_some());
        Some(Detour {
            part,
            takes_probes: hop.is_some()
                && gateway.is_some()
                && tables.host_route_to(to) == by.route,
            looks_intended: is_exact && leads_to_a_peer,
            by,
        })
    }
}
