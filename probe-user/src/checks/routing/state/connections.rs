//! Finds where in the pod network each of the pods' connections went, and records its outcome there.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Observations, PeerId};
use crate::base::clock::{Moment, Span};
use crate::base::net::{Ifindex, is_routable, network_around};
use crate::base::tables::{Action, LinkKind, Route};
use crate::checks::routing::delivery::{
    Attempts, Dropped, Endpoint, Outcome, Packet, Pair, REPORTING_DELAY, Streak,
};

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

/// What became of pods' connects to addresses outside the cluster that no rule masqueraded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outside {
    pub has_answered: bool,
    pub failures: Option<Streak>,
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
            return self.note_outside(attempts, now);
        };
        match (way, attempts.outcome) {
            // The node masquerades only what leaves the pod network.
            (Way::Network(_), _) if attempts.is_masqueraded => return,
            // A pod that is too new to be known has answered.
            (Way::OwnRange(_), outcome) if outcome.is_answer() => return,
            (_, Outcome::Connected | Outcome::Refused | Outcome::Accepted) => {
                (self.connections).note_answer(range, attempts, matches!(way, Way::Peer(_)), now)
            }
            (_, Outcome::Unanswered) => {
                self.connections
                    .note_failures(range, pair, attempts.count, now);
                if let Some(service) = attempts.service {
                    let address = pair.remote;
                    (self.connections).note_endpoint(range, Endpoint { service, address }, now);
                }
            }
            // Every pod that is deleted leaves stalled connections behind.
            (_, Outcome::Stalled) => {}
            (_, Outcome::HalfOpen) => {
                let answered = self.connections.answer_from(range).map(|it| it.at);
                let overlays = self.overlays.values_mut();
                for overlay in overlays.filter(|_| answered < Some(now - REPORTING_DELAY)) {
                    Streak::extend(&mut overlay.hints, Span::at(now), attempts.count);
                }
            }
        }
        if let Way::Peer(peer) = way {
            self.note_peers_outcome(peer, attempts, now);
        }
    }

    pub(super) fn note_peers_outcome(
        &mut self,
        peer: PeerId,
        attempts: &Attempts,
        now: Moment,
    ) -> Option<()> {
        let overlay = self.overlays.get_mut(&peer.device)?;
        let at = overlay.position(peer.name)?;
        // This second's sums began before the path changed.
        if overlay.paths[at].evidence.changed == Some(now) {
            return None;
        }
        if attempts.outcome.is_answer() {
            overlay.note_round_trip(false, now);
            overlay
                .forwarding
                .note_connection(attempts.outcome == Outcome::Accepted);
            overlay.paths[at].note_live_address(attempts.remote);
        }
        (overlay.paths[at].evidence).note_outcome(attempts.outcome, attempts.count, now);
        Some(())
    }

    /// Another node answers through the tunnel, and a refused connect has left conntrack already.
    /// So neither shows whether pods get out.
    fn note_outside(&mut self, attempts: &Attempts, now: Moment) {
        let remote = attempts.remote;
        let is_near = self.own.holds(remote)
            || self.tables.holder_of(remote).is_some()
            || self
                .overlays
                .values()
                .any(|it| it.with_host(remote).next().is_some());
        if is_near || !is_routable(remote) || !remote.is_ipv4() || attempts.is_masqueraded {
            return;
        }
        self.outside.has_answered |= attempts.outcome == Outcome::Connected;
        if attempts.outcome == Outcome::Unanswered {
            Streak::extend(&mut self.outside.failures, Span::at(now), attempts.count);
        }
    }

    /// What this node's own firewall drops is for the rules about firewalls to judge.
    pub(super) fn note_filtered_syn(&mut self, dropped: &Dropped, now: Moment) {
        let Packet::Inner {
            remote: Some(one),
            syn: Some(syn),
            ..
        } = dropped.packet
        else {
            return;
        };
        // On a pod's own link, inbound means from the pod.
        let (pod, remote) = if dropped.inbound {
            (one, syn.local)
        } else {
            (syn.local, one)
        };
        if let Some(to) = self
            .destination(Pair { pod, remote })
            .filter(|_| dropped.reason.is_firewall())
        {
            self.connections.note_filtered(to.range, now);
        }
    }

    pub(super) fn note_endpoint(&mut self, pod: IpAddr, endpoint: Endpoint, now: Moment) {
        let remote = endpoint.address;
        if let Some(Destination { range, .. }) = self.destination(Pair { pod, remote }) {
            self.connections.note_endpoint(range, endpoint, now);
        }
    }
}
