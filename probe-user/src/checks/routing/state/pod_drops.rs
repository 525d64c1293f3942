//! Packets that are dropped at pods' own links. These links are watched where no device or range
//! shows which packets are for other nodes: on cloud routes without known peers, and with Weave.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Observations;
use crate::base::clock::{Moment, Span};
use crate::base::net::{Ifindex, MacAddress, is_routable};
use crate::checks::routing::delivery::{Directions, Dropped, Packet, Reason, Streak};
use crate::checks::routing::topology::Transport;

/// Each link costs two programs during a capture. The newest links are chosen: a firewall hits all
/// pods, and udev changes the newest.
const MAX_LINKS: usize = 32;
/// A capture that ends this soon has seen connections pass.
const BRIEF: Duration = Duration::from_secs(3);
const PAUSE_AFTER_A_BRIEF_CAPTURE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct PodDrops {
    /// The links that are watched, each with its MAC.
    links: BTreeMap<Ifindex, Option<MacAddress>>,
    /// The SYNs that netfilter has dropped since it was last seen to let a SYN pass in the same
    /// direction.
    pub syns: Directions<Option<Streak>>,
    pub is_ipv6: bool,
    /// For each link, the pod's frames that were addressed to a MAC which the link does not have.
    pub misaddressed: BTreeMap<Ifindex, Streak>,
    /// Since when packets have been captured on the links.
    pub capturing_since: Option<Moment>,
    pub next_capture: Option<Moment>,
}

impl Observations {
    pub(super) fn choose_pod_links(&mut self) {
        let is_weave = |it| {
            matches!(
                self.overlays.get(&it).map(|it| it.transport),
                Some(Transport::Weave { .. })
            )
        };
        let has_peers = self.overlays.values().any(|it| !it.paths.is_empty());
        let routed = self
            .routed_pods
            .iter()
            .filter(|_| !has_peers)
            .map(|it| it.link);
        let bridged = (self.tables.links.iter())
            .filter(|(_, it)| it.far_end.is_some() && it.master.is_some_and(is_weave))
            .map(|(&index, _)| index);
        let with_mac = |index| Some((index, self.tables.links.get(&index)?.mac));
        let all = BTreeMap::from_iter(routed.chain(bridged).filter_map(with_mac));
        let links = BTreeMap::from_iter(all.into_iter().rev().take(MAX_LINKS));
        let drops = &mut self.pod_drops;
        (drops.misaddressed).retain(|link, _| links.get(link) == drops.links.get(link));
        drops.links = links;
    }
}

impl PodDrops {
    pub fn links(&self) -> impl Iterator<Item = Ifindex> {
        self.links.keys().copied()
    }

    pub fn has_netfilter_drops(&self) -> bool {
        let both_ways = [self.syns.inbound, self.syns.outbound];
        both_ways.iter().flatten().any(|it| it.count >= 2)
    }

    /// The kernel programs treat a pod's link as a tunnel, so their "inbound" means from the pod.
    pub(super) fn record(&mut self, dropped: &Dropped, now: Moment) {
        let Packet::Inner {
            device,
            forwarded,
            syn,
            ..
        } = dropped.packet
        else {
            return;
        };
        if !self.links.contains_key(&device) {
            return;
        }
        let (span, is_from_pod) = (Span::at(now), dropped.inbound);
        if dropped.reason == Reason::FOR_ANOTHER_MAC && is_from_pod {
            let streak = self.misaddressed.entry(device);
            streak
                .or_insert(Streak { span, count: 0 })
                .add(span, dropped.count);
        }
        // Many hosts keep pods from the cloud's metadata address on purpose.
        let syn = syn.filter(|it| forwarded && is_routable(it.local));
        if let Some(syn) = syn.filter(|_| dropped.reason == Reason::NETFILTER) {
            self.is_ipv6 = syn.local.is_ipv6();
            Streak::extend(self.syns.way(!is_from_pod), span, dropped.count);
        }
    }

    /// In `opened`, inbound means from the pod.
    pub(super) fn opened(&mut self, device: Ifindex, opened: Directions<bool>) {
        if self.links.contains_key(&device) {
            self.syns.inbound.take_if(|_| opened.outbound);
            self.syns.outbound.take_if(|_| opened.inbound);
        }
    }

    pub(super) fn set_capturing(&mut self, is_on: bool, now: Moment) {
        if self
            .capturing_since
            .is_some_and(|it| now.since(it) <= BRIEF)
        {
            self.next_capture = Some(now + PAUSE_AFTER_A_BRIEF_CAPTURE);
        }
        self.capturing_since = is_on.then_some(now);
        // Drops prove nothing for a time in which passing packets were not seen.
        for streak in [&mut self.syns.inbound, &mut self.syns.outbound]
            .into_iter()
            .flatten()
        {
            streak.span = Span::at(now);
        }
    }

    pub(super) fn age(&mut self, gap: Duration, now: Moment) {
        for inbound in [true, false] {
            self.syns.way(inbound).take_if(|it| it.has_paused(gap, now));
        }
        self.misaddressed.retain(|_, it| !it.has_paused(gap, now));
    }
}
