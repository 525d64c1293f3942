//! The members of the fleet: reports, Nodes and silent daemons, matched by name and address.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::Index;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};

use super::digest::{Finding, MAX_NAME};
use super::traits::Tally;
use super::{Digest, NodeObject, Skipped, elimination};
use crate::base::net::is_routable;
use crate::base::text::{printable, roughly};
use crate::contract::reading::lenient::Name;
use crate::contract::report::{Check, Effect, State, Subject};

/// A saved report that is this much older than the others does not prove health.
pub(super) const STALE_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// All that was read, in any order.
#[derive(Default)]
pub struct Gathered {
    /// Every Node of the cluster, if that is known.
    pub nodes: Option<Vec<NodeObject>>,
    pub reports: Vec<Digest>,
    pub silent: Vec<SilentNode>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
}

pub struct SilentNode {
    pub name: String,
    pub address: Option<IpAddr>,
    pub silence: Silence,
}

#[derive(Clone, Debug)]
pub enum Silence {
    /// The host itself could not be reached.
    NoAnswer(String),
    /// The report is missing for another reason, and the host may be up.
    NoReport(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct NodeId(u32);

pub(super) struct Member {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub object: Option<NodeObject>,
    pub presence: Presence,
}

pub(super) enum Presence {
    Reported(Box<Digest>),
    Silent(Silence),
    NotCovered(&'static str),
    /// An address in findings that belongs to no known node.
    Stranger,
}

pub struct Fleet {
    pub(super) members: Vec<Member>,
    pub(super) time: Timestamp,
    pub(super) skipped: Vec<Skipped>,
    pub(super) notes: Vec<String>,
    /// The counts of the expected nodes' traits. They are worked out when an incident first needs them.
    pub(super) tally: OnceCell<Tally>,
    knows_every_node: bool,
    by_name: HashMap<String, NodeId>,
    by_address: HashMap<IpAddr, NodeId>,
}

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn at(index: usize) -> Self {
        Self(index as u32)
    }
}

impl Index<NodeId> for Fleet {
    type Output = Member;

    fn index(&self, id: NodeId) -> &Member {
        &self.members[id.index()]
    }
}

impl Silence {
    pub(super) fn reason(&self) -> &str {
        let (Self::NoAnswer(reason) | Self::NoReport(reason)) = self;
        reason
    }
}

impl Member {
    fn new(name: &str, presence: Presence) -> Self {
        Self {
            name: printable(name, MAX_NAME),
            addresses: Vec::new(),
            object: None,
            presence,
        }
    }

    pub fn report(&self) -> Option<&Digest> {
        match &self.presence {
            Presence::Reported(report) => Some(report),
            _ => None,
        }
    }

    pub fn findings(&self) -> &[Finding] {
        self.report().map_or(&[], |it| &it.findings)
    }

    pub fn is_not_ready(&self) -> bool {
        (self.object.as_ref()).is_some_and(|it| it.is_ready == Some(false))
    }

    /// Whether something besides its peers says that it is gone.
    pub fn is_down(&self) -> bool {
        match self.presence {
            Presence::Silent(Silence::NoAnswer(_)) => true,
            Presence::Silent(_) | Presence::NotCovered(_) => self.is_not_ready(),
            Presence::Reported(_) | Presence::Stranger => false,
        }
    }

    /// Whether this node would report a lost peer.
    pub fn watches_peers(&self) -> bool {
        let unknown = Name::Known(State::Unknown);
        (self.report()).is_some_and(|it| it.state(Check::Routing) != Some(&unknown))
    }

    pub fn ranges(&self) -> &[IpNet] {
        self.object.as_ref().map_or(&[], |it| &it.ranges)
    }

    /// Whether it should have a report.
    pub fn is_expected(&self) -> bool {
        matches!(self.presence, Presence::Reported(_) | Presence::Silent(_))
    }
}

impl Fleet {
    /// `now` is the fleet's time if there is no report to take it from.
    pub fn new(gathered: Gathered, now: Timestamp) -> Self {
        let time = gathered.reports.iter().map(|it| it.time).max();
        let mut fleet = Self {
            members: Vec::new(),
            time: time.unwrap_or(now),
            skipped: gathered.skipped,
            notes: gathered.notes,
            tally: OnceCell::new(),
            knows_every_node: gathered.nodes.is_some(),
            by_name: HashMap::new(),
            by_address: HashMap::new(),
        };
        fleet.skipped.sort();
        fleet.add_nodes(gathered.nodes.unwrap_or_default());
        fleet.index_addresses();
        fleet.add_reports(gathered.reports);
        fleet.add_silent(gathered.silent);
        // Ids are in the order of the names, so no result depends on the order of the input.
        fleet.members.sort_by_cached_key(|it| natural(&it.name));
        let names = fleet.ids().map(|id| (fleet[id].name.clone(), id));
        fleet.by_name = names.collect();
        fleet.index_addresses();
        elimination::match_addresses(&mut fleet);
        fleet.add_strangers();
        fleet
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.members.len()).map(NodeId::at)
    }

    /// The nodes that should have a report.
    pub(super) fn expected(&self) -> impl Iterator<Item = NodeId> {
        self.ids().filter(|id| self[*id].is_expected())
    }

    /// How many nodes would report a lost peer.
    pub(super) fn watchers(&self) -> usize {
        self.members.iter().filter(|it| it.watches_peers()).count()
    }

    /// How many must have lost a node for it to count as unreachable, as in the alert rules.
    pub(super) fn many(&self) -> usize {
        (self.watchers() / 10).clamp(2, 20)
    }

    pub(super) fn names(&self, ids: &[NodeId]) -> Vec<String> {
        ids.iter().map(|id| self[*id].name.clone()).collect()
    }

    pub(super) fn find(&self, name_or_address: &str) -> Option<NodeId> {
        let by_address = || self.by_address.get(&name_or_address.parse().ok()?);
        self.by_name
            .get(name_or_address)
            .or_else(by_address)
            .copied()
    }

    /// The node that a finding is about, if it names one.
    pub(super) fn subject_of(&self, finding: &Finding) -> Option<NodeId> {
        match (finding.subject.host(), &finding.subject) {
            // A DNS address is no node, even where a cache on each node has it.
            (Some(_), _)
                if finding.class.check == Check::Services
                    && finding.class.effect != Effect::Shared =>
            {
                None
            }
            (Some(address), _) => self.by_address.get(&address).copied(),
            (None, Subject::Named(name)) if finding.class.check == Check::Routing => {
                self.by_name.get(&**name).copied()
            }
            (None, _) => None,
        }
    }

    /// Whether every node's addresses are known. An unknown address then belongs to a node that has left.
    pub(super) fn knows_every_address(&self) -> bool {
        let is_known = |it: &Member| match &it.presence {
            Presence::Reported(report) => !report.identity.addresses.is_empty(),
            Presence::Silent(_) => false,
            Presence::NotCovered(_) | Presence::Stranger => true,
        };
        self.knows_every_node && self.members.iter().all(is_known)
    }

    pub(super) fn assign(&mut self, address: IpAddr, id: NodeId) {
        self.by_address.insert(address, id);
    }

    fn push(&mut self, member: Member) -> NodeId {
        let id = NodeId::at(self.members.len());
        self.by_name.insert(member.name.clone(), id);
        self.members.push(member);
        id
    }

    fn add_nodes(&mut self, nodes: Vec<NodeObject>) {
        let by_name = BTreeMap::from_iter(nodes.into_iter().map(|it| (it.name.clone(), it)));
        for (name, node) in by_name {
            let presence = match node.not_covered {
                Some(reason) => Presence::NotCovered(reason),
                None => Presence::Silent(Silence::NoReport("no report of it was given".into())),
            };
            self.push(Member {
                addresses: node.addresses.clone(),
                object: Some(node),
                ..Member::new(&name, presence)
            });
        }
    }

    fn add_reports(&mut self, mut reports: Vec<Digest>) {
        reports
            .sort_by(|a, b| (b.time, &a.identity.addresses).cmp(&(a.time, &b.identity.addresses)));
        let usual_time = reports
            .get(reports.len().saturating_sub(1) / 2)
            .map(|it| it.time);
        let mut superseded = 0;
        for mut report in reports {
            let addresses = report.identity.addresses.clone();
            let by_address = || addresses.iter().find_map(|it| self.by_address.get(it));
            let is_free = |id: &&NodeId| self[**id].report().is_none();
            let by_name = self.by_name.get(&report.node);
            let id = match by_name.or_else(|| by_address().filter(is_free)).copied() {
                None => self.push(Member::new(&report.node, Presence::Stranger)),
                Some(id) => match self[id].report() {
                    None => id,
                    Some(newer) if is_same_host(newer, &report) => {
                        superseded += 1;
                        continue;
                    }
                    // Machines cloned from one image may all have one host name.
                    Some(_) => {
                        let number = || format!("report {}", self.members.len() + 1);
                        let which = addresses.first().map_or_else(number, IpAddr::to_string);
                        let name = format!("{} ({which})", report.node);
                        self.push(Member::new(&name, Presence::Stranger))
                    }
                },
            };
            let age = usual_time
                .unwrap_or(report.time)
                .duration_since(report.time);
            if age > STALE_AFTER && !report.checks.is_empty() {
                let age = roughly(age.unsigned_abs());
                report.doubt = Some(format!("its report is {age} older than the others"));
            }
            let member = &mut self.members[id.index()];
            member.addresses.splice(..0, addresses);
            member.presence = Presence::Reported(Box::new(report));
        }
        if superseded > 0 {
            let note = format!("older reports of the same nodes were left out: {superseded}");
            self.notes.push(note);
        }
    }

    fn add_silent(&mut self, silent: Vec<SilentNode>) {
        self.index_addresses();
        for node in silent {
            let by_address = || self.by_address.get(&node.address?);
            let known = self.by_name.get(&node.name).or_else(by_address).copied();
            // Several daemons may be reached at one address, each on a port of its own.
            let known =
                known.filter(|id| self[*id].name == node.name || self[*id].report().is_none());
            let id =
                known.unwrap_or_else(|| self.push(Member::new(&node.name, Presence::Stranger)));
            let member = &mut self.members[id.index()];
            if member.report().is_none() {
                member.addresses.extend(node.address);
                member.presence = Presence::Silent(node.silence);
            }
        }
    }

    /// An address that several nodes have, as behind NAT, names none of them. But a node that
    /// answers outranks a stale Node whose address it has taken over.
    fn index_addresses(&mut self) {
        let mut holders = HashMap::<IpAddr, BTreeSet<NodeId>>::new();
        for id in self.ids() {
            for address in self[id].addresses.iter().filter(|it| is_routable(**it)) {
                holders.entry(*address).or_default().insert(id);
            }
        }
        let only = |(address, mut ids): (IpAddr, BTreeSet<NodeId>)| {
            if ids.len() > 1 {
                ids.retain(|id| self[*id].report().is_some());
            }
            ids.first()
                .filter(|_| ids.len() == 1)
                .map(|id| (address, *id))
        };
        self.by_address = holders.into_iter().filter_map(only).collect();
    }

    fn add_strangers(&mut self) {
        // Whether the address may be that of a peer's tunnel device or pod.
        let mut unknown = BTreeMap::<IpAddr, bool>::new();
        for member in &self.members {
            for finding in member.findings() {
                let is_new = |it: &IpAddr| {
                    !self.by_address.contains_key(it) && !member.addresses.contains(it)
                };
                let is_remote = |it: &IpAddr| {
                    finding.class.check != Check::Setup
                        && finding.class.check != Check::Services
                        && is_routable(*it)
                };
                if let Some(address) = finding.subject.host().filter(is_new).filter(is_remote) {
                    *unknown.entry(address).or_default() |=
                        finding.class.effect != Effect::HostSilent;
                }
            }
        }
        let ranges = self
            .ids()
            .flat_map(|id| self[id].ranges().iter().map(move |it| (it.trunc(), id)));
        let owners = HashMap::<IpNet, NodeId>::from_iter(ranges);
        let lengths = BTreeSet::from_iter(owners.keys().map(IpNet::prefix_len));
        for (address, may_be_in_a_range) in unknown {
            let owner = |length: &u8| owners.get(&IpNet::new(address, *length).ok()?.trunc());
            let owner = lengths
                .iter()
                .rev()
                .find_map(owner)
                .filter(|_| may_be_in_a_range);
            let id = owner.copied().unwrap_or_else(|| {
                self.push(Member {
                    addresses: vec![address],
                    ..Member::new(&address.to_string(), Presence::Stranger)
                })
            });
            self.by_address.insert(address, id);
        }
    }
}

/// Whether two reports with one node name are from one host. Cloned machines may share a name.
pub(super) fn is_same_host(newer: &Digest, older: &Digest) -> bool {
    match (&newer.identity.addresses[..], &older.identity.addresses[..]) {
        ([], []) => newer.time == older.time || !is_default_name(&newer.node),
        ([], _) | (_, []) => true,
        (ours, theirs) => ours.iter().any(|it| theirs.contains(it)),
    }
}

fn is_default_name(name: &str) -> bool {
    name.split('.').next() == Some("localhost")
}

/// Sorts node-9 before node-10.
fn natural(name: &str) -> (Vec<(usize, Vec<u8>)>, String) {
    let runs = name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| {
        (
            if run[0].is_ascii_digit() {
                run.len()
            } else {
                0
            },
            run.to_vec(),
        )
    };
    (runs.map(key).collect(), name.into())
}
