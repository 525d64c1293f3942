//! What share of its packets a path loses, while it works.
//!
//! One lost probe opens a sample. It takes more probes until they show that the loss is real, or
//! that it is too small to matter. An outage is no part of it.

mod sample;
mod together;

use std::time::Duration;

use self::sample::{Lull, RUNS, Sample};
pub use self::together::has_shared_loss_ended;
use crate::base::clock::{Moment, Span};
use crate::checks::routing::delivery::Streak;

/// How many flows the probes are spread over.
pub const FLOWS: u8 = 16;
/// After a sample of harmless loss, single losses open no other for this long.
const REST: Duration = Duration::from_secs(60);
/// A sample that has shown nothing yet is given up after this long without a loss. Among many it
/// may never have had its turn, and must not go on to collect the losses of another day.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Loss {
    measurement: Option<Box<Measurement>>,
    resting_until: Option<Moment>,
    /// The latest eight probes of a routine, the newest in the lowest bit; set if lost.
    recent: u8,
    flows_are_answered: bool,
    flows_lost_in_a_row: u8,
}

#[derive(Clone, Debug)]
struct Measurement {
    sample: Sample,
    /// The sample without the losses since the latest answer, which may turn out to be an outage.
    at_last_answer: Option<Sample>,
    lull: Lull,
}

#[derive(Clone, Copy, Debug)]
pub struct LossVerdict {
    pub sent: u32,
    pub lost: u32,
    pub seen: Span,
    /// If some flows lose everything while the others lose next to nothing: how many do.
    pub dead_flows: Option<usize>,
}

impl Loss {
    pub fn is_sampling(&self) -> bool {
        self.measurement.is_some()
    }

    /// True once it has lost some, and counts them by flow.
    pub fn needs_its_flows(&self) -> bool {
        self.sample().is_some_and(|it| it.lost > 0)
    }

    /// The higher, the more its next probes are worth.
    pub fn urgency(&self, now: Moment) -> u32 {
        let Some(sample) = self.sample() else {
            return 0;
        };
        match sample.is_harmful {
            false => sample.counted.saturating_mul(2),
            // A few more rounds can close its finding.
            true if self.may_have_ended(now) => u32::MAX,
            true => 1,
        }
    }

    /// False for a peer that has ignored them.
    pub fn takes_flows(&self) -> bool {
        self.flows_are_answered || self.flows_lost_in_a_row < 4
    }

    pub fn verdict(&self) -> Option<LossVerdict> {
        let sample = self.sample().filter(|it| it.is_harmful)?;
        Some(LossVerdict {
            sent: sample.answered + sample.lost,
            lost: sample.lost,
            seen: sample.losses?,
            dead_flows: sample.dead_flows(),
        })
    }

    /// The share that it loses, once losses have come more than once.
    pub fn scattered_share(&self) -> Option<f64> {
        Some(self.sample().filter(|it| it.runs >= RUNS)?.share())
    }

    /// The same, from the second run of losses on, when it is only a guess.
    pub fn likely_share(&self) -> Option<f64> {
        Some(self.sample().filter(|it| it.runs >= 2)?.share())
    }

    fn sample(&self) -> Option<&Sample> {
        Some(&self.measurement.as_ref()?.sample)
    }

    /// Nothing has crossed for a while, and an answer is about to be noted.
    pub(super) fn take_back_outage(&mut self) {
        (self.recent, self.flows_lost_in_a_row) = (0, 0);
        if let Some(measurement) = &mut self.measurement
            && let Some(before) = measurement.at_last_answer.take()
        {
            measurement.sample = before;
        }
    }

    /// Any probe through the tunnel was answered, after those in `lost` were not.
    pub(super) fn note_answer(&mut self, lost: Option<Streak>, now: Moment) {
        if lost.is_some() {
            self.suspect(now);
        }
        if let Some(measurement) = &mut self.measurement {
            measurement.at_last_answer = None;
            if let Some(lost) = lost {
                measurement.lull = Lull::from(lost.span.last);
            }
            measurement.lull.answers = measurement.lull.answers.saturating_add(1);
        }
    }

    /// Something was lost, on a path that works.
    fn suspect(&mut self, now: Moment) {
        self.recent |= 1;
        if self.resting_until < Some(now) || self.recent.count_ones() >= 3 {
            self.measurement.get_or_insert_with(|| {
                Box::new(Measurement {
                    sample: Sample::default(),
                    at_last_answer: None,
                    lull: Lull::from(now),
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
            let was_dead = measurement.sample.add_to_flow(flow, is_lost);
            measurement.lull.on_dead_flows += u32::from(was_dead && !is_lost);
        }
        self.count(is_lost, waited);
    }

    /// Where pings are ignored, neighbor probes are the sample. A large one that is lost may have
    /// been too large. One that is answered must count, since small ones follow only on losses.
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

    /// A TCP probe of a kind that the peer answers was lost.
    pub(super) fn note_lost_syn(&mut self, waited: Span) {
        if let Some(measurement) = &mut self.measurement {
            measurement.note_control(true, waited);
        }
    }

    fn count(&mut self, is_lost: bool, waited: Span) {
        let Some(Measurement { sample, .. }) = self.measurement.as_deref_mut() else {
            return;
        };
        sample.add(is_lost, waited);
        if sample.has_ended() {
            self.measurement = None;
        } else if sample.is_harmless() {
            (self.measurement, self.resting_until) = (None, Some(waited.last + REST));
        }
    }

    pub(super) fn age(&mut self, now: Moment) {
        (self.measurement)
            .take_if(|it| !it.sample.is_harmful && it.lull.has_lasted(FORGOTTEN_AFTER, now));
    }
}

impl Measurement {
    /// To be called before the probe is added to the sample.
    fn note(&mut self, is_lost: bool, waited: Span) {
        if is_lost {
            (self.at_last_answer).get_or_insert_with(|| self.sample.clone());
            self.lull = Lull::from(waited.last);
        }
    }

    fn note_control(&mut self, is_lost: bool, waited: Span) {
        self.note(is_lost, waited);
        self.sample.controls_lost = self.sample.controls_lost.saturating_add(is_lost.into());
    }
}
