//! Reports and histories as a client reads them: a newer daemon's checks, causes, states and fields
//! are kept, and shown as they are.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::text::printable;
use crate::contract::history::Episode;
use crate::contract::migration;
use crate::contract::report::{Cause, Check, Detail, Facts, Finding, Locus, Report, State};

const MAX_TEXT: usize = 4000;

/// A name that this version may not know.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Name<T> {
    Known(T),
    Other(String),
}

/// The fields that this version does not know.
pub(crate) type OtherFields = Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AnyReport {
    pub schema: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    pub node: String,
    pub time: Timestamp,
    pub checks: BTreeMap<Name<Check>, Name<State>>,
    pub details: BTreeMap<Name<Check>, AnyDetail>,
    pub findings: Vec<AnyFinding>,
    pub omitted: BTreeMap<Name<Cause>, usize>,
    #[serde(flatten)]
    pub other: OtherFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AnyDetail {
    #[serde(flatten)]
    pub known: Detail,
    #[serde(flatten)]
    pub other: OtherFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AnyFinding {
    pub check: Name<Check>,
    pub cause: Name<Cause>,
    pub subject: String,
    pub locus: Name<Locus>,
    pub since: Timestamp,
    pub summary: String,
    pub evidence: Vec<String>,
    pub next: String,
    #[serde(flatten)]
    pub facts: Facts,
    #[serde(flatten)]
    pub other: OtherFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AnyEpisode {
    #[serde(flatten)]
    pub known: Episode<AnyFinding, Value>,
    #[serde(flatten)]
    pub other: OtherFields,
}

impl<T: Copy> Name<T> {
    pub(crate) fn known(&self) -> Option<T> {
        match self {
            Self::Known(name) => Some(*name),
            Self::Other(_) => None,
        }
    }
}

impl<T: PartialEq> PartialEq<T> for Name<T> {
    fn eq(&self, known: &T) -> bool {
        matches!(self, Self::Known(name) if name == known)
    }
}

impl<T: Display> Display for Name<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(name) => name.fmt(f),
            Self::Other(name) => name.fmt(f),
        }
    }
}

impl AnyReport {
    pub(crate) fn state(&self, check: Check) -> Name<State> {
        let state = self.checks.get(&Name::Known(check)).cloned();
        state.unwrap_or(Name::Known(State::Unknown))
    }

    pub(crate) fn detail(&self, check: &Name<Check>) -> &Detail {
        static NONE: Detail = Detail {
            summary: String::new(),
            seen_working: false,
            notes: Vec::new(),
            blind: Vec::new(),
            in_boot_grace: false,
            is_starting: false,
            suspicion: None,
            peers: None,
            waiting_pods: None,
            stopped_agent: None,
            round_trip_microseconds: None,
            boot_grace_ends: None,
        };
        self.details.get(check).map_or(&NONE, |it| &it.known)
    }

    pub(crate) fn findings_of(&self, check: &Name<Check>) -> impl Iterator<Item = &AnyFinding> {
        self.findings.iter().filter(move |it| it.check == *check)
    }

    /// Leaves out the findings that are not `wanted`, and the counts of those omitted with them.
    pub(crate) fn retain_findings(&mut self, wanted: impl Fn(&Name<Check>) -> bool) {
        self.findings.retain(|finding| wanted(&finding.check));
        let is_listed = |cause: &Name<Cause>| self.findings.iter().any(|it| it.cause == *cause);
        self.omitted.retain(|cause, _| is_listed(cause));
    }
}

impl From<&Report> for AnyReport {
    fn from(report: &Report) -> Self {
        let detail = |known: &Detail| AnyDetail {
            known: known.clone(),
            other: OtherFields::new(),
        };
        let (checks, details) = (report.checks.iter(), report.details.iter());
        let omitted = report.omitted.iter();
        Self {
            schema: report.schema,
            revision: report.revision,
            node: report.node.clone(),
            time: report.time,
            checks: checks
                .map(|(it, &state)| (Name::Known(it), Name::Known(state)))
                .collect(),
            details: details
                .map(|(it, known)| (Name::Known(it), detail(known)))
                .collect(),
            findings: report.findings.iter().map(AnyFinding::from).collect(),
            omitted: omitted
                .map(|(&it, &count)| (Name::Known(it), count))
                .collect(),
            other: OtherFields::new(),
        }
    }
}

impl From<&Finding> for AnyFinding {
    fn from(finding: &Finding) -> Self {
        Self {
            check: Name::Known(finding.check),
            cause: Name::Known(finding.cause),
            subject: finding.subject.clone(),
            locus: Name::Known(finding.locus),
            since: finding.since,
            summary: finding.summary.clone(),
            evidence: finding.evidence.clone(),
            next: finding.next.clone(),
            facts: finding.facts.clone(),
            other: OtherFields::new(),
        }
    }
}

/// Reads a report, an episode or a list of episodes that any release may have written. All of its
/// text is made printable, because it goes to a terminal.
pub(crate) fn from_untrusted<T: DeserializeOwned>(mut value: Value) -> serde_json::Result<T> {
    migration::report::upgrade(&mut value);
    serde_json::from_value(made_printable(value))
}

fn made_printable(value: Value) -> Value {
    match value {
        Value::String(text) => printable(text, MAX_TEXT).into(),
        Value::Array(items) => items.into_iter().map(made_printable).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (printable(name, MAX_TEXT), made_printable(value)))
            .collect(),
        other => other,
    }
}
