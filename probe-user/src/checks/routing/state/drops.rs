//! Records each dropped packet as evidence about a path, or about a whole overlay.

use std::net::IpAddr;

use super::{Conntrack, Observations};
use crate::base::clock::{Moment, Span};
use crate::base::tables::Tables;
use crate::checks::routing::delivery::{DropEvidence, Dropped, Packet, Reason, Streak};
use crate::checks::routing::topology::{LocalPods, Overlay, Place};

impl Observations {
    /// `conntrack` is how full the conntrack table was at the time, if it was read.
    pub(super) fn dropped(&mut self, dropped: &Dropped, conntrack: Option<Conntrack>, now: Moment) {
        let Dropped {
            reason,
            count,
            inbound,
            packet,
        } = *dropped;
        if reason == Reason::NO_ROOM_FOR_NEIGHBOR {
            return Streak::extend(&mut self.neighbor_overflows, Span::at(now), count);
        }
        if let Some(table) =
            conntrack.filter(|table| reason == Reason::NETFILTER && table.is_full())
        {
            let mut streak = self.conntrack_overflows.map(|(_, streak)| streak);
            Streak::extend(&mut streak, Span::at(now), count);
            self.conntrack_overflows = streak.map(|streak| (table, streak));
            return;
        }
        match packet {
            Packet::Outer { host: None, .. } => {}
            Packet::Outer {
                host: Some(host),
                port,
                vni,
            } => {
                let on_port = self
                    .tables
                    .vxlans()
                    .map(|(.., vxlan)| vxlan)
                    .filter(|it| it.port == port);
                let is_foreign =
                    on_port.map(|it| !it.flow_based && it.vni != vni).min() == Some(true);
                let kind = match reason {
                    Reason::CHECKSUM => DropEvidence::BadChecksum,
                    Reason::REVERSE_PATH => DropEvidence::ReversePath,
                    Reason::UNKNOWN_VNI | Reason::UNSPECIFIED if is_foreign && inbound => {
                        DropEvidence::ForeignVni(vni)
                    }
                    _ if reason.is_firewall() => DropEvidence::Firewall { inbound },
                    Reason(name) => DropEvidence::Dropped(name),
                };
                if reason == Reason::NETFILTER {
                    Streak::extend(&mut self.filtered_tunnel_packets, Span::at(now), count);
                }
                let concerns = |it: &&mut Overlay| {
                    it.transport.outer().port() == Some(port)
                        && (is_foreign || it.transport.vni().is_none_or(|own| own == vni))
                };
                for overlay in self.overlays.values_mut().filter(concerns) {
                    overlay.record_drop(host, kind, count, now);
                }
            }
            Packet::Inner {
                device, forwarded, ..
            } => {
                if reason == Reason::NETFILTER && forwarded {
                    self.ruleset.note_forward_drops(count);
                }
                self.pod_drops.record(dropped, now);
                self.note_filtered_syn(dropped, now);
                if let Some(overlay) = self.overlays.get_mut(&self.overlay_index(device)) {
                    overlay.dropped_inner(&self.tables, &self.pods, dropped, now);
                }
            }
        }
    }
}

impl Overlay {
    pub(super) fn record_drop(
        &mut self,
        host: IpAddr,
        kind: DropEvidence,
        count: u64,
        now: Moment,
    ) {
        for at in self.with_host(host).collect::<Vec<_>>() {
            self.paths[at].evidence.dropped(kind, count, now);
        }
    }

    fn dropped_inner(&mut self, tables: &Tables, pods: &LocalPods, dropped: &Dropped, now: Moment) {
        let Packet::Inner {
            forwarded,
            mac,
            remote,
            syn,
            datagram,
            ..
        } = dropped.packet
        else {
            return;
        };
        // Drops on an uplink include packets for the peers of every other device.
        if self.transport.lacks_own_device()
            && remote.is_none_or(|it| self.owner_of(tables, it).is_none())
        {
            return;
        }
        let by_mac = mac.and_then(|mac| self.with_mac(mac).next());
        let path = by_mac.or_else(|| self.owner_of(tables, remote?));
        let Dropped {
            reason,
            inbound,
            count,
            ..
        } = *dropped;
        // Only SYNs of known pods count. Packets for outside clients and stale addresses may
        // rightly be dropped.
        let syn = syn.filter(|syn| pods.with_address(syn.local).is_some());
        if let Some((syn, remote)) = syn.zip(remote).filter(|_| !reason.may_be_harmless(inbound)) {
            let place = Place {
                reason,
                inbound,
                on: syn.on,
            };
            self.forwarding.syn_dropped(place, syn, remote, count, now);
        }
        // Routing had not taken the packet up, so it may have been for another MAC or from a stranger.
        if inbound && !forwarded && !reason.is_firewall() {
            Streak::extend(&mut self.hints, Span::at(now), count);
        }
        match (dropped.reason, remote, path) {
            (Reason::REVERSE_PATH, Some(source), _) if dropped.inbound => {
                self.unexpected
                    .reverse_path_dropped(source, mac, dropped.count, now);
            }
            (Reason::NETFILTER, _, Some(at)) if forwarded => {
                let peer = self.paths[at].name;
                (self.forwarding).netfilter_dropped(inbound, peer, syn.is_some(), count, now);
                if datagram.is_some_and(|it| pods.with_address(it).is_some()) {
                    Streak::extend(&mut self.forwarding.datagrams, Span::at(now), count);
                }
            }
            (reason, _, Some(at)) => {
                let kind = if dropped.l2_miss(tables).is_some() {
                    DropEvidence::NoFdbEntry
                } else {
                    DropEvidence::Dropped(reason.0)
                };
                self.paths[at].evidence.dropped(kind, dropped.count, now);
            }
            _ => {}
        }
    }
}
