//! Evidence that repeats.

use std::time::Duration;

use super::PROBE_PATIENCE;
use crate::base::clock::{Moment, Span};

/// Something that happened `count` times, with nothing to the contrary in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Streak {
    pub span: Span,
    pub count: u64,
}

impl Streak {
    pub fn extend(streak: &mut Option<Self>, span: Span, count: u64) {
        streak
            .get_or_insert(Self { span, count: 0 })
            .add(span, count);
    }

    pub fn add(&mut self, span: Span, count: u64) {
        *self = Self {
            span: self.span.join(span),
            count: self.count.saturating_add(count),
        };
    }

    pub fn has_paused(&self, gap: Duration, now: Moment) -> bool {
        now.since(self.span.last) > gap
    }
}

/// Detects the end of an outage that hit every peer. Thousands of peers cannot be probed again at
/// once, and meanwhile their old losses must not each become a finding.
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
