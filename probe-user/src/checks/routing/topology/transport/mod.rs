//! The ways in which pods' packets get to other nodes. Each transport has a file here that finds
//! its peers in the tables. This folder does no I/O and gives no verdict: the rules ask
//! [`Transport`].

mod direct;
mod ipip;
mod mapped;
mod peer_tunnels;
pub(super) mod switch;
mod vxlan;
pub(super) mod weave;
mod wireguard;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use netvitals_common::overlay::IPIP_PORT;

use super::roster::Roster;
use super::{Entries, Listings, Overlay, OwnNetwork, Path, PeerName, Reach, Routing};
use crate::base::clock::Moment;
use crate::base::net::{Ifindex, Vni, is_one_address};
use crate::base::tables::{Link, LinkKind, Route, Tables, Vxlan, Wrapping};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Vxlan(Vxlan),
    /// Flow-based Geneve, which the tables and the packet programs treat like flow-based VXLAN.
    Geneve {
        port: u16,
    },
    /// A flow-based device whose peers are in a plugin's map.
    Mapped {
        port: u16,
    },
    /// The host's port in Open vSwitch. `port` is the UDP port of the switch's tunnels.
    Switch {
        port: u16,
        is_ovn: bool,
    },
    /// Weave's bridge, whose frames go to other nodes on this UDP port.
    Weave {
        port: u16,
    },
    Ipip {
        source: Option<IpAddr>,
    },
    /// A group of devices that each lead to one peer, and all use the same encapsulation.
    PeerTunnels(Wrapping),
    WireGuard {
        port: u16,
    },
    /// No tunnel: the uplink carries pods' packets as they are.
    Direct,
}

/// What a firewall between two hosts must let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outer {
    Udp(u16),
    Ipip,
    Ipv6InIp,
    /// The pods' own packets.
    None,
}

/// What a path needs besides its route.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequiredEntries {
    pub neighbor: bool,
    pub fdb: bool,
}

/// Everything that can list peers.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub tables: &'a Tables,
    pub own: &'a OwnNetwork,
    pub listings: &'a Listings,
    pub roster: &'a Roster,
    /// The ranges that WireGuard's peers are allowed.
    pub encrypted: &'a HashSet<IpNet>,
    /// True if a tunnel device was deleted. Its peers must then not be taken for directly routed
    /// peers.
    pub has_lost_tunnel: bool,
}

/// What the [`Sources`] say about one device.
#[derive(Default)]
pub struct Survey {
    pub found: Found,
    /// The ranges that are routed to the device itself, with no gateway.
    pub on_link: Vec<IpNet>,
    /// True if only a network plugin would set the device up like this.
    pub is_confirmed: bool,
    /// True if the device has the entries that a plugin's device keeps after going down.
    pub is_likely: bool,
}

/// Each path's entries and pod ranges.
pub type Found = BTreeMap<PeerName, (Entries, Vec<IpNet>)>;

/// A device, or a group of devices, that may carry pods' packets.
pub struct Candidate {
    pub index: Ifindex,
    pub link: Link,
    pub transport: Transport,
    pub survey: Survey,
}

impl Sources<'_> {
    /// `known` are the overlays from before this refresh.
    pub fn tunnels(self, known: &BTreeMap<Ifindex, Overlay>) -> Vec<Candidate> {
        let devices = self.tables.links.iter();
        let devices =
            devices.filter_map(|(&index, link)| self.device(index, link, known.get(&index)));
        devices.chain(peer_tunnels::groups(self, known)).collect()
    }

    /// The uplinks that lead to peers which no tunnel leads to.
    pub fn uplinks(
        self,
        tunnels: &BTreeMap<Ifindex, Overlay>,
        known: &BTreeMap<Ifindex, Overlay>,
    ) -> Vec<Candidate> {
        direct::uplinks(self, tunnels, known)
    }

    /// The candidates that belong to the pod network. An overlay in `known` is moved out and
    /// updated.
    pub fn overlays_among(
        self,
        candidates: Vec<Candidate>,
        known: &mut BTreeMap<Ifindex, Overlay>,
        now: Moment,
    ) -> BTreeMap<Ifindex, Overlay> {
        let overlay = |candidate: Candidate| {
            let (index, transport) = (candidate.index, candidate.transport);
            let earlier = known.remove(&index);
            let was_overlay = earlier.is_some();
            let mut overlay =
                earlier.unwrap_or_else(|| Overlay::with(index, &candidate.link, transport, now));
            let old_addresses = overlay.addresses.clone();
            let is_overlay = overlay.update(self.tables, candidate, now) || was_overlay;
            let own = [false, true].map(|ipv6| self.own.address(ipv6));
            overlay.find_pod_bridge(self.tables, own.into_iter().flatten());
            overlay.find_path_mtus(self.tables, self.own.pod_mtu);
            if overlay.addresses != old_addresses {
                overlay.forget_evidence(now);
            }
            let is_idle_uplink = transport.lacks_own_device() && overlay.paths.is_empty();
            (is_overlay && !is_idle_uplink).then_some((index, overlay))
        };
        candidates.into_iter().filter_map(overlay).collect()
    }

    fn device(self, index: Ifindex, link: &Link, known: Option<&Overlay>) -> Option<Candidate> {
        let routed = |vxlan: Vxlan, transport| {
            let survey = vxlan.survey(self.tables, index);
            match mapped::survey(self, known)
                .filter(|_| vxlan.flow_based && survey.found.is_empty())
            {
                Some(survey) => (Transport::Mapped { port: vxlan.port }, survey),
                None => (transport, survey),
            }
        };
        let (transport, survey) = match link.kind {
            LinkKind::Vxlan(vxlan) if vxlan.is_routed(link) => {
                routed(vxlan, Transport::Vxlan(vxlan))
            }
            LinkKind::Geneve { port } if !link.bridged => {
                routed(Vxlan::keyed(port), Transport::Geneve { port })
            }
            LinkKind::Ipip { source } => (Transport::Ipip { source }, ipip::survey(self, index)),
            LinkKind::WireGuard => wireguard::survey(self, index),
            LinkKind::Switch => switch::survey(self, (index, link), known)?,
            _ if weave::is_its_bridge(link) => weave::survey(self, index, known)?,
            _ => return None,
        };
        let mut link = link.clone();
        // The plugin gives this device the uplink's MTU, which is too large for pods' packets.
        if let Transport::Mapped { .. } = transport {
            link.mtu = mapped::mtu(self, &survey).unwrap_or(link.mtu);
        }
        Some(Candidate {
            index,
            link,
            transport,
            survey,
        })
    }

    /// The entries of a peer whose routes lead to `host`.
    fn entries_to(self, host: Option<IpAddr>) -> Entries {
        Entries {
            routing: Routing::Tunnel,
            host,
            underlay: host.map(|it| self.tables.underlay_to(it)),
            ..Entries::UNROUTED
        }
    }

    /// Whether the device has an address from this node's pod ranges, with no subnet.
    fn has_pod_address(self, index: Ifindex) -> bool {
        (self.tables.addresses_on(index)).any(|it| is_one_address(it) && self.own.holds(it.addr()))
    }

    /// Whether WireGuard carries `range`. Calico keeps the routes of its other transports, which
    /// WireGuard's routes override.
    fn is_encrypted(self, range: IpNet) -> bool {
        let device = || self.tables.host_route_to(range.addr())?.device();
        let is_listed = self.encrypted.contains(&range)
            && !wireguard::has_throw_route(self.tables, range.addr());
        is_listed || device().is_some_and(|it| self.listings.wireguard.contains_key(&it))
    }
}

impl Transport {
    /// The device's settings as VXLAN, if its peers are found and probed like VXLAN peers.
    fn like_vxlan(self) -> Option<Vxlan> {
        match self {
            Self::Vxlan(vxlan) => Some(vxlan),
            Self::Geneve { port } => Some(Vxlan::keyed(port)),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Vxlan(_) => "VXLAN",
            Self::Geneve { .. } => "Geneve",
            Self::Mapped { .. } | Self::Switch { .. } | Self::Weave { .. } => "tunnel",
            Self::Ipip { .. } => "IPIP",
            Self::PeerTunnels(wrapping) => wrapping.name(),
            Self::WireGuard { .. } => "WireGuard",
            Self::Direct => "direct routes",
        }
    }

    /// The bytes that the transport adds to a pod's packet for `host`.
    pub fn overhead(self, host: IpAddr) -> u32 {
        match self {
            // OVN's Geneve header has one option.
            Self::Switch { is_ovn: true, .. } => Vxlan::overhead(host) + 8,
            Self::Vxlan(_)
            | Self::Geneve { .. }
            | Self::Mapped { .. }
            | Self::Switch { .. }
            | Self::Weave { .. } => Vxlan::overhead(host),
            Self::Ipip { .. } => Wrapping::Ipip.overhead(host),
            Self::PeerTunnels(wrapping) => wrapping.overhead(host),
            Self::WireGuard { .. } => wireguard::overhead(host),
            Self::Direct => 0,
        }
    }

    pub fn outer(self) -> Outer {
        match self {
            Self::Vxlan(Vxlan { port, .. })
            | Self::Geneve { port }
            | Self::Mapped { port }
            | Self::Switch { port, .. }
            | Self::Weave { port }
            | Self::WireGuard { port } => Outer::Udp(port),
            Self::Ipip { .. } => Outer::Ipip,
            Self::PeerTunnels(wrapping) => wrapping.outer(),
            Self::Direct => Outer::None,
        }
    }

    pub fn required_entries(self, path: &Path) -> RequiredEntries {
        self.like_vxlan()
            .map(|it| it.required_entries(path))
            .unwrap_or_default()
    }

    /// Whether the peer can be sent an ARP request or a neighbor solicitation.
    pub(super) fn takes_neighbor_probes(self, addresses: &[IpNet], path: &Path) -> bool {
        path.entries.reach == Reach::AcrossBridge
            || (self.like_vxlan()).is_some_and(|it| it.takes_neighbor_probes(addresses, path))
    }

    /// Whether `route` is a way to `path` by this transport, on the device `index`.
    pub(super) fn carries(self, index: Ifindex, path: &Entries, route: &Route) -> bool {
        route.hop().is_some_and(|hop| match self {
            Self::Direct if path.reach.is_host() => (hop.device, hop.gateway) == (index, path.host),
            _ => hop.device == path.device.unwrap_or(index),
        })
    }

    /// True if the tunnel's own device is a port of Open vSwitch.
    pub fn is_switched(self) -> bool {
        matches!(self, Self::Switch { .. } | Self::Weave { .. })
    }

    /// True if MACs mean nothing, and packets name a peer by its host or its pod range.
    pub fn is_flow_based(self) -> bool {
        self.like_vxlan().is_none_or(|it| it.flow_based)
    }

    /// True if a peer's ranges alone say which packets are for it.
    pub fn finds_peers_by_range(self) -> bool {
        self.like_vxlan().is_none()
    }

    /// True if a peer has only one table entry. The tables then cannot tell a lost entry from a
    /// removed node.
    pub fn has_one_entry_for_a_peer(self) -> bool {
        matches!(
            self,
            Self::Ipip { .. }
                | Self::PeerTunnels(_)
                | Self::WireGuard { .. }
                | Self::Direct
                | Self::Switch { .. }
        )
    }

    /// True for an uplink, which also carries the host's own traffic, and for a tunnel to each peer.
    pub fn lacks_own_device(self) -> bool {
        matches!(self, Self::Direct | Self::PeerTunnels(_))
    }

    /// True if the device asks an agent for missing entries.
    pub fn reports_misses(self) -> bool {
        self.like_vxlan().is_some_and(|it| it.reports_misses)
    }

    /// `None` unless the device accepts only one VNI.
    pub fn vni(self) -> Option<Vni> {
        self.like_vxlan()
            .filter(|it| !it.flow_based)
            .map(|it| it.vni)
    }

    /// The source address of outer packets, if it is fixed.
    pub fn source(self) -> Option<IpAddr> {
        match self {
            Self::Ipip { source } => source,
            _ => self.like_vxlan()?.source,
        }
    }

    /// The device that outer packets leave by, if it is fixed.
    pub fn uplink(self) -> Option<Ifindex> {
        self.like_vxlan()?.uplink
    }
}

impl Outer {
    /// The port by which the kernel programs and ICMP errors identify the tunnel.
    pub fn port(self) -> Option<u16> {
        match self {
            Self::Udp(port) => Some(port),
            Self::Ipip | Self::Ipv6InIp => Some(IPIP_PORT),
            Self::None => None,
        }
    }

    pub fn tcpdump_filter(self) -> String {
        match self {
            Self::Udp(port) => format!("udp port {port}"),
            Self::Ipip => "ip proto 4".into(),
            Self::Ipv6InIp => "ip6 protochain 41".into(),
            Self::None => "icmp or icmp6".into(),
        }
    }
}

impl fmt::Display for Outer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Udp(port) => write!(f, "UDP {port}"),
            Self::Ipip => f.write_str("IP protocol 4"),
            Self::Ipv6InIp => f.write_str("IP protocol 41"),
            Self::None => f.write_str("packets with pod addresses"),
        }
    }
}

/// Adds a range to a peer, which gets `entries` if it is new.
fn add_range(found: &mut Found, name: PeerName, range: IpNet, entries: impl FnOnce() -> Entries) {
    let (_, ranges) = found
        .entry(name)
        .or_insert_with(|| (entries(), Vec::with_capacity(1)));
    if let Err(at) = ranges.binary_search(&range) {
        ranges.insert(at, range);
    }
}
