//! The pure step of each check: inputs go in, and verdicts come out.
//!
//! The daemon, `replay`, the simulators and the fuzzers all drive a check through [`Step`], and in
//! no other way. The same inputs at the same times therefore give the same verdicts.

use std::time::Duration;

use super::assessment::Assessment;
use super::tracker::{Tracker, Verdict};
use crate::base::clock::Moment;
use crate::contract::report::Check;

/// One check's state, joined to its rules.
pub trait Model {
    const CHECK: Check;
    type Input;
    /// What an input meant, for a collector that must act on it.
    type Effect;

    fn new(hold: Duration) -> Self;
    fn apply(&mut self, at: Moment, input: Self::Input) -> Self::Effect;
    /// Lets time pass, and applies the rules.
    fn assess(&mut self, hold: Duration, now: Moment) -> Assessment;
}

pub struct Step<M> {
    model: M,
    tracker: Tracker,
    hold: Duration,
}

impl<M: Model> Step<M> {
    pub fn new(hold: Duration, boot_grace: Duration) -> Self {
        Self {
            model: M::new(hold),
            tracker: Tracker::new(hold, boot_grace),
            hold,
        }
    }

    /// Lets symptoms that are certain become findings after `short_hold`.
    pub fn with_short_hold(self, short_hold: Option<Duration>) -> Self {
        Self {
            tracker: (self.tracker).with_short_hold(short_hold.unwrap_or(self.hold)),
            ..self
        }
    }

    pub fn model(&self) -> &M {
        &self.model
    }

    pub fn apply(&mut self, at: Moment, input: M::Input) -> M::Effect {
        self.model.apply(at, input)
    }

    /// To be called about once a second.
    pub fn assess(&mut self, now: Moment) -> Verdict<'_> {
        self.tracker.judge(self.model.assess(self.hold, now), now)
    }
}
