//! Incidents of the past. The findings that were open together are merged as a live fleet's are.

mod histories;

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::blame::blame;
use super::claim::{AT_ONCE, Claim, Fault};
use super::overview::SCHEMA;
use super::wording::{self, Tense};
use super::{Fleet, Incident, NodeRow, Skipped, Standing};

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
}

impl Timeline {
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
    let closed = claim.finding.closed;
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
                let until = moment.strftime("%F %T UTC");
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
        };
        let mut silent = self.rows(&[]);
        silent.retain(|it| it.standing == Standing::Silent);
        Ok(Timeline {
            schema: SCHEMA,
            time: self.time,
            incidents: timed_faults.iter().map(past).collect(),
            histories: self
                .members
                .iter()
                .filter(|it| it.report().is_some())
                .count(),
            silent,
            skipped,
            notes: self.notes.clone(),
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
