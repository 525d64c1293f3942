//! The packet loss of a path that still works.
//!
//! One lost probe starts a measurement. More probes are then sent, until they show that the loss is
//! real or too small to matter. Probes lost during an outage do not count.

mod tally;
mod together;

use std::time::Duration;

use self::tally::{LossFreeRun, RUNS, Tally};
pub use self::together::has_shared_loss_ended;
use crate::base::clock::{Moment, Span};
use crate::checks::routing::delivery::Streak;

/// How many flows the probes are spread over.
pub const FLOWS: u8 = 16;
/// After a measurement has found the loss harmless, a single lost probe starts no new measurement
/// for this long.
const REST: Duration = Duration::from_secs(60);
/// An undecided measurement is discarded after this long without a loss. Among many peers it may
/// never get its probes, and must not add up unrelated losses over hours.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Loss {
    measurement: Option<Box<Measurement>>,
    resting_until: Option<Moment>,
    /// The last eight routine probes, newest in the lowest bit. A set bit is a lost probe.
    recent: u8,
    flows_are_answered: bool,
    flows_lost_in_a_row: u8,
}

#[derive(Clone, Debug)]
struct Measurement {
    tally: Tally,
    /// The tally as it was at the last answer. The losses since then may turn out to be an outage.
    at_last_answer: Option<Tally>,
    loss_free: LossFreeRun,
}

#[derive(Clone, Copy, Debug)]
pub struct LossVerdict {
    pub sent: u32,
    pub lost: u32,
    pub seen: Span,
    /// How many flows lose everything, if the other flows lose almost nothing.
    pub dead_flows: Option<usize>,
}

impl Loss {
    pub fn is_measuring(&self) -> bool {
        self.measurement.is_some()
    }

    /// True while losses are being counted per flow, so that the flows must not change.
    pub fn is_counting_by_flow(&self) -> bool {
        self.tally().is_some_and(|it| it.lost > 0)
    }

    /// Paths with a higher value get their loss measured first.
    pub fn urgency(&self, now: Moment) -> u32 {
        let Some(tally) = self.tally() else {
            return 0;
        };
        match tally.is_harmful {
            false => tally.counted.saturating_mul(2),
            // A few more rounds of probes can close the path's finding.
            true if self.may_have_ended(now) => u32::MAX,
            true => 1,
        }
    }

    /// False for a peer that ignores flow probes.
    pub fn takes_flows(&self) -> bool {
        self.flows_are_answered || self.flows_lost_in_a_row < 4
    }

    pub fn verdict(&self) -> Option<LossVerdict> {
        let tally = self.tally().filter(|it| it.is_harmful)?;
        Some(LossVerdict {
            sent: tally.answered + tally.lost,
            lost: tally.lost,
            seen: tally.losses?,
            dead_flows: tally.dead_flows(),
        })
    }

    /// The share of probes lost, once there have been several separate runs of losses.
    pub fn scattered_share(&self) -> Option<f64> {
        Some(self.tally().filter(|it| it.runs >= RUNS)?.share())
    }

    /// A rough share of probes lost, available from the second run of losses on.
    pub fn likely_share(&self) -> Option<f64> {
        Some(self.tally().filter(|it| it.runs >= 2)?.share())
    }

    fn tally(&self) -> Option<&Tally> {
        Some(&self.measurement.as_ref()?.tally)
    }

    /// Removes an outage's losses from the tally. Call this before noting the answer that ends the
    /// outage.
    pub(super) fn discard_outage(&mut self) {
        (self.recent, self.flows_lost_in_a_row) = (0, 0);
        if let Some(measurement) = &mut self.measurement
            && let Some(before) = measurement.at_last_answer.take()
        {
            measurement.tally = before;
        }
    }

    /// Notes an answer to any probe through the tunnel. `lost` holds the probes lost just before.
    pub(super) fn note_answer(&mut self, lost: Option<Streak>, now: Moment) {
        if lost.is_some() {
            self.suspect(now);
        }
        if let Some(measurement) = &mut self.measurement {
            measurement.at_last_answer = None;
            if let Some(lost) = lost {
                measurement.loss_free = LossFreeRun::from(lost.span.last);
            }
            measurement.loss_free.answers = measurement.loss_free.answers.saturating_add(1);
        }
    }

    /// Notes a lost probe on a working path, which may start a measurement.
    fn suspect(&mut self, now: Moment) {
        self.recent |= 1;
        if self.resting_until < Some(now) || self.recent.count_ones() >= 3 {
            self.measurement.get_or_insert_with(|| {
                Box::new(Measurement {
                    tally: Tally::default(),
                    at_last_answer: None,
                    loss_free: LossFreeRun::from(now),
                })
            });
        }
    }

    pub(super) fn note_flow(&mut self, flow: u8, is_lost: bool, waited: Span) {
        self.flows_lost_in_a_row = if is_lost {
            self.flows_lost_in_a_row.saturating_add(1)
        } else {
            0
        };
        self.flows_are_answered |= !is_lost;
        // The peer has begun to drop pings.
        if self.flows_lost_in_a_row >= 2 * FLOWS && self.flows_are_answered {
            (self.flows_are_answered, self.measurement) = (false, None);
        }
        if !self.flows_are_answered {
            return;
        }
        self.recent <<= 1;
        if is_lost {
            self.suspect(waited.last);
        }
        if let Some(measurement) = &mut self.measurement {
            measurement.note(is_lost, waited);
            let was_dead = measurement.tally.add_to_flow(flow, is_lost);
            measurement.loss_free.on_dead_flows += u32::from(was_dead && !is_lost);
        }
        self.count(is_lost, waited);
    }

    /// Neighbor probes measure the loss of a peer that ignores pings. A lost full-size probe does
    /// not count, since it may have been too large. An answered full-size probe does count, since
    /// small probes are sent only after a loss.
    pub(super) fn note_neighbor_probe(&mut self, is_small: bool, is_lost: bool, waited: Span) {
        if let Some(measurement) = &mut self.measurement {
            measurement.note_control(is_lost, waited);
        }
        if !self.flows_are_answered {
            self.recent <<= 1;
            if is_small || !is_lost {
                self.count(is_lost, waited);
            }
        }
    }

    /// Notes a lost TCP probe to a peer that normally answers TCP probes.
    pub(super) fn note_lost_syn(&mut self, waited: Span) {
        if let Some(measurement) = &mut self.measurement {
            measurement.note_control(true, waited);
        }
    }

    fn count(&mut self, is_lost: bool, waited: Span) {
        let Some(Measurement { tally, .. }) = self.measurement.as_deref_mut() else {
            return;
        };
        tally.add(is_lost, waited);
        if tally.has_ended() {
            self.measurement = None;
        } else if tally.is_harmless() {
            (self.measurement, self.resting_until) = (None, Some(waited.last + REST));
        }
    }

    pub(super) fn age(&mut self, now: Moment) {
        (self.measurement)
            .take_if(|it| !it.tally.is_harmful && it.loss_free.has_lasted(FORGOTTEN_AFTER, now));
    }
}

impl Measurement {
    /// Call this before adding the probe to the tally.
    fn note(&mut self, is_lost: bool, waited: Span) {
        if is_lost {
            (self.at_last_answer).get_or_insert_with(|| self.tally.clone());
            self.loss_free = LossFreeRun::from(waited.last);
        }
    }

    fn note_control(&mut self, is_lost: bool, waited: Span) {
        self.note(is_lost, waited);
        self.tally.controls_lost = self.tally.controls_lost.saturating_add(is_lost.into());
    }
}
