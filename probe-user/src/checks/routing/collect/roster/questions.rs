//! What is worth asking the API server. A healthy cluster needs only the list.

use std::collections::{BTreeMap, BTreeSet};

use super::pace::Pace;
use crate::base::clock::{Moment, Span};
use crate::checks::routing::model::Routing;
use crate::checks::routing::topology::roster::{Member, Roster};
use crate::checks::routing::topology::{Path, Routing as Way};
use crate::contract::peers::Health;

/// With more peers in doubt, the next list comes sooner than a lookup of each would finish.
const MANY: usize = 12;
/// Stands for the size of the cluster while neither the tables nor a list show it.
const LIKELY_AT_MOST: usize = 1000;

#[derive(Debug, PartialEq, Eq)]
pub enum Question {
    List,
    Describe(String),
}

pub struct Questions {
    pub pace: Pace,
    /// When each Node with a troubled path was first and last looked up.
    doubts: BTreeMap<String, Span>,
}

impl Questions {
    pub fn new(pace: Pace) -> Self {
        Self {
            pace,
            doubts: BTreeMap::new(),
        }
    }

    pub fn due(&mut self, routing: &Routing, now: Moment) -> Vec<Question> {
        let (roster, overlays) = (&routing.observations.roster, &routing.observations.overlays);
        let peers: usize = overlays.values().map(|it| it.paths.len()).sum();
        if roster.listed_at.is_none() {
            (self.pace).set_size(if peers == 0 { LIKELY_AT_MOST } else { peers });
        }
        if self.pace.is_list_due(now) {
            // The list does not show whether our own Node was recreated with another range.
            return vec![Question::List, Question::Describe(roster.own_name().into())];
        } else if peers == 0 && roster.own_ranges().is_empty() {
            // Neither the tables nor the Nodes say where pods are.
            return Vec::new();
        }

        let troubled = Vec::from_iter(troubled_paths(routing));
        let hosts = || troubled.iter().filter_map(|path| path.node.host);
        let mut in_doubt = Vec::from_iter(hosts().filter_map(|host| roster.member_at(host)));
        if in_doubt.iter().filter(|it| it.listed.is_ready).count() > MANY
            || troubled.iter().any(|path| may_be_unlisted(roster, path))
            || (overlays.values()).any(|it| !it.unexpected.arrivals.is_empty())
        {
            self.pace.hasten_list(now);
        }
        if roster.stale_subnet.is_some() {
            in_doubt.extend(roster.own());
            // Any other Node shows whether flannel uses the Nodes' ranges.
            let mut others = roster.members().iter();
            in_doubt.extend(others.find(|it| it.listed.is_ready && it.name() != roster.own_name()));
        }

        // One unknown host of each address family is enough.
        let strangers = [false, true].map(|ipv6| {
            hosts().find(|&host| host.is_ipv6() == ipv6 && roster.is_member(host).is_none())
        });
        let may_be_a_stranger =
            |it: &Member| (strangers.iter().flatten()).any(|&host| it.may_also_be_at(host));
        let is_outdated = |it: &&Member| {
            (it.described_at()).is_none_or(|at| {
                now.since(at) >= (self.pace).answer_lasts(at.since(it.absent_since.unwrap_or(at)))
            })
        };
        let others = (roster.members().iter())
            .filter(|it| is_unaccounted_for(roster, it) || may_be_a_stranger(it));
        let mut others = Vec::from_iter(others.filter(is_outdated));
        others.sort_by_key(|it| it.described_at());
        self.lookups(&in_doubt, &others, now)
    }

    /// An `urgent` Node is looked up at once, and then less and less often while the doubt lasts.
    fn lookups(&mut self, urgent: &[&Member], others: &[&Member], now: Moment) -> Vec<Question> {
        let urgent = BTreeSet::from_iter(urgent.iter().map(|it| it.name()));
        self.doubts.retain(|name, _| urgent.contains(name.as_str()));
        let is_due = |name: &&str| {
            (self.doubts.get(*name))
                .is_none_or(|it| now.since(it.last) >= self.pace.answer_lasts(it.length()))
        };
        let mut due = Vec::from_iter(urgent.iter().copied().filter(is_due));
        due.sort_by_key(|name| self.doubts.get(*name).map(|it| it.last));
        let others = (others.iter().map(|it| it.name())).filter(|it| !urgent.contains(it));

        let allowed = (self.pace).take_lookups(due.len(), others.clone().count(), now);
        for &name in due.iter().take(allowed) {
            self.doubts.entry(name.into()).or_insert(Span::at(now)).last = now;
        }
        let names = due.into_iter().chain(others).take(allowed);
        names.map(|it| Question::Describe(it.into())).collect()
    }
}

/// The paths with a fault, whether or not the roster excuses the fault.
fn troubled_paths(routing: &Routing) -> impl Iterator<Item = &Path> {
    routing.observations.overlays.values().flat_map(|overlay| {
        let verdicts = routing.paths.get(&overlay.index).into_iter().flatten();
        let is_troubled = |(path, (health, cause)): &(&Path, &(Health, Option<_>))| {
            let is_broken = path.entries.routing == Way::Missing
                || path.silence().or(path.range_silence()).is_some();
            cause.is_some() || (*health == Health::Unknown && is_broken)
        };
        let paths = overlay.paths.iter().zip(verdicts);
        paths.filter(is_troubled).map(|(path, _)| path)
    })
}

/// True if the path's host belongs to no Node, but a Node may have joined there since the last
/// list.
fn may_be_unlisted(roster: &Roster, path: &Path) -> bool {
    path.node.host.is_some_and(|host| {
        let left_at = roster.former_holder(host).map(|(_, at)| at);
        roster.member_at(host).is_none()
            && roster.listed_at.max(left_at) <= path.last_worked_or_changed()
    })
}

/// True for a Ready Node that was listed while no table had it. Entries that disappear between two
/// lists nearly always belong to a deleted Node, and are no reason for every daemon to ask.
fn is_unaccounted_for(roster: &Roster, member: &Member) -> bool {
    let is_virtual = member.details().is_some_and(|it| it.is_virtual);
    let is_listed_since = |since| Some(since) <= roster.listed_at;
    member.listed.is_ready && !is_virtual && member.absent_since.is_some_and(is_listed_since)
}
