//! Everything that is known about routing between nodes. It changes only by an [`Input`] and by the
//! passing of time.
//!
//! This folder does no I/O and holds no verdict. Of `routing`, it imports only `delivery` and
//! `topology`.

mod agents;
mod connections;
mod deleted;
mod drops;
mod firewall;
mod input;
mod pod_drops;
mod reasons;
mod urgency;
mod witnesses;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::connections::Way;
pub use self::firewall::{
    Effect, FirewallRule, FirewallTable, Hook, MAX_FIREWALL_RULES, Nat, RulesetReadings,
};
pub use self::input::Input;
pub use self::reasons::{Sign, Stage};
pub use self::witnesses::{OwnWitness, Question, WitnessChange, WitnessPeer, Witnesses};
use super::delivery::{Activity, Connections, DropEvidence, Evidence, Probe, Size, Streak, WINDOW};
use super::topology::roster::Roster;
use super::topology::{
    Arrival, FlannelLease, Listings, LocalPods, LocalSwitch, NetworkSources, Overlay, OwnNetwork,
    Path, PeerName, RoutedPods, Routing, Sources, Wipe,
};
use crate::base::clock::{Moment, Span};
use crate::base::net::{Ifindex, MacAddress, network_around};
use crate::base::tables::{Change, Link, LinkKind, Tables, Vxlan};

#[derive(Debug, Default)]
pub struct Observations {
    pub tables: Tables,
    pub overlays: BTreeMap<Ifindex, Overlay>,
    /// True when `overlays` is older than the tables.
    stale: bool,
    /// When `overlays` becomes stale, after a change that is unlikely to concern any peer.
    stale_from: Option<Moment>,
    /// True when `pods` is older than the tables.
    pods_are_stale: bool,
    /// Overlays whose device was deleted, and that nothing has replaced.
    pub deleted: Vec<Overlay>,
    /// A dump of the tables that is still in progress.
    snapshot: Tables,
    pub flannel: Option<FlannelLease>,
    /// The names of the network plugins' agents that run. `None` if processes cannot be seen.
    pub agents: Option<Vec<String>>,
    pub pods: LocalPods,
    pub routed_pods: RoutedPods,
    pub pod_drops: pod_drops::PodDrops,
    pub switch: LocalSwitch,
    pub roster: Roster,
    pub own: OwnNetwork,
    pub listings: Listings,
    /// `None` until the NAT rules have been read, and if they cannot be read.
    pub nat: Option<Nat>,
    pub ruleset: RulesetReadings,
    /// Known peers' tunnel packets that netfilter has dropped.
    filtered_tunnel_packets: Option<Streak>,
    pub connections: Connections,
    pub witnesses: Witnesses,
    pub outside: connections::Outside,
    pub is_probing: bool,
    /// Overlay packets that were dropped because the neighbor table was full.
    pub neighbor_overflows: Option<Streak>,
    /// Overlay packets that netfilter dropped while the conntrack table was full.
    pub conntrack_overflows: Option<(Conntrack, Streak)>,
    pub blind: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conntrack {
    pub count: u64,
    pub max: u64,
}

impl Conntrack {
    /// Entries come and go, so a table that drops packets may read a little under its limit.
    pub fn is_full(self) -> bool {
        self.max > 0 && self.count.saturating_add(2 + self.max / 200) >= self.max
    }
}

/// Names a peer across overlays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PeerId {
    pub device: Ifindex,
    pub name: PeerName,
}

/// Identifies a peer by what the packet programs see in its packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counterpart {
    Mac(MacAddress),
    /// On a flow-based device.
    Host(IpAddr),
}

impl Observations {
    fn apply(&mut self, change: Change, now: Moment) {
        let urgent = self.urgency(&change);
        match &change {
            Change::LinkGone { index, moved_away } => {
                self.pods.forget(*index);
                // Another device may get the same index before the next refresh.
                self.listings.wireguard.remove(index);
                if let Some(overlay) = self.overlays.remove(index).filter(|_| !moved_away) {
                    self.record_deleted(overlay, now);
                }
            }
            Change::Link(index, Link { up: false, .. })
            | Change::AddressGone(index, IpNet::V4(_)) => {
                if let Some(overlay) = self.overlays.get_mut(index) {
                    overlay.wipe.get_or_insert(Wipe::Flushed);
                }
            }
            Change::NeighborWanted(index, address) => self.missed(*index, *address, 0, now),
            _ => {}
        }
        if self.tables.apply(change) {
            self.note_change(urgent, now);
        }
    }

    fn replace_tables(&mut self, tables: Tables) {
        (self.listings.wireguard).retain(|index, _| tables.links.contains_key(index));
        (self.tables, self.stale) = (tables, true);
    }

    pub fn needs_refresh(&self) -> bool {
        self.stale || self.pods_are_stale
    }

    pub fn are_peers_stale(&self) -> bool {
        self.stale
    }

    /// Derives the overlays and the pods from the tables, if the tables have changed. Returns
    /// whether they had changed.
    fn refresh(&mut self, now: Moment) -> bool {
        if !self.needs_refresh() {
            return false;
        }
        if self.stale {
            self.refresh_overlays(now);
        }
        (self.pods).refresh(
            &self.tables,
            &self.overlays,
            self.flannel.as_ref(),
            &self.own,
            now,
        );
        self.routed_pods.refresh(&self.tables, &self.pods, now);
        (self.switch).refresh(&self.tables, &mut self.overlays, &self.pods, now);
        self.choose_pod_links();
        if self.stale {
            for overlay in self.overlays.values_mut() {
                overlay.find_detours(&self.tables, &self.pods, now);
            }
            (self.roster).compare(&self.overlays, self.flannel.as_ref(), now);
            self.stale_from = None;
        }
        (self.stale, self.pods_are_stale) = (false, false);
        true
    }

    fn refresh_overlays(&mut self, now: Moment) {
        let is_gone = |index: &Ifindex, it: &mut Overlay| {
            !self.tables.links.contains_key(index) && !it.transport.lacks_own_device()
        };
        for (_, overlay) in Vec::from_iter(self.overlays.extract_if(.., is_gone)) {
            self.record_deleted(overlay, now);
        }
        self.listings.refresh(&self.tables);
        self.own = self.own.renewed(NetworkSources {
            tables: &self.tables,
            roster: &self.roster,
            flannel: self.flannel.as_ref(),
            pods: &self.pods,
            listings: &self.listings,
            runs_calico: self.runs_calico(),
        });
        let peers = self.listings.wireguard.values().flat_map(|it| &it.peers);
        let sources = Sources {
            encrypted: &peers.flat_map(|(_, ranges)| ranges).copied().collect(),
            tables: &self.tables,
            own: &self.own,
            listings: &self.listings,
            roster: &self.roster,
            has_lost_tunnel: !self.deleted.is_empty(),
        };
        let mut before = std::mem::take(&mut self.overlays);
        let tunnels = sources.tunnels(&before);
        deleted::revive(&mut self.deleted, &mut before, &tunnels, &self.tables, now);
        self.overlays = sources.overlays_among(tunnels, &mut before, now);
        // A peer is routed directly only if no tunnel leads to it.
        let uplinks = sources.uplinks(&self.overlays, &before);
        (self.overlays).extend(sources.overlays_among(uplinks, &mut before, now));
    }

    /// The index of the overlay whose packets `device` carries.
    pub fn overlay_index(&self, device: Ifindex) -> Ifindex {
        let Some(link) = self.tables.links.get(&device) else {
            return device;
        };
        let is_switch = |it: &&Overlay| it.transport.is_switched();
        match link.kind {
            LinkKind::PeerTunnel(tunnel) => tunnel.wrapping.group(),
            LinkKind::Geneve { .. }
            | LinkKind::Vxlan(Vxlan {
                flow_based: true, ..
            }) if link.bridged => self
                .overlays
                .values()
                .find(is_switch)
                .map_or(device, |it| it.index),
            _ => device,
        }
    }

    /// The overlay whose packets `device` carries.
    pub fn overlay_on(&self, device: Ifindex) -> Option<&Overlay> {
        self.overlays.get(&self.overlay_index(device))
    }

    fn overlay_of(&mut self, device: Ifindex) -> Option<&mut Overlay> {
        self.overlays.get_mut(&self.overlay_index(device))
    }

    /// Whether the overlay's device is unused: it has only FDB entries, and another device carries
    /// the pods of the same address family.
    pub fn is_spare(&self, overlay: &Overlay) -> bool {
        let family =
            |overlay: &Overlay| Some(self.tables.fdb_of(overlay.index).next()?.1.is_ipv4());
        let does_its_work =
            |other: &Overlay| !other.paths.is_empty() && family(other) == family(overlay);
        !overlay.is_confirmed && self.overlays.values().any(does_its_work)
    }

    /// Ends the streaks that have paused. The allowed pause lets a finding close within the hold
    /// plus 5 s.
    pub fn age(&mut self, hold: Duration, now: Moment) {
        let gap = hold.saturating_add(Duration::from_secs(2));
        self.stale |= self.stale_from.is_some_and(|at| at <= now);
        self.neighbor_overflows
            .take_if(|streak| streak.has_paused(gap, now));
        self.conntrack_overflows
            .take_if(|(_, streak)| streak.has_paused(gap, now));
        for overlay in self.overlays.values_mut() {
            overlay.age_paths(gap, now);
            overlay.age_unexpected(&self.tables, hold, gap, now);
            overlay.forwarding.age(gap, now);
            overlay.hints.take_if(|it| it.has_paused(WINDOW, now));
            self.stale |= overlay.age_departed(&self.tables, now);
        }
        self.filtered_tunnel_packets
            .take_if(|it| it.has_paused(gap, now));
        self.pod_drops.age(gap, now);
        self.connections.age(now);
        self.witnesses.age(gap, now);
        self.outside
            .failures
            .take_if(|it| it.has_paused(WINDOW, now));
        if !self.has_netfilter_drops() {
            self.ruleset = RulesetReadings::default();
        }
    }

    /// True while netfilter drops overlay packets, so that the ruleset is worth reading.
    pub fn has_netfilter_drops(&self) -> bool {
        self.filtered_tunnel_packets.is_some()
            || self.pod_drops.has_netfilter_drops()
            || self
                .overlays
                .values()
                .any(|it| it.forwarding.has_netfilter_drops())
    }

    pub fn peer(&self, id: PeerId) -> Option<(&Overlay, &Path)> {
        let overlay = self.overlays.get(&id.device)?;
        Some((overlay, overlay.peer(id.name)?))
    }

    /// The peers that a host's or a pod's address leads to.
    pub fn peers_for(&self, address: IpAddr) -> Vec<PeerId> {
        let mut found = Vec::new();
        for overlay in self.overlays.values() {
            let owner = overlay
                .owner_of(&self.tables, address)
                .filter(|_| overlay.with_host(address).next().is_none());
            // A peer that has lost its route is recognised by its gateway, or by the gateway's
            // subnet.
            let is_near = |gateway: IpAddr| network_around(gateway, 24, 64).contains(&address);
            let is_meant = |(at, path): &(usize, &Path)| {
                let is_unrouted = owner.is_none() && path.entries.routing != Routing::Tunnel;
                let covers = || {
                    path.node
                        .ranges
                        .iter()
                        .any(|range| range.contains(&address))
                        || path.entries.gateway.is_some_and(is_near)
                };
                owner == Some(*at) || path.node.host == Some(address) || (is_unrouted && covers())
            };
            let peers = overlay.paths.iter().enumerate().filter(is_meant);
            found.extend(peers.map(|(_, path)| PeerId {
                device: overlay.index,
                name: path.name,
            }));
        }
        found
    }

    fn evidence_mut(&mut self, id: PeerId) -> Option<&mut Evidence> {
        let overlay = self.overlays.get_mut(&id.device)?;
        let at = overlay.position(id.name)?;
        Some(&mut overlay.paths[at].evidence)
    }

    fn answered(&mut self, id: PeerId, probe: Probe, waited: Span) {
        if let Some(overlay) = self
            .overlays
            .get_mut(&id.device)
            .filter(|_| probe.method.is_tunnelled())
        {
            overlay.note_round_trip(probe.size == Size::Full, waited.last);
        }
        if let Some(evidence) = self.evidence_mut(id) {
            evidence.answered(probe, waited.length(), waited.last);
        }
    }

    fn saw(&mut self, device: Ifindex, counterpart: Counterpart, activity: &Activity, now: Moment) {
        let Some(overlay) = self.overlay_of(device) else {
            return;
        };
        let positions: Vec<_> = match counterpart {
            Counterpart::Mac(mac) => overlay.with_mac(mac).collect(),
            Counterpart::Host(host) => overlay.with_host(host).collect(),
        };
        if activity.proves_tcp() && !positions.is_empty() {
            overlay.note_round_trip(false, now);
            overlay.forwarding.note_tcp_round_trip();
        }
        for at in positions {
            // Traffic is counted by MAC, so it proves neither of two peers that share a MAC.
            let is_shared = overlay.clone_of(&overlay.paths[at]).is_some();
            let path = &mut overlay.paths[at];
            path.volumes.outbound += activity.volumes.outbound;
            path.volumes.inbound += activity.volumes.inbound;
            if !is_shared {
                path.evidence.saw(activity, now);
            }
        }
        if activity.has_acks {
            self.connections.note_any_answer(now);
        }
    }

    fn forwarded(&mut self, device: Ifindex) {
        if let Some(overlay) = self.overlay_of(device) {
            overlay.forwarding.forwarded();
        }
    }

    fn arrived(&mut self, device: Ifindex, arrival: Arrival, now: Moment) {
        if let Some(overlay) = self.overlays.get_mut(&self.overlay_index(device)) {
            overlay.arrived(&self.tables, arrival, now);
        }
    }

    fn missed(&mut self, device: Ifindex, address: IpAddr, failures: u64, now: Moment) {
        if let Some(overlay) = self.overlays.get_mut(&device) {
            overlay.unexpected.missed(address, failures, now);
        }
    }

    /// Notes an ICMP error, sent by `by`, about a tunnel packet of ours for `host`.
    fn rejected(&mut self, host: IpAddr, port: u16, by: IpAddr, port_is_closed: bool, now: Moment) {
        // Our own kernel sends an ICMP error when it cannot resolve the next hop, and already
        // reports a drop.
        if self.tables.holder_of(by).is_some() {
            return;
        }
        let kind = if port_is_closed && by == host {
            DropEvidence::PortClosed
        } else {
            DropEvidence::Rejected { by }
        };
        for overlay in self
            .overlays
            .values_mut()
            .filter(|overlay| overlay.transport.outer().port() == Some(port))
        {
            overlay.record_drop(host, kind, 1, now);
            for at in overlay
                .with_host(host)
                .filter(|_| by == host)
                .collect::<Vec<_>>()
            {
                overlay.paths[at].evidence.host.answer(now);
            }
        }
    }
}
