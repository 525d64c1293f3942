//! Everything that can change what the `routing` check knows.
//!
//! Recordings store these as JSON. A change to them needs an edit in `contract::migration::recording`.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::urgency::Urgent;
use super::{Conntrack, Counterpart, FirewallRule, Nat, Observations, PeerId, WitnessChange};
use crate::base::clock::{Moment, Span};
use crate::base::net::Ifindex;
use crate::base::tables::Change;
use crate::checks::routing::delivery::{
    Activity, Attempts, Directions, Dropped, Endpoint, Handshake, Method, Probe,
};
use crate::checks::routing::topology::roster::RosterChange;
use crate::checks::routing::topology::{
    Arrival, FlannelLease, LinkSysctls, PluginMap, Sysctls, WireGuardDevice,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// A notification about one of the kernel's tables.
    Change(Change),
    /// A dump of all the tables begins. The dump replaces the old entries when it ends.
    SnapshotBegan,
    SnapshotEntry(Change),
    SnapshotEnded,
    /// Derive the peers from the tables again. Sent at most once a second.
    Refresh,
    Sysctls(Ifindex, Sysctls),
    Flannel(Option<FlannelLease>),
    /// The names of the network plugins' agents that run; `None` if processes cannot be seen.
    Agents(Option<Vec<String>>),
    /// The addresses at the far end of this link.
    PodAddresses(Ifindex, Vec<IpNet>),
    /// The MTU at the far end of this link.
    PodMtu(Ifindex, u32),
    LinkSysctls(Ifindex, LinkSysctls),
    /// Packets are being dropped, and the ruleset will be read. No rule is blamed until the reading
    /// arrives.
    RulesAwaited,
    /// The rules that may be dropping packets or that accept ports, or why they could not be read.
    DroppingRules(Result<Vec<FirewallRule>, String>),
    Nat(Option<Nat>),
    Roster(RosterChange),
    Witness(WitnessChange),
    WireGuard(Ifindex, WireGuardDevice),
    /// WireGuard's last handshake with a silent peer.
    Handshake(PeerId, Handshake),
    PluginMap(Option<PluginMap>),
    /// The sysctl that turns forwarding off, on a node with pods and no overlay.
    ForwardingOff(Option<String>),
    /// Whether an overlay's packets are being captured.
    Capturing(Ifindex, bool),
    /// Whether packets are being captured on the pods' own links.
    CapturingPods(bool),

    /// One second of a peer's packets.
    Traffic(Ifindex, Counterpart, Activity),
    /// A packet from another device was forwarded into this tunnel.
    Forwarded(Ifindex),
    /// The same for a UDP packet. Sent only while netfilter drops overlay packets.
    ForwardedUdp(Ifindex),
    /// Netfilter has let new connections through this tunnel pass, in these directions.
    Opened(Ifindex, Directions<bool>),
    Arrival(Ifindex, Arrival),
    Attempts(Attempts),
    /// This pod's packets for a Service went to this endpoint, and got no answer.
    Endpoint(IpAddr, Endpoint),
    /// Dropped packets, and how full the conntrack table was at the time, if it was read.
    Dropped(Dropped, Option<Conntrack>),
    /// This many lookups of a neighbor failed.
    Missed(Ifindex, IpAddr, u64),
    /// An ICMP error, sent by `by`, about a tunnel packet of ours for `host`.
    Rejected {
        host: IpAddr,
        port: u16,
        by: IpAddr,
        port_is_closed: bool,
    },

    /// Whether probes are sent. False until the first such input.
    Probing(bool),
    /// Probes to this peer have been queued.
    Visited(PeerId),
    /// The span runs from the sending of the probe to its answer.
    Answered(PeerId, Probe, Span),
    /// The span runs from the sending of the probe to its timeout.
    Lost(PeerId, Probe, Span),
    /// The answer to a probe with a TTL of 1 came from this address.
    AnsweredFrom(PeerId, IpAddr),
    /// A search has found the largest inner packet that passes.
    LargestPacket(PeerId, u32),

    /// Why the check cannot see all that it should, from now on.
    Blind(Vec<String>),
}

impl Observations {
    pub fn take(&mut self, at: Moment, input: Input) {
        match input {
            Input::Change(change) => self.apply(change, at),
            Input::SnapshotBegan => {
                self.snapshot = Default::default();
                self.tables.routes.begin_listing();
            }
            // There may be too many routes to hold twice.
            Input::SnapshotEntry(Change::Route { route, .. }) => {
                self.snapshot.entries_omitted += u64::from(!self.tables.routes.list(route));
            }
            Input::SnapshotEntry(entry) => _ = self.snapshot.apply(entry),
            Input::SnapshotEnded => {
                let mut tables = std::mem::take(&mut self.snapshot);
                tables.routes = std::mem::take(&mut self.tables.routes);
                tables.routes.end_listing();
                self.replace_tables(tables);
            }
            Input::Refresh => _ = self.refresh(at),
            Input::Sysctls(device, sysctls) => {
                if let Some(overlay) = self.overlays.get_mut(&device) {
                    self.stale |= overlay.settings.ignores_arp_for_other_devices
                        != sysctls.ignores_arp_for_other_devices;
                    if overlay.settings.forwarding_off.is_none() && sysctls.forwarding_off.is_some()
                    {
                        overlay
                            .paths
                            .iter_mut()
                            .for_each(|it| it.evidence.note_change(at));
                    }
                    overlay.settings = sysctls;
                }
            }
            Input::Flannel(lease) => (self.flannel, self.stale) = (lease, true),
            Input::Agents(names) => (self.agents, self.stale) = (names, true),
            Input::WireGuard(index, device) => {
                self.listings.wireguard.insert(index, device);
                self.stale = true;
            }
            Input::Handshake(path, handshake) => {
                if let Some(evidence) = self.evidence_mut(path) {
                    evidence.handshake = Some(handshake);
                }
            }
            Input::PluginMap(map) => (self.listings.pinned, self.stale) = (map, true),
            Input::ForwardingOff(sysctl) => {
                self.routed_pods.forwarding_off = sysctl.map(|it| (it, at))
            }
            Input::Capturing(device, is_on) => {
                if let Some(overlay) = self.overlays.get_mut(&device) {
                    overlay.capturing_since = is_on.then_some(at);
                    overlay.forwarding.count_from(at);
                }
            }
            Input::CapturingPods(is_on) => {
                self.pod_drops.set_capturing(is_on, at);
                self.stale = true;
            }
            Input::PodAddresses(link, addresses) => {
                self.pods.set_addresses(link, addresses);
                self.note_change(Urgent::Pods, at);
            }
            Input::PodMtu(link, mtu) => {
                self.stale |= !self.pods.has_any_with_mtu(mtu);
                self.pods.set_mtu(link, mtu);
                self.note_change(Urgent::Pods, at);
            }
            Input::LinkSysctls(link, sysctls) => self.pods.set_sysctls(link, sysctls, at),
            Input::RulesAwaited => self.ruleset.is_awaited = true,
            Input::DroppingRules(reading) => self.ruleset.read(reading),
            Input::Nat(nat) => {
                if self.masquerades_pods() != Some(false) {
                    self.outside = Default::default();
                }
                self.nat = nat;
            }
            Input::Roster(change) => self.stale |= self.roster.apply(change, at),

            Input::Witness(change) => _ = self.note_witnesses(change, at),
            Input::Traffic(device, path, activity) => self.saw(device, path, &activity, at),
            Input::Forwarded(device) => self.forwarded(device),
            Input::ForwardedUdp(device) => {
                if let Some(overlay) = self.overlay_of(device) {
                    overlay.forwarding.datagrams = None;
                }
            }
            Input::Opened(device, opened) => {
                self.pod_drops.opened(device, opened);
                if let Some(overlay) = self.overlay_of(device) {
                    overlay.forwarding.opened(opened);
                }
            }
            Input::Attempts(attempts) => self.note_attempts(&attempts, at),
            Input::Endpoint(pod, endpoint) => self.note_endpoint(pod, endpoint, at),
            Input::Arrival(device, arrival) => self.arrived(device, arrival, at),
            Input::Dropped(dropped, conntrack) => self.dropped(&dropped, conntrack, at),
            Input::Missed(device, address, failures) => self.missed(device, address, failures, at),
            Input::Rejected {
                host,
                port,
                by,
                port_is_closed,
            } => self.rejected(host, port, by, port_is_closed, at),

            Input::Probing(is_probing) => self.is_probing = is_probing,
            Input::Visited(path) => self
                .evidence_mut(path)
                .into_iter()
                .for_each(|it| it.visit(at)),
            Input::Answered(path, probe, waited) => self.answered(path, probe, waited),
            Input::AnsweredFrom(path, address) => {
                if let Some(overlay) = self.overlays.get_mut(&path.device) {
                    overlay.learn_gateway(&self.tables, path.name, address);
                }
            }
            Input::Lost(
                path,
                Probe {
                    method: Method::Scan,
                    flow,
                    ..
                },
                waited,
            ) => {
                let is_due = self
                    .peer(path)
                    .is_some_and(|(_, it)| it.is_scan_exhausted());
                if let Some(evidence) = self.evidence_mut(path) {
                    evidence.scan_lost(flow, waited, is_due);
                }
            }
            Input::Lost(path, probe, waited) => {
                if let Some(evidence) = self.evidence_mut(path) {
                    evidence.lost(probe, waited);
                }
            }
            Input::LargestPacket(path, bytes) => {
                if let Some(evidence) = self.evidence_mut(path) {
                    evidence.largest = Some((bytes, at));
                }
            }

            Input::Blind(reasons) => self.blind = reasons,
        }
    }
}
