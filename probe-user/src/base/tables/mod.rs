//! A copy of the kernel's links, addresses, routes, rules, neighbors and FDB.
//!
//! This folder does no I/O and knows no check: `sys::netlink` reads the [`Change`]s that keep the
//! copy current.

mod routes;
mod rules;
pub mod text;
mod tunnels;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use self::routes::Routes;
pub use self::routes::{Action, Hop, LOCAL_TABLE, MAIN_TABLE, Route, TunnelKey, Underlay};
use self::rules::Rules;
pub use self::rules::{Decision, FROM_THE_HOST, Query, Rule, RuleAction};
pub use self::tunnels::{PeerTunnel, Vxlan, Wrapping};
use super::net::{Ifindex, MacAddress, is_one_address, is_routable};
use super::text::{StaticName, static_name};

/// The most entries that one table may have.
pub const TABLE_LIMIT: usize = 262_144;
pub const RULE_LIMIT: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub name: String,
    pub kind: LinkKind,
    pub up: bool,
    pub mtu: u32,
    pub mac: Option<MacAddress>,
    /// Whether the link is a port of a bridge or a switch.
    pub bridged: bool,
    /// The bridge or switch that the link is a port of.
    pub master: Option<Ifindex>,
    /// Set for one end of a pair whose other end is in another network namespace.
    pub far_end: Option<FarEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FarEnd {
    /// The id by which our namespace knows the other namespace.
    pub namespace: u32,
    pub index: Ifindex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkKind {
    Vxlan(Vxlan),
    /// A flow-based Geneve device.
    Geneve {
        port: u16,
    },
    /// An IPIP device that takes each packet's remote host from the packet's route.
    Ipip {
        source: Option<IpAddr>,
    },
    PeerTunnel(PeerTunnel),
    WireGuard,
    /// An internal port of Open vSwitch, or its datapath.
    Switch,
    /// A kind of tunnel that netvitals does not cover, with its common name.
    OtherTunnel(#[serde(deserialize_with = "static_name")] StaticName),
    Bridge,
    Other,
}

impl LinkKind {
    /// The tunnel's common name. `None` for a link that is not a tunnel.
    pub fn tunnel_name(self) -> Option<&'static str> {
        match self {
            Self::Vxlan(_) => Some("VXLAN"),
            Self::Geneve { .. } => Some("Geneve"),
            Self::Ipip { .. } => Some("IPIP"),
            Self::PeerTunnel(tunnel) => Some(tunnel.wrapping.name()),
            Self::WireGuard => Some("WireGuard"),
            Self::OtherTunnel(name) => Some(name),
            Self::Switch | Self::Bridge | Self::Other => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbor {
    pub mac: MacAddress,
    pub permanent: bool,
}

/// A netlink notification or dump entry. Applying a change twice does no harm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Link(Ifindex, Link),
    LinkGone {
        index: Ifindex,
        moved_away: bool,
    },
    Address(Ifindex, IpNet),
    AddressGone(Ifindex, IpNet),
    Route {
        route: Route,
        replacing: bool,
    },
    RouteGone(Route),
    /// The kernel has policy rules for this family. A list of all of them follows.
    RulesBegin {
        ipv6: bool,
    },
    Rule(Rule),
    RuleGone(Rule),
    /// `None` once the neighbor is deleted or has failed.
    Neighbor(Ifindex, IpAddr, Option<Neighbor>),
    /// The kernel asks an agent for a neighbor.
    NeighborWanted(Ifindex, IpAddr),
    Fdb(Ifindex, MacAddress, IpAddr),
    FdbGone(Ifindex, MacAddress, IpAddr),
}

impl Change {
    /// The device, if this is about a neighbor or an FDB entry.
    pub fn neighbor_device(&self) -> Option<Ifindex> {
        match *self {
            Self::Neighbor(index, ..)
            | Self::NeighborWanted(index, _)
            | Self::Fdb(index, ..)
            | Self::FdbGone(index, ..) => Some(index),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Tables {
    pub links: BTreeMap<Ifindex, Link>,
    pub routes: Routes,
    /// For IPv4, then IPv6.
    rules: [Rules; 2],
    /// The value is the address's prefix length.
    addresses: BTreeMap<(IpAddr, Ifindex), u8>,
    /// Neighbors and FDB entries are kept for VXLAN devices only.
    neighbors: BTreeMap<(Ifindex, IpAddr), Neighbor>,
    fdb: BTreeSet<(Ifindex, MacAddress, IpAddr)>,
    /// How many entries did not fit.
    pub entries_omitted: u64,
}

const LOWEST: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const HIGHEST: IpAddr = IpAddr::V6(Ipv6Addr::from_bits(u128::MAX));

impl Default for Tables {
    fn default() -> Self {
        Self {
            links: BTreeMap::new(),
            routes: Routes::default(),
            rules: [false, true].map(Rules::usual),
            addresses: BTreeMap::new(),
            neighbors: BTreeMap::new(),
            fdb: BTreeSet::new(),
            entries_omitted: 0,
        }
    }
}

impl Tables {
    /// Returns whether the change may matter to an overlay.
    pub fn apply(&mut self, change: Change) -> bool {
        if self.is_full_for(&change) {
            self.entries_omitted += 1;
            return false;
        }
        match change {
            Change::Link(index, link) => {
                // IPv4 routes go with the link, and no notification says so.
                if !link.up && self.links.get(&index).is_some_and(|old| old.up) {
                    self.routes.remove_through(index);
                }
                return self.links.insert(index, link.clone()) != Some(link);
            }
            Change::LinkGone { index, .. } => self.remove_link(index),
            Change::Address(index, address) => {
                return self
                    .addresses
                    .insert((address.addr(), index), address.prefix_len())
                    .is_none();
            }
            Change::AddressGone(index, address) => {
                return self.addresses.remove(&(address.addr(), index)).is_some();
            }
            Change::Route { route, replacing } => self.routes.add(route, replacing),
            Change::RouteGone(route) => self.routes.remove(&route),
            Change::RulesBegin { ipv6 } => self.rules[usize::from(ipv6)] = Rules::none(),
            Change::Rule(rule) => return self.rules[usize::from(rule.ipv6)].add(rule),
            Change::RuleGone(rule) => self.rules[usize::from(rule.ipv6)].remove(&rule),
            Change::Neighbor(index, ..) | Change::Fdb(index, ..) if self.vxlan(index).is_none() => {
                return false;
            }
            Change::Neighbor(index, address, Some(neighbor)) => {
                return self.neighbors.insert((index, address), neighbor) != Some(neighbor);
            }
            Change::Neighbor(index, address, None) => {
                return self.neighbors.remove(&(index, address)).is_some();
            }
            Change::NeighborWanted(..) => return false,
            Change::Fdb(index, mac, host) => {
                // The kernel announces a replacement as just the new entry. Only a flooding entry
                // has several hosts.
                if let Some(old) = self
                    .host_of(index, mac)
                    .filter(|old| mac.is_unicast() && *old != host)
                {
                    self.fdb.remove(&(index, mac, old));
                }
                return self.fdb.insert((index, mac, host));
            }
            Change::FdbGone(index, mac, host) => return self.fdb.remove(&(index, mac, host)),
        }
        true
    }

    fn is_full_for(&self, change: &Change) -> bool {
        let size = match change {
            Change::Rule(rule) => {
                return self.rules[usize::from(rule.ipv6)].iter().len() >= RULE_LIMIT;
            }
            Change::Link(..) => self.links.len(),
            Change::Address(..) => self.addresses.len(),
            Change::Route { .. } => self.routes.count(),
            Change::Neighbor(_, _, Some(_)) => self.neighbors.len(),
            Change::Fdb(..) => self.fdb.len(),
            _ => 0,
        };
        size >= TABLE_LIMIT
    }

    fn remove_link(&mut self, index: Ifindex) {
        if self.vxlan(index).is_some() {
            self.neighbors.retain(|(device, _), _| *device != index);
            self.fdb.retain(|(device, ..)| *device != index);
        }
        if self.links.remove(&index).is_some_and(|link| link.up) {
            self.routes.remove_through(index);
        }
        self.addresses.retain(|(_, device), _| *device != index);
    }

    pub fn sizes(&self) -> [usize; 5] {
        [
            self.links.len(),
            self.addresses.len(),
            self.routes.count(),
            self.neighbors.len(),
            self.fdb.len(),
        ]
    }

    pub fn rules(&self, ipv6: bool) -> &Rules {
        &self.rules[usize::from(ipv6)]
    }

    /// One of our addresses of this family that other hosts can send to.
    pub fn any_address(&self, ipv6: bool) -> Option<(IpAddr, Ifindex)> {
        let mut held = self.addresses.keys().copied();
        held.find(|&(address, _)| address.is_ipv6() == ipv6 && is_routable(address))
    }

    pub fn vxlan(&self, index: Ifindex) -> Option<Vxlan> {
        match self.links.get(&index)?.kind {
            LinkKind::Vxlan(vxlan) => Some(vxlan),
            _ => None,
        }
    }

    pub fn vxlans(&self) -> impl Iterator<Item = (Ifindex, &Link, Vxlan)> {
        self.links
            .iter()
            .filter_map(|(&index, link)| match link.kind {
                LinkKind::Vxlan(vxlan) => Some((index, link, vxlan)),
                _ => None,
            })
    }

    /// A route, in any table, that is specific to the node that holds `address`. A route that also
    /// covers `our_addresses`, such as the default route, does not count.
    pub fn own_route_to(&self, our_addresses: &[IpNet], address: IpAddr) -> Option<&Route> {
        let is_catch_all = |to: IpNet| {
            to.prefix_len() <= 1 || our_addresses.iter().any(|ours| to.contains(&ours.addr()))
        };
        (self.routes.covering(address))
            .find(|route| route.hop().is_some() && !is_catch_all(route.to))
    }

    /// The tunnels other than VXLAN, each with its common name.
    pub fn other_tunnels(&self) -> impl Iterator<Item = (&Link, &'static str)> {
        let others = (self.links.values()).filter(|it| !matches!(it.kind, LinkKind::Vxlan(_)));
        others.filter_map(|link| Some((link, link.kind.tunnel_name()?)))
    }

    /// All of this node's routable addresses.
    pub fn addresses(&self) -> impl Iterator<Item = (Ifindex, IpNet)> {
        let routable = self
            .addresses
            .iter()
            .filter(|((address, _), _)| is_routable(*address));
        routable.filter_map(|(&(address, index), &length)| {
            Some((index, IpNet::new(address, length).ok()?))
        })
    }

    /// The addresses that have a route of their own to a link into another namespace.
    pub fn routed_pods(&self) -> impl Iterator<Item = (IpAddr, Ifindex)> {
        let has_route = |(index, link): (&Ifindex, &Link)| {
            link.far_end.is_some() && self.routes.has_any_through(*index)
        };
        let any = self.links.iter().any(has_route).then(|| self.routes.iter());
        let single = (any.into_iter().flatten()).filter(|it| is_one_address(it.to));
        single.filter_map(|route| {
            let hop = route
                .hop()
                .filter(|it| it.gateway.is_none() && route.table == MAIN_TABLE)?;
            self.links.get(&hop.device)?.far_end?;
            Some((route.to.addr(), hop.device)).filter(|(it, _)| is_routable(*it))
        })
    }

    /// Where tunnel packets for `host` go.
    pub fn underlay_to(&self, host: IpAddr) -> Underlay {
        match self.routes.lookup(host) {
            _ if host.is_loopback() || self.holder_of(host).is_some() => Underlay::Local,
            Some(route) => Underlay::Route(*route),
            None => Underlay::NoRoute,
        }
    }

    pub fn name_of(&self, index: Ifindex) -> &str {
        self.links
            .get(&index)
            .map_or("an unknown device", |link| &link.name)
    }

    /// The device that holds `address`, if the address is ours.
    pub fn holder_of(&self, address: IpAddr) -> Option<Ifindex> {
        let mut holders = self
            .addresses
            .range((address, Ifindex(0))..=(address, Ifindex(u32::MAX)));
        holders.next().map(|(&(_, index), _)| index)
    }

    /// The routable addresses of one device.
    pub fn addresses_on(&self, index: Ifindex) -> impl Iterator<Item = IpNet> {
        let own = self
            .addresses
            .iter()
            .filter(move |((address, device), _)| *device == index && is_routable(*address));
        own.filter_map(|(&(address, _), &length)| IpNet::new(address, length).ok())
    }

    pub fn neighbor(&self, index: Ifindex, address: IpAddr) -> Option<Neighbor> {
        self.neighbors.get(&(index, address)).copied()
    }

    pub fn neighbors_on(&self, index: Ifindex) -> impl Iterator<Item = (IpAddr, Neighbor)> {
        let all = self.neighbors.range((index, LOWEST)..=(index, HIGHEST));
        all.map(|(&(_, address), &neighbor)| (address, neighbor))
            .filter(|(address, neighbor)| is_routable(*address) && neighbor.mac.is_unicast())
    }

    /// Where the FDB sends frames for `mac`.
    pub fn host_of(&self, index: Ifindex, mac: MacAddress) -> Option<IpAddr> {
        self.fdb
            .range((index, mac, LOWEST)..=(index, mac, HIGHEST))
            .next()
            .map(|&(.., host)| host)
    }

    /// The FDB's unicast entries.
    pub fn fdb_of(&self, index: Ifindex) -> impl Iterator<Item = (MacAddress, IpAddr)> {
        let all = self
            .fdb
            .range((index, MacAddress::ZERO, LOWEST)..=(index, MacAddress([0xff; 6]), HIGHEST));
        all.map(|&(_, mac, host)| (mac, host))
            .filter(|(mac, _)| mac.is_unicast())
    }

    /// Whether the device floods frames that have no FDB entry of their own.
    pub fn floods(&self, index: Ifindex) -> bool {
        self.host_of(index, MacAddress::ZERO).is_some()
    }
}

/// The most links to other namespaces whose addresses are read.
pub const MAX_POD_LINKS: usize = 4096;
