//! One IPIP device for all peers, as Calico and flannel have it. A route's gateway is the host.

use super::{Found, Sources, Survey, add_range};
use crate::base::net::{Ifindex, is_routable};
use crate::base::plugins::is_calicos;
use crate::checks::routing::topology::{Entries, PeerName, Reach};

pub(super) fn survey(sources: Sources<'_>, index: Ifindex) -> Survey {
    let Sources { tables, own, .. } = sources;
    let (mut found, mut is_confirmed) = (Found::new(), sources.has_pod_address(index));
    for route in tables.routes.iter().filter(|it| is_routable(it.to.addr())) {
        let host = route
            .hop()
            .filter(|it| it.device == index)
            .and_then(|it| it.gateway);
        let Some(host) = host.filter(|_| !sources.is_encrypted(route.to)) else {
            continue;
        };
        is_confirmed |= is_calicos(route) || own.recognises(route).is_some();
        add_range(&mut found, PeerName::Host(host), route.to, || {
            sources.entries_to(Some(host))
        });
    }
    let ours = tables.addresses_on(index).next();
    for (entries, ranges) in found.values_mut() {
        let gateway = ours.and_then(|it| own.at_same_offset(it.addr(), *ranges.first()?));
        let reach = gateway.map_or(Reach::Bounce, |_| Reach::Address);
        *entries = Entries {
            gateway,
            reach,
            ..*entries
        };
    }
    Survey {
        found,
        is_confirmed,
        ..Survey::default()
    }
}
