//! What a history holds beside its findings: when the daemon watched, and what ended before the hold.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::base::text::printable;

const MAX_BRIEFS: usize = 64;
const MAX_STRETCHES: usize = 64;
const MAX_TEXT: usize = 300;
/// A pause that is no longer than this cannot hide a fault.
pub const SHORT_PAUSE: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backdrop {
    /// The oldest first. Empty if the history does not say.
    pub watched: Vec<Stretch>,
    /// The oldest first.
    pub brief: Vec<Brief>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stretch {
    pub from: Timestamp,
    pub until: Timestamp,
}

/// A symptom that ended before the hold. Its check and cause may be a newer release's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Brief {
    pub since: Timestamp,
    pub until: Timestamp,
    pub check: String,
    pub cause: String,
    pub subject: String,
    pub summary: String,
}

impl Backdrop {
    pub fn note_watched(&mut self, now: Timestamp) {
        match self.watched.last_mut() {
            Some(last) if now.duration_since(last.until).abs() <= SHORT_PAUSE => {
                last.until = last.until.max(now);
            }
            _ => {
                let (from, until) = (now, now);
                self.add([Stretch { from, until }], []);
            }
        }
    }

    /// Keeps the latest of all, each once, with printable text.
    pub fn add(
        &mut self,
        watched: impl IntoIterator<Item = Stretch>,
        brief: impl IntoIterator<Item = Brief>,
    ) {
        self.watched.extend(watched);
        self.watched.sort_unstable();
        self.watched.dedup_by(|next, kept| {
            let is_one = next.from.duration_since(kept.until) <= SHORT_PAUSE;
            if is_one {
                kept.until = kept.until.max(next.until);
            }
            is_one
        });
        (self.watched).drain(..self.watched.len().saturating_sub(MAX_STRETCHES));

        self.brief.extend(brief.into_iter().map(|it| Brief {
            check: printable(&it.check, MAX_TEXT),
            cause: printable(&it.cause, MAX_TEXT),
            subject: printable(&it.subject, MAX_TEXT),
            summary: printable(&it.summary, MAX_TEXT),
            ..it
        }));
        self.brief.sort_unstable();
        self.brief.dedup();
        (self.brief).drain(..self.brief.len().saturating_sub(MAX_BRIEFS));
    }

    pub fn join(&mut self, other: Self) {
        self.add(other.watched, other.brief);
    }

    /// To be called when a finding that ended at `time` is dropped.
    pub fn forget_until(&mut self, time: Timestamp) {
        self.watched.retain(|it| it.until >= time);
        if let Some(first) = self.watched.first_mut() {
            first.from = first.from.max(time);
        }
    }

    pub fn start(&self) -> Option<Timestamp> {
        Some(self.watched.first()?.from)
    }

    /// The times between its start and its end at which no daemon ran.
    pub fn gaps(&self) -> impl Iterator<Item = Stretch> {
        self.watched.windows(2).map(|pair| Stretch {
            from: pair[0].until,
            until: pair[1].from,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::constant(second, 0)
    }

    #[test]
    fn a_pause_is_a_gap_and_a_dropped_finding_moves_the_start() {
        let (mut earlier, mut later) = (Backdrop::default(), Backdrop::default());
        (0..=100).for_each(|it| earlier.note_watched(at(it)));
        (130..=200).for_each(|it| later.note_watched(at(it)));
        later.join(earlier.clone());
        later.join(earlier);
        let (from, until) = (at(100), at(130));
        assert_eq!(Vec::from_iter(later.gaps()), [Stretch { from, until }]);
        assert_eq!(later.start(), Some(at(0)));
        later.forget_until(at(150));
        assert_eq!((later.start(), later.gaps().count()), (Some(at(150)), 0));
    }

    #[test]
    fn a_daemon_that_keeps_restarting_stays_within_the_bounds() {
        let mut backdrop = Backdrop::default();
        (0..1000).for_each(|it| backdrop.note_watched(at(it * 60)));
        assert_eq!(backdrop.watched.len(), MAX_STRETCHES);
        assert_eq!(backdrop.watched.last().unwrap().until, at(999 * 60));
    }
}
