//! What is kept of one node's report. In a large outage each of thousands holds a hundred findings,
//! so only a few keep their text, and the rest is never copied out of the input.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::base::text::printable;
use crate::contract::history::backdrop::Backdrop;
use crate::contract::history::stored::Stored;
use crate::contract::identity::Identity;
use crate::contract::migration::report as migration;
use crate::contract::reading::lenient::{self, AnyReport, Name};
use crate::contract::report::{Cause, Check, Detail, Doubt, Effect, Locus, SCHEMA, State, Subject};

const MAX_CHECKS: usize = 16;
const MAX_FINDINGS: usize = 1000;
const TEXTS_PER_CAUSE: usize = 6;
/// A report with more findings is one of many in a large outage, and one text of each cause is enough.
const FEW_FINDINGS: usize = 32;
const MAX_TEXTS: usize = 64;
const MAX_EVIDENCE: usize = 12;
const MAX_LINE: usize = 1000;
/// More than `printable` looks at for a line of `MAX_LINE` characters.
const MAX_KEPT_BYTES: usize = 8200;
pub(super) const MAX_NAME: usize = 253;

/// What the user asked about.
#[derive(Clone, Default)]
pub struct Wanted {
    /// The checks to judge by. An empty list means all of them.
    pub checks: Vec<Check>,
    /// The name or address of a node whose whole report is to be kept.
    pub node: Option<String>,
}

#[derive(Debug)]
pub struct Digest {
    pub node: String,
    pub time: Timestamp,
    pub identity: Identity,
    pub whole: Option<Box<AnyReport>>,
    pub(super) checks: BTreeMap<Name<Check>, Name<State>>,
    /// Why the lack of a finding proves nothing.
    pub doubt: Option<String>,
    pub(super) waiting_pods: bool,
    /// How many peers its routing check judges.
    pub(super) peers: Option<usize>,
    pub(super) findings: Vec<Finding>,
    pub(super) has_omitted: bool,
    /// The summary of each check that is `unknown`.
    pub(super) why_unknown: BTreeMap<Name<Check>, String>,
    pub(super) stopped_agent: Option<String>,
    pub(super) round_trip_microseconds: Option<u32>,
    /// Only a history has one.
    pub(super) backdrop: Backdrop,
}

#[derive(Debug)]
pub(super) struct Finding {
    pub class: Arc<Class>,
    pub subject: Subject,
    pub since: Timestamp,
    pub text: Option<Box<Text>>,
    /// Only the findings of a history have this.
    pub course: Option<Box<Course>>,
}

/// How a fault went on one node, as one cause took over from another.
#[derive(Debug, Default)]
pub(super) struct Course {
    pub closed: Option<Timestamp>,
    /// The same for all of its findings.
    pub key: String,
    /// Each cause with its start, if there were several.
    pub phases: Vec<(Name<Cause>, Timestamp)>,
}

/// What a node's findings of one cause have in common. They share one copy.
#[derive(Debug)]
pub(super) struct Class {
    pub check: Name<Check>,
    pub cause: Name<Cause>,
    pub locus: Name<Locus>,
    pub effect: Effect,
    pub has_failed: bool,
    /// Whether the peer's packets still arrive, so that only those sent to it are lost.
    pub is_one_way: bool,
}

#[derive(Debug)]
pub(super) struct Text {
    pub summary: Line,
    pub evidence: Vec<Line>,
    pub next: Line,
    pub next_per_peer: Option<Line>,
}

/// A sentence as the report has it. Searching it for credentials is slow, and few sentences are
/// shown, so it is made printable only when it is displayed.
#[derive(Debug)]
pub(super) struct Line(String);

#[derive(Deserialize)]
struct RawReport<'a> {
    schema: u32,
    revision: Option<u32>,
    node: String,
    time: Timestamp,
    checks: BTreeMap<Name<Check>, Name<State>>,
    details: BTreeMap<Name<Check>, Detail>,
    #[serde(borrow)]
    findings: Vec<RawFinding<'a>>,
    omitted: BTreeMap<String, usize>,
    host: Option<Identity>,
}

#[derive(Deserialize)]
struct RawFinding<'a> {
    #[serde(borrow)]
    check: Cow<'a, str>,
    #[serde(borrow)]
    cause: Cow<'a, str>,
    #[serde(borrow)]
    subject: Cow<'a, str>,
    #[serde(borrow)]
    locus: Cow<'a, str>,
    since: Timestamp,
    summary: &'a RawValue,
    evidence: &'a RawValue,
    next: &'a RawValue,
    address: Option<IpAddr>,
    port: Option<u16>,
    range: Option<IpNet>,
    /// `None` in a finding of an earlier release, which has none of the fields from `address` on.
    is_one_way: Option<bool>,
    next_per_peer: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct RawEpisode<'a> {
    #[serde(borrow)]
    finding: RawFinding<'a>,
    closed: Option<Timestamp>,
    key: Option<String>,
}

impl Wanted {
    fn has(&self, check: &Name<Check>) -> bool {
        self.checks.is_empty() || self.checks.iter().any(|wanted| check == wanted)
    }
}

impl Digest {
    pub fn of_report(json: &str, wanted: &Wanted) -> Result<Self> {
        let mut raw: RawReport<'_> = serde_json::from_str(json)?;
        ensure!(!raw.node.trim().is_empty(), "it names no node");
        ensure!(
            (1..=MAX_CHECKS).contains(&raw.checks.len()),
            "it has {} checks",
            raw.checks.len()
        );
        raw.checks.retain(|check, _| wanted.has(check));
        raw.details.retain(|check, _| wanted.has(check));
        if raw.revision.is_none() {
            for (check, detail) in &mut raw.details {
                migration::upgrade_detail(check.known(), detail);
            }
        }
        let checks = raw.checks.iter();
        let routing = raw.details.get(&Name::Known(Check::Routing));
        let why_unknown = |(check, detail): (&Name<Check>, &Detail)| {
            (*raw.checks.get(check)? == State::Unknown)
                .then(|| (printable_name(check), printable(&detail.summary, MAX_NAME)))
        };
        let mut digest = Self {
            why_unknown: raw.details.iter().filter_map(why_unknown).collect(),
            stopped_agent: (raw.details.values())
                .find_map(|it| Some(printable(it.stopped_agent.as_ref()?, 64))),
            round_trip_microseconds: routing.and_then(|it| it.round_trip_microseconds),
            checks: checks
                .map(|(it, state)| (printable_name(it), printable_name(state)))
                .collect(),
            waiting_pods: raw.details.values().any(|it| it.waiting_pods.is_some()),
            peers: routing.and_then(|it| it.peers),
            has_omitted: !raw.omitted.is_empty(),
            identity: raw.host.take().unwrap_or_default().bounded(),
            ..Self::empty(&raw.node, raw.time)
        };
        let texts = match raw.findings.len() {
            ..=FEW_FINDINGS => TEXTS_PER_CAUSE,
            _ => 1,
        };
        digest.add(raw.findings.iter().map(|it| (it, None)), texts, wanted)?;
        digest.doubt = doubt(&raw, &digest.findings).map(|it| printable(it, MAX_LINE));
        if wanted.node.as_ref().is_some_and(|it| digest.may_be(it)) {
            digest.keep_whole(json, wanted)?;
        }
        Ok(digest)
    }

    pub fn keep_whole(&mut self, json: &str, wanted: &Wanted) -> Result<()> {
        let mut whole: AnyReport = lenient::from_untrusted(serde_json::from_str(json)?)?;
        whole.retain_findings(|check| wanted.has(check));
        self.whole = Some(Box::new(whole));
        Ok(())
    }

    /// A node of which only the name is known.
    pub fn empty(node: &str, time: Timestamp) -> Self {
        Self {
            node: printable(node, MAX_NAME),
            time,
            identity: Identity::default(),
            whole: None,
            checks: BTreeMap::new(),
            doubt: None,
            waiting_pods: false,
            peers: None,
            findings: Vec::new(),
            has_omitted: false,
            why_unknown: BTreeMap::new(),
            stopped_agent: None,
            round_trip_microseconds: None,
            backdrop: Backdrop::default(),
        }
    }

    /// Puts the findings of a history in place of the open ones. It is a whole one, or a list of episodes.
    pub fn with_history(mut self, json: &str, wanted: &Wanted) -> Result<Self> {
        let stored = Stored::is_one(json)
            .then(|| Stored::parse(json))
            .transpose()?;
        let episodes: Vec<RawEpisode<'_>> = match &stored {
            Some(stored) => {
                self.backdrop = stored.backdrop();
                (self.backdrop.brief).retain(|it| wanted.has(&name(&it.check)));
                let episodes = stored.episodes.iter();
                episodes.map(|it| serde_json::from_str(it.get())).collect()
            }
            None => serde_json::from_str(json),
        }?;
        // The present says nothing of how the checks stood then.
        (self.checks, self.findings, self.doubt) = (BTreeMap::new(), Vec::new(), None);
        self.why_unknown.clear();
        let latest_first = episodes.iter().rev();
        self.add(
            latest_first.map(|it| (&it.finding, Some(it))),
            TEXTS_PER_CAUSE,
            wanted,
        )?;
        Ok(self)
    }

    /// Corrects the times of a report that was made at `now`, in case the node's clock is wrong.
    pub fn set_clock(&mut self, now: Timestamp) {
        let error = now.duration_since(std::mem::replace(&mut self.time, now));
        if error.abs() > SignedDuration::from_secs(10) {
            let error = SignedDuration::from_secs(error.as_secs());
            let corrected = |time: Timestamp| time.saturating_add(error).unwrap_or(time);
            for finding in &mut self.findings {
                finding.since = corrected(finding.since);
                if let Some(course) = &mut finding.course {
                    course.closed = course.closed.map(corrected);
                }
            }
            for it in &mut self.backdrop.watched {
                (it.from, it.until) = (corrected(it.from), corrected(it.until));
            }
            for it in &mut self.backdrop.brief {
                (it.since, it.until) = (corrected(it.since), corrected(it.until));
            }
        }
    }

    pub(super) fn state(&self, check: Check) -> Option<&Name<State>> {
        self.checks.get(&Name::Known(check))
    }

    /// A host and its Node may differ in whether the name has a domain.
    fn may_be(&self, node: &str) -> bool {
        let has_address = |it: IpAddr| self.identity.addresses.contains(&it);
        self.node.split('.').next() == node.split('.').next() || node.parse().is_ok_and(has_address)
    }

    fn add<'a>(
        &mut self,
        findings: impl Iterator<Item = (&'a RawFinding<'a>, Option<&'a RawEpisode<'a>>)>,
        texts_per_cause: usize,
        wanted: &Wanted,
    ) -> Result<()> {
        let mut classes = BTreeMap::new();
        let mut texts = 0;
        for (index, (raw, episode)) in findings.enumerate() {
            if index == MAX_FINDINGS {
                self.has_omitted = true;
                break;
            }
            let is_one_way =
                (raw.is_one_way).unwrap_or_else(|| migration::is_one_way(raw.evidence.get()));
            let (class, count) = classes
                .entry((&raw.check, &raw.cause, &raw.locus, is_one_way))
                .or_insert_with(|| (Arc::new(self.class_of(raw, is_one_way)), 0));
            if !wanted.has(&class.check) {
                continue;
            }
            *count += 1;
            let keeps_text = *count <= texts_per_cause && texts < MAX_TEXTS;
            texts += usize::from(keeps_text);
            self.findings.push(Finding {
                class: Arc::clone(class),
                subject: raw.subject(),
                since: raw.since,
                course: episode.map(|it| {
                    let key = it.key.as_deref().unwrap_or(&raw.subject);
                    Box::new(Course {
                        closed: it.closed,
                        key: printable(key, MAX_NAME),
                        phases: Vec::new(),
                    })
                }),
                text: keeps_text.then(|| text_of(raw)).transpose()?,
            });
        }
        self.findings.shrink_to_fit();
        Ok(())
    }

    fn class_of(&self, raw: &RawFinding<'_>, is_one_way: bool) -> Class {
        let (check, cause) = (name(&raw.check), name::<Cause>(&raw.cause));
        Class {
            has_failed: self.checks.get(&check) == Some(&Name::Known(State::Failed)),
            check,
            locus: name(&raw.locus),
            effect: match &cause {
                Name::Known(cause) => cause.effect(),
                Name::Other(_) => Effect::Unknown,
            },
            cause,
            is_one_way,
        }
    }
}

impl Finding {
    pub fn closed(&self) -> Option<Timestamp> {
        self.course.as_ref()?.closed
    }
}

impl RawFinding<'_> {
    fn subject(&self) -> Subject {
        let subject = match (self.address, self.port, self.range) {
            _ if self.is_one_way.is_none() => migration::subject(&self.subject),
            (Some(address), Some(port), _) => Subject::Endpoint((address, port).into()),
            (Some(address), None, _) => Subject::Host(address),
            (None, _, Some(range)) => Subject::Range(range),
            (None, _, None) => Subject::from(&*self.subject),
        };
        match subject {
            Subject::Named(name) => printable(&*name, MAX_NAME).into(),
            typed => typed,
        }
    }
}

fn name<T: for<'a> Deserialize<'a>>(text: &str) -> Name<T> {
    let known = T::deserialize(serde::de::value::StrDeserializer::new(text));
    let other = |_: serde::de::value::Error| Name::Other(printable(text, 64));
    known.map_or_else(other, Name::Known)
}

fn printable_name<T: Clone>(name: &Name<T>) -> Name<T> {
    match name {
        Name::Other(text) => Name::Other(printable(text, 64)),
        known => known.clone(),
    }
}

impl Line {
    fn new(mut text: String) -> Self {
        text.truncate(text.floor_char_boundary(MAX_KEPT_BYTES));
        text.shrink_to_fit();
        Self(text)
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.0, MAX_LINE))
    }
}

fn text_of(raw: &RawFinding<'_>) -> Result<Box<Text>> {
    let line = |json: &RawValue| serde_json::from_str(json.get()).map(Line::new);
    let evidence: Vec<&RawValue> = serde_json::from_str(raw.evidence.get())?;
    let evidence = evidence.into_iter().take(MAX_EVIDENCE).map(line);
    let next = line(raw.next)?;
    let next_per_peer = match raw.is_one_way {
        Some(_) => raw.next_per_peer.map(line).transpose()?,
        None => migration::next_per_peer(&next.0).map(Line),
    };
    Ok(Box::new(Text {
        summary: line(raw.summary)?,
        evidence: evidence.collect::<Result<_, _>>()?,
        next,
        next_per_peer,
    }))
}

fn doubt(report: &RawReport<'_>, findings: &[Finding]) -> Option<String> {
    if report.schema != SCHEMA {
        return Some(format!(
            "its report has schema {}, and this netvitals knows {SCHEMA}",
            report.schema
        ));
    }
    let of_check = |(check, state): (&Name<Check>, &Name<State>)| {
        let detail = report.details.get(check);
        let has_finding = findings.iter().any(|it| it.class.check == *check);
        match detail.and_then(|it| it.doubts().next()) {
            Some(Doubt::Blind(reason)) => Some(format!("{check} is blind: {reason}")),
            Some(Doubt::BootGrace) => detail.map(|it| format!("it {}", it.boot_grace())),
            _ if has_finding => None,
            Some(Doubt::Suspicion(suspicion)) => Some(format!("{check} is in doubt: {suspicion}")),
            Some(Doubt::Starting) => Some("its daemon has just started".into()),
            None if matches!(state, Name::Known(State::Ok | State::Unknown)) => None,
            None => Some(format!("{check} reads {state}, with no finding")),
        }
    };
    let lacks_checks = || (report.checks.is_empty()).then(|| "it has no such check".into());
    report
        .checks
        .iter()
        .find_map(of_check)
        .or_else(lacks_checks)
}
