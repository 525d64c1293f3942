//! What the fleet's histories cannot have seen, and what ended before the hold.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use crate::base::text::some_of;
use crate::contract::history::backdrop::{Brief, SHORT_PAUSE, Stretch};
use crate::fleet::Fleet;
use crate::fleet::claim::{distinct, grouped};
use crate::fleet::member::NodeId;

/// Asking a large fleet takes up to this long, and so does starting one.
const SLACK: SignedDuration = SignedDuration::from_mins(2);

/// A time of which one node's history knows nothing.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Gap {
    pub node: String,
    #[schemars(with = "String")]
    pub since: Timestamp,
    #[schemars(with = "String")]
    pub until: Timestamp,
}

/// Symptoms of one cause, at one time, that ended before the hold.
#[derive(Debug, Serialize, JsonSchema)]
pub struct BriefIncident {
    pub check: String,
    pub cause: String,
    pub seen_by: Vec<String>,
    #[schemars(with = "String")]
    pub since: Timestamp,
    #[schemars(with = "String")]
    pub until: Timestamp,
    /// In the words of the first node that saw it.
    pub summary: String,
}

impl Fleet {
    /// The start of the history that reaches furthest back.
    pub(super) fn sees_back_to(&self) -> Option<Timestamp> {
        let histories = self.members.iter().filter_map(|it| it.report());
        histories.filter_map(|it| it.backdrop.start()).min()
    }

    /// The longest first.
    pub(super) fn gaps(&self) -> Vec<Gap> {
        let (mut gaps, start) = (Vec::new(), self.sees_back_to());
        for member in &self.members {
            let Some(backdrop) = member.report().map(|it| &it.backdrop) else {
                continue;
            };
            let created = member.object.as_ref().and_then(|it| it.created);
            let before = (start.max(created)).zip(backdrop.start());
            let after = backdrop.watched.last().map(|it| (it.until, self.time));
            let at_the_ends = before.into_iter().chain(after);
            let at_the_ends =
                at_the_ends.filter(|(from, until)| until.duration_since(*from) > SLACK);
            let within = backdrop.gaps().map(|Stretch { from, until }| (from, until));
            gaps.extend(at_the_ends.chain(within).map(|(since, until)| Gap {
                node: member.name.clone(),
                since,
                until,
            }));
        }
        gaps.sort_by_key(|it| it.since.duration_since(it.until));
        gaps
    }

    pub(super) fn note_of_unknown_starts(&self) -> Option<String> {
        let members = self.members.iter();
        let unknown =
            members.filter(|it| it.report().is_some_and(|it| it.backdrop.start().is_none()));
        let names = some_of(unknown.map(|it| &it.name));
        (!names.is_empty())
            .then(|| format!("the history of {names} does not say how far back it sees"))
    }

    /// The oldest first.
    pub(super) fn brief_incidents(&self, focus: Option<NodeId>) -> Vec<BriefIncident> {
        let of_node = |id: NodeId| {
            let briefs = self[id]
                .report()
                .into_iter()
                .flat_map(|it| &it.backdrop.brief);
            briefs.map(move |it| (id, it))
        };
        let concerns = |(by, brief): &(NodeId, &Brief)| {
            focus.is_none_or(|node| *by == node || self.find(&brief.subject) == Some(node))
        };
        let briefs = self.ids().flat_map(of_node).filter(concerns);
        let mut incidents = Vec::new();
        for (_, mut alike) in grouped(briefs, |(_, it)| &it.cause) {
            alike.sort_by_key(|(_, it)| it.since);
            let mut rest = &alike[..];
            while let [(first, brief), ..] = rest {
                let mut until = brief.until;
                let overlapping = rest.iter().take_while(|(_, it)| {
                    let overlaps = it.since.duration_since(until) <= SHORT_PAUSE;
                    until = if overlaps { until.max(it.until) } else { until };
                    overlaps
                });
                let nodes = Vec::from_iter(overlapping.map(|(by, _)| *by));
                rest = &rest[nodes.len().max(1)..];
                incidents.push(BriefIncident {
                    check: brief.check.clone(),
                    cause: brief.cause.clone(),
                    seen_by: self.names(&distinct(nodes)),
                    since: brief.since,
                    until,
                    summary: format!("{} says: {}", self[*first].name, brief.summary),
                });
            }
        }
        incidents.sort_by_key(|it| it.since);
        incidents
    }
}
