//! Where the watches post their verdicts, and every output reads them.
//!
//! It makes their text printable and keeps the history. It judges nothing, and knows no check's rules.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::assessment::{Impact, Key, Trouble};
use super::history::{CLOSED_EPISODES, History};
use super::tracker::{OpenFinding, Verdict};
use crate::base::clock::{Moment, Stamp};
use crate::base::text::printable;
use crate::contract::event::{Event, Verb};
use crate::contract::history::Episode;
use crate::contract::history::backdrop::{Backdrop, Brief};
use crate::contract::report::{
    Cause, Check, Detail, Facts, Finding, PerCheck, REVISION, Report, SCHEMA, State, WaitingPods,
};

/// A watch posts each second. One that has not for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(30);
const FINDINGS_PER_CAUSE: usize = 100;
const SUBJECT_LIMIT: usize = 200;
const LINE_LIMIT: usize = 2000;

#[derive(Debug)]
pub struct Board {
    node: String,
    posts: PerCheck<Mutex<Post>>,
    history: Mutex<History>,
    calls: Mutex<Vec<RunningCall>>,
    addresses: Mutex<Vec<IpAddr>>,
    trouble: Mutex<Trouble>,
}

/// A CNI call that has not ended. Its text is printable.
#[derive(Clone, Debug, PartialEq)]
pub struct RunningCall {
    /// `namespace/name`, or else the container.
    pub pod: String,
    pub command: Verb,
    /// The programs from the plugin down to the one that the others wait for.
    pub chain: Vec<String>,
    /// The pid of the last program in `chain`.
    pub pid: u32,
    pub age: Duration,
    /// What that program does, as `waits for the lock …`. Known for the oldest calls only.
    pub waiting: Option<String>,
    /// Whether the plugin has been killed, and left these processes behind.
    pub is_orphaned: bool,
}

#[derive(Debug)]
struct Post {
    state: State,
    is_unproven: bool,
    detail: Detail,
    findings: Vec<Posted>,
    omitted: BTreeMap<Cause, usize>,
    posted: Option<Moment>,
    started: Moment,
    /// Why the watch ended, if it has.
    death: Option<String>,
}

#[derive(Clone, Debug)]
struct Posted {
    key: Key,
    since: Moment,
    subject: String,
    /// Whether `finding` continues one of an earlier daemon. It then has that one's `since`, and
    /// perhaps its subject.
    is_resumed: bool,
    finding: Finding,
}

impl Board {
    pub fn new(node: &str) -> Self {
        Self::with_history_of(node, CLOSED_EPISODES)
    }

    pub fn with_history_of(node: &str, closed_episodes: usize) -> Self {
        let post = |_| {
            Mutex::new(Post {
                state: State::Unknown,
                is_unproven: false,
                detail: Detail {
                    summary: "starting".into(),
                    is_starting: true,
                    ..Detail::default()
                },
                findings: Vec::new(),
                omitted: BTreeMap::new(),
                posted: None,
                started: Moment::now(),
                death: None,
            })
        };
        Self {
            node: printable(node, 253),
            posts: PerCheck::from_fn(post),
            history: Mutex::new(History::with_room_for(closed_episodes)),
            calls: Mutex::default(),
            addresses: Mutex::default(),
            trouble: Mutex::default(),
        }
    }

    pub fn post(&self, check: Check, verdict: Verdict<'_>, now: Stamp) {
        let mut post = self.posts[check].lock();
        let before = std::mem::take(&mut post.findings);
        let mut history = self.history.lock();
        post.omitted.clear();
        for alike in verdict
            .findings
            .chunk_by(|a, b| a.symptom.cause == b.symptom.cause)
        {
            let (shown, omitted) = alike.split_at(alike.len().min(FINDINGS_PER_CAUSE));
            let posted = |open| Posted::new(open, &before, &mut history, now);
            post.findings.extend(shown.iter().map(posted));
            if let Some(first) = omitted.first() {
                post.omitted.insert(first.symptom.cause, omitted.len());
            }
        }
        let has = |impact| {
            verdict
                .findings
                .iter()
                .any(|it| it.symptom.impact == impact)
        };
        post.is_unproven = has(Impact::FailedUnproven) && !has(Impact::Failed);
        let (closed, opened) = (
            absent_from(&before, &post.findings),
            absent_from(&post.findings, &before),
        );
        for Posted { finding, .. } in &closed {
            history.close(finding, now.time);
        }
        for Posted { key, finding, .. } in &opened {
            history.open(finding.clone(), Some(stored(key)));
        }

        history.backdrop.note_watched(now.time);
        for passed in verdict.passed {
            history.add_brief(brief(passed, now));
        }

        let mut detail = printable_detail(verdict.detail);
        detail.boot_grace_ends = verdict.boot_grace_ends.and_then(|end| {
            let time = now.time.checked_add(end.since(now.moment)).ok()?;
            Timestamp::from_second(time.as_second()).ok()
        });
        if verdict.state != State::Unknown && !detail.is_starting && detail.suspicion.is_none() {
            detail.is_starting = history.end_interrupted(check, now.time);
        }
        drop(history);
        match (&post.detail.blind[..], &detail.blind[..]) {
            ([], [reason, ..]) => warn!("{check} is blind: {reason}"),
            ([_, ..], []) => info!("{check} can see again"),
            _ => {}
        }
        (post.state, post.detail, post.posted) = (verdict.state, detail, Some(now.moment));
        drop(post);

        for Posted { finding, .. } in closed {
            info!("closed: {} {}", finding.cause, finding.subject);
        }
        for Posted { finding, .. } in opened {
            warn!(
                "opened: {} {}: {}; next: {}",
                finding.cause, finding.subject, finding.summary, finding.next
            );
        }
    }

    /// For a check that will never post, as one that is newer than a recording.
    pub fn leave_out(&self, check: Check, detail: Detail) {
        let mut post = self.posts[check].lock();
        (post.detail, post.posted) = (detail, Some(Moment::from_nanos(u64::MAX)));
    }

    /// Records that a check's watch has ended.
    pub fn abandon(&self, check: Check, reason: &str) {
        self.posts[check].lock().death = Some(printable(reason, LINE_LIMIT));
    }

    /// Keeps an event for a while, in case a finding follows.
    pub fn remember(&self, event: Event) {
        self.history.lock().remember(event);
    }

    pub fn post_addresses(&self, addresses: Vec<IpAddr>) {
        *self.addresses.lock() = addresses;
    }

    /// The addresses under which other nodes know this one.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.addresses.lock().clone()
    }

    pub fn post_trouble(&self, trouble: &Trouble) {
        self.trouble.lock().clone_from(trouble);
    }

    pub fn trouble(&self) -> Trouble {
        self.trouble.lock().clone()
    }

    pub fn state(&self, check: Check) -> State {
        self.posts[check].lock().state
    }

    pub fn post_running_calls(&self, calls: Vec<RunningCall>) {
        *self.calls.lock() = calls;
    }

    /// The longest-running CNI calls as of the last post, the oldest first.
    pub fn running_calls(&self) -> Vec<RunningCall> {
        self.calls.lock().clone()
    }

    /// Recent findings, the oldest first.
    pub fn history(&self) -> Vec<Episode> {
        self.history.lock().episodes()
    }

    pub fn backdrop(&self) -> Backdrop {
        self.history.lock().backdrop.clone()
    }

    /// Comes before the episodes, since dropping some of those shortens it.
    pub fn restore_backdrop(&self, earlier: Backdrop) {
        self.history.lock().backdrop.join(earlier);
    }

    pub fn restore_history(&self, earlier: Vec<Episode>) {
        self.history.lock().restore(earlier);
    }

    /// See [`History::changes`].
    pub fn history_changes(&self) -> (u64, bool) {
        self.history.lock().changes()
    }

    pub fn node(&self) -> &str {
        &self.node
    }

    pub fn report(&self) -> Report {
        self.report_at(Stamp::of(Moment::now())).0
    }

    /// The report, and which of its checks have failed only as [`Impact::FailedUnproven`].
    pub fn report_at(&self, now: Stamp) -> (Report, PerCheck<bool>) {
        let mut unproven = PerCheck::default();
        let mut report = Report {
            schema: SCHEMA,
            revision: Some(REVISION),
            node: self.node.clone(),
            time: now.time,
            checks: PerCheck::default(),
            details: PerCheck::default(),
            findings: Vec::new(),
            omitted: BTreeMap::new(),
        };
        for (check, post) in self.posts.iter() {
            let post = post.lock();
            if let Some(error) = post.liveness_error(check, now.moment) {
                report.details[check] = Detail {
                    summary: "not watched".into(),
                    blind: vec![error],
                    ..Detail::default()
                };
                continue;
            }
            (report.checks[check], report.details[check]) = (post.state, post.detail.clone());
            report
                .findings
                .extend(post.findings.iter().map(|posted| posted.finding.clone()));
            report.omitted.extend(&post.omitted);
            unproven[check] = post.is_unproven;
        }
        (report, unproven)
    }

    /// When the stalest check last posted; `None` until each one has.
    pub fn last_evaluation(&self) -> Option<Moment> {
        self.posts
            .iter()
            .map(|(_, post)| post.lock().posted)
            .min()
            .flatten()
    }

    /// Why /healthz fails: a watch has ended or is stuck. Verdicts play no part.
    pub fn liveness_error(&self) -> Option<String> {
        self.posts
            .iter()
            .find_map(|(check, post)| post.lock().liveness_error(check, Moment::now()))
    }
}

impl Post {
    fn liveness_error(&self, check: Check, now: Moment) -> Option<String> {
        if let Some(reason) = &self.death {
            return Some(format!("the {check} watch has ended: {reason}"));
        }
        let silence = now.since(self.posted.unwrap_or(self.started));
        (silence > STUCK_AFTER).then(|| {
            format!(
                "the {check} watch has been stuck for {} s",
                silence.as_secs()
            )
        })
    }
}

impl Posted {
    fn new(
        OpenFinding { since, symptom }: &OpenFinding,
        before: &[Self],
        history: &mut History,
        now: Stamp,
    ) -> Self {
        let subject = printable(symptom.subject.to_string(), SUBJECT_LIMIT);
        let mut finding = Finding {
            check: symptom.cause.check(),
            cause: symptom.cause,
            subject: subject.clone(),
            locus: symptom.locus,
            since: second_of(*since, now),
            summary: printable(&symptom.summary, LINE_LIMIT),
            evidence: printable_lines(&symptom.evidence),
            next: printable(&symptom.next, LINE_LIMIT),
            facts: Facts {
                is_one_way: symptom.is_one_way,
                next_per_peer: symptom
                    .next_per_peer
                    .as_ref()
                    .map(|it| printable(it, LINE_LIMIT)),
                ..Facts::about(&symptom.subject)
            },
        };
        let continues = |it: &&Self| {
            (it.is_resumed || it.since == *since) && symptom.keys().any(|key| *key == it.key)
        };
        // What a finding explains may come and go. Its start stays the one that the history has.
        let is_itself = |it: &&Self| it.key == symptom.key && it.finding.cause == symptom.cause;
        let is_resumed = match (before.iter().find(is_itself)).or(before.iter().find(continues)) {
            None => history.resume(&mut finding, &stored(&symptom.key)),
            // Its time is worked out once, so that it holds still when the wall clock jumps.
            Some(known) => {
                finding.since = known.finding.since;
                if known.subject == subject {
                    finding.take_subject_of(&known.finding);
                }
                known.is_resumed
            }
        };
        Self {
            is_resumed,
            key: symptom.key.clone(),
            since: *since,
            subject,
            finding,
        }
    }
}

fn second_of(moment: Moment, now: Stamp) -> Timestamp {
    Timestamp::from_second(now.time_at(moment).as_second()).unwrap_or_default()
}

fn brief(OpenFinding { since, symptom }: &OpenFinding, now: Stamp) -> Brief {
    Brief {
        since: second_of(*since, now),
        until: second_of(symptom.seen.last, now),
        check: symptom.cause.check().to_string(),
        cause: symptom.cause.to_string(),
        subject: symptom.subject.to_string(),
        summary: symptom.summary.clone(),
    }
}

/// A key as the stored history holds it.
fn stored(key: &Key) -> String {
    match key {
        Key::Host(address) => address.to_string(),
        Key::Named(name) => printable(name, SUBJECT_LIMIT),
    }
}

fn absent_from(these: &[Posted], those: &[Posted]) -> Vec<Posted> {
    let same = |a: &Posted, b: &Posted| {
        a.finding.cause == b.finding.cause
            && a.key == b.key
            && a.finding.subject == b.finding.subject
    };
    let absent = these
        .iter()
        .filter(|this| !those.iter().any(|that| same(this, that)));
    absent.cloned().collect()
}

fn printable_lines(lines: &[String]) -> Vec<String> {
    lines
        .iter()
        .map(|line| printable(line, LINE_LIMIT))
        .collect()
}

fn printable_detail(detail: Detail) -> Detail {
    Detail {
        summary: printable(&detail.summary, LINE_LIMIT),
        notes: printable_lines(&detail.notes),
        blind: printable_lines(&detail.blind),
        suspicion: detail.suspicion.map(|it| printable(it, LINE_LIMIT)),
        waiting_pods: detail.waiting_pods.map(|pods| WaitingPods {
            examples: printable_lines(&pods.examples),
            ..pods
        }),
        ..detail
    }
}

#[cfg(test)]
mod tests;
