//! When real traffic last went either way on a path.

use std::time::Duration;

use super::REPORTING_DELAY;
use crate::base::clock::Moment;
use crate::checks::routing::delivery::Streak;

#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// When the last packet other than a probe was sent.
    pub sent: Option<Moment>,
    pub heard: Option<Moment>,
    /// When packets last went both ways at a time without probes.
    pub replied: Option<Moment>,
    /// The latest round trip that the kernel programs saw.
    pub round_trip: Option<Moment>,
    /// The first round trip since probes began to be lost. Either the path was repaired, or the
    /// peer ignores probes.
    pub resumed: Option<Moment>,
}

impl Traffic {
    /// Whether real packets have lately been sent.
    pub fn is_busy(&self, now: Moment) -> bool {
        (self.sent).is_some_and(|sent| now.since(sent) < Duration::from_secs(30))
    }

    pub(super) fn note_round_trip(&mut self, lost_probes: Option<Streak>, now: Moment) {
        if lost_probes.is_some_and(|lost| !self.has_resumed_after(lost)) {
            self.resumed = Some(now);
        }
        self.round_trip = Some(now);
    }

    pub(super) fn has_resumed_after(&self, lost: Streak) -> bool {
        self.resumed > Some(lost.span.first + REPORTING_DELAY)
    }
}
