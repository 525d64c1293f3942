//! The end of an outage that hit every peer.

use std::time::Duration;

use super::PROBE_PATIENCE;
use crate::base::clock::{Moment, Span};

/// Thousands of peers cannot be probed again at once, and meanwhile
/// their old losses must not each become a finding.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recovery {
    pub last: Option<Moment>,
    pub ended_outage: Option<Moment>,
}

impl Recovery {
    pub fn note_round_trip(&mut self, now: Moment, peers_are_lost: impl FnOnce() -> bool) {
        const PAUSE: Duration = Duration::from_secs(3);
        if self
            .last
            .replace(now)
            .is_none_or(|last| now.since(last) > PAUSE)
            && peers_are_lost()
        {
            self.ended_outage = Some(now);
        }
    }

    /// Whether all the lost probes were sent before the outage ended.
    pub fn outdates(&self, lost: Span) -> bool {
        self.ended_outage
            .is_some_and(|ended_outage| lost.last <= ended_outage + PROBE_PATIENCE)
    }
}
