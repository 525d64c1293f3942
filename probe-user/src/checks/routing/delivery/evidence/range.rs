//! Whether a peer's pod addresses can be reached, which its host or tunnel answering does not
//! prove.

use std::time::Duration;

use crate::base::clock::{Moment, Span};
use crate::checks::routing::delivery::{ProbeHistory, Streak};

#[derive(Clone, Debug, Default)]
pub struct PodRange {
    /// All probes of one visit count as one probe.
    pub probes: ProbeHistory,
    pub bounces: ProbeHistory,
    /// The position, among the peer's pod addresses, of the last address that answered or sent a
    /// packet.
    pub live_position: Option<u8>,
    /// How many other addresses have been tried since the last answer.
    pub misses: u16,
    /// Packets seen from the peer's pods to ours, since the peer's table entry disappeared.
    pub inbound_attempts: Option<Streak>,
}

impl PodRange {
    pub(super) fn answered(&mut self, position: u8, now: Moment) {
        self.probes.answer(now);
        (self.live_position, self.misses, self.bounces.lost) = (Some(position), 0, None);
    }

    pub(super) fn age(&mut self, gap: Duration, now: Moment) {
        let gap = gap.max(Duration::from_secs(20));
        self.inbound_attempts.take_if(|it| it.has_paused(gap, now));
    }

    pub(super) fn forget_losses(&mut self) {
        (self.probes.lost, self.bounces.lost, self.misses) = (None, None, 0);
    }

    /// Returns whether this is the visit's first lost probe.
    pub(super) fn lost(&mut self, position: u8, waited: Span) -> bool {
        if self
            .probes
            .answered_since(waited.first - ProbeHistory::TOGETHER - ProbeHistory::TOGETHER)
        {
            return false;
        }
        self.misses = self
            .misses
            .saturating_add((self.live_position != Some(position)).into());
        let is_next_visit = (self.probes.lost).is_none_or(|it| {
            waited.last > it.span.last + ProbeHistory::TOGETHER + ProbeHistory::TOGETHER
        });
        is_next_visit && self.probes.lose(waited)
    }
}
