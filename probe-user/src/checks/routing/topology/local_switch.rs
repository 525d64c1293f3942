//! This node's own side of Antrea, OVN-Kubernetes or Weave: the host's port in the pod network, the
//! way to the tunnel, and the pods' links.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::transport::switch::{self, has_pods, is_port_of};
use super::transport::weave;
use super::{LocalPods, Overlay, Transport};
use crate::base::clock::Moment;
use crate::base::net::{Ifindex, is_one_address};
use crate::base::tables::{Decision, FROM_THE_HOST, Link, LinkKind, Query, Tables};
use crate::checks::routing::delivery::Evidence;

#[derive(Debug, Default)]
pub struct LocalSwitch {
    /// The host's port in the pod network: an Open vSwitch port, or Weave's bridge.
    pub gateway: Option<Ifindex>,
    /// The gateway's current or last address, for IPv4 and then IPv6.
    addresses: [Option<IpNet>; 2],
    /// A dual-stack pod is listed twice.
    pub pods: Vec<SwitchPod>,
    /// The first fault of the gateway or the tunnel, and since when there has been any fault.
    pub fault: Option<(SwitchFault, Moment)>,
}

#[derive(Clone, Copy, Debug)]
pub struct SwitchPod {
    pub address: IpAddr,
    pub link: Ifindex,
    pub fault: Option<(PortFault, Moment)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortFault {
    Down,
    Detached,
    /// The link is gone. Never used for a pod, which disappears together with its link.
    Missing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SwitchFault {
    GatewayDown,
    /// Holds the address that the gateway had, if known.
    NoAddress(Option<IpNet>),
    NoRouteToPod(IpAddr),
    Diverted(IpAddr, Decision),
    /// OVN-Kubernetes' single route to all nodes' pods is missing. Holds the gateway's address.
    NoRouteToPeers(IpNet),
    TunnelDown(Ifindex),
    /// The switch has peers and no tunnel. This is a fault only if the peers do not answer.
    NoTunnel,
    /// A fault of one of the two links that join Weave's bridge to Weave's router.
    RouterLink(&'static str, PortFault),
}

impl LocalSwitch {
    pub fn refresh(
        &mut self,
        tables: &Tables,
        overlays: &mut BTreeMap<Ifindex, Overlay>,
        local: &LocalPods,
        now: Moment,
    ) {
        let found = find_gateway(tables, overlays, self.gateway);
        if found.map(|(index, _)| index) != self.gateway {
            *self = Self::default();
        }
        let Some((index, link)) = found else {
            return;
        };
        self.gateway = Some(index);
        let has_subnet = |it: &IpNet| !is_one_address(*it);
        for (ipv6, known) in [false, true].into_iter().zip(&mut self.addresses) {
            let held = || {
                let with_subnet = tables.addresses_on(index).filter(has_subnet);
                with_subnet.filter(move |it| it.addr().is_ipv6() == ipv6)
            };
            *known = (held().find(|it| Some(*it) == *known).or(held().next())).or(*known);
        }
        self.pods = self.find_pods(tables, local, now);
        let fault = (self.gateway_fault(tables, index, link)).or_else(|| match link.kind {
            LinkKind::Bridge => self.pods.first().and(router_link_fault(tables, index)),
            _ => self.tunnel_fault(tables, overlays.get(&index)?),
        });
        // Probes lost during the fault say nothing about the peers.
        if self.fault.is_some() && fault.is_none() {
            let paths = overlays
                .get_mut(&index)
                .into_iter()
                .flat_map(|it| &mut it.paths);
            paths.for_each(|it| it.evidence = Evidence::new_at(now));
        }
        let since = self.fault.take().map_or(now, |(_, since)| since);
        self.fault = fault.map(|it| (it, since));
    }

    fn address_like(&self, address: IpAddr) -> Option<IpNet> {
        self.addresses[usize::from(address.is_ipv6())]
    }

    /// A switch may also carry other networks, so only addresses in the gateway's subnet are pods.
    /// If the gateway was never seen with an address, every attached link is a pod.
    fn find_pods(&self, tables: &Tables, local: &LocalPods, now: Moment) -> Vec<SwitchPod> {
        let before = BTreeMap::from_iter((self.pods.iter()).map(|it| (it.link, it.fault)));
        let mut pods = Vec::new();
        for (&index, link) in &tables.links {
            let is_attached = self.gateway.is_some_and(|it| is_port_of(tables, it, link));
            let is_pods = |it: &&IpNet| match self.address_like(it.addr()) {
                Some(ours) => ours.trunc() == it.trunc() && (is_attached || link.master.is_none()),
                None => is_attached && self.addresses == [None; 2],
            };
            // Another plugin may have taken over the subnet, and route to each of its pods.
            let is_routed = |it: &&IpNet| {
                (tables.routes.lookup(it.addr())).is_some_and(|it| it.device() == Some(index))
            };
            let since = before.get(&index).and_then(|it| Some(it.as_ref()?.1));
            let addresses = local.addresses_at(index).iter().filter(is_pods);
            pods.extend(addresses.filter(|it| !is_routed(it)).map(|it| SwitchPod {
                address: it.addr(),
                link: index,
                fault: port_fault(link, is_attached).map(|it| (it, since.unwrap_or(now))),
            }));
        }
        pods
    }

    /// An earlier plugin may have left its gateway behind, so a gateway without pods has no fault.
    fn gateway_fault(&self, tables: &Tables, index: Ifindex, link: &Link) -> Option<SwitchFault> {
        self.pods.iter().find_map(|pod| {
            let by = tables.decide(Query {
                from: None,
                to: pod.address,
                entrance: FROM_THE_HOST,
            });
            let is_reached = by.device() == Some(index);
            let mut routes = tables.routes.covering(pod.address);
            match self.address_like(pod.address) {
                _ if !link.up => Some(SwitchFault::GatewayDown),
                Some(ours) if tables.holder_of(ours.addr()).is_none() => {
                    Some(SwitchFault::NoAddress(Some(ours)))
                }
                // Where Antrea only enforces policies, the gateway has no address, and each pod has
                // a route.
                _ if is_reached => None,
                None => Some(SwitchFault::NoAddress(None)),
                _ if routes.any(|it| it.device() == Some(index)) => {
                    Some(SwitchFault::Diverted(pod.address, by))
                }
                _ => Some(SwitchFault::NoRouteToPod(pod.address)),
            }
        })
    }

    fn tunnel_fault(&self, tables: &Tables, overlay: &Overlay) -> Option<SwitchFault> {
        let Some((tunnel, _)) = switch::tunnel(tables) else {
            let has_peers = overlay.paths.iter().any(|it| it.departed.is_none());
            return has_peers.then_some(SwitchFault::NoTunnel);
        };
        let is_in_use = !self.pods.is_empty() || !overlay.paths.is_empty();
        if is_in_use && !tables.links.get(&tunnel)?.up {
            return Some(SwitchFault::TunnelDown(tunnel));
        }
        let is_ovn = matches!(overlay.transport, Transport::Switch { is_ovn: true, .. });
        let mut addresses = self
            .pods
            .iter()
            .filter_map(|it| self.address_like(it.address));
        let is_unrouted = |it: &IpNet| switch::all_pods(tables, overlay.index, *it).is_none();
        (addresses.find(|it| is_ovn && is_unrouted(it))).map(SwitchFault::NoRouteToPeers)
    }
}

/// Antrea's gateway can be renamed, and is then recognised by its routes to peers.
fn find_gateway<'a>(
    tables: &'a Tables,
    overlays: &BTreeMap<Ifindex, Overlay>,
    known: Option<Ifindex>,
) -> Option<(Ifindex, &'a Link)> {
    let is_gateway = |&(index, link): &(Ifindex, &Link)| {
        let has_had_peers = |it: &Overlay| {
            matches!(it.transport, Transport::Switch { .. })
                && (!it.paths.is_empty() || known == Some(index))
        };
        switch::has_usual_name(link)
            || weave::is_its_bridge(link)
            || overlays.get(&index).is_some_and(has_had_peers)
    };
    let links = tables.links.iter().map(|(&index, link)| (index, link));
    (links.filter(is_gateway))
        .max_by_key(|&(index, _)| (has_pods(tables, index), overlays.contains_key(&index)))
}

fn port_fault(link: &Link, is_attached: bool) -> Option<PortFault> {
    match (is_attached, link.up) {
        (false, _) => Some(PortFault::Detached),
        (true, false) => Some(PortFault::Down),
        (true, true) => None,
    }
}

/// Without its fast datapath, Weave has only the first of the pair, and captures from the other end.
fn router_link_fault(tables: &Tables, bridge: Ifindex) -> Option<SwitchFault> {
    let named = |name| tables.links.values().find(|it| it.name == name);
    let [near, far] = weave::ROUTER_LINKS;
    let of_near = match named(near) {
        Some(link) => port_fault(link, link.master == Some(bridge)),
        None => Some(PortFault::Missing),
    };
    let of_far = || named(far).and_then(|it| port_fault(it, it.master.is_some()));
    (of_near.map(|it| SwitchFault::RouterLink(near, it)))
        .or_else(|| Some(SwitchFault::RouterLink(far, of_far()?)))
}
