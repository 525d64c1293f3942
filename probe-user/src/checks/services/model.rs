//! Joins the state of the `services` check to its rules.

use std::time::Duration;

use super::state::{Input, Services};
use crate::base::clock::Moment;
use crate::contract::report::Check;
use crate::engine::assessment::Assessment;
use crate::engine::step::Model;

impl Model for Services {
    const CHECK: Check = Check::Services;
    type Input = Input;
    type Effect = ();

    fn new(_: Duration) -> Self {
        Self::default()
    }

    fn apply(&mut self, at: Moment, input: Input) {
        self.take(at, input);
    }

    fn assess(&mut self, hold: Duration, now: Moment) -> Assessment {
        self.age(now);
        super::rules::assess(self, hold, now)
    }
}
