//! The cluster's Nodes, and how far their list can be relied on.
//!
//! A list that lags is normal. So it proves a fault only if it is known to be complete up to a time
//! after the fault began.

mod member;
mod recorded;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::member::Member;
use super::{FlannelLease, Overlay, Path};
use crate::base::clock::{Moment, Stamp};
use crate::base::net::Ifindex;
use crate::roster::{MAX_NODES, Node};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RosterChange {
    /// The name of this node. Always the first change.
    OwnName(String),
    /// A Node that is new or has changed, and the present time on the API server's clock.
    Node(Box<Node>, Timestamp),
    /// The named Node's witness has these addresses now.
    Witness(String, Vec<IpAddr>),
    Removed(String),
    /// The roster has every change of a Node up to this time.
    CompleteUntil(Moment),
    /// Why the roster may be out of date from now on. `None` once it is current again.
    Stale(Option<String>),
    /// Only in recordings up to format 3.
    Listed(Vec<recorded::Row>),
    /// Only in recordings up to format 3.
    Described(String, Option<recorded::Details>),
}

#[derive(Debug, Default)]
pub struct Roster {
    own_name: String,
    started: Option<Moment>,
    /// Sorted by name.
    members: Vec<Member>,
    /// Each address, with the name of a Node that has it.
    by_address: BTreeSet<(IpAddr, Arc<str>)>,
    /// Addresses that are still in the tables but belong to no Node, with the former Node's name.
    former: BTreeMap<IpAddr, Arc<str>>,
    /// Grows whenever a Node or its witness may have changed.
    pub revision: u64,
    pub complete_until: Option<Moment>,
    /// Why the roster may be out of date, and since when.
    pub stale: Option<(String, Moment)>,
    /// A subnet in flannel's file that is not among our Node's ranges, and since when.
    pub stale_subnet: Option<(IpNet, Moment)>,
}

impl Roster {
    /// Returns whether a Node or its witness may have changed.
    pub fn apply(&mut self, change: RosterChange, now: Moment) -> bool {
        match change {
            RosterChange::OwnName(name) => (self.own_name, self.started) = (name, Some(now)),
            RosterChange::Node(node, time) => self.insert(*node, Stamp { moment: now, time }),
            RosterChange::Witness(name, addresses) => {
                if let Ok(at) = self.position(&name) {
                    self.members[at].node.witness = addresses;
                }
            }
            RosterChange::Removed(name) => self.remove(&name),
            RosterChange::CompleteUntil(time) => {
                self.complete_until = Some(time);
                return false;
            }
            RosterChange::Stale(why) => {
                let since = self.stale.as_ref().map_or(now, |&(_, since)| since);
                self.stale = why.map(|why| (why, since));
                return false;
            }
            RosterChange::Listed(rows) => self.replay_list(rows, now),
            RosterChange::Described(name, details) => self.replay_details(name, details, now),
        }
        self.revision += 1;
        true
    }

    fn insert(&mut self, node: Node, read: Stamp) {
        let mut member = Member {
            node,
            read,
            absent_since: None,
        };
        let at = match self.position(member.name()) {
            Ok(at) => {
                self.release_addresses(at);
                // A Node whose addresses have changed counts as another machine.
                let known = &self.members[at];
                let is_same = known.node.addresses == member.node.addresses;
                member.absent_since = known.absent_since.filter(|_| is_same);
                self.members[at] = member;
                at
            }
            Err(_) if self.members.len() >= MAX_NODES => return,
            Err(at) => {
                self.members.insert(at, member);
                at
            }
        };
        let name = Arc::<str>::from(self.members[at].name());
        for address in self.members[at].addresses() {
            self.by_address.insert((address, name.clone()));
            self.former.remove(&address);
        }
    }

    fn remove(&mut self, name: &str) {
        if let Ok(at) = self.position(name) {
            self.release_addresses(at);
            self.members.remove(at);
        }
    }

    fn release_addresses(&mut self, at: usize) {
        let name = Arc::<str>::from(self.members[at].name());
        for address in self.members[at].addresses() {
            self.by_address.remove(&(address, name.clone()));
            if self.holders(address).next().is_none() && self.former.len() < MAX_NODES {
                self.former.insert(address, name.clone());
            }
        }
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
            let routed = (member.addresses().flat_map(paths_to)).flat_map(|it| &it.node.ranges);
            let has_moved = member.has_other_ranges_than(routed) && is_flannel_here;
            let is_absent = !member.addresses().any(has_path) || has_moved;
            let is_absent = is_absent && member.name() != self.own_name;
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

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.members.binary_search_by(|it| it.name().cmp(name))
    }

    fn holders(&self, host: IpAddr) -> impl Iterator<Item = &Member> + Clone {
        let from_host = self.by_address.range((host, Arc::default())..);
        (from_host.take_while(move |it| it.0 == host)).filter_map(|(_, name)| self.member(name))
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        Some(&self.members[self.position(name).ok()?])
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn own_name(&self) -> &str {
        &self.own_name
    }

    pub fn own(&self) -> Option<&Member> {
        self.member(&self.own_name)
    }

    /// The Node that has this address. If several do, a Ready Node wins over a dead Node.
    pub fn member_at(&self, host: IpAddr) -> Option<&Member> {
        let holders = self.holders(host);
        let any_is_ready = holders.clone().any(|it| it.node.is_ready());
        let mut likely = holders.filter(|it| it.node.is_ready() == any_is_ready);
        likely.next().filter(|_| likely.next().is_none())
    }

    /// The name of the Node that has this address, or else of the deleted Node that had it.
    pub fn name_of(&self, host: IpAddr) -> Option<&str> {
        let former = || Some(&**self.former.get(&host)?).filter(|it| self.member(it).is_none());
        self.member_at(host).map(Member::name).or_else(former)
    }

    /// Whether the roster is complete up to a time after `time`, and after this process started.
    pub fn is_newer_than(&self, time: Option<Moment>) -> bool {
        self.complete_until > time.max(self.started)
    }

    /// Whether what the roster says of the path's Node can be taken to hold. A stale roster knows
    /// nothing of a node that has worked or changed since.
    pub fn is_current_for(&self, path: &Path) -> bool {
        self.stale.is_none() || self.complete_until > path.last_worked_or_changed()
    }

    /// The pod ranges of our own Node. The network plugin may ignore them.
    pub fn own_ranges(&self) -> &[IpNet] {
        self.own().map_or(&[], |it| &it.node.ranges)
    }

    /// Leaves out virtual Nodes.
    fn others(&self) -> impl Iterator<Item = &Member> {
        (self.members.iter()).filter(|it| it.name() != self.own_name && !it.node.is_virtual)
    }

    pub fn other_linux_nodes(&self) -> impl Iterator<Item = &Member> {
        self.others().filter(|it| !it.node.is_windows)
    }

    /// The pod ranges of the other Nodes, each with the Node's address in the same family.
    pub fn pod_ranges(&self) -> impl Iterator<Item = (IpNet, IpAddr)> {
        self.others().flat_map(|member| {
            member.node.ranges.iter().filter_map(|&range| {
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

    /// The same for a path that has lost an entry, and `None` until the roster can tell. A deleted
    /// Node's entries disappear before the roster learns of the deletion.
    pub fn still_has(&self, path: &Path) -> Option<bool> {
        let is_member = self.is_member(path.node.host?)?;
        let is_sure = match is_member {
            true => self.is_newer_than(path.evidence.changed),
            false => self.is_current_for(path),
        };
        is_sure.then_some(is_member)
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
