//! Symptoms that keep returning. Each occurrence is shorter than the hold, but together they are
//! one fault.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use crate::base::clock::{Moment, Span};
use crate::base::text::roughly;
use crate::contract::report::Cause;
use crate::engine::assessment::{Key, Symptom};

/// Two occurrences are not enough: a node or an etcd member may well restart twice.
const MIN_OCCURRENCES: usize = 3;
const MAX_OCCURRENCES: usize = 16;
const MAX_KEYS: usize = 4096;
/// The occurrences must fill at least a tenth of the time from the first to the last.
const MAX_SPAN_PER_FAULT_TIME: u32 = 10;

#[derive(Debug)]
pub struct Recurrences {
    hold: Duration,
    /// A symptom that returns after longer than this is a new fault.
    longest_pause: Duration,
    by_symptom: BTreeMap<(Key, Cause), Recurrence>,
}

#[derive(Debug)]
struct Recurrence {
    occurrences: VecDeque<Span>,
    /// The time of the latest assessment that had the symptom.
    last_present: Moment,
    was_present: bool,
    /// The latest symptom. `None` until the symptom counts as recurring.
    recurring: Option<Symptom>,
}

impl Recurrences {
    pub fn new(hold: Duration) -> Self {
        Self {
            hold,
            longest_pause: hold.saturating_mul(3).max(Duration::from_secs(15)),
            by_symptom: BTreeMap::new(),
        }
    }

    /// Replaces each recurring symptom with one continuous symptom, which also covers its pauses.
    pub fn apply(
        &mut self,
        symptoms: &mut Vec<Symptom>,
        brief: &[Symptom],
        still_working: &[Key],
        now: Moment,
    ) {
        let still_working = HashSet::<_>::from_iter(still_working);
        let counts = |symptom: &&Symptom| !still_working.contains(&symptom.key);
        symptoms
            .iter()
            .chain(brief)
            .filter(counts)
            .for_each(|it| self.note(it, now));
        let (hold, longest_pause) = (self.hold, self.longest_pause);
        self.by_symptom.retain(|_, recurrence| {
            recurrence.was_present = recurrence.last_present == now;
            let memory = match recurrence.recurring {
                Some(_) => recurrence
                    .longest_pause()
                    .saturating_mul(2)
                    .clamp(hold, longest_pause),
                None => longest_pause,
            };
            now.since(recurrence.last_present) <= memory
        });

        let mut recurring =
            Vec::from_iter(self.by_symptom.values().filter_map(|it| it.symptom(now)));
        if recurring.is_empty() {
            return;
        }
        // Drop the symptoms that others explain, as a fault of the whole overlay explains each
        // peer's.
        let explained: HashSet<_> = recurring
            .iter()
            .chain(&*symptoms)
            .flat_map(|it| it.explains.iter().filter(|key| **key != it.key))
            .cloned()
            .collect();
        recurring.retain(|it| !explained.contains(&it.key));
        let taken: HashSet<_> = recurring
            .iter()
            .flat_map(|it| it.explains.clone())
            .collect();
        symptoms.retain(|it| !taken.contains(&it.key));
        symptoms.splice(..0, recurring);
        symptoms.sort_by_key(|it| it.cause.precedence());
        let mut keys = HashSet::new();
        symptoms.retain(|it| keys.insert(it.key.clone()));
    }

    /// True if short occurrences of a symptom have just added up to the hold. Two are too few for a
    /// finding, but enough to withhold `ok`.
    pub fn is_almost_recurring(&self, now: Moment) -> bool {
        self.by_symptom.values().any(|recurrence| {
            let are_short = recurrence
                .occurrences
                .iter()
                .all(|it| it.length() < self.hold);
            are_short
                && recurrence.total() >= self.hold
                && now.since(recurrence.last_present) < self.hold
        })
    }

    fn note(&mut self, symptom: &Symptom, now: Moment) {
        let key = (symptom.key.clone(), symptom.cause);
        if self.by_symptom.len() >= MAX_KEYS && !self.by_symptom.contains_key(&key) {
            return;
        }
        let recurrence = self.by_symptom.entry(key).or_insert_with(|| Recurrence {
            occurrences: VecDeque::new(),
            last_present: now,
            was_present: false,
            recurring: None,
        });
        let (seen, occurrences) = (symptom.seen, &mut recurrence.occurrences);
        match occurrences.back_mut() {
            Some(latest) if recurrence.was_present || seen.first <= latest.last => {
                latest.last = latest.last.max(seen.last)
            }
            _ => occurrences.push_back(seen),
        }
        recurrence.last_present = now;
        // A symptom that has become continuous is an ordinary fault again.
        if occurrences
            .back()
            .is_some_and(|it| it.length() > 2 * self.longest_pause)
        {
            occurrences.drain(..occurrences.len() - 1);
            recurrence.recurring = None;
        } else if occurrences.len() > MAX_OCCURRENCES {
            occurrences.pop_front();
        }
        let total = recurrence.total();
        let has_returned = recurrence.occurrences.len() >= MIN_OCCURRENCES
            && total >= self.hold
            && total * MAX_SPAN_PER_FAULT_TIME >= recurrence.span().length();
        if has_returned || recurrence.recurring.is_some() {
            recurrence.recurring = Some(symptom.clone());
        }
    }
}

impl Recurrence {
    fn total(&self) -> Duration {
        self.occurrences.iter().map(|it| it.length()).sum()
    }

    fn span(&self) -> Span {
        self.occurrences
            .iter()
            .copied()
            .reduce(Span::join)
            .unwrap_or(Span::at(self.last_present))
    }

    fn longest_pause(&self) -> Duration {
        let pairs = self.occurrences.iter().zip(self.occurrences.iter().skip(1));
        pairs
            .map(|(earlier, later)| later.first.since(earlier.last))
            .max()
            .unwrap_or_default()
    }

    fn symptom(&self, now: Moment) -> Option<Symptom> {
        let (mut symptom, span) = (self.recurring.clone()?, self.span());
        symptom.seen = span.join(Span::at(now));
        symptom.summary = format!("this comes and goes: {}", symptom.summary);
        let (times, total, within) = (
            self.occurrences.len(),
            roughly(self.total()),
            roughly(span.length()),
        );
        symptom.evidence.insert(0, format!("it has happened {times} times in {within}, for {total} in all; the rest is of the latest time"));
        Some(symptom)
    }
}
