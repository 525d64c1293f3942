//! Nodes that should be in this node's tables, but are not.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;
use std::net::IpAddr;

use ipnet::IpNet;

use super::TIME_TO_JOIN;
use crate::base::clock::{Moment, Span};
use crate::base::text::{roughly, shell_word, some_of};
use crate::checks::routing::explain::fault::{Fault, FindingText, RESTART_AGENT};
use crate::checks::routing::explain::route_text::way_to;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::roster::{Member, Roster};
use crate::checks::routing::topology::{Overlay, Path, Reach, Transport};
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::{Impact, Key, Symptom};
use crate::roster::Plugin;

/// A working Node that no path leads to.
struct Absent<'a> {
    member: &'a Member,
    host: IpAddr,
    since: Moment,
}

pub fn symptoms(observations: &Observations, now: Moment) -> Vec<Symptom> {
    let roster = &observations.roster;
    let Some(own) = roster.own() else {
        return Vec::new();
    };
    let members = roster.members().iter();
    let absent = Vec::from_iter(members.filter_map(|it| Absent::new(it, own, roster)));
    if absent.is_empty() || !lists_peers(observations) {
        return Vec::new();
    }
    let index = TableIndex::new(observations);
    let symptom = |node: Absent<'_>| {
        let owner = node.pod_addresses().find_map(|it| index.owner_of(it));
        let is_routed = match owner {
            Some(path) => may_lead_to_it(observations, path),
            None => index.has_other_route_to(&node),
        };
        (index.would_list(&node) && !is_routed).then(|| node.symptom(observations, owner, now))
    };
    absent.into_iter().filter_map(symptom).collect()
}

/// Whether the tables list the peers. False while a device fault, which has its own finding, has
/// emptied them.
fn lists_peers(observations: &Observations) -> bool {
    let is_whole = |it: &Overlay| {
        let is_up = it.link.up || observations.is_spare(it);
        is_up && it.peers_omitted == 0 && it.wipe.is_none()
    };
    let overlays = || observations.overlays.values();
    // Where the network routes, and with Weave, the paths come from the roster itself.
    let is_from_a_table = |path: &Path| {
        !matches!(
            path.entries.reach,
            Reach::LikelyAddress | Reach::AcrossBridge
        )
    };
    overlays().flat_map(|it| &it.paths).any(is_from_a_table)
        && overlays().all(is_whole)
        && observations.deleted.is_empty()
}

/// A node may have an address that its Node does not show.
fn may_lead_to_it(observations: &Observations, path: &Path) -> bool {
    let is_unknown = |host| observations.roster.is_member(host).is_none();
    (path.node.host).is_none_or(|host| is_unknown(host) && path.silence().is_none())
}

impl<'a> Absent<'a> {
    fn new(member: &'a Member, own: &Member, roster: &Roster) -> Option<Self> {
        let (node, since) = (&member.node, member.absent_since?);
        // A deleted Node's entries disappear before the roster learns of the deletion.
        let is_confirmed = roster.is_newer_than(Some(since));
        // An agent adds routes only to nodes on which the same plugin has run.
        let has_our_plugin =
            node.plugin.as_ref().map(discriminant) == own.node.plugin.as_ref().map(discriminant);
        let is_foreign = node.is_virtual || (node.is_windows && node.plugin.is_none());
        let is_settled =
            member.ready_for(roster.complete_until?)? >= TIME_TO_JOIN && node.leaving.is_none();
        (is_confirmed && has_our_plugin && !is_foreign && is_settled).then_some(Self {
            member,
            host: member.addresses().next()?,
            since,
        })
    }

    fn ranges(&self) -> &[IpNet] {
        match self.member.node.plugin {
            Some(Plugin::Calico { .. }) => &[],
            Some(Plugin::Flannel) | None => &self.member.node.ranges,
        }
    }

    /// The addresses that would be routed to the Node. Without a tunnel, Calico gives a node no
    /// address before its first pod.
    fn pod_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let tunnel = match self.member.node.plugin {
            Some(Plugin::Calico { tunnel_address }) => tunnel_address,
            Some(Plugin::Flannel) | None => None,
        };
        self.ranges().iter().map(IpNet::addr).chain(tunnel)
    }

    fn symptom(&self, observations: &Observations, owner: Option<&Path>, now: Moment) -> Symptom {
        let (name, host) = (self.member.name(), self.host);
        let pods = match self.ranges() {
            [] => "its pods".into(),
            ranges => some_of(ranges),
        };
        let way = match owner.and_then(|path| path.node.host) {
            Some(other) => Some(format!(
                "packets for {pods} still go to {other}, which is no address of that Node"
            )),
            None => (self.pod_addresses().next()).map(|it| way_to(&observations.tables, it)),
        };
        let ready_for = roughly(self.member.ready_for(now).unwrap_or_default());
        let text = || FindingText {
            subject: Subject::Host(host),
            summary: format!("{host} is a Ready node, but nothing here routes {pods} to it"),
            evidence: [format!("its Node has been Ready for {ready_for}")]
                .into_iter()
                .chain(way.clone())
                .collect(),
            next: format!(
                "{RESTART_AGENT}; if other nodes lack it too, look at the agent there: kubectl get pods -A -o wide --field-selector {}",
                shell_word(&format!("spec.nodeName={name}"))
            ),
        };
        let seen = Span {
            first: self.since,
            last: now,
        };
        Fault::new(Cause::RouteMissing, Locus::Local, seen, text)
            .symptom(Key::Host(host), Impact::Degraded)
    }
}

/// What the tables hold, indexed once for all absent Nodes.
struct TableIndex<'a> {
    observations: &'a Observations,
    /// Each path, by its ranges and its gateway.
    paths: HashMap<IpNet, &'a Path>,
    /// The family and the length of each path's ranges.
    range_sizes: HashSet<(bool, u8)>,
    gateways: HashSet<IpAddr>,
    has_distant_peer: bool,
    /// Whether a node in the tables can be recognised by its Node's address.
    shows_hosts: bool,
}

impl<'a> TableIndex<'a> {
    fn new(observations: &'a Observations) -> Self {
        let overlays = || observations.overlays.values();
        let paths = || (overlays().flat_map(|it| &it.paths)).filter(|it| it.departed.is_none());
        // A switch's routes are for the Nodes' own ranges.
        let shows_hosts = |it: &Overlay| {
            matches!(it.transport, Transport::Switch { .. })
                || it.paths.iter().all(|path| path.node.host.is_some())
        };
        let is_member = |host| observations.roster.is_member(host) == Some(true);
        let keys = |path: &'a Path| {
            let ranges = path.node.ranges.iter().copied();
            let keys = ranges.chain(path.entries.gateway.map(IpNet::from));
            keys.map(move |key| (key, path))
        };
        let routes = observations.tables.routes.iter();
        let hosts = || paths().filter_map(|path| path.node.host);
        Self {
            observations,
            paths: paths().flat_map(keys).collect(),
            range_sizes: paths().flat_map(|it| &it.node.ranges).map(size).collect(),
            gateways: routes.filter_map(|route| route.hop()?.gateway).collect(),
            has_distant_peer: hosts().any(|host| is_behind_a_router(observations, host)),
            shows_hosts: overlays().all(shows_hosts) && hosts().any(is_member),
        }
    }

    fn owner_of(&self, address: IpAddr) -> Option<&'a Path> {
        let mut around = std::iter::successors(Some(IpNet::from(address)), IpNet::supernet);
        around.find_map(|range| self.paths.get(&range).copied())
    }

    /// Whether a route that is not the pod network's leads to the Node's pods.
    fn has_other_route_to(&self, node: &Absent<'_>) -> bool {
        let is_routed = |range: &IpNet| {
            let mut routes = self.observations.tables.routes.covering(range.addr());
            routes.any(|route| route.to == *range && route.hop().is_some())
        };
        let is_a_gateway = || (node.member.addresses()).any(|it| self.gateways.contains(&it));
        // Only flannel is sure to route the Node's own ranges.
        node.ranges().iter().any(is_routed)
            || (node.member.node.plugin != Some(Plugin::Flannel) && is_a_gateway())
    }

    /// Whether the plugin would add a route to the Node. If the plugin leaves no annotation, the
    /// tables must show that it routes similar nodes: it may ignore `podCIDR`, or leave other
    /// subnets to routers.
    fn would_list(&self, node: &Absent<'_>) -> bool {
        match node.member.node.plugin {
            Some(_) => node.pod_addresses().next().is_some(),
            None => {
                (node.ranges().iter()).any(|it| self.range_sizes.contains(&size(it)))
                    && self.shows_hosts
                    && (self.has_distant_peer || !is_behind_a_router(self.observations, node.host))
            }
        }
    }
}

fn size(range: &IpNet) -> (bool, u8) {
    (range.addr().is_ipv6(), range.prefix_len())
}

fn is_behind_a_router(observations: &Observations, host: IpAddr) -> bool {
    let route = observations.tables.routes.lookup(host);
    route.is_some_and(|route| route.hop().is_some_and(|hop| hop.gateway.is_some()))
}
