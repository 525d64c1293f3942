//! The node's own reports, which stand in for the inputs that a later part lacks.
//!
//! A later part begins with the node's tables and settings, but not with all that the checks had
//! learned: that a device was deleted, that a call began and hangs, or when a fault began.

use serde_json::value::RawValue;
use strum::VariantArray;

use super::replay::MAX_EPISODES;
use crate::base::text::clock;
use crate::contract::history::Episode;
use crate::contract::reading::lenient::{self, AnyReport, Name};
use crate::contract::reading::merge_histories::merge;
use crate::contract::report::{Check, Finding, Report};
use crate::engine::history::History;

pub(super) struct OwnVerdicts {
    /// Whether the node ran this release. A replay can then know nothing that the node did not.
    has_our_rules: bool,
    latest: Option<Report>,
    history: History,
}

/// Whether two reports give `check` the same verdict, however they word it.
pub(super) fn is_same_verdict(check: Check, a: &Report, b: &Report) -> bool {
    let verdict = |report: &Report| {
        let findings = report.findings.iter().filter(|it| it.check == check);
        let findings = Vec::from_iter(findings.map(|it| (it.cause, it.subject.clone(), it.since)));
        (report.checks[check], findings)
    };
    verdict(a) == verdict(b) && a.details[check].has_same_doubts(&b.details[check])
}

impl OwnVerdicts {
    pub fn new(version: &str) -> Self {
        Self {
            has_our_rules: version == env!("CARGO_PKG_VERSION"),
            latest: None,
            history: History::with_room_for(MAX_EPISODES),
        }
    }

    pub fn take(&mut self, json: &RawValue) -> serde_json::Result<()> {
        let report: Report = lenient::from_untrusted(serde_json::from_str(json.get())?)?;
        let before = self.latest.take().map_or(Vec::new(), |it| it.findings);
        let lacks = |all: &[Finding], one: &Finding| {
            !(all.iter()).any(|it| (it.cause, &it.subject) == (one.cause, &one.subject))
        };
        for closed in before.iter().filter(|it| lacks(&report.findings, it)) {
            self.history.close(closed, report.time);
        }
        for opened in report.findings.iter().filter(|it| lacks(&before, it)) {
            self.history.open(opened.clone(), None);
        }
        self.latest = Some(report);
        Ok(())
    }

    /// Puts the node's own verdicts into the replayed report, and returns the timeline. A fault that
    /// only the replay sees stays if the rules are another release's.
    pub fn complete(self, replayed: &mut AnyReport, timeline: Vec<Episode>) -> Vec<Episode> {
        let Some(own) = self.latest.as_ref().map(AnyReport::from) else {
            return timeline;
        };
        for check in Check::VARIANTS.iter().map(|&it| Name::Known(it)) {
            let has_findings = |report: &AnyReport| report.findings_of(&check).next().is_some();
            let knew_more = match (has_findings(&own), has_findings(replayed)) {
                (true, _) => true,
                (false, true) => self.has_our_rules,
                (false, false) => {
                    own.checks[&check] != replayed.checks[&check]
                        || !own.detail(&check).has_same_doubts(replayed.detail(&check))
                }
            };
            if !knew_more {
                continue;
            }
            let mut detail = own.details[&check].clone();
            let time = clock(own.time);
            (detail.known.notes).push(format!("as the node worded it at {time}"));
            replayed.details.insert(check.clone(), detail);
            (replayed.checks).insert(check.clone(), own.checks[&check].clone());
            replayed.retain_findings(|other| *other != check);
            replayed.findings.extend(own.findings_of(&check).cloned());
        }
        replayed.omitted.extend(own.omitted);
        replayed.findings.sort_by(|a, b| a.check.cmp(&b.check));
        if self.has_our_rules {
            return self.history.episodes();
        }
        let time = replayed.time;
        merge(vec![(time, self.history.episodes()), (time, timeline)])
    }
}
