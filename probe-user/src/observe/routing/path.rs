//! The way to one other node, in one address family, over one device.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::detours::Detour;
use super::evidence::{Evidence, REPORTING_DELAY};
use super::routes::Route;
use super::streak::Streak;
use super::{PROBE_PATIENCE, Volume};
use crate::clock::{Moment, Span};
use crate::net::{MacAddress, Vni};

/// What tells a peer from the others on its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerName {
    /// The address that its routes go via, as with flannel and Calico.
    Gateway(IpAddr),
    /// Its FDB entry, where one route covers every pod, as with early flannel.
    Mac(MacAddress),
    /// The destination in its routes' tunnel key, on a flow-based device.
    Host(IpAddr),
}

/// What the kernel's tables hold for a peer now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entries {
    pub routing: Routing,
    /// The address of its VXLAN device.
    pub gateway: Option<IpAddr>,
    pub mac: Option<MacAddress>,
    /// Where tunnel packets for it go.
    pub host: Option<IpAddr>,
    /// How they get there; `None` also while there is no host.
    pub underlay: Option<Underlay>,
    /// The VNI of its routes, on a flow-based device.
    pub vni: Option<Vni>,
    /// Whether a packet from this host to the gateway takes the tunnel.
    pub takes_ip_probes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    Tunnel,
    /// Its routes go around the tunnel, as in Calico's CrossSubnet mode.
    Direct,
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Underlay {
    /// The host's address is one of ours.
    Local,
    Route(Route),
    NoRoute,
}

/// Another node of the cluster. What is known of it outlives the entries that it came from, for as
/// long as any entry is left.
#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    /// Its address in the underlay.
    pub host: Option<IpAddr>,
    /// That of its tunnel device.
    pub mac: Option<MacAddress>,
    /// Its pods' addresses.
    pub ranges: Vec<IpNet>,
}

impl Node {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.mac.is_some() && (self.mac, self.host) == (other.mac, other.host)
    }
}

/// A dual-stack node has two of these.
#[derive(Clone, Debug)]
pub struct Path {
    pub name: PeerName,
    pub(crate) node: Node,
    pub entries: Entries,
    /// Set if pods' packets for it, or for part of it, do not take the tunnel.
    pub(crate) detour: Option<Box<Detour>>,
    /// Whether it can be sent an ARP request or a neighbor solicitation.
    pub takes_neighbor_probes: bool,
    pub sent: Volume,
    pub received: Volume,
    pub evidence: Box<Evidence>,
}

impl Path {
    /// The address that names it for as long as it is a peer.
    pub fn address(&self) -> Option<IpAddr> {
        match self.name {
            PeerName::Gateway(address) | PeerName::Host(address) => Some(address),
            PeerName::Mac(_) => self.node.host,
        }
    }

    pub(crate) fn is_ipv6(&self) -> bool {
        self.entries
            .gateway
            .is_some_and(|gateway| gateway.is_ipv6())
    }

    /// Whether a packet for it gets as far as the underlay.
    pub fn is_programmed(&self) -> bool {
        self.entries.routing == Routing::Tunnel && self.entries.host.is_some()
    }

    /// When it last made a round trip, unless the probes since then were lost.
    pub fn working(&self) -> Option<Moment> {
        let round_trip = self.evidence.round_trip()?;
        (self.evidence.tunnel.probes.lost.is_none() || self.evidence.outlives_probes())
            .then_some(round_trip)
    }

    /// Since when nothing has come back through the tunnel, where an answer was due.
    pub fn silence(&self) -> Option<Span> {
        let evidence = &*self.evidence;
        let traffic_agrees = evidence.traffic.sent > evidence.traffic.heard
            && evidence
                .tunnel
                .echo
                .lost
                .and(evidence.tunnel.neighbor.lost)
                .is_some();
        let enough = if traffic_agrees { 2 } else { 3 };
        let lost = evidence
            .tunnel
            .probes
            .lost
            .filter(|lost| lost.count >= enough)?;
        let smallest = if self.takes_neighbor_probes {
            evidence.tunnel.neighbor
        } else {
            evidence.tunnel.echo
        };
        smallest
            .lost
            .filter(|small| small.span.last > lost.span.first)?;

        // Without a gateway we ask for the host's address, which a peer may decline to answer for.
        let owes_an_answer =
            self.entries.gateway.is_some() || evidence.tunnel.probes.answered.is_some();
        if owes_an_answer && !self.evidence.outlives_probes() {
            let first = evidence
                .traffic
                .round_trip
                .map_or(lost.span.first, |acknowledged| {
                    acknowledged.max(lost.span.first)
                });
            // Unanswered SYNs may have been the first sign.
            let syns = evidence
                .tcp
                .syns
                .map(|syns| syns.span.first)
                .filter(|syns| Some(*syns) > evidence.round_trip());
            return Some(Span {
                first: syns.map_or(first, |syns| syns.min(first)),
                ..lost.span
            });
        }
        // After a repair, an old connection's acknowledgement may come before any other answer.
        let silence = overlap(self.unanswered_syns()?.span, lost.span);
        (evidence.traffic.round_trip < Some(silence.last)).then_some(silence)
    }

    /// Since when both real SYNs and ours have gone unanswered, while other probes are answered.
    pub fn tcp_silence(&self) -> Option<Span> {
        let evidence = &*self.evidence;
        let (syns, probes) = (
            self.unanswered_syns()?,
            evidence.tcp.probes.lost.filter(|lost| lost.count >= 2)?,
        );
        // A host firewall, together with a network policy, must not pass for a broken tunnel.
        let is_firewalled = evidence.tcp.ignores_probes()
            || evidence.tcp.round_trip > Some(syns.span.first + REPORTING_DELAY);
        let controlled = evidence.tunnel.echo.answers() || evidence.tcp.probes.answered.is_some();
        let crosses = evidence.tunnel.probes.answered_since(probes.span.first)
            && probes.span.last > syns.span.first;
        (controlled && crosses && !is_firewalled).then(|| overlap(syns.span, probes.span))
    }

    /// Neither the pods' SYNs nor any IP probe is answered. That is a host firewall together with
    /// a network policy, or a peer with no route back.
    pub fn answers_only_arp(&self) -> bool {
        let evidence = &*self.evidence;
        let is_silent = |syns: Streak| {
            evidence.tcp.round_trip < Some(syns.span.first) && evidence.tcp.probes.losses() >= 2
        };
        self.unanswered_syns().is_some_and(is_silent) && evidence.tunnel.echo.lost.is_some()
    }

    /// Since when full-size probes have been lost, while small ones are answered.
    pub fn size_silence(&self) -> Option<Span> {
        self.evidence
            .full_size
            .too_large
            .filter(|lost| lost.count >= 2)
            .map(|lost| lost.span)
    }

    /// Since when ping and TCP, twice each, have gone unanswered by the way around the tunnel.
    pub(crate) fn detour_silence(&self) -> Option<Span> {
        Some(
            self.evidence
                .detour
                .lost
                .filter(|lost| lost.count >= 4)?
                .span,
        )
    }

    /// More than one, since the answer to a single SYN may be on its way.
    pub fn unanswered_syns(&self) -> Option<Streak> {
        self.evidence.tcp.syns.filter(|syns| syns.count >= 2)
    }

    /// Neither ping nor TCP straight to the host is answered.
    pub fn host_is_silent(&self) -> bool {
        self.evidence.host.is_silent()
    }

    /// The host answers again, and the tunnel has not had every kind of probe since.
    pub fn host_has_just_returned(&self) -> bool {
        let (returned, lost) = (
            self.evidence.host.returned,
            self.evidence.tunnel.probes.lost,
        );
        returned.zip(lost).is_some_and(|(returned, lost)| {
            (lost.span.first..lost.span.last).contains(&returned)
                && lost.span.last <= returned + PROBE_PATIENCE
        })
    }
}

fn overlap(a: Span, b: Span) -> Span {
    let first = a.first.max(b.first);
    Span {
        first,
        last: a.last.min(b.last).max(first),
    }
}
