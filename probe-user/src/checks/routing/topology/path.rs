//! The way to one other node, in one address family, over one device.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Detour, PathState};
use crate::base::clock::{Moment, Span};
use crate::base::net::{Ifindex, MacAddress, Vni, address_at};
use crate::base::tables::Underlay;
use crate::checks::routing::delivery::{
    PROBE_PATIENCE, ProbeHistory, REPORTING_DELAY, Streak, Volume,
};

/// If real traffic still works this long after probes began to be lost, the peer ignores probes.
pub const PROBES_IGNORED_AFTER: Duration = Duration::from_secs(10);

/// What tells a peer from the others on its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerName {
    /// The address that the peer's routes go via, as with flannel and Calico.
    Gateway(IpAddr),
    /// The MAC of the peer's FDB entry, where one route covers every pod, as with early flannel.
    Mac(MacAddress),
    /// The host that the peer's routes lead to: by their gateway, their tunnel key or their device.
    Host(IpAddr),
}

/// What the kernel's tables hold for a peer now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entries {
    pub routing: Routing,
    /// Where IP probes go: the peer's address in the pod network, or its host on a direct route.
    pub gateway: Option<IpAddr>,
    pub mac: Option<MacAddress>,
    /// Where tunnel packets for the peer go.
    pub host: Option<IpAddr>,
    /// The route to `host`. `None` while the host is unknown.
    pub underlay: Option<Underlay>,
    /// The VNI of the peer's routes, on a flow-based device.
    pub vni: Option<Vni>,
    /// Whether a packet from this host to the gateway takes the tunnel.
    pub takes_ip_probes: bool,
    pub reach: Reach,
    /// The device that the peer's routes lead to, if it differs from the overlay's.
    pub device: Option<Ifindex>,
    /// An address on the peer that answers as a pod would.
    pub health_endpoint: Option<IpAddr>,
}

impl Entries {
    pub(super) const UNROUTED: Self = Self {
        routing: Routing::Missing,
        gateway: None,
        mac: None,
        host: None,
        underlay: None,
        vni: None,
        takes_ip_probes: false,
        reach: Reach::Neighbor,
        device: None,
        health_endpoint: None,
    };
}

/// What on a peer can be made to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The peer's tunnel device answers ARP as well as IP probes.
    Neighbor,
    /// The peer's host address answers only ARP, across a bridge that spans the nodes.
    AcrossBridge,
    /// The gateway answers. So does a packet for any pod address whose TTL expires on the peer.
    Address,
    /// Only the gateway answers, since a plugin's programs forward all other packets.
    MappedAddress,
    /// The gateway answers once the peer has had a pod.
    LikelyAddress,
    /// The peer answers a packet that it would route back to us, when the TTL expires there. The
    /// answer reveals the gateway.
    Bounce,
    /// Some pod address answers, which a scan must find. The answer reveals the gateway.
    Scan,
    /// The host answers. Separately, so does any address of the peer's pod range.
    HostAndSubnet,
    /// The host answers. Separately, so does each address of the peer's blocks that a pod has.
    HostAndBlocks,
}

impl Reach {
    /// True if the gateway is the peer's host, so that its answers say nothing about the peer's
    /// pods.
    pub fn is_host(self) -> bool {
        matches!(self, Self::HostAndSubnet | Self::HostAndBlocks)
    }

    /// False with Calico, where a node may give up a block that has no pods.
    pub fn keeps_its_range(self) -> bool {
        !self.learns_gateway() && self != Self::HostAndBlocks
    }

    pub fn may_be_bgp(self) -> bool {
        self.is_host() || self == Self::Bounce
    }

    /// True if the gateway is in no table, and must be learned from an answer.
    pub fn learns_gateway(self) -> bool {
        matches!(self, Self::Bounce | Self::Scan)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    Tunnel,
    /// The peer's routes go around the tunnel, as in Calico's CrossSubnet mode.
    Direct,
    Missing,
}

/// Another node of the cluster. Each field outlives the table entry that it came from, for as long
/// as the peer has any entry.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// The node's address in the underlay.
    pub host: Option<IpAddr>,
    /// The MAC of the node's tunnel device.
    pub mac: Option<MacAddress>,
    /// The node's pod ranges.
    pub ranges: SmallVec<[IpNet; 1]>,
}

impl Node {
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.mac.is_some() || self.host.is_some())
            && (self.mac, self.host) == (other.mac, other.host)
    }
}

/// A dual-stack node has one path for each address family.
#[derive(Clone, Debug)]
pub struct Path {
    pub name: PeerName,
    pub node: Node,
    pub entries: Entries,
    /// Set if pods' packets for all or part of the peer's ranges do not take the tunnel.
    pub detour: Option<Box<Detour>>,
    /// Whether the peer can be sent an ARP request or a neighbor solicitation.
    pub takes_neighbor_probes: bool,
    /// The largest packet that pods send to the peer, and so the size of a full-size probe. It is
    /// the smallest of these MTUs: the device's, that of the route to the peer's pods, that of the
    /// largest pod link at its smaller end, and that of Cilium's WireGuard device.
    pub mtu: u32,
    pub sent: Volume,
    pub received: Volume,
    pub evidence: PathState,
    /// Set once the peer's only entry has disappeared. Holds the time of the disappearance, or of
    /// the last sign that the entry is still needed.
    pub departed: Option<Moment>,
}

impl Path {
    /// The address that identifies the peer for as long as it is a peer.
    pub fn address(&self) -> Option<IpAddr> {
        match self.name {
            PeerName::Gateway(address) | PeerName::Host(address) => Some(address),
            PeerName::Mac(_) => self.node.host,
        }
    }

    pub fn is_ipv6(&self) -> bool {
        let address = self.entries.gateway.or_else(|| {
            let range = self
                .node
                .ranges
                .first()
                .filter(|_| self.entries.reach != Reach::Neighbor);
            Some(range?.addr())
        });
        address.is_some_and(|it| it.is_ipv6())
    }

    /// Whether the tables take a packet for the peer as far as the underlay.
    pub fn is_programmed(&self) -> bool {
        let knows_the_way =
            self.entries.host.is_some() || self.entries.reach == Reach::MappedAddress;
        self.entries.routing == Routing::Tunnel && knows_the_way
    }

    /// The address that probes go to, and a second address on which the peer may answer.
    ///
    /// Before Linux 5.14 the first address of a subnet is also a broadcast address. A peer whose
    /// bridge is older than its tunnel device then answers nothing on that address, though its pods
    /// work.
    pub fn probed_addresses(&self) -> (Option<IpAddr>, Option<IpAddr>) {
        let gateway = self.entries.gateway;
        let own_range = (self.node.ranges.iter())
            .find(|it| it.addr().is_ipv4() && Some(it.addr()) == gateway)
            .filter(|_| self.takes_neighbor_probes);
        match own_range.and_then(|&range| address_at(range, 1)) {
            Some(bridge) if self.evidence.tunnel.probes_bridge => (Some(bridge), gateway),
            bridge => (gateway, bridge),
        }
    }

    /// The first 256 addresses of the peer's ranges, in the order in which a scan tries them.
    pub fn pod_addresses(&self) -> impl Iterator<Item = IpAddr> + Clone {
        // The first address of a subnet may be a broadcast address.
        let first = u32::from(self.entries.reach == Reach::HostAndSubnet);
        let ranges = self.node.ranges.iter();
        let addresses =
            ranges.flat_map(move |&range| (first..).map_while(move |at| address_at(range, at)));
        addresses.take(usize::from(u8::MAX) + 1)
    }

    /// True once a scan has tried every pod address since the last answer.
    pub fn is_scan_exhausted(&self) -> bool {
        let range = &self.evidence.range;
        usize::from(range.misses) + usize::from(range.live_position.is_some())
            >= self.pod_addresses().count()
    }

    /// How long probes for the peer's pod addresses have gone unanswered, where an answer was due.
    pub fn range_silence(&self) -> Option<Span> {
        let (range, round_trip) = (&self.evidence.range, self.evidence.tcp.round_trip);
        let lost = |history: ProbeHistory| Some(history.lost.filter(|it| it.count >= 3)?.span);
        // Some networks drop the ICMP errors that answer these probes, but pass the pods' packets.
        let tells = |lost: &Span| round_trip < Some(lost.first + PROBES_IGNORED_AFTER);
        let silence = match self.entries.reach {
            Reach::HostAndSubnet => lost(range.probes).filter(tells)?,
            // A block may have no pod, and then none of its addresses answers.
            Reach::HostAndBlocks => lost(range.bounces)
                .filter(tells)?
                .overlap(lost(range.probes)?),
            // A health endpoint is gone while its agent restarts, though the pods keep working.
            _ => return None,
        };
        self.since_last_tcp(silence)
    }

    /// How long no address of the peer's blocks has answered, while pods' SYNs also go unanswered.
    /// This is only a doubt: the peer may have no pod.
    pub fn block_silence(&self) -> Option<Span> {
        let range = &self.evidence.range;
        let has_answered = range.probes.answered.or(range.bounces.answered).is_some();
        let lost = self.unanswered_syns().and(range.probes.lost)?;
        self.since_last_tcp(lost.span)
            .filter(|_| self.entries.reach == Reach::HostAndBlocks && has_answered)
    }

    /// The part of `silence` that came after the pods' last TCP round trip.
    fn since_last_tcp(&self, silence: Span) -> Option<Span> {
        let round_trip = self.evidence.tcp.round_trip;
        let first = round_trip.map_or(silence.first, |it| it.max(silence.first));
        (round_trip < Some(silence.last - PROBE_PATIENCE)).then_some(Span { first, ..silence })
    }

    /// True if only the peer's host is known to answer, and nothing has lately reached its pod
    /// addresses.
    pub fn is_range_unproven(&self, lately: Moment) -> bool {
        let (probes, tcp) = (self.evidence.range.probes, &self.evidence.tcp);
        let is_proven = (probes.answered.is_some() && probes.losses() < 3)
            || (tcp.round_trip > Some(lately) && tcp.syns.is_none_or(|it| it.count < 2));
        let has_lost_endpoint = self.entries.health_endpoint.and(probes.answered).is_some();
        (self.entries.reach.is_host() || has_lost_endpoint) && !is_proven
    }

    /// The time of the last round trip. `None` if the probes since then were lost.
    pub fn working(&self) -> Option<Moment> {
        let round_trip = self.evidence.round_trip()?;
        (self.evidence.tunnel.probes.lost.is_none() || self.evidence.works_despite_lost_probes())
            .then_some(round_trip)
    }

    /// How long nothing has come back through the tunnel, where an answer was due.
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
        let lacks_echo = self.entries.reach.learns_gateway() && !self.entries.takes_ip_probes;
        let smallest = if self.takes_neighbor_probes || lacks_echo {
            evidence.tunnel.neighbor
        } else {
            evidence.tunnel.echo
        };
        smallest
            .lost
            .filter(|small| small.span.last > lost.span.first)?;

        // Without a gateway, ARP asks for the host's address, which a healthy peer may ignore.
        let is_answer_due = evidence.tunnel.probes.answered.is_some()
            || match self.entries.reach {
                Reach::Neighbor => self.entries.gateway.is_some(),
                other => other != Reach::LikelyAddress,
            };
        if is_answer_due && !self.evidence.works_despite_lost_probes() {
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
        let silence = self.unanswered_syns()?.span.overlap(lost.span);
        (evidence.traffic.round_trip < Some(silence.last)).then_some(silence)
    }

    /// How long both pods' TCP and TCP probes have gone unanswered, while other probes are
    /// answered.
    pub fn tcp_silence(&self) -> Option<Span> {
        let evidence = &*self.evidence;
        let probes = evidence.tcp.probes.lost.filter(|lost| lost.count >= 2)?;
        // A stalled connection retransmits ever more seldom, and stays stalled in between.
        let stalls = (evidence
            .tcp
            .stalls
            .filter(|_| evidence.tcp.probes.answered.is_some()))
        .map(|it| Streak {
            span: Span {
                last: it.span.last.max(probes.span.last),
                ..it.span
            },
            ..it
        });
        let syns = self.unanswered_syns().or(stalls)?;
        // A host firewall plus a network policy must not be mistaken for a broken tunnel.
        let is_firewalled = evidence.tcp.ignores_probes()
            || evidence.tcp.round_trip > Some(syns.span.first + REPORTING_DELAY);
        let controlled = evidence.tunnel.echo.answers() || evidence.tcp.probes.answered.is_some();
        let crosses = evidence.tunnel.probes.answered_since(probes.span.first)
            && probes.span.last > syns.span.first;
        (controlled && crosses && !is_firewalled && !self.entries.reach.is_host())
            .then(|| syns.span.overlap(probes.span))
    }

    /// True if neither the pods' SYNs nor any IP probe is answered. Either the peer has both a host
    /// firewall and a network policy, or it has no route back.
    pub fn answers_only_arp(&self) -> bool {
        let evidence = &*self.evidence;
        let is_silent = |syns: Streak| {
            evidence.tcp.round_trip < Some(syns.span.first) && evidence.tcp.probes.losses() >= 2
        };
        self.unanswered_syns().is_some_and(is_silent)
            && evidence.tunnel.echo.lost.is_some()
            && self.entries.reach == Reach::Neighbor
    }

    /// How long full-size probes have been lost, while small probes are answered.
    pub fn size_silence(&self) -> Option<Span> {
        self.evidence
            .full_size
            .too_large
            .filter(|lost| lost.count >= 2)
            .map(|lost| lost.span)
    }

    /// How long probes along the detour have gone unanswered, after two pings and two SYNs.
    pub fn detour_silence(&self) -> Option<Span> {
        Some(
            self.evidence
                .detour
                .lost
                .filter(|lost| lost.count >= 4)?
                .span,
        )
    }

    /// The unanswered SYNs, if there are several. The answer to a single SYN may be on its way.
    pub fn unanswered_syns(&self) -> Option<Streak> {
        self.evidence.tcp.syns.filter(|syns| syns.count >= 2)
    }

    /// True if the peer answers only probes whose TTL expires, as behind a host firewall.
    pub fn ignores_ping(&self) -> bool {
        let tunnel = &self.evidence.tunnel;
        self.entries.reach != Reach::Neighbor
            && tunnel.echo.losses() >= 3
            && tunnel.probes.answers()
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
