//! Keeps recent findings with the events around them, for people who arrive after the fault has gone.
//!
//! It holds them in memory only. `output::history_file` writes them to disk.

mod interrupted;

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

use crate::contract::event::Event;
use crate::contract::history::Episode;
use crate::contract::history::backdrop::{Backdrop, Brief};
use crate::contract::report::{Finding, PerCheck};

/// How many closed episodes are kept. Open ones do not count, since the board limits them.
pub const CLOSED_EPISODES: usize = 64;

/// An outage may open thousands of findings. Those past this many get no events.
const EPISODES_WITH_EVENTS: usize = 2 * CLOSED_EPISODES;

const RECENT_EVENTS: usize = 128;

/// How many failure events are kept from before a finding opens, and again from before it closes.
const FAILURES_AT_EACH_END: usize = 6;

const OTHERS_AT_EACH_END: usize = 3;

/// Events from this long before the first evidence may still show what led to it.
const LEAD_IN: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug)]
pub struct History {
    episodes: VecDeque<Episode>,
    room_for_closed: usize,
    recent: PerCheck<Recent>,
    pub backdrop: Backdrop,
    /// How many times a finding has opened or closed.
    changes: u64,
}

/// Failures are kept apart, so that healthy activity cannot push them out.
#[derive(Debug, Default)]
struct Recent {
    failures: VecDeque<Event>,
    others: VecDeque<Event>,
}

impl Default for History {
    fn default() -> Self {
        Self::with_room_for(CLOSED_EPISODES)
    }
}

impl History {
    pub fn with_room_for(closed: usize) -> Self {
        Self {
            episodes: VecDeque::new(),
            room_for_closed: closed,
            recent: PerCheck::default(),
            backdrop: Backdrop::default(),
            changes: 0,
        }
    }

    pub fn remember(&mut self, event: Event) {
        let Recent { failures, others } = &mut self.recent[event.what.check()];
        let recent = if event.what.is_failure() {
            failures
        } else {
            others
        };
        if recent.len() == RECENT_EVENTS {
            recent.pop_front();
        }
        recent.push_back(event);
    }

    pub fn open(&mut self, finding: Finding, key: Option<String>) {
        self.changes += 1;
        let from = finding
            .since
            .saturating_sub(LEAD_IN)
            .unwrap_or(finding.since);
        let has_room = self.episodes.len() < EPISODES_WITH_EVENTS;
        let events = has_room.then(|| self.recent[finding.check].about(&finding, from));
        let (before_restart, events) = match self.take_earlier_part(&finding) {
            Some(it) => (it.before_restart.or(Some(it.finding)), it.events),
            None => (None, events.unwrap_or_default()),
        };
        self.episodes.push_back(Episode {
            finding,
            closed: None,
            key,
            is_interrupted: false,
            before_restart,
            events,
        });
    }

    pub fn close(&mut self, finding: &Finding, time: Timestamp) {
        self.changes += 1;
        let open = self.episodes.iter_mut().find(|episode| {
            episode.closed.is_none()
                && (episode.finding.cause, &episode.finding.subject)
                    == (finding.cause, &finding.subject)
        });
        if let Some(episode) = open {
            let from = episode
                .events
                .last()
                .map_or(finding.since, |event| event.time);
            episode
                .events
                .extend(self.recent[finding.check].about(finding, from));
            (episode.finding, episode.closed) = (finding.clone(), Some(time));
        }
        self.make_room();
    }

    pub fn add_brief(&mut self, brief: Brief) {
        self.changes += 1;
        self.backdrop.add([], [brief]);
    }

    /// Puts the closed episodes of an earlier run before those of this one.
    pub fn restore(&mut self, earlier: Vec<Episode>) {
        for episode in earlier.into_iter().rev() {
            self.episodes.push_front(episode);
            self.make_room();
        }
    }

    /// A number that grows with each change, and whether a finding is open.
    pub fn changes(&self) -> (u64, bool) {
        let has_open = self.episodes.iter().any(|it| it.closed.is_none());
        (self.changes, has_open)
    }

    /// Drops the oldest closed episode if there are too many. Interrupted ones do not count, since the
    /// size of the file limits them.
    fn make_room(&mut self) {
        let ended = self.episodes.iter().enumerate();
        let ended = ended.filter(|(_, episode)| !episode.is_interrupted);
        let closed = ended.filter_map(|(at, episode)| Some((episode.closed?, at)));
        if closed.clone().count() > self.room_for_closed
            && let Some((ended, earliest)) = closed.min()
        {
            self.backdrop.forget_until(ended);
            self.episodes.remove(earliest);
        }
    }

    pub fn episodes(&self) -> Vec<Episode> {
        self.episodes.iter().cloned().collect()
    }
}

impl Recent {
    /// A finding about an address gets that address's events; any other gets all of its check's.
    fn about(&self, finding: &Finding, after: Timestamp) -> Vec<Event> {
        let address = finding.facts.address;
        let is_relevant = |event: &&Event| {
            event.time > after && (address.is_none() || event.what.addresses().contains(&address))
        };
        let failures = self.failures.iter().rev().filter(is_relevant);
        let others = self.others.iter().rev().filter(is_relevant);
        let mut events: Vec<_> = failures
            .take(FAILURES_AT_EACH_END)
            .chain(others.take(OTHERS_AT_EACH_END))
            .cloned()
            .collect();
        events.reverse();
        events.sort_by_key(|event| event.time);
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::report::samples;

    #[test]
    fn an_open_finding_outlasts_any_number_that_come_and_go() {
        let lasting = samples::degraded().findings.remove(0);
        let mut history = History::default();
        history.open(lasting.clone(), None);
        for second in 0..1000 {
            let passing = Finding {
                subject: second.to_string(),
                ..lasting.clone()
            };
            history.open(passing.clone(), None);
            history.close(&passing, Timestamp::constant(second, 0));
        }
        let episodes = history.episodes();
        assert_eq!((&episodes[0].finding, episodes[0].closed), (&lasting, None));
        assert_eq!(episodes.len(), 1 + CLOSED_EPISODES);
        assert_eq!(episodes[CLOSED_EPISODES].finding.subject, "999");
    }
}
