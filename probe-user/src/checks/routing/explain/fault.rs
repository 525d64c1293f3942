//! What a rule returns. The text is built only when it is shown, since thousands of peers may share
//! one finding.

use std::fmt;
use std::time::Duration;

use crate::base::clock::Span;
use crate::base::text::{plural, roughly};
use crate::checks::routing::delivery::Streak;
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::{Impact, Key, Symptom};

pub const RESTART_AGENT: &str =
    "restart the network plugin's agent on this node, which rewrites its entries";

pub struct Fault<'a> {
    pub cause: Cause,
    pub locus: Locus,
    pub seen: Span,
    is_one_way: bool,
    look_alike: Option<&'static str>,
    text: Box<dyn Fn() -> FindingText + 'a>,
}

/// What the rules have found so far.
#[derive(Default)]
pub struct Gathered {
    pub symptoms: Vec<Symptom>,
    /// Symptoms that have not lasted for the hold, and count only if they keep returning.
    pub brief: Vec<Symptom>,
    /// Faults that nothing tells from a healthy situation. They open no finding.
    pub doubts: Vec<Doubt>,
    /// A note for each rule that the pods have outvoted.
    pub outvoted: Vec<String>,
    pub undecided: Vec<Key>,
    pub still_working: Vec<Key>,
    /// How many peers do not answer, and have no symptom yet.
    pub unanswering: usize,
    /// Whether some peer may be lost, though nothing can show it.
    pub is_any_peer_in_doubt: bool,
}

pub struct Doubt {
    pub why: String,
    /// Whether it has lasted for the hold, and so makes the check `unknown`.
    pub has_lasted: bool,
}

impl Gathered {
    /// Adds `fault` as a symptom, or else as a doubt that counts once it has lasted for `hold`.
    pub fn add(
        &mut self,
        name: impl Into<String>,
        impact: Impact,
        hold: Duration,
        fault: Option<Fault<'_>>,
    ) {
        match fault {
            Some(fault) if fault.is_proven() => {
                (self.symptoms).push(fault.symptom(Key::Named(name.into()), impact))
            }
            fault => self.doubts.extend(fault.and_then(|it| it.doubt(hold))),
        }
    }

    /// Returns `fault`, unless `pods_talk` in spite of it.
    pub fn unless_outvoted<'a>(
        &mut self,
        fault: Option<Fault<'a>>,
        pods_talk: impl FnOnce() -> bool,
    ) -> Option<Fault<'a>> {
        const MAX_NOTES: usize = 4;
        match fault {
            Some(fault) if pods_talk() => {
                let note = || {
                    format!(
                        "no finding, since pods get answers all the same: {}",
                        (fault.text)().summary
                    )
                };
                self.outvoted
                    .extend((self.outvoted.len() < MAX_NOTES).then(note));
                None
            }
            fault => fault,
        }
    }
}

#[derive(Clone)]
pub struct FindingText {
    pub subject: Subject,
    pub summary: String,
    pub evidence: Vec<String>,
    pub next: String,
}

impl<'a> Fault<'a> {
    pub fn new(
        cause: Cause,
        locus: Locus,
        seen: Span,
        text: impl Fn() -> FindingText + 'a,
    ) -> Self {
        Self {
            cause,
            locus,
            seen,
            is_one_way: false,
            look_alike: None,
            text: Box::new(text),
        }
    }

    /// Notes whether the peer's packets still arrive.
    pub fn one_way(self, is_one_way: bool) -> Self {
        Self { is_one_way, ..self }
    }

    /// Makes this a doubt unless it `is_proven`. `look_alike` names the healthy situation that has
    /// the same signs, and what would tell the two apart.
    pub fn doubt_unless(self, is_proven: bool, look_alike: &'static str) -> Self {
        let look_alike = self.look_alike.or((!is_proven).then_some(look_alike));
        Self { look_alike, ..self }
    }

    pub fn is_proven(&self) -> bool {
        self.look_alike.is_none()
    }

    /// `None` if the fault is proven.
    pub fn doubt(&self, hold: Duration) -> Option<Doubt> {
        let look_alike = self.look_alike?;
        Some(Doubt {
            why: format!("{}; {look_alike}", (self.text)().summary),
            has_lasted: self.seen.length() >= hold,
        })
    }

    pub fn symptom(&self, key: Key, impact: Impact) -> Symptom {
        let text = (self.text)();
        Symptom {
            key,
            explains: Vec::new(),
            seen: self.seen,
            impact,
            cause: self.cause,
            subject: text.subject,
            locus: self.locus,
            summary: text.summary,
            evidence: text.evidence,
            next: text.next,
            is_one_way: self.is_one_way,
            next_per_peer: None,
        }
    }
}

/// `41 packets dropped in 15 s`.
pub fn tally(streak: Streak, noun: &str, what: impl fmt::Display) -> String {
    let counted = format!("{} {what}", plural(streak.count, noun));
    match streak.span.length() {
        Duration::ZERO => counted,
        time => format!("{counted} in {}", roughly(time)),
    }
}

pub fn unanswered(streak: Streak, noun: &str, what: impl fmt::Display) -> String {
    tally(streak, noun, what) + ", none answered"
}
