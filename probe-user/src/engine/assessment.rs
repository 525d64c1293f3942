//! What a check's rules conclude from its observations.
//!
//! The rules give an [`Assessment`] of the present. The tracker follows assessments over time, and
//! turns the symptoms that last into findings.

use std::time::Duration;

use crate::base::clock::{Moment, Span};
use crate::contract::report::{Cause, Locus, Subject, WaitingPods};

/// What one check makes of the observations at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assessment {
    /// At most one for each key: the rules have already chosen the root cause.
    pub symptoms: Vec<Symptom>,
    /// The keys of the symptoms that the node's own state proves, and that cannot be a passing step of
    /// an agent's work. They get a shorter hold.
    pub certain: Vec<Key>,
    /// Symptoms that have not lasted for the hold, and count only if they keep returning.
    pub brief: Vec<Symptom>,
    /// Keys that work in spite of their symptom. Each success ends such a symptom, so its return does
    /// not count as a recurrence.
    pub still_working: Vec<Key>,
    /// Keys whose symptom has ended, while it is not yet known whether they work. Their findings
    /// stay open, so that a repair which uncovers another fault gives no all-clear.
    pub undecided: Vec<Key>,
    /// Why something may be broken, though no symptom shows it yet.
    pub doubt: Option<String>,
    /// How long after the check's start an older fault may still be unseen, where that is more than
    /// a few seconds.
    pub time_to_look: Duration,
    /// Whether something is seen to work. Without that the check is never `ok`.
    pub seen_working: bool,
    /// One line, such as `1 of 118 peers lost`.
    pub summary: String,
    /// How many peers the summary speaks of.
    pub peers: Option<usize>,
    pub waiting_pods: Option<WaitingPods>,
    /// What the check does not cover on this node.
    pub notes: Vec<String>,
    /// Why the check cannot see all that it should.
    pub blind: Vec<String>,
    /// When boot grace starts, where that is later than boot.
    pub grace_from: Option<Moment>,
    /// The name of an agent that belongs on this node, and is not running.
    pub stopped_agent: Option<String>,
    /// The median of the latest round trips to other nodes' witnesses.
    pub round_trip: Option<Duration>,
}

/// A fault that is seen now, and becomes a finding if it lasts.
#[derive(Clone, Debug, PartialEq)]
pub struct Symptom {
    /// What is affected. It stays the same while the cause is refined, and so does `since`.
    pub key: Key,
    /// The keys whose symptoms this one hides. It takes over their findings and their `since`.
    pub explains: Vec<Key>,
    /// The first and the latest evidence; `Span::at(now)` for a state that is read afresh.
    /// They must be `--hold` apart, so one lost packet never becomes a finding.
    pub seen: Span,
    pub impact: Impact,
    pub cause: Cause,
    pub subject: Subject,
    pub locus: Locus,
    pub summary: String,
    pub evidence: Vec<String>,
    pub next: String,
    /// Whether the peer's packets still arrive, so that only those sent to it are lost.
    pub is_one_way: bool,
    /// If it stands for all peers of a device: the advice for one of them.
    pub next_per_peer: Option<String>,
}

/// Where one check has a symptom that explains failures which another check sees.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Trouble {
    pub is_everywhere: bool,
    /// The addresses that pods' packets may not reach.
    pub ranges: Vec<ipnet::IpNet>,
    pub is_on_the_way_out: bool,
}

/// Names what a symptom is about, within one check.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Host(std::net::IpAddr),
    Named(String),
}

/// What a finding makes of its check's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impact {
    Degraded,
    Failed,
    /// `failed` once every symptom with this impact is a finding, as when each of the
    /// endpoints is lost; `degraded` until then.
    FailedTogether,
    /// `failed`, but the pods that show it may be at fault themselves. Only another pod can tell,
    /// so the node must not be kept from getting one.
    FailedUnproven,
}

impl Symptom {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.key).chain(&self.explains)
    }

    /// Removes and hides the symptoms in `others` that `is_explained` accepts.
    pub fn absorb(&mut self, others: &mut Vec<Self>, is_explained: impl Fn(&Self) -> bool) {
        for other in others.extract_if(.., |other| is_explained(other)) {
            self.explains
                .extend(other.explains.into_iter().chain([other.key]));
        }
    }

    /// Removes and hides the symptoms that this cause explains, according to the table of causes.
    pub fn absorb_explained(&mut self, others: &mut Vec<Self>) {
        let cause = self.cause;
        self.absorb(others, |other| cause.explains(other.cause));
    }
}
