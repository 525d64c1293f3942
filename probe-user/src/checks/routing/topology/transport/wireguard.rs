//! WireGuard, as flannel and Calico set it up. The device itself lists its peers and their ranges.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Found, Sources, Survey, Transport};
use crate::base::net::{Ifindex, is_routable};
use crate::base::tables::{Action, Tables};
use crate::checks::routing::topology::{Entries, PeerName, Reach, Routing};

/// WireGuard's header and authentication tag, UDP and IP.
pub(super) fn overhead(host: IpAddr) -> u32 {
    32 + 8 + if host.is_ipv4() { 20 } else { 40 }
}

pub(super) fn survey(sources: Sources<'_>, index: Ifindex) -> (Transport, Survey) {
    let (tables, own, listings) = (sources.tables, sources.own, sources.listings);
    let device = listings.wireguard.get(&index);
    let ours = Vec::from_iter(tables.addresses_on(index));
    let mut found = Found::new();
    for (host, allowed) in device.into_iter().flat_map(|it| &it.peers) {
        for ipv6 in [false, true] {
            // With host encryption, Calico also allows the peer's own address.
            let is_for_pods = |it: &IpNet| {
                it.addr().is_ipv6() == ipv6
                    && is_routable(it.addr())
                    && host.map(IpNet::from) != Some(*it)
            };
            let mut ranges = Vec::from_iter(allowed.iter().copied().filter(is_for_pods));
            ranges.sort_unstable_by_key(|it| (it.prefix_len(), *it));
            let Some(&widest) = ranges.first() else {
                continue;
            };
            let gateway = ours
                .iter()
                .find_map(|it| own.at_same_offset(it.addr(), widest));
            let entries = Entries {
                routing: routing(tables, index, widest.addr()),
                reach: gateway.map_or(Reach::Scan, |_| Reach::Address),
                gateway,
                ..sources.entries_to(*host)
            };
            // A peer is named by its range, because its endpoint may change.
            found.insert(PeerName::Gateway(widest.addr()), (entries, ranges));
        }
    }
    let survey = Survey {
        found,
        is_confirmed: sources.has_pod_address(index),
        ..Survey::default()
    };
    (
        Transport::WireGuard {
            port: device.map_or(0, |it| it.port),
        },
        survey,
    )
}

fn routing(tables: &Tables, index: Ifindex, pod: IpAddr) -> Routing {
    if has_throw_route(tables, pod) {
        Routing::Direct
    } else if tables
        .routes
        .covering(pod)
        .any(|it| it.device() == Some(index))
    {
        Routing::Tunnel
    } else {
        Routing::Missing
    }
}

/// Calico uses a `throw` route to send an unencrypted peer's packets back to the main table.
pub(super) fn has_throw_route(tables: &Tables, pod: IpAddr) -> bool {
    tables
        .routes
        .covering(pod)
        .any(|it| it.action == Action::Throw)
}
