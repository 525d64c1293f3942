//! Joins the state of the `etcd` check to its rules.

use std::time::Duration;

use super::state;
use crate::base::clock::Moment;
use crate::contract::report::Check;
use crate::engine::assessment::Assessment;
use crate::engine::step::Model;

impl Model for state::Etcd {
    const CHECK: Check = Check::Etcd;
    type Input = state::Input;
    type Effect = ();

    fn new(hold: Duration) -> Self {
        // The hold is also the age limit for hang-ups. Below a second, no hang-up would be seen.
        Self::new(hold.max(Duration::from_secs(1)))
    }

    fn apply(&mut self, at: Moment, input: Self::Input) {
        self.take(at, input);
    }

    fn assess(&mut self, _: Duration, now: Moment) -> Assessment {
        self.expire(now);
        super::rules::assess(self, now)
    }
}
