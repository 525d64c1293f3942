//! Pods' packets that this node drops between the pod's link and the tunnel.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::PeerName;
use crate::base::clock::{Moment, Span};
use crate::base::net::Ifindex;
use crate::checks::routing::delivery::{Directions, DroppedSyn, Reason, Streak};

const PEERS_KEPT: usize = 8;
const MAX_PLACES: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Forwarding {
    /// The packets that netfilter has dropped since a packet was last forwarded into the tunnel.
    pub packets: Directions<Option<Streak>>,
    /// The first few peers that the dropped packets were to or from.
    pub peers: BTreeSet<PeerName>,
    /// The pod SYNs that netfilter has dropped since it last let a SYN pass in the same direction.
    pub syns: Directions<Option<Streak>>,
    /// The pod UDP packets that netfilter has dropped since it last let one into the tunnel.
    pub datagrams: Option<Streak>,
    /// The pod SYNs that were dropped for a reason that no network policy has.
    pub syn_drops: BTreeMap<Place, SynDrops>,
}

/// A run of pods' SYNs that were dropped at one place.
#[derive(Clone, Copy, Debug)]
pub struct SynDrops {
    /// When the first SYN was dropped. Unlike the streak's span, this is never restarted.
    pub began: Moment,
    pub streak: Streak,
    /// The local and the remote address of the latest SYN.
    pub pod: IpAddr,
    pub remote: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub reason: Reason,
    pub inbound: bool,
    pub on: Ifindex,
}

impl Forwarding {
    pub fn has_netfilter_drops(&self) -> bool {
        let streaks = [self.packets, self.syns].map(|it| [it.inbound, it.outbound]);
        streaks
            .as_flattened()
            .iter()
            .flatten()
            .any(|it| it.count >= 2)
            || self.datagrams.is_some()
    }

    pub fn netfilter_dropped(
        &mut self,
        inbound: bool,
        peer: PeerName,
        is_syn: bool,
        count: u64,
        now: Moment,
    ) {
        Streak::extend(self.packets.way(inbound), Span::at(now), count);
        if is_syn {
            Streak::extend(self.syns.way(inbound), Span::at(now), count);
        }
        if self.peers.len() < PEERS_KEPT {
            self.peers.insert(peer);
        }
    }

    pub fn syn_dropped(
        &mut self,
        place: Place,
        syn: DroppedSyn,
        remote: IpAddr,
        count: u64,
        now: Moment,
    ) {
        let span = Span::at(now);
        if self.syn_drops.len() < MAX_PLACES || self.syn_drops.contains_key(&place) {
            let drops = self.syn_drops.entry(place).or_insert(SynDrops {
                began: now,
                streak: Streak { span, count: 0 },
                pod: syn.local,
                remote,
            });
            drops.streak.add(span, count);
            (drops.pod, drops.remote) = (syn.local, remote);
        }
    }

    /// Restarts the streaks' clocks. Drops prove nothing for a time in which passing packets were
    /// not seen.
    pub fn count_from(&mut self, now: Moment) {
        let both_ways =
            [&mut self.packets, &mut self.syns].map(|it| [&mut it.inbound, &mut it.outbound]);
        let others = (self.syn_drops.iter_mut())
            .filter_map(|(place, it)| place.reason.is_congestion().then_some(&mut it.streak))
            .chain(&mut self.datagrams);
        for streak in both_ways.into_iter().flatten().flatten().chain(others) {
            streak.span = Span::at(now);
        }
    }

    pub fn forwarded(&mut self) {
        (self.packets, self.peers) = Default::default();
    }

    pub fn opened(&mut self, opened: Directions<bool>) {
        self.syns.inbound.take_if(|_| opened.inbound);
        self.syns.outbound.take_if(|_| opened.outbound);
    }

    /// A pod's connection with a peer has opened, so the firewall passes some packets.
    pub fn note_connection(&mut self, is_inbound: bool) {
        self.forwarded();
        *self.syns.way(is_inbound) = None;
        self.note_tcp_round_trip();
    }

    /// Clears drops by congestion: a queue that also passes packets is only busy.
    pub fn note_tcp_round_trip(&mut self) {
        self.syn_drops
            .retain(|place, _| !place.reason.is_congestion());
    }

    pub fn age(&mut self, gap: Duration, now: Moment) {
        for inbound in [true, false] {
            self.packets
                .way(inbound)
                .take_if(|it| it.has_paused(gap, now));
            self.syns.way(inbound).take_if(|it| it.has_paused(gap, now));
        }
        self.datagrams.take_if(|it| it.has_paused(gap, now));
        if self.packets == Directions::default() {
            self.peers.clear();
        }
        self.syn_drops
            .retain(|_, it| !it.streak.has_paused(gap, now));
    }
}
