//! Joins the state of the `setup` check to its rules.

use std::time::Duration;

use super::state;
use crate::base::clock::Moment;
use crate::contract::report::Check;
use crate::engine::assessment::Assessment;
use crate::engine::step::Model;

impl Model for state::Setup {
    const CHECK: Check = Check::Setup;
    type Input = state::Input;
    type Effect = Option<state::Change>;

    fn new(_: Duration) -> Self {
        Self::default()
    }

    fn apply(&mut self, at: Moment, input: Self::Input) -> Self::Effect {
        self.take(at, input)
    }

    fn assess(&mut self, hold: Duration, now: Moment) -> Assessment {
        self.advance(now);
        super::rules::assess(self, hold, now)
    }
}
