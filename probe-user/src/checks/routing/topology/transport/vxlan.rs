//! Routed VXLAN, as flannel and Calico set it up: a route, a neighbor and an FDB entry for each
//! peer. On a flow-based device the route's tunnel key replaces the neighbor and the FDB entry.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Found, RequiredEntries, Survey};
use crate::base::net::{Ifindex, MacAddress, Vni, is_one_address, is_routable};
use crate::base::tables::{Link, Route, Tables, TunnelKey, Vxlan};
use crate::checks::routing::topology::{Entries, Path, PeerName, Routing};

impl Vxlan {
    /// The inner Ethernet header, and VXLAN, UDP and IP.
    pub fn overhead(host: IpAddr) -> u32 {
        14 + 8 + 8 + if host.is_ipv4() { 20 } else { 40 }
    }

    /// A flow-based device on this port.
    pub(super) fn keyed(port: u16) -> Self {
        Self {
            vni: Vni(0),
            port,
            source: None,
            uplink: None,
            learning: false,
            flow_based: true,
            proxy: false,
            reports_misses: false,
        }
    }

    /// False for bridged and learning devices. They find peers by flooding, so the tables do not
    /// say which peers should exist.
    pub(super) fn is_routed(self, link: &Link) -> bool {
        !link.bridged && (self.flow_based || !self.learning)
    }

    pub(super) fn required_entries(self, path: &Path) -> RequiredEntries {
        RequiredEntries {
            // On a flow-based device ARP takes the route's tunnel key, and needs no entry in advance.
            neighbor: matches!(path.name, PeerName::Gateway(_)),
            fdb: !self.flow_based,
        }
    }

    pub(super) fn takes_neighbor_probes(self, addresses: &[IpNet], path: &Path) -> bool {
        let target = match path.name {
            PeerName::Mac(_) => path.entries.host,
            PeerName::Gateway(_) | PeerName::Host(_) => path.entries.gateway,
        };
        match target {
            _ if self.proxy => false,
            Some(IpAddr::V4(_)) => true,
            // A neighbor advertisement is routed. So it needs an address of ours to go to, and has
            // no tunnel key on a flow-based device.
            Some(IpAddr::V6(_)) => {
                !self.flow_based && addresses.iter().any(|address| address.addr().is_ipv6())
            }
            None => false,
        }
    }

    pub fn survey(self, tables: &Tables, index: Ifindex) -> Survey {
        let addresses = &Vec::from_iter(tables.addresses_on(index));
        let device = Device {
            tables,
            index,
            vxlan: self,
            addresses,
        };
        let found = device.peers();
        Survey {
            is_confirmed: !found.is_empty() || device.has_lone_address(),
            is_likely: device.has_fdb(),
            on_link: device.on_link_ranges(),
            found,
        }
    }
}

/// One VXLAN device's view of the tables.
struct Device<'a> {
    tables: &'a Tables,
    index: Ifindex,
    vxlan: Vxlan,
    addresses: &'a [IpNet],
}

impl Device<'_> {
    /// A network plugin gives its device an address with no subnet.
    fn has_lone_address(&self) -> bool {
        !self.tables.floods(self.index) && self.addresses.iter().copied().any(is_one_address)
    }

    /// FDB entries are all that an IPv6 overlay keeps when its device goes down.
    fn has_fdb(&self) -> bool {
        !self.tables.floods(self.index) && self.tables.fdb_of(self.index).next().is_some()
    }

    /// The ranges that are routed to the device itself, with no gateway.
    fn on_link_ranges(&self) -> Vec<IpNet> {
        let on_link = self
            .routes()
            .filter(|route| route.hop().is_some_and(|hop| hop.gateway.is_none()));
        on_link
            .map(|route| route.to)
            .filter(|to| !is_one_address(*to))
            .collect()
    }

    fn peers(&self) -> Found {
        let mut found = Found::new();
        if self.tables.floods(self.index) && self.tables.fdb_of(self.index).next().is_none() {
            return found;
        }
        for route in self.routes() {
            let Some(hop) = route.hop() else { continue };
            let name = match (self.vxlan.flow_based, hop.tunnel, hop.gateway) {
                (true, Some(key), _) => PeerName::Host(key.host),
                (false, _, Some(gateway)) => PeerName::Gateway(gateway),
                _ => continue,
            };
            let (entries, ranges) = found
                .entry(name)
                .or_insert((Entries::UNROUTED, Vec::with_capacity(1)));
            // Choose the lowest gateway, so that a dual-stack peer's gateway does not change.
            if ranges.is_empty()
                || (hop.gateway.is_some()
                    && (entries.gateway.is_none() || hop.gateway < entries.gateway))
            {
                *entries = self.routed(hop.gateway, hop.tunnel);
            }
            ranges.push(route.to);
        }
        for (_, ranges) in found.values_mut() {
            ranges.sort_unstable();
            ranges.dedup();
        }
        if self.vxlan.flow_based {
            return found;
        }
        if found.is_empty() && !self.on_link_ranges().is_empty() {
            self.add_on_link_peers(&mut found);
        } else {
            self.add_unrouted_peers(&mut found);
        }
        found
    }

    fn routes(&self) -> impl Iterator<Item = &Route> {
        let is_for_pods = |to: IpNet| is_routable(to.addr()) || to.prefix_len() == 0;
        self.tables
            .routes
            .iter()
            .filter(move |route| route.device() == Some(self.index) && is_for_pods(route.to))
    }

    fn routed(&self, gateway: Option<IpAddr>, tunnel: Option<TunnelKey>) -> Entries {
        let tunnel = tunnel.filter(|_| self.vxlan.flow_based);
        let mac = gateway
            .and_then(|gateway| self.tables.neighbor(self.index, gateway))
            .map(|neighbor| neighbor.mac);
        let host = tunnel
            .map(|key| key.host)
            .or_else(|| self.tables.host_of(self.index, mac?));
        let way_to_gateway = gateway.and_then(|gateway| self.tables.host_route_to(gateway)?.hop());
        let takes_ip_probes = way_to_gateway.is_some_and(|hop| {
            hop.device == self.index
                && hop.tunnel == tunnel
                && (hop.gateway.is_none() || hop.gateway == gateway)
        });
        Entries {
            gateway,
            mac,
            vni: tunnel.map(|key| key.vni),
            takes_ip_probes,
            ..self.towards(host, Routing::Tunnel)
        }
    }

    fn towards(&self, host: Option<IpAddr>, routing: Routing) -> Entries {
        let underlay = host.map(|host| self.tables.underlay_to(host));
        Entries {
            routing,
            host,
            underlay,
            ..Entries::UNROUTED
        }
    }

    fn add_on_link_peers(&self, found: &mut Found) {
        let resolved = self
            .tables
            .neighbors_on(self.index)
            .map(|(_, neighbor)| neighbor.mac);
        for mac in self
            .tables
            .fdb_of(self.index)
            .map(|(mac, _)| mac)
            .chain(resolved)
            .filter(|mac| !self.is_own(*mac))
        {
            found.entry(PeerName::Mac(mac)).or_insert_with(|| {
                let entries = self.towards(self.tables.host_of(self.index, mac), Routing::Tunnel);
                (
                    Entries {
                        mac: Some(mac),
                        ..entries
                    },
                    Vec::new(),
                )
            });
        }
    }

    /// A permanent neighbor with an FDB entry is a peer, even if no route uses the neighbor.
    fn add_unrouted_peers(&self, found: &mut Found) {
        let routed: HashSet<_> = found
            .values()
            .filter_map(|(entries, _)| entries.mac)
            .collect();
        for (gateway, neighbor) in self.tables.neighbors_on(self.index) {
            let same_node_in_another_family = || {
                routed.contains(&neighbor.mac)
                    && !self
                        .addresses
                        .iter()
                        .any(|own| own.addr().is_ipv4() == gateway.is_ipv4())
            };
            let name = PeerName::Gateway(gateway);
            if !neighbor.permanent
                || found.contains_key(&name)
                || self.is_own(neighbor.mac)
                || same_node_in_another_family()
            {
                continue;
            }
            // The neighbor's range has passed to another peer, or the device has one route for all
            // pods.
            let takes_the_tunnel = || {
                self.tables
                    .routes
                    .covering(gateway)
                    .any(|route| route.device() == Some(self.index))
            };
            let host = self.tables.host_of(self.index, neighbor.mac);
            if host.is_some() && !takes_the_tunnel() {
                let entries = Entries {
                    gateway: Some(gateway),
                    mac: Some(neighbor.mac),
                    ..self.towards(host, self.routing_without_a_route(gateway))
                };
                found.insert(name, (entries, Vec::new()));
            }
        }
    }

    fn routing_without_a_route(&self, gateway: IpAddr) -> Routing {
        match self.tables.own_route_to(self.addresses, gateway) {
            Some(route) if route.device() != Some(self.index) => Routing::Direct,
            _ => Routing::Missing,
        }
    }

    fn is_own(&self, mac: MacAddress) -> bool {
        self.tables
            .links
            .get(&self.index)
            .is_some_and(|link| link.mac == Some(mac))
    }
}
