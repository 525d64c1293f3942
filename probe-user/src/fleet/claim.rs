//! Findings as statements about nodes, and the faults that they are sorted into.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::Fleet;
use super::digest::{Class, Finding};
use super::member::NodeId;
use crate::contract::report::{Check, Effect, Locus};

/// Nodes notice one fault within this time of each other.
pub const AT_ONCE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub by: NodeId,
    /// The same as `by`, unless it names another node.
    pub about: NodeId,
    pub finding: &'a Finding,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The nodes report the cause themselves.
    Own,
    /// Their peers have lost them, and they say nothing.
    Down,
    /// They run, and lose their peers for a reason that they do not know.
    CutOff,
    /// The sides, the largest last.
    Split(Vec<Vec<NodeId>>),
    /// Single paths are lost, with no node in common.
    Paths,
    /// Others know what is wrong with the nodes, as with an etcd member.
    Service,
    /// Something that the whole cluster uses has failed. The nodes are those that see it.
    Shared,
}

pub struct Fault<'a> {
    pub shape: Shape,
    /// The nodes at fault, sorted.
    pub nodes: Vec<NodeId>,
    /// The claim that names the root cause.
    pub root: Claim<'a>,
    /// Every claim that this fault explains, including the root.
    pub claims: Vec<Claim<'a>>,
}

impl<'a> Claim<'a> {
    pub fn class(self) -> &'a Class {
        &self.finding.class
    }

    pub fn effect(self) -> Effect {
        self.class().effect
    }

    pub fn is_routing(self) -> bool {
        self.class().check == Check::Routing
    }

    pub fn is_local(self) -> bool {
        self.class().locus == Locus::Local
    }

    pub fn names_a_peer(self) -> bool {
        self.by != self.about
    }

    /// Whether the node has lost all of its peers in one way. It then has one finding, about its device.
    pub fn loses_everyone(self) -> bool {
        let is_unexplained = match self.effect() {
            Effect::Unknown => self.class().locus == Locus::Path,
            effect => effect.is_seen_from_outside(),
        };
        self.is_routing() && !self.names_a_peer() && is_unexplained
    }

    /// Whether this finding of a node about itself can make the node unreachable.
    pub fn cuts_off(self) -> bool {
        match self.effect() {
            Effect::Unknown => self.is_routing() && self.class().has_failed,
            Effect::Contained | Effect::PluginFails | Effect::Shared => false,
            _ => true,
        }
    }

    pub fn began_with(self, time: Timestamp) -> bool {
        self.finding.since.duration_since(time).abs() <= AT_ONCE
    }
}

impl<'a> Fault<'a> {
    pub fn own(root: Claim<'a>) -> Self {
        Self {
            shape: Shape::Own,
            nodes: vec![root.by],
            root,
            claims: vec![root],
        }
    }

    /// A fault whose root is the most informative of `claims`, which must not be empty.
    pub fn seen(shape: Shape, mut nodes: Vec<NodeId>, claims: Vec<Claim<'a>>) -> Self {
        nodes.sort_unstable();
        nodes.dedup();
        Self {
            shape,
            nodes,
            root: best(&claims),
            claims,
        }
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }

    /// False for a fault of which the nodes are only witnesses.
    pub fn blames(&self) -> bool {
        self.shape != Shape::Shared
    }

    pub fn concerns(&self, node: NodeId) -> bool {
        self.has(node)
            || self
                .claims
                .iter()
                .any(|it| it.by == node || it.about == node)
    }

    pub fn absorb(&mut self, other: Self) {
        self.claims.extend(other.claims);
    }

    pub fn since(&self) -> Timestamp {
        let times = self.claims.iter().map(|it| it.finding.since);
        times.fold(self.root.finding.since, Timestamp::min)
    }

    pub fn witnesses(&self) -> Vec<NodeId> {
        distinct(self.claims.iter().map(|it| it.by))
    }
}

impl Fleet {
    pub(super) fn claims(&self) -> Vec<Claim<'_>> {
        let of_node = |by: NodeId| {
            self[by].findings().iter().map(move |finding| Claim {
                by,
                about: self.subject_of(finding).unwrap_or(by),
                finding,
            })
        };
        self.ids().flat_map(of_node).collect()
    }
}

pub fn distinct(ids: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
    let mut ids = Vec::from_iter(ids);
    // Claims come in runs, so this leaves little to sort.
    ids.dedup();
    BTreeSet::from_iter(ids).into_iter().collect()
}

pub fn grouped<K: Ord, T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, Vec<T>> {
    // A split is one group of half a million claims, which must stay where they lie.
    let mut items = Vec::from_iter(items);
    items.sort_by_key(&key);
    let mut groups = BTreeMap::new();
    while let Some(last) = items.last().map(&key) {
        let group = match items.partition_point(|it| key(it) < last) {
            0 => std::mem::take(&mut items),
            start => items.split_off(start),
        };
        items.shrink_to_fit();
        groups.insert(last, group);
    }
    groups
}

/// A cause that gives a reason outranks mere silence, and then the most common one wins.
fn best<'a>(claims: &[Claim<'a>]) -> Claim<'a> {
    let mut counts = BTreeMap::<_, usize>::new();
    for claim in claims {
        *counts.entry(&claim.class().cause).or_default() += 1;
    }
    let rank = |claim: &&Claim<'_>| {
        let cause = &claim.class().cause;
        let is_vague = claim.effect() == Effect::PodsSilent;
        let lacks_text = claim.finding.text.is_none();
        (
            is_vague,
            std::cmp::Reverse(counts[cause]),
            cause.clone(),
            lacks_text,
            !claim.class().is_one_way,
            !claim.names_a_peer(),
        )
    };
    *claims.iter().min_by_key(rank).expect("a fault has a claim")
}
