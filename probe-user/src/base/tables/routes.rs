//! The routes of every table, with longest-prefix lookup.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::TABLE_LIMIT;
use crate::base::net::{Ifindex, Vni};

pub const MAIN_TABLE: u32 = 254;
pub const LOCAL_TABLE: u32 = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub to: IpNet,
    pub table: u32,
    pub metric: u32,
    pub action: Action,
    /// Who made the route, as `ip route` shows after `proto`.
    pub protocol: u8,
    /// The route's own MTU, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Holds only the first hop of a route with several next hops.
    Forward(Hop),
    Blackhole,
    /// `unreachable` or `prohibit`.
    Refuse,
    /// The lookup goes on with the next rule.
    Throw,
    /// The host takes the packet itself.
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hop {
    pub device: Ifindex,
    pub gateway: Option<IpAddr>,
    pub tunnel: Option<TunnelKey>,
}

/// Where a flow-based device is to send a route's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TunnelKey {
    pub host: IpAddr,
    pub vni: Vni,
}

/// How tunnel packets get to a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Underlay {
    /// The host's address is one of ours.
    Local,
    Route(Route),
    NoRoute,
}

impl Route {
    pub fn hop(&self) -> Option<Hop> {
        match self.action {
            Action::Forward(hop) => Some(hop),
            Action::Blackhole | Action::Refuse | Action::Throw | Action::Local => None,
        }
    }

    pub fn device(&self) -> Option<Ifindex> {
        Some(self.hop()?.device)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Routes {
    by_range: IndexMap<IpNet, RangeRoutes, RandomState>,
    /// How many ranges there are of each family and prefix length, so that a lookup skips unused
    /// lengths.
    lengths: BTreeMap<(bool, u8), usize>,
    /// How many routes lead through each device, and how many each protocol has made. Most
    /// questions about all routes can then be answered without a walk.
    by_device: BTreeMap<Ifindex, usize>,
    by_protocol: BTreeMap<u8, usize>,
    count: usize,
    /// How many routes the current dump has delivered.
    listed: usize,
}

/// The routes to one range, nearly always a single route.
#[derive(Clone, Debug, Default)]
struct RangeRoutes {
    routes: SmallVec<[Route; 1]>,
    /// How many routes, at the end of `routes`, the current dump has delivered.
    listed: u32,
}

impl Routes {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.by_range.values().flat_map(|it| &it.routes)
    }

    pub fn has_protocol(&self, protocol: u8) -> bool {
        self.by_protocol.contains_key(&protocol)
    }

    pub fn has_any_through(&self, device: Ifindex) -> bool {
        self.by_device.contains_key(&device)
    }

    /// With `replacing`, the route replaces any route with the same table and metric.
    pub(super) fn add(&mut self, route: Route, replacing: bool) {
        let same_range = self.by_range.entry(route.to).or_insert_with(|| {
            tally(&mut self.lengths, length_of(route.to), 1);
            RangeRoutes::default()
        });
        let routes = &mut same_range.routes;
        let is_replaced =
            |old: &Route| replacing && (old.table, old.metric) == (route.table, route.metric);
        match routes
            .iter()
            .position(|old| *old == route)
            .or_else(|| routes.iter().position(is_replaced))
        {
            Some(index) => {
                let old = std::mem::replace(&mut routes[index], route);
                self.tally(&old, -1);
            }
            None => routes.push(route),
        }
        self.tally(&route, 1);
    }

    pub(super) fn remove(&mut self, route: &Route) {
        let Some(RangeRoutes { routes, .. }) = self.by_range.get_mut(&route.to) else {
            return;
        };
        // An IPv6 route's MTU follows its device's, and no notification says so.
        let is_alike = |old: &Route| {
            *route
                == Route {
                    mtu: route.mtu,
                    ..*old
                }
        };
        let index = routes.iter().position(|old| old == route);
        let Some(index) = index.or_else(|| routes.iter().position(is_alike)) else {
            return;
        };
        routes.remove(index);
        if routes.is_empty() {
            self.by_range.swap_remove(&route.to);
            tally(&mut self.lengths, length_of(route.to), -1);
        }
        self.tally(route, -1);
    }

    fn tally(&mut self, route: &Route, change: isize) {
        self.count = self.count.saturating_add_signed(change);
        tally(&mut self.by_protocol, route.protocol, change);
        if let Some(device) = route.device() {
            tally(&mut self.by_device, device, change);
        }
    }

    pub(super) fn remove_through(&mut self, device: Ifindex) {
        // A pod's routes were added recently, and so are near the end.
        let newest_first = self.by_range.values().rev().flat_map(|it| &it.routes);
        let through_device = newest_first.filter(|route| route.device() == Some(device));
        let count = self.by_device.get(&device).copied().unwrap_or(0);
        Vec::from_iter(through_device.take(count).copied())
            .iter()
            .for_each(|route| self.remove(route));
    }

    /// Begins a dump. Pass every route to [`Self::list`], and [`Self::end_listing`] removes the
    /// rest.
    pub fn begin_listing(&mut self) {
        self.listed = 0;
        self.by_range.values_mut().for_each(|it| it.listed = 0);
    }

    /// Returns whether there was room for the route.
    pub fn list(&mut self, route: Route) -> bool {
        let known = self.by_range.get(&route.to);
        let is_known = known.is_some_and(|it| it.routes.contains(&route));
        if self.listed >= TABLE_LIMIT || (!is_known && self.count >= 2 * TABLE_LIMIT) {
            return false;
        }
        self.add(route, false);
        // Moving the route to the end keeps the kernel's order among routes to one range.
        let RangeRoutes { routes, listed } = &mut self.by_range[&route.to];
        let unlisted = routes.len().saturating_sub(*listed as usize);
        let index = match is_known {
            true => routes[..unlisted].iter().position(|it| *it == route),
            false => Some(routes.len() - 1),
        };
        if let Some(index) = index {
            routes[index..].rotate_left(1);
            *listed += 1;
            self.listed += 1;
        }
        true
    }

    pub fn end_listing(&mut self) {
        let unlisted =
            (self.by_range.values()).flat_map(|it| it.routes.iter().rev().skip(it.listed as usize));
        Vec::from_iter(unlisted.copied())
            .iter()
            .for_each(|route| self.remove(route));
    }

    /// Every route that covers `address`, in any table, the most specific first.
    pub fn covering(&self, address: IpAddr) -> impl Iterator<Item = &Route> {
        let family = address.is_ipv6();
        let lengths = self.lengths.range((family, 0)..=(family, u8::MAX)).rev();
        lengths
            .filter_map(move |(&(_, length), _)| {
                self.by_range
                    .get(&IpNet::new(address, length).ok()?.trunc())
            })
            .flat_map(|it| &it.routes)
    }

    /// The default routes of every table, and routes such as `0.0.0.0/1` by which a VPN overrides
    /// them.
    pub fn to_anywhere(&self) -> impl Iterator<Item = &Route> {
        let nowhere: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        nowhere.into_iter().flat_map(|it| self.covering(it))
    }

    /// The route that the main table chooses.
    pub fn lookup(&self, address: IpAddr) -> Option<&Route> {
        self.lookup_in(MAIN_TABLE, address)
    }

    pub fn lookup_in(&self, table: u32, address: IpAddr) -> Option<&Route> {
        let mut in_table = self.covering(address).filter(|route| route.table == table);
        let first = in_table.next()?;
        let same_range = in_table.take_while(|route| route.to == first.to);
        Some(same_range.fold(first, |best, other| {
            if other.metric < best.metric {
                other
            } else {
                best
            }
        }))
    }
}

fn tally<K: Ord + Copy>(counts: &mut BTreeMap<K, usize>, key: K, change: isize) {
    let count = counts.entry(key).or_default();
    *count = count.saturating_add_signed(change);
    if *count == 0 {
        counts.remove(&key);
    }
}

fn length_of(range: IpNet) -> (bool, u8) {
    (range.addr().is_ipv6(), range.prefix_len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(to: &str, metric: u32, device: u32) -> Route {
        let action = Action::Forward(Hop {
            device: Ifindex(device),
            gateway: None,
            tunnel: None,
        });
        Route {
            to: to.parse().unwrap(),
            table: MAIN_TABLE,
            metric,
            action,
            protocol: 0,
            mtu: None,
        }
    }

    fn device_for(routes: &Routes, address: &str) -> Option<u32> {
        Some(routes.lookup(address.parse().unwrap())?.device()?.0)
    }

    #[test]
    fn longest_prefix_wins_and_then_the_lowest_metric() {
        let mut routes = Routes::default();
        for route in [
            route("0.0.0.0/0", 0, 1),
            route("10.1.0.0/16", 9, 2),
            route("10.1.0.0/16", 5, 3),
        ] {
            routes.add(route, false);
        }
        routes.add(
            Route {
                table: 200,
                ..route("10.1.2.0/24", 0, 4)
            },
            false,
        );
        assert_eq!(device_for(&routes, "10.1.2.3"), Some(3));
        assert_eq!(device_for(&routes, "10.2.0.1"), Some(1));
        assert_eq!(device_for(&routes, "fd00::1"), None);
        assert_eq!(routes.covering("10.1.2.3".parse().unwrap()).count(), 4);
    }

    #[test]
    fn replacing_and_removing_leave_nothing_behind() {
        let mut routes = Routes::default();
        routes.add(route("10.1.0.0/16", 0, 1), false);
        routes.add(route("10.1.0.0/16", 0, 2), true);
        routes.add(route("10.1.0.0/16", 0, 2), false);
        assert_eq!(
            (routes.count(), device_for(&routes, "10.1.0.1")),
            (1, Some(2))
        );
        routes.remove_through(Ifindex(2));
        assert!(routes.by_range.is_empty() && routes.lengths.is_empty());
        assert!(routes.by_device.is_empty() && routes.by_protocol.is_empty());
    }

    #[test]
    fn a_route_whose_mtu_changed_unannounced_is_still_removed() {
        let (mut routes, known) = (Routes::default(), route("fd00:1::/64", 0, 1));
        routes.add(known, false);
        routes.remove(&Route {
            mtu: Some(1400),
            ..known
        });
        assert_eq!(routes.count(), 0);
    }

    #[test]
    fn the_first_listing_keeps_every_route_to_one_range() {
        let defaults = [1, 2, 3].map(|table| Route {
            table,
            ..route("0.0.0.0/0", 0, table)
        });
        let mut routes = Routes::default();
        routes.begin_listing();
        assert!(defaults.into_iter().all(|it| routes.list(it)));
        routes.end_listing();
        assert_eq!(Vec::from_iter(routes.iter().copied()), defaults);
    }

    #[test]
    fn a_listing_leaves_exactly_its_routes_in_its_order() {
        let [first, second, gone, lone, new] = [
            route("10.1.0.0/16", 0, 1),
            route("10.1.0.0/16", 0, 2),
            route("10.1.0.0/16", 0, 3),
            route("10.2.0.0/24", 0, 4),
            route("10.3.0.0/16", 0, 5),
        ];
        let mut routes = Routes::default();
        for route in [gone, second, first, lone] {
            routes.add(route, false);
        }
        routes.begin_listing();
        for route in [first, second, first, new] {
            assert!(routes.list(route));
        }
        routes.end_listing();
        assert_eq!(Vec::from_iter(routes.iter().copied()), [first, second, new]);
        assert_eq!((routes.count(), routes.lengths.len()), (3, 1));
    }
}
