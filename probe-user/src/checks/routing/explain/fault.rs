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
    text: Box<dyn Fn() -> FindingText + 'a>,
}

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
            text: Box::new(text),
        }
    }

    /// Notes whether the peer's packets still arrive.
    pub fn one_way(self, is_one_way: bool) -> Self {
        Self { is_one_way, ..self }
    }

    pub fn symptom(&self, key: Key, impact: Impact) -> Symptom {
        let FindingText {
            subject,
            summary,
            evidence,
            next,
        } = (self.text)();
        let Self {
            cause, locus, seen, ..
        } = *self;
        Symptom {
            key,
            explains: Vec::new(),
            seen,
            impact,
            cause,
            subject,
            locus,
            summary,
            evidence,
            next,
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
