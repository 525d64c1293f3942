//! Findings that were open when an earlier daemon stopped. One that is found again is the same
//! episode, with its first `since`.

use jiff::{SignedDuration, Timestamp};

use super::History;
use crate::contract::history::Episode;
use crate::contract::report::{Cause, Check, Finding};

/// A fault that nobody has seen for longer than this is a new one.
const LONGEST_GAP: SignedDuration = SignedDuration::from_mins(10);
/// A path that loses some packets reads `ok` until enough of them have been counted.
const TIME_TO_MEASURE_LOSS: SignedDuration = SignedDuration::from_mins(2);

impl History {
    /// Gives a new finding what an earlier daemon knew of it, and returns whether there was one.
    /// The new daemon has seen less, so its cause may differ.
    pub fn resume(&mut self, finding: &mut Finding, key: &str) -> bool {
        let is_recent = |stopped| finding.since.duration_since(stopped) <= LONGEST_GAP;
        // Without the lost device, the new daemon cannot know its name.
        let are_devices_lost =
            |it: &Episode| [it.finding.cause, finding.cause] == [Cause::DeviceMissing; 2];
        let is_same = |it: &&mut Episode| {
            (it.is_interrupted && it.closed.is_some_and(is_recent))
                && it.finding.check == finding.check
                && (it.key.as_deref() == Some(key)
                    || it.finding.subject == finding.subject
                    || are_devices_lost(it))
        };
        let Some(earlier) = self.episodes.iter_mut().rfind(is_same) else {
            return false;
        };
        finding.since = earlier.finding.since;
        // Nor can it know the host address of a peer whose entry is lost.
        if matches!(
            finding.cause,
            Cause::DeviceMissing | Cause::FdbMissing | Cause::NeighborMissing
        ) && earlier.finding.cause == finding.cause
        {
            finding.take_subject_of(&earlier.finding);
        }
        // An earlier episode with another cause stays closed, as when a better cause replaces one.
        earlier.is_interrupted = is_same_finding(&earlier.finding, finding);
        true
    }

    /// Takes out the episode that a resumed finding continues.
    pub(super) fn take_earlier_part(&mut self, finding: &Finding) -> Option<Episode> {
        let is_it = |it: &Episode| it.is_interrupted && is_same_finding(&it.finding, finding);
        self.episodes.remove(self.episodes.iter().rposition(is_it)?)
    }

    /// To be called while `check` has nothing undecided. What it has not found again by then is over.
    /// Returns whether a finding still needs more time.
    pub fn end_interrupted(&mut self, check: Check, now: Timestamp) -> bool {
        let (mut needs_time, mut ended) = (false, 0);
        let is_open = |it: &&mut Episode| it.is_interrupted && it.finding.check == check;
        for episode in self.episodes.iter_mut().filter(is_open) {
            let is_recent = |stopped| now.duration_since(stopped) < TIME_TO_MEASURE_LOSS;
            if episode.finding.cause == Cause::PacketLoss && episode.closed.is_some_and(is_recent) {
                needs_time = true;
            } else {
                episode.is_interrupted = false;
                ended += 1;
            }
        }
        self.changes += ended;
        (0..ended).for_each(|_| self.make_room());
        needs_time
    }
}

fn is_same_finding(a: &Finding, b: &Finding) -> bool {
    (a.cause, a.since, &a.subject) == (b.cause, b.since, &b.subject)
}
