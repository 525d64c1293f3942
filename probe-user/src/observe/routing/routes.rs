//! The routes of every table, with longest-prefix lookup.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::net::{Ifindex, Vni};

pub const MAIN_TABLE: u32 = 254;
pub(crate) const LOCAL_TABLE: u32 = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub to: IpNet,
    pub table: u32,
    pub metric: u32,
    pub action: Action,
    /// Who made it, as `ip route` shows after `proto`.
    #[serde(default)]
    pub protocol: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Of a route with several next hops, the first.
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
    by_range: HashMap<IpNet, Vec<Route>>,
    /// How many ranges there are of each family and length, so that a lookup tries only those.
    lengths: BTreeMap<(bool, u8), usize>,
    count: usize,
}

impl Routes {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.by_range.values().flatten()
    }

    /// With `replacing`, it takes the place of a route with the same table and metric.
    pub fn add(&mut self, route: Route, replacing: bool) {
        let routes = self.by_range.entry(route.to).or_insert_with(|| {
            *self.lengths.entry(length_of(route.to)).or_default() += 1;
            Vec::with_capacity(1)
        });
        let is_replaced =
            |old: &Route| replacing && (old.table, old.metric) == (route.table, route.metric);
        match routes
            .iter()
            .position(|old| *old == route)
            .or_else(|| routes.iter().position(is_replaced))
        {
            Some(index) => routes[index] = route,
            None => {
                routes.push(route);
                self.count += 1;
            }
        }
    }

    pub fn remove(&mut self, route: &Route) {
        let Some(routes) = self.by_range.get_mut(&route.to) else {
            return;
        };
        let Some(index) = routes.iter().position(|old| old == route) else {
            return;
        };
        routes.remove(index);
        self.count -= 1;
        if routes.is_empty() {
            self.by_range.remove(&route.to);
            self.lengths
                .entry(length_of(route.to))
                .and_modify(|ranges| *ranges -= 1);
            self.lengths.retain(|_, ranges| *ranges > 0);
        }
    }

    pub fn remove_through(&mut self, device: Ifindex) {
        let doomed: Vec<_> = self
            .iter()
            .filter(|route| route.device() == Some(device))
            .copied()
            .collect();
        doomed.iter().for_each(|route| self.remove(route));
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
            .flatten()
    }

    /// The route that the main table chooses.
    pub fn lookup(&self, address: IpAddr) -> Option<&Route> {
        self.lookup_in(MAIN_TABLE, address)
    }

    pub(super) fn lookup_in(&self, table: u32, address: IpAddr) -> Option<&Route> {
        let mut in_table = self.covering(address).filter(|route| route.table == table);
        let first = in_table.next()?;
        let rivals = in_table.take_while(|route| route.to == first.to);
        Some(rivals.fold(first, |best, rival| {
            if rival.metric < best.metric {
                rival
            } else {
                best
            }
        }))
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
    }
}
