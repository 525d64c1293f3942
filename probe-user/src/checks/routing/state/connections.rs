//! Finds where in the pod network each of the pods' connections went, and records its outcome there.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Observations, PeerId};
use crate::base::clock::{Moment, Span};
use crate::base::net::{Ifindex, network_around};
use crate::base::tables::{Action, LinkKind, Route};
use crate::checks::routing::delivery::{Attempts, Endpoint, Outcome, Pair, Streak};

/// An address of the pod network that is not on this node.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    pub range: IpNet,
    pub way: Way,
}

/// Where this node sends packets for a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Peer(PeerId),
    /// No table names a peer, so the packets are left to the network, by this route if there is one.
    Network(Option<Route>),
    /// The address lies in this node's own range, so the packets never leave the node.
    OwnRange(Route),
}

impl Observations {
    /// `None` for an address on this node, or outside the pod network.
    pub fn destination(&self, Pair { pod, remote }: Pair) -> Option<Destination> {
        let route = self.tables.routes.lookup(remote).copied();
        let link = route.and_then(|it| self.tables.links.get(&it.device()?));
        let is_routed_pod = link.is_some_and(|it| it.far_end.is_some())
            && route.is_some_and(|it| it.to == remote.into());
        if is_routed_pod || self.tables.holder_of(remote).is_some() {
            return None;
        }
        if let Some(own) = route.filter(|it| self.keeps_on_node(it, remote)) {
            let (range, way) = (own.to, Way::OwnRange(own));
            return (!self.pods.is_at_a_far_end(remote)).then_some(Destination { range, way });
        }
        if self.own.holds(remote) && route.is_none_or(|it| it.to != remote.into()) {
            return None;
        }
        self.peers_destination(remote).or_else(|| {
            let range = self.own.range_like_ours(remote);
            let way = Way::Network(route);
            (self.own.may_be_a_pod(pod, remote)).then_some(Destination { range, way })
        })
    }

    fn peers_destination(&self, remote: IpAddr) -> Option<Destination> {
        self.overlays.values().find_map(|overlay| {
            let path = &overlay.paths[overlay.owner_of(&self.tables, remote)?];
            let range = path.node.ranges.iter().find(|it| it.contains(&remote));
            Some(Destination {
                range: range.map_or_else(|| network_around(remote, 24, 64), IpNet::trunc),
                way: Way::Peer(PeerId {
                    device: overlay.index,
                    name: path.name,
                }),
            })
        })
    }

    /// True for the blackhole of one of our own blocks, and for a bridge whose ports all lead to pods.
    fn keeps_on_node(&self, route: &Route, remote: IpAddr) -> bool {
        let links = &self.tables.links;
        let has_only_pods = |bridge: Ifindex| {
            let mut ports = links.values().filter(|it| it.master == Some(bridge));
            links
                .get(&bridge)
                .is_some_and(|it| it.kind == LinkKind::Bridge)
                && ports.all(|it| it.far_end.is_some())
        };
        match route.hop() {
            Some(hop) => hop.gateway.is_none() && has_only_pods(hop.device),
            None => route.action == Action::Blackhole && self.own.holds(remote),
        }
    }

    /// False if a port of the route's bridge has no address that we can read. A virtual machine's pod
    /// gives its address to the guest.
    pub fn knows_every_address_behind(&self, route: &Route) -> bool {
        let links = self.tables.links.iter();
        let mut ports = links.filter(|(_, it)| it.master.is_some() && it.master == route.device());
        ports.all(|(port, _)| !self.pods.addresses_at(*port).is_empty())
    }

    pub(super) fn note_attempts(&mut self, attempts: &Attempts, now: Moment) {
        let pair = attempts.pair();
        let Some(Destination { range, way }) = self.destination(pair) else {
            return;
        };
        let peer = match way {
            Way::Peer(peer) => Some(peer),
            // The node masquerades only what leaves the pod network.
            Way::Network(_) if attempts.is_masqueraded => return,
            // A pod that is too new to be known has answered.
            Way::OwnRange(_) if attempts.outcome.is_answer() => return,
            Way::Network(_) | Way::OwnRange(_) => None,
        };
        match attempts.outcome {
            Outcome::Connected | Outcome::Refused | Outcome::Accepted => {
                self.connections
                    .note_answer(range, pair, peer.is_some(), now);
            }
            Outcome::Unanswered => {
                self.connections
                    .note_failures(range, pair, attempts.count, now);
                if let Some(service) = attempts.service {
                    let address = pair.remote;
                    (self.connections).note_endpoint(range, Endpoint { service, address }, now);
                }
            }
            // Every pod that is deleted leaves stalled connections behind. So a stall is only a
            // reason to probe.
            Outcome::Stalled => {
                if let Some(evidence) = peer.and_then(|it| self.evidence_mut(it)) {
                    Streak::extend(&mut evidence.tcp.stalls, Span::at(now), attempts.count);
                }
            }
        }
    }

    pub(super) fn note_endpoint(&mut self, pod: IpAddr, endpoint: Endpoint, now: Moment) {
        let remote = endpoint.address;
        if let Some(Destination { range, .. }) = self.destination(Pair { pod, remote }) {
            self.connections.note_endpoint(range, endpoint, now);
        }
    }
}
