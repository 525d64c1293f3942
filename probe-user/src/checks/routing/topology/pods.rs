//! This node's pods, and whether packets can reach each pod.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{FlannelLease, Overlay, OwnNetwork};
use crate::base::clock::Moment;
use crate::base::net::{Ifindex, is_one_address, network_around};
use crate::base::tables::{
    Action, Decision, FROM_THE_HOST, LinkKind, MAX_POD_LINKS, Query, Tables,
};

const MAX_ADDRESSES: usize = 8;

/// The sysctl that keeps a link's packets out, and since when.
type BrokenBy = (&'static str, Moment);

#[derive(Debug, Default)]
pub struct LocalPods {
    /// The addresses at the far end of each link.
    addresses: BTreeMap<Ifindex, Vec<IpNet>>,
    /// The MTU at the far end of each link. CNI's `tuning` plugin changes that end alone.
    mtus: BTreeMap<Ifindex, u32>,
    /// For each routed link.
    sysctls: BTreeMap<Ifindex, (LinkSysctls, Option<BrokenBy>)>,
    /// A dual-stack pod is listed twice.
    pods: BTreeMap<(IpAddr, Ifindex), LocalPod>,
}

/// The IPv4 settings of the host's end of a routed pod's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct LinkSysctls {
    pub forwarding: bool,
    pub proxy_arp: bool,
}

#[derive(Clone, Debug)]
pub struct LocalPod {
    pub address: IpAddr,
    pub link: Ifindex,
    /// Where the pod's packets enter the host: its bridge, or else its link.
    pub entrance: Ifindex,
    pub overlay: Ifindex,
    /// The bridge that the pod is or was attached to.
    pub bridge: Option<String>,
    /// The pod's fault, and since when the pod has had any fault.
    pub fault: Option<(PodFault, Moment)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodFault {
    /// flannel has given this node another range.
    OutsideRange(IpNet),
    LinkDown,
    BridgeDown,
    /// The pod's link is no longer a port of any bridge.
    OffBridge,
    /// No table has a route to the pod's bridge or link.
    NoRoute,
    /// A route to the pod exists, but another route or rule takes the packets.
    Diverted {
        from_host: bool,
        by: Decision,
    },
}

impl LocalPods {
    pub fn iter(&self) -> impl Iterator<Item = &LocalPod> {
        self.pods.values()
    }

    pub fn with_address(&self, address: IpAddr) -> Option<&LocalPod> {
        let mut holders = self
            .pods
            .range((address, Ifindex(0))..=(address, Ifindex(u32::MAX)));
        holders.next().map(|(_, pod)| pod)
    }

    /// Whether any namespace at the far end of a link has `address`, be it known as a pod or not.
    pub fn is_at_a_far_end(&self, address: IpAddr) -> bool {
        self.addresses
            .values()
            .flatten()
            .any(|it| it.addr() == address)
    }

    pub fn addresses_at(&self, link: Ifindex) -> &[IpNet] {
        self.addresses.get(&link).map_or(&[], Vec::as_slice)
    }

    pub fn set_addresses(&mut self, link: Ifindex, mut addresses: Vec<IpNet>) {
        addresses.truncate(MAX_ADDRESSES);
        if self.addresses.len() < MAX_POD_LINKS || self.addresses.contains_key(&link) {
            self.addresses.insert(link, addresses);
        }
    }

    pub fn mtu_at(&self, link: Ifindex) -> Option<u32> {
        self.mtus.get(&link).copied()
    }

    pub fn has_any_with_mtu(&self, mtu: u32) -> bool {
        self.mtus.values().any(|it| *it == mtu)
    }

    pub fn set_mtu(&mut self, link: Ifindex, mtu: u32) {
        if self.mtus.len() < MAX_POD_LINKS || self.mtus.contains_key(&link) {
            self.mtus.insert(link, mtu);
        }
    }

    /// The largest packet that fits both ends of any of `links`. A new link counts only once its
    /// far end has been read, so that the size does not change with each pod that starts.
    pub(super) fn largest_packet(
        &self,
        tables: &Tables,
        links: impl Iterator<Item = Ifindex>,
    ) -> Option<u32> {
        let size = |link| {
            let near = tables.links.get(&link)?.mtu;
            match self.mtus.is_empty() {
                true => Some(near),
                false => Some(near.min(self.mtu_at(link)?)),
            }
        };
        links.filter_map(size).max()
    }

    pub fn sysctls_at(&self, link: Ifindex) -> Option<LinkSysctls> {
        Some(self.sysctls.get(&link)?.0)
    }

    /// The links that a sysctl closes.
    pub fn closed(&self) -> impl Iterator<Item = Ifindex> {
        (self.sysctls.iter()).filter_map(|(link, (_, closed_by))| closed_by.map(|_| *link))
    }

    /// The sysctl that cuts the link's pod off, and since when.
    pub fn closed_by(&self, link: Ifindex) -> Option<(&'static str, Moment)> {
        self.sysctls.get(&link)?.1
    }

    /// Only some plugins need proxy ARP, which shows in that they had turned it on.
    pub fn set_sysctls(&mut self, link: Ifindex, sysctls: LinkSysctls, now: Moment) {
        let had_proxy_arp = self.sysctls_at(link).is_some_and(|it| it.proxy_arp)
            || self
                .closed_by(link)
                .is_some_and(|(name, _)| name == "proxy_arp");
        let closed_by = match sysctls {
            LinkSysctls {
                proxy_arp: false, ..
            } if had_proxy_arp => Some("proxy_arp"),
            LinkSysctls {
                forwarding: false, ..
            } => Some("forwarding"),
            _ => None,
        };
        let since = self.closed_by(link).map_or(now, |(_, since)| since);
        if self.sysctls.len() < MAX_POD_LINKS || self.sysctls.contains_key(&link) {
            self.sysctls
                .insert(link, (sysctls, closed_by.map(|it| (it, since))));
        }
    }

    pub fn forget(&mut self, link: Ifindex) {
        self.sysctls.remove(&link);
        self.mtus.remove(&link);
        self.addresses.remove(&link);
    }

    pub fn refresh(
        &mut self,
        tables: &Tables,
        overlays: &BTreeMap<Ifindex, Overlay>,
        lease: Option<&FlannelLease>,
        own: &OwnNetwork,
        now: Moment,
    ) {
        let has_far_end = |link: &Ifindex| {
            tables
                .links
                .get(link)
                .is_some_and(|it| it.far_end.is_some())
        };
        self.addresses.retain(|link, _| has_far_end(link));
        self.mtus.retain(|link, _| has_far_end(link));
        self.sysctls.retain(|link, _| has_far_end(link));
        let before = std::mem::take(&mut self.pods);
        for (&link, addresses) in &self.addresses {
            let Some(entrance) = entrance_of(tables, link) else {
                continue;
            };
            for &address in addresses {
                let key = (address.addr(), link);
                let is_near = |it: &Overlay| {
                    it.is_like_a_pod(key.0)
                        || (it.transport.finds_peers_by_range() && own.holds_in_a_block(key.0))
                };
                let carries = |it: &&Overlay| it.is_routed_by_the_kernel() && is_near(it);
                let Some(overlay) = overlays.values().find(carries) else {
                    continue;
                };
                let earlier = before.get(&key);
                let bridge = (entrance != link).then(|| tables.name_of(entrance).into());
                let mut pod = LocalPod {
                    address: key.0,
                    link,
                    entrance,
                    overlay: overlay.index,
                    bridge: bridge.or_else(|| earlier?.bridge.clone()),
                    fault: None,
                };
                let lease = lease.filter(|it| it.is_of(overlay));
                let fault = pod.find_fault(tables, overlay, lease, address);
                // Containers that are not pods may have a similar address on a network of their
                // own.
                if fault.is_none()
                    || earlier.is_some()
                    || is_ours(tables, own, overlay, lease, key.0)
                {
                    let since = earlier.and_then(|it| Some(it.fault.as_ref()?.1));
                    pod.fault = fault.map(|fault| (fault, since.unwrap_or(now)));
                    self.pods.insert(key, pod);
                }
            }
        }
    }
}

impl LocalPod {
    fn find_fault(
        &self,
        tables: &Tables,
        overlay: &Overlay,
        lease: Option<&FlannelLease>,
        with_prefix: IpNet,
    ) -> Option<PodFault> {
        let is_up = |link| tables.links.get(&link).is_some_and(|it| it.up);
        let subnet = lease.and_then(|it| it.subnet_for(self.address));
        if let Some(subnet) = subnet.filter(|it| !it.contains(&self.address)) {
            return Some(PodFault::OutsideRange(subnet));
        } else if !is_up(self.link) {
            return Some(PodFault::LinkDown);
        } else if !is_up(self.entrance) {
            return Some(PodFault::BridgeDown);
        }
        let (from_host, by) = [false, true].into_iter().find_map(|from_host| {
            let decision = self.way_in(tables, overlay, from_host)?;
            (decision.device() != Some(self.entrance)).then_some((from_host, decision))
        })?;
        let mut routes = tables.routes.covering(self.address);
        // `ptp` also gives a pod a subnet, but has an address on our end of the link.
        let needs_bridge = self.bridge.is_some()
            || (!is_one_address(with_prefix) && tables.addresses_on(self.link).next().is_none());
        Some(if routes.any(|it| it.device() == Some(self.entrance)) {
            PodFault::Diverted { from_host, by }
        } else if self.entrance == self.link && needs_bridge {
            PodFault::OffBridge
        } else {
            PodFault::NoRoute
        })
    }

    /// How packets for the pod are routed, either from the host or from another node's pods.
    pub fn way_in(&self, tables: &Tables, overlay: &Overlay, from_host: bool) -> Option<Decision> {
        let is_same_family = |it: &IpAddr| it.is_ipv6() == self.address.is_ipv6();
        let query = |from, entrance| {
            tables.decide(Query {
                from,
                to: self.address,
                entrance,
            })
        };
        if !from_host {
            let ends = overlay
                .paths
                .first()
                .into_iter()
                .chain(overlay.paths.last());
            let mut peers = ends.filter_map(|path| Some(path.node.ranges.first()?.addr()));
            return Some(query(Some(peers.find(is_same_family)?), overlay.name()));
        }
        let first = query(None, FROM_THE_HOST);
        if first.device() != Some(self.entrance) {
            return Some(first);
        }
        // A connect looks the route up again, with the source that the first lookup chose.
        let on_entrance = tables.addresses_on(self.entrance).map(|it| it.addr());
        let source = on_entrance
            .chain(overlay.transport.source())
            .find(is_same_family);
        Some(query(source, FROM_THE_HOST))
    }
}

/// The device on which a link's packets enter the host. `None` if the link is not a pod's, or the
/// kernel's routes do not decide where its packets go.
fn entrance_of(tables: &Tables, link: Ifindex) -> Option<Ifindex> {
    // Where the node is itself a container, its uplink has a far end too.
    let has_subnet = |it| !is_one_address(it);
    if tables.addresses_on(link).any(has_subnet) {
        return None;
    }
    match tables.links.get(&link)?.master {
        None => Some(link),
        Some(master) => (tables.links.get(&master)?.kind == LinkKind::Bridge).then_some(master),
    }
}

/// Whether the address belongs to the pod network: it is in flannel's network, in the subnet whose
/// first address our device has, or in a block for which Calico has a blackhole route.
fn is_ours(
    tables: &Tables,
    own: &OwnNetwork,
    overlay: &Overlay,
    lease: Option<&FlannelLease>,
    address: IpAddr,
) -> bool {
    let first = network_around(address, 24, 64).addr();
    lease.is_some_and(|it| it.subnet_for(address).is_some())
        || overlay.addresses.iter().any(|it| it.addr() == first)
        || own.holds_in_a_block(address)
        // `own` knows a block only by Calico's route protocol, or by the route of a pod inside the
        // block.
        || (tables.routes.covering(address))
            .any(|it| it.action == Action::Blackhole && overlay.is_like_a_pod(it.to.addr()))
}
