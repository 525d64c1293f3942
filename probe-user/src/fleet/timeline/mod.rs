//! Incidents of the past. The findings that were open together are merged as a live fleet's are.

mod backdrop;
mod histories;
mod phases;

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::backdrop::{BriefIncident, Gap};
use self::phases::Phase;
use super::blame::blame;
use super::claim::{AT_ONCE, Claim, Fault};
use super::overview::SCHEMA;
use super::wording::{self, Tense};
use super::{Fleet, Incident, NodeRow, RoundTrips, Skipped, Standing};
use crate::base::text::clock;
use crate::contract::history::window::Window;

/// Bounds on the work: how many moments are merged, and how many findings in all of them.
const MAX_MOMENTS: usize = 1000;
const MAX_CLAIMS: usize = 3_000_000;

/// What went wrong in a cluster.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Timeline {
    /// The version of this format. Fields are added without raising it.
    pub schema: u32,
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// The oldest first.
    pub incidents: Vec<PastIncident>,
    /// Symptoms that ended before the hold, and so raised no alarm. The oldest first.
    pub brief: Vec<BriefIncident>,
    /// The start of the oldest history, or `--since` if that is later. Null if no history says.
    #[schemars(with = "Option<String>")]
    pub sees_back_to: Option<Timestamp>,
    /// What single nodes cannot have seen since then. The longest first.
    pub gaps: Vec<Gap>,
    /// As they are at `time`. Null unless witnesses run.
    pub round_trips: Option<RoundTrips>,
    #[serde(skip)]
    pub window: Window,
    /// How many nodes' histories were read.
    pub histories: usize,
    /// The nodes whose histories are missing.
    pub silent: Vec<NodeRow>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct PastIncident {
    #[serde(flatten)]
    pub incident: Incident,
    /// When its last finding closed. Null while one is open.
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    /// Empty unless its cause changed. Its `cause` is the one that lasted longest.
    pub phases: Vec<Phase>,
}

impl Timeline {
    /// Leaves out all that lies outside `window`.
    pub fn within(mut self, window: Window) -> Self {
        (self.incidents).retain(|it| window.overlaps(it.incident.since, it.until));
        self.brief
            .retain(|it| window.overlaps(it.since, Some(it.until)));
        self.gaps
            .retain(|it| window.overlaps(it.since, Some(it.until)));
        self.sees_back_to = self.sees_back_to.and_then(|it| window.since.max(Some(it)));
        Self { window, ..self }
    }

    /// Whether the lack of an incident means that there was none.
    pub fn is_whole(&self) -> bool {
        self.silent.is_empty() && self.skipped.is_empty()
    }
}

/// One fault over time.
struct TimedFault<'a> {
    /// The fault as it was when the most nodes saw it.
    peak: Fault<'a>,
    since: Timestamp,
    until: Timestamp,
}

fn end(claim: &Claim<'_>) -> Timestamp {
    let closed = claim.finding.closed();
    closed.map_or(Timestamp::MAX, |it| it.max(claim.finding.since))
}

impl Fleet {
    /// The timeline of the whole fleet, or of what concerns one `node`.
    pub fn timeline(&self, node: Option<&str>) -> Result<Timeline> {
        let focus = node.map(|node| self.require(node)).transpose()?;
        let claims = self.claims();
        let mut skipped = self.skipped.clone();
        let (mut moments, mut work) = (Vec::new(), 0);
        for (moment, open) in peaks(&claims).into_iter().rev() {
            work += open;
            if moments.len() == MAX_MOMENTS || (work > MAX_CLAIMS && !moments.is_empty()) {
                let until = clock(moment);
                skipped.push(Skipped {
                    source: format!("what ended by {until}"),
                    reason: "there is too much to merge".into(),
                });
                break;
            }
            moments.push(moment);
        }

        let mut timed_faults: Vec<TimedFault<'_>> = Vec::new();
        let mut spell_of = HashMap::new();
        let key = |claim: &Claim<'_>| std::ptr::from_ref(claim.finding);
        for moment in moments.into_iter().rev() {
            let open = claims
                .iter()
                .filter(|it| (it.finding.since..=end(it)).contains(&moment));
            for fault in blame(self, open.copied().collect()).faults {
                let new = || {
                    fault
                        .claims
                        .iter()
                        .filter(|it| !spell_of.contains_key(&key(it)))
                };
                let Some(since) = new().map(|it| it.finding.since).min() else {
                    continue;
                };
                let until = new().map(end).max().unwrap_or(since);
                let keys = Vec::from_iter(new().map(key));
                let continues = |timed: &TimedFault<'_>| {
                    let is_alike = timed.peak.root.class().cause == fault.root.class().cause
                        && timed.peak.nodes == fault.nodes;
                    is_alike && since.duration_since(timed.until.min(since)) <= AT_ONCE / 2
                };
                let earlier = fault
                    .claims
                    .iter()
                    .filter_map(|it| spell_of.get(&key(it)).copied());
                // A finding that is open throughout, as of a node that has lost every peer, may be
                // part of several faults in turn.
                let shares_a_node = |at: &usize| {
                    let timed: &TimedFault<'_> = &timed_faults[*at];
                    timed.peak.nodes.iter().any(|it| fault.has(*it))
                };
                let mut earlier = Vec::from_iter(earlier);
                earlier.sort_unstable();
                earlier.dedup();
                let at = earlier
                    .into_iter()
                    .find(shares_a_node)
                    .or_else(|| timed_faults.iter().rposition(continues));
                spell_of.extend(
                    keys.into_iter()
                        .map(|key| (key, at.unwrap_or(timed_faults.len()))),
                );
                match at.map(|at| &mut timed_faults[at]) {
                    None => timed_faults.push(TimedFault {
                        since,
                        until,
                        peak: fault,
                    }),
                    Some(timed) => {
                        (timed.since, timed.until) =
                            (timed.since.min(since), timed.until.max(until));
                        if fault.claims.len() > timed.peak.claims.len() {
                            timed.peak = fault;
                        }
                    }
                }
            }
        }
        timed_faults.retain(|it| focus.is_none_or(|node| it.peak.concerns(node)));
        timed_faults.sort_by_key(|it| it.since);

        let past = |timed: &TimedFault<'_>| PastIncident {
            incident: Incident {
                since: timed.since,
                ..wording::incident(self, &timed.peak, Tense::Past)
            },
            until: Some(timed.until).filter(|it| *it != Timestamp::MAX),
            phases: phases::of(&timed.peak),
        };
        let mut silent = self.rows(&[]);
        silent.retain(|it| it.standing == Standing::Silent);
        Ok(Timeline {
            schema: SCHEMA,
            time: self.time,
            incidents: timed_faults.iter().map(past).collect(),
            brief: self.brief_incidents(focus),
            sees_back_to: self.sees_back_to(),
            gaps: self.gaps(),
            round_trips: self.round_trips(),
            window: Window::default(),
            histories: self
                .members
                .iter()
                .filter(|it| it.report().is_some())
                .count(),
            silent,
            skipped,
            notes: (self.notes.iter().cloned())
                .chain(self.note_of_unknown_starts())
                .collect(),
        })
    }
}

/// The moments at which the number of open findings peaks, each with that number. Every finding is
/// open at one of them.
fn peaks(claims: &[Claim<'_>]) -> Vec<(Timestamp, usize)> {
    let edges = claims
        .iter()
        .flat_map(|it| [(it.finding.since, false), (end(it), true)]);
    let mut edges = Vec::from_iter(edges);
    edges.sort_unstable();
    let (mut peaks, mut open) = (Vec::new(), 0_usize);
    for pair in edges.windows(2) {
        let [(time, closes), (_, next_closes)] = [pair[0], pair[1]];
        open = if closes { open - 1 } else { open + 1 };
        if !closes && next_closes {
            peaks.push((time, open));
        }
    }
    peaks
}
