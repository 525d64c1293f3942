//! How soon a change of the tables must be acted on.
//!
//! Deriving the peers takes time in proportion to the tables. Pods come and go all day, and so do the
//! routes of a node that speaks BGP with its data centre. Such changes hardly ever concern a peer, so
//! on large tables they wait. None is ignored.

use std::time::Duration;

use ipnet::IpNet;

use super::Observations;
use crate::base::clock::Moment;
use crate::base::net::{Ifindex, is_one_address, is_routable};
use crate::base::tables::{Change, LinkKind, Route};

/// Past `FEW_ROUTES`, the wait grows by a second for every so many routes. This keeps the work
/// under a thousandth of a core.
const ROUTES_FOR_A_SECOND: usize = 100;
const FEW_ROUTES: usize = 300;
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// What must be derived again at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgent {
    Peers,
    Pods,
    Nothing,
}

impl Observations {
    /// Call this before applying the change.
    pub(super) fn urgency(&self, change: &Change) -> Urgent {
        let pods_if = |is_pod_link| {
            if is_pod_link {
                Urgent::Pods
            } else {
                Urgent::Peers
            }
        };
        match change {
            Change::Link(index, link) => {
                pods_if(link.kind == LinkKind::Other && self.may_be_pod_link(*index))
            }
            Change::LinkGone { index, .. } => pods_if(self.may_be_pod_link(*index)),
            Change::Address(index, address) | Change::AddressGone(index, address) => {
                pods_if(!has_subnet(*address) && self.may_be_pod_link(*index))
            }
            Change::Route { route, .. } | Change::RouteGone(route) => self.urgency_of_route(route),
            _ => Urgent::Peers,
        }
    }

    pub(super) fn note_change(&mut self, urgent: Urgent, now: Moment) {
        let routes = self.tables.routes.count().saturating_sub(FEW_ROUTES);
        let wait = Duration::from_secs((routes / ROUTES_FOR_A_SECOND) as u64);
        self.stale |= urgent == Urgent::Peers || wait.is_zero();
        self.pods_are_stale |= urgent == Urgent::Pods;
        self.stale_from.get_or_insert(now + wait.min(LONGEST_WAIT));
    }

    fn may_be_pod_link(&self, index: Ifindex) -> bool {
        let tables = &self.tables;
        (tables.links.get(&index)).is_none_or(|it| it.kind == LinkKind::Other)
            && !self.overlays.contains_key(&index)
            && !tables.addresses_on(index).any(has_subnet)
            && !(tables.routes.to_anywhere()).any(|it| it.device() == Some(index))
    }

    fn urgency_of_route(&self, route: &Route) -> Urgent {
        if route.to.prefix_len() > 1 && !is_routable(route.to.addr()) {
            return Urgent::Nothing;
        }
        let is_plain =
            |it| (self.tables.links.get(&it)).is_none_or(|it| it.kind == LinkKind::Other);
        let Some(hop) = route.hop().filter(|it| is_plain(it.device)) else {
            return Urgent::Peers;
        };
        let Some(gateway) = hop.gateway else {
            return match self.own.holds(route.to.addr()) && self.may_be_pod_link(hop.device) {
                true => Urgent::Pods,
                false => Urgent::Peers,
            };
        };
        let is_foreign = self.own.recognises(route).is_none()
            && (self.overlays.values())
                .all(|it| !it.has_part_in(route.to) && it.with_host(gateway).next().is_none());
        if is_foreign {
            Urgent::Nothing
        } else {
            Urgent::Peers
        }
    }
}

fn has_subnet(address: IpNet) -> bool {
    is_routable(address.addr()) && !is_one_address(address)
}
