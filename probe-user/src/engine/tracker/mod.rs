//! Turns symptoms that last into findings, and findings into a check's state.
//!
//! It knows no particular check, does no I/O and reads no clock, so a replay gives the same
//! verdicts.

mod passing;
mod recurrence;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use self::passing::Passing;
use self::recurrence::Recurrences;
use super::assessment::{Assessment, Impact, Key, Symptom};
use crate::base::clock::Moment;
use crate::contract::report::{Detail, State};

/// A finding whose latest evidence is older than this (or than twice the hold) expires.
const EXPIRY: Duration = Duration::from_secs(300);
/// A fault's finding opens at most this long after the hold has passed.
const TIME_TO_FIND: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Tracker {
    hold: Duration,
    /// The hold for a symptom that the rules mark as certain.
    short_hold: Duration,
    boot_grace: Duration,
    /// For each key that has a symptom now, when its first symptom began.
    onsets: HashMap<Key, Moment>,
    open: Vec<OpenFinding>,
    /// When the first verdict was given.
    started: Option<Moment>,
    /// When any finding was last open.
    last_open: Option<Moment>,
    recurrences: Recurrences,
    passing: Passing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpenFinding {
    pub since: Moment,
    pub symptom: Symptom,
}

#[derive(Debug)]
pub struct Verdict<'a> {
    pub state: State,
    pub detail: Detail,
    /// Sorted by the precedence of their causes, then the oldest first.
    pub findings: &'a [OpenFinding],
    /// The symptoms that have just ended, without having lasted for the hold.
    pub passed: &'a [OpenFinding],
    /// While findings are withheld: until when.
    pub boot_grace_ends: Option<Moment>,
}

impl Tracker {
    pub fn new(hold: Duration, boot_grace: Duration) -> Self {
        Self {
            hold,
            short_hold: hold,
            boot_grace,
            onsets: HashMap::new(),
            open: Vec::new(),
            started: None,
            last_open: None,
            recurrences: Recurrences::new(hold),
            passing: Passing::default(),
        }
    }

    pub fn with_short_hold(self, short_hold: Duration) -> Self {
        Self { short_hold, ..self }
    }

    pub fn judge(&mut self, assessment: Assessment, now: Moment) -> Verdict<'_> {
        let Assessment {
            mut symptoms,
            certain,
            brief,
            still_working,
            undecided,
            doubt,
            time_to_look,
            seen_working,
            summary,
            peers,
            waiting_pods,
            notes,
            blind,
            grace_from,
            stopped_agent,
            round_trip,
        } = assessment;
        let expiry = EXPIRY.max(self.hold.saturating_mul(2));
        symptoms.retain(|symptom| now.since(symptom.seen.last) <= expiry);
        self.recurrences
            .apply(&mut symptoms, &brief, &still_working, now);
        self.note_onsets(&symptoms, &undecided);

        // Boot grace only delays the first finding. It never closes a finding.
        let grace_ends = grace_from.unwrap_or(Moment::BOOT) + self.boot_grace;
        let in_boot_grace = self.open.is_empty() && now < grace_ends;
        // A finding that opened on the short hold stays open, even if it is no longer certain.
        let has_short_hold = HashSet::<_>::from_iter(
            (certain.iter()).chain(self.open.iter().map(|it| &it.symptom.key)),
        );
        let (lasting, pending): (Vec<_>, Vec<_>) = symptoms.into_iter().partition(|symptom| {
            let hold = match has_short_hold.contains(&symptom.key) {
                true => self.short_hold,
                false => self.hold,
            };
            !in_boot_grace && symptom.seen.last.since(self.onsets[&symptom.key]) >= hold
        });
        let awaited = pending.iter().flat_map(Symptom::keys).chain(&undecided);
        self.replace_findings(lasting, &awaited.filter(|_| !in_boot_grace).collect());
        let waiting = pending.iter().filter(|_| !in_boot_grace);
        let waiting = waiting.map(|it| (self.onsets[&it.key], it));
        self.passing.follow(waiting, &undecided, &self.open);

        let started = *self.started.get_or_insert(now);
        let is_too_early_for_ok = now.since(started) < self.hold.min(TIME_TO_FIND)
            || (pending.iter()).any(|it| self.prevents_ok(started, it, now))
            || (brief.iter()).any(|it| {
                it.seen.first <= started + TIME_TO_FIND && now.since(started) <= self.hold
            });
        let why_not_ok = (self.open.is_empty() && !in_boot_grace)
            .then(|| self.why_not_ok(self.last_open.unwrap_or(started), &pending, &undecided, now))
            .flatten();

        let state = if self.open.is_empty() {
            let is_ok_withheld = is_too_early_for_ok
                || why_not_ok.is_some()
                || (in_boot_grace && !pending.is_empty());
            if seen_working && blind.is_empty() && !is_ok_withheld {
                State::Ok
            } else {
                State::Unknown
            }
        } else {
            self.last_open = Some(now);
            let together = pending
                .iter()
                .all(|symptom| symptom.impact != Impact::FailedTogether);
            let fails = |finding: &OpenFinding| match finding.symptom.impact {
                Impact::Degraded => false,
                Impact::Failed | Impact::FailedUnproven => true,
                Impact::FailedTogether => together,
            };
            if self.open.iter().any(fails) {
                State::Failed
            } else {
                State::Degraded
            }
        };
        // The reported suspicion also covers reasons that leave the state as it is. It keeps a
        // command that ends now from exiting with success.
        let suspicion = why_not_ok
            .or_else(|| self.expected_finding(&pending, &still_working, now))
            .or(doubt.filter(|_| self.open.is_empty()))
            .filter(|_| !in_boot_grace);
        Verdict {
            state,
            detail: Detail {
                summary,
                seen_working,
                notes,
                blind,
                in_boot_grace,
                is_starting: is_too_early_for_ok || now < started + time_to_look,
                suspicion,
                peers,
                waiting_pods,
                stopped_agent,
                round_trip_microseconds: round_trip.and_then(|it| it.as_micros().try_into().ok()),
                boot_grace_ends: None,
            },
            findings: &self.open,
            passed: &self.passing.ended,
            boot_grace_ends: in_boot_grace.then_some(grace_ends),
        }
    }

    /// Whether a symptom that has not yet lasted for the hold keeps the check from reading `ok`. A
    /// healthy check stays `ok` through such a symptom. But after a start or a repair, only a whole
    /// hold without symptoms proves health.
    fn prevents_ok(&self, start_or_repair: Moment, pending: &Symptom, now: Moment) -> bool {
        let proved = start_or_repair + self.time_to_prove();
        now <= proved || (self.onsets[&pending.key] <= proved && self.is_ongoing(pending, now))
    }

    fn is_ongoing(&self, pending: &Symptom, now: Moment) -> bool {
        now.since(pending.seen.last) <= self.time_to_prove()
    }

    /// Describes a pending symptom that will make the state worse if it lasts.
    fn expected_finding(
        &self,
        pending: &[Symptom],
        still_working: &[Key],
        now: Moment,
    ) -> Option<String> {
        let is_worse = |it: &Symptom| self.open.is_empty() || it.impact != Impact::Degraded;
        let mut ongoing = pending.iter().filter(|it| self.is_ongoing(it, now));
        (ongoing.find(|it| is_worse(it) && !still_working.contains(&it.key))).map(awaiting_hold)
    }

    fn time_to_prove(&self) -> Duration {
        self.hold + TIME_TO_FIND
    }

    /// Why a check with no open finding must read `unknown` instead of `ok`, if it must.
    fn why_not_ok(
        &self,
        start_or_repair: Moment,
        pending: &[Symptom],
        undecided: &[Key],
        now: Moment,
    ) -> Option<String> {
        let prevents_ok = |it: &&Symptom| self.prevents_ok(start_or_repair, it, now);
        if let Some(symptom) = pending.iter().find(prevents_ok) {
            Some(awaiting_hold(symptom))
        } else if !undecided.is_empty() && now <= start_or_repair + self.time_to_prove() {
            Some(match self.last_open {
                Some(_) => "what failed just now has not been seen to work since".into(),
                None => "some of what it watches has not been seen to work yet".into(),
            })
        } else {
            (self.recurrences.is_almost_recurring(now))
                .then(|| "a fault has come and gone twice just now".into())
        }
    }

    fn note_onsets(&mut self, symptoms: &[Symptom], undecided: &[Key]) {
        let known = std::mem::take(&mut self.onsets);
        self.onsets.extend(
            undecided
                .iter()
                .filter_map(|key| Some((key.clone(), *known.get(key)?))),
        );
        for symptom in symptoms {
            for key in symptom.keys() {
                let first = symptom.seen.first;
                self.onsets.insert(
                    key.clone(),
                    known.get(key).map_or(first, |&onset| onset.min(first)),
                );
            }
        }
    }

    /// Keeps a finding open while its replacement waits out `--hold`, so that there is no gap when
    /// a more exact cause takes over.
    fn replace_findings(&mut self, lasting: Vec<Symptom>, awaited: &HashSet<&Key>) {
        let taken_over: HashSet<_> = lasting.iter().flat_map(Symptom::keys).collect();

        self.open.retain(|OpenFinding { symptom, .. }| {
            awaited.contains(&symptom.key) && !symptom.keys().any(|key| taken_over.contains(key))
        });
        self.open.extend(lasting.into_iter().map(|symptom| {
            let since = symptom
                .keys()
                .map(|key| self.onsets[key])
                .fold(symptom.seen.first, Moment::min);
            OpenFinding { since, symptom }
        }));
        self.open.sort_by(|a, b| {
            (a.symptom.cause.precedence(), a.since, &a.symptom.key).cmp(&(
                b.symptom.cause.precedence(),
                b.since,
                &b.symptom.key,
            ))
        });
    }
}

fn awaiting_hold(Symptom { cause, subject, .. }: &Symptom) -> String {
    format!("{cause} ({subject}) has yet to last for the hold")
}
