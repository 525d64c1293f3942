//! Tunnels with a device for each peer: kube-router's IPIP, and routed Geneve. All devices with the
//! same encapsulation are one overlay.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Candidate, Outer, Sources, Survey, Transport, add_range};
use crate::base::net::Ifindex;
use crate::base::tables::{Link, LinkKind, MAIN_TABLE, PeerTunnel, Route, Vxlan, Wrapping};
use crate::checks::routing::topology::{Entries, Overlay, PeerName, Reach};

impl Wrapping {
    pub(super) fn overhead(self, host: IpAddr) -> u32 {
        // ip6tnl adds an option that limits nesting.
        let ip = if host.is_ipv4() { 20 } else { 48 };
        match self {
            Self::Ipip | Self::Ipv6 => ip,
            Self::Udp { is_gue, .. } => ip + 8 + if is_gue { 4 } else { 0 },
            Self::Geneve { .. } => Vxlan::overhead(host),
        }
    }

    pub(super) fn outer(self) -> Outer {
        match self {
            Self::Ipip => Outer::Ipip,
            Self::Ipv6 => Outer::Ipv6InIp,
            Self::Udp { port, .. } | Self::Geneve { port } => Outer::Udp(port),
        }
    }

    /// The index of the overlay, which is higher than any index that the kernel gives a device.
    pub fn group(self) -> Ifindex {
        let (kind, port) = match self {
            Self::Ipip => (0, 0),
            Self::Ipv6 => (1, 0),
            Self::Udp { port, .. } => (2, port),
            Self::Geneve { port } => (3, port),
        };
        Ifindex(1 << 31 | kind << 16 | u32::from(port))
    }
}

pub(super) fn groups(
    sources: Sources<'_>,
    known: &BTreeMap<Ifindex, Overlay>,
) -> impl Iterator<Item = Candidate> {
    let mut groups = BTreeMap::new();
    for route in sources.tables.routes.iter() {
        let Some((link, tunnel, entries)) = way(sources, route) else {
            continue;
        };
        let index = tunnel.wrapping.group();
        let group = groups.entry(index).or_insert_with(|| Candidate {
            index,
            link: Link {
                name: group_name(&link.name),
                mac: None,
                ..link.clone()
            },
            transport: Transport::PeerTunnels(tunnel.wrapping),
            survey: Survey {
                is_confirmed: true,
                ..Survey::default()
            },
        });
        // Routes come in any order, and the group's name must not depend on the order.
        group.link.name = group_name(&link.name).min(std::mem::take(&mut group.link.name));
        group.link.mtu = group.link.mtu.min(link.mtu);
        add_range(
            &mut group.survey.found,
            PeerName::Host(tunnel.host),
            route.to,
            || entries,
        );
    }
    for overlay in known
        .values()
        .filter(|it| matches!(it.transport, Transport::PeerTunnels(_)))
    {
        groups
            .entry(overlay.index)
            .or_insert_with(|| overlay.with_no_peers(overlay.link.clone()));
    }
    groups.into_values()
}

fn way<'a>(sources: Sources<'a>, route: &Route) -> Option<(&'a Link, PeerTunnel, Entries)> {
    let Sources { tables, own, .. } = sources;
    let hop = route.hop().filter(|_| route.table == MAIN_TABLE)?;
    let link = tables.links.get(&hop.device)?;
    let LinkKind::PeerTunnel(tunnel) = link.kind else {
        return None;
    };
    if own.recognises(route).is_none() && !own.resembles(route.to) {
        return None;
    }
    let mirrored = || own.at_same_offset(own.address(route.to.addr().is_ipv6())?, route.to);
    let gateway = hop
        .gateway
        .filter(|it| *it != tunnel.host)
        .or_else(mirrored);
    let entries = Entries {
        reach: gateway.map_or(Reach::Bounce, |_| Reach::Address),
        device: Some(hop.device),
        gateway,
        ..sources.entries_to(Some(tunnel.host))
    };
    Some((link, tunnel, entries))
}

/// `tun-*` for `tun-5f3a`.
fn group_name(device: &str) -> String {
    let end = device
        .find('-')
        .map(|at| at + 1)
        .or(device.find(|it: char| it.is_ascii_digit()));
    format!("{}*", &device[..end.unwrap_or(device.len())])
}
