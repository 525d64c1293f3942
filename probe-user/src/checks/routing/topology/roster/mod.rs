//! The cluster's Nodes, as the API server lists them. This folder does no I/O: `collect` asks the
//! API server.

mod member;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::member::{Leaving, ListedNode, Member, NodeDetails, Plugin};
use super::{FlannelLease, Overlay, Path};
use crate::base::clock::Moment;
use crate::base::net::Ifindex;

/// Four times what Kubernetes supports.
pub const MAX_NODES: usize = 20_000;
/// How long a stale roster still counts towards verdicts. Afterwards it only supplies names.
const STALE_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RosterChange {
    /// The name of this node. Always the first change.
    OwnName(String),
    /// Every Node.
    Listed(Vec<ListedNode>),
    /// The details of the named Node, or `None` if the Node does not exist.
    Described(String, Option<NodeDetails>),
    /// Why the roster may be out of date from now on. `None` once it is current again.
    Stale(Option<String>),
}

#[derive(Debug, Default)]
pub struct Roster {
    own_name: String,
    /// Sorted by name.
    members: Vec<Member>,
    by_address: Vec<(IpAddr, u16)>,
    /// Addresses that are still in the tables but belong to no Node: the former Node's name, and
    /// when it lost the address.
    former: BTreeMap<IpAddr, (Box<str>, Moment)>,
    pub listed_at: Option<Moment>,
    /// Why the roster may be out of date, and since when.
    pub stale: Option<(String, Moment)>,
    /// A subnet in flannel's file that is not among our Node's ranges, and since when.
    pub stale_subnet: Option<(IpNet, Moment)>,
}

impl Roster {
    /// Returns whether some node's addresses or pod ranges have changed.
    pub fn apply(&mut self, change: RosterChange, now: Moment) -> bool {
        let has_changed = match change {
            RosterChange::OwnName(name) => {
                self.own_name = name;
                false
            }
            RosterChange::Listed(nodes) => self.replace(nodes, now),
            RosterChange::Described(name, details) => self.describe(&name, details, now),
            RosterChange::Stale(why) => {
                let since = self.stale.as_ref().map_or(now, |&(_, since)| since);
                self.stale = why.map(|why| (why, since));
                false
            }
        };
        if has_changed {
            self.index_addresses();
        }
        has_changed
    }

    fn replace(&mut self, mut nodes: Vec<ListedNode>, now: Moment) -> bool {
        nodes.truncate(MAX_NODES);
        nodes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        nodes.dedup_by(|a, b| a.name == b.name);
        self.listed_at = Some(now);
        if self.members.iter().map(|it| &it.listed).eq(&nodes) {
            return false;
        }
        for member in &self.members {
            let found = nodes.binary_search_by(|it| it.name.cmp(&member.listed.name));
            if !found.is_ok_and(|at| nodes[at].addresses == member.listed.addresses) {
                member.record_former_addresses(&mut self.former, now);
            }
        }
        let mut before = std::mem::take(&mut self.members).into_iter().peekable();
        let member = |listed: ListedNode| {
            while before.next_if(|it| it.listed.name < listed.name).is_some() {}
            match before.next_if(|it| it.listed.name == listed.name) {
                Some(known) => known.relisted(listed),
                None => Member::new(listed),
            }
        };
        self.members = nodes.into_iter().map(member).collect();
        true
    }

    fn describe(&mut self, name: &str, details: Option<NodeDetails>, now: Moment) -> bool {
        let Some(at) = self.position(name) else {
            return false;
        };
        let Some(details) = details else {
            self.members
                .remove(at)
                .record_former_addresses(&mut self.former, now);
            return true;
        };
        let member = &mut self.members[at];
        let is_same = (member.details())
            .is_some_and(|it| it.addresses == details.addresses && it.ranges == details.ranges);
        if !is_same {
            member.record_former_addresses(&mut self.former, now);
        }
        let kept = member.listed.addresses.iter().copied();
        member.listed.addresses = kept.filter(|it| details.addresses.contains(it)).collect();
        member.listed.is_ready = details.ready_for.is_some();
        (member.details, member.described_at) = (Some(Box::new(details)), Some(now));
        !is_same
    }

    fn index_addresses(&mut self) {
        let index = &mut self.by_address;
        index.clear();
        for (member, at) in self.members.iter().zip(0..) {
            index.extend(member.addresses().map(|address| (address, at)));
        }
        index.sort_unstable();
        index.dedup();
        index.shrink_to_fit();
        (self.former).retain(|host, _| index.binary_search_by_key(host, |it| it.0).is_err());
    }

    /// Notes where the Nodes disagree with the tables, and with flannel's subnet file.
    pub fn compare(
        &mut self,
        overlays: &BTreeMap<Ifindex, Overlay>,
        lease: Option<&FlannelLease>,
        now: Moment,
    ) {
        if self.members.is_empty() {
            return;
        }
        let paths_to = |host| {
            let overlays = overlays.values();
            overlays.flat_map(move |it| it.with_host(host).map(|at| &it.paths[at]))
        };
        let has_path = |host| paths_to(host).next().is_some();
        self.former.retain(|&host, _| has_path(host));
        let subnets = Vec::from_iter(lease.iter().flat_map(|it| &it.subnets).map(IpNet::trunc));
        let is_flannel_here = self.own_ranges().iter().any(|it| subnets.contains(it));
        for member in &mut self.members {
            let has_path_in = |ipv6| {
                let mut addresses = member.addresses();
                addresses.any(|it| it.is_ipv6() == ipv6 && has_path(it))
            };
            member.has_path_in = [false, true].map(has_path_in);
            let routed = (member.addresses().flat_map(paths_to)).flat_map(|it| &it.node.ranges);
            let has_moved = member.has_other_ranges_than(routed) && is_flannel_here;
            let is_absent = member.has_path_in == [false; 2] || has_moved;
            let is_absent = is_absent && *member.listed.name != self.own_name;
            member.absent_since = is_absent.then(|| member.absent_since.unwrap_or(now));
        }
        self.compare_own_ranges(&subnets, now);
    }

    fn compare_own_ranges(&mut self, subnets: &[IpNet], now: Moment) {
        let own = self.own_ranges();
        let is_stale = |subnet: &IpNet| {
            let is_same_family = |it: &IpNet| it.addr().is_ipv6() == subnet.addr().is_ipv6();
            own.iter().any(is_same_family) && !own.contains(subnet)
        };
        let subnet = subnets.iter().copied().find(is_stale);
        let earlier = self.stale_subnet.filter(|it| Some(it.0) == subnet);
        self.stale_subnet = earlier.or(subnet.map(|subnet| (subnet, now)));
    }

    fn position(&self, name: &str) -> Option<usize> {
        (self.members.binary_search_by(|it| it.name().cmp(name))).ok()
    }

    fn holders(&self, host: IpAddr) -> impl Iterator<Item = &Member> + Clone {
        let first = self.by_address.partition_point(|it| it.0 < host);
        let same = self.by_address[first..].iter();
        same.take_while(move |it| it.0 == host)
            .map(|&(_, at)| &self.members[usize::from(at)])
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn own_name(&self) -> &str {
        &self.own_name
    }

    pub fn own(&self) -> Option<&Member> {
        Some(&self.members[self.position(&self.own_name)?])
    }

    /// The Node that has this address. If several do, a Ready Node wins over a dead Node.
    pub fn member_at(&self, host: IpAddr) -> Option<&Member> {
        let holders = self.holders(host);
        let any_is_ready = holders.clone().any(|it| it.listed.is_ready);
        let mut likely = holders.filter(|it| it.listed.is_ready == any_is_ready);
        likely.next().filter(|_| likely.next().is_none())
    }

    /// The name of the Node that had this address, and until when.
    pub fn former_holder(&self, host: IpAddr) -> Option<(&str, Moment)> {
        self.former.get(&host).map(|(name, at)| (&**name, *at))
    }

    /// Whether the roster is recent enough to raise an alarm, or to suppress an alarm.
    pub fn is_trusted(&self, now: Moment) -> bool {
        let is_too_old = |&(_, since): &(_, Moment)| now.since(since) > STALE_LIMIT;
        self.own().is_some() && !self.stale.as_ref().is_some_and(is_too_old)
    }

    pub fn name_of(&self, host: IpAddr) -> Option<&str> {
        self.member_at(host).map(Member::name)
    }

    /// The pod ranges of our own Node. The network plugin may ignore them.
    pub fn own_ranges(&self) -> &[IpNet] {
        let details = self.own().and_then(Member::details);
        details.map_or(&[], |it| &it.ranges)
    }

    /// Leaves out Nodes that are known to be virtual.
    pub fn other_linux_nodes(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|it| {
            let is_virtual = it.details().is_some_and(|it| it.is_virtual);
            it.name() != self.own_name && !it.listed.is_windows && !is_virtual
        })
    }

    /// The pod ranges of the other Nodes whose details have been read, each with the Node's address
    /// in the same family. Details are read for every Ready Node that no path leads to.
    pub fn pod_ranges(&self) -> impl Iterator<Item = (IpNet, IpAddr)> {
        let others = self.members.iter().filter(|it| it.name() != self.own_name);
        others.flat_map(|member| {
            let details = member.details().filter(|it| !it.is_virtual);
            let ranges = details.into_iter().flat_map(|it| &it.ranges);
            ranges.filter_map(|&range| {
                let is_same_family = |it: &IpAddr| it.is_ipv6() == range.addr().is_ipv6();
                Some((range, member.addresses().find(is_same_family)?))
            })
        })
    }

    /// Whether a Node has this address. False if its Node was deleted, and `None` if no Node ever
    /// had it.
    pub fn is_member(&self, host: IpAddr) -> Option<bool> {
        let is_member = self.holders(host).next().is_some();
        (is_member || self.former.contains_key(&host)).then_some(is_member)
    }
}

impl Member {
    /// Records that the Node had its addresses until now. `index_addresses` then removes the
    /// addresses that some Node still has.
    fn record_former_addresses(
        &self,
        former: &mut BTreeMap<IpAddr, (Box<str>, Moment)>,
        now: Moment,
    ) {
        let room = MAX_NODES.saturating_sub(former.len());
        let addresses = self.addresses().take(room);
        former.extend(addresses.map(|it| (it, (self.listed.name.clone(), now))));
    }
}

impl Path {
    /// When the path last worked, or its entries changed. Anything read earlier about the peer's
    /// Node may be out of date.
    pub fn last_worked_or_changed(&self) -> Option<Moment> {
        let round_trip = self
            .evidence
            .round_trip()
            .filter(|_| !self.lacks_only_its_route());
        // On a direct route the host keeps answering while its pods do not.
        let worked = (self.range_silence()).map_or(round_trip, |it| round_trip.min(Some(it.first)));
        worked.max(self.evidence.changed)
    }
}
