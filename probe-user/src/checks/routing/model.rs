//! Joins the state of the `routing` check to its rules.

use std::collections::BTreeMap;
use std::time::Duration;

use super::explain::{Policy, diagnose};
use super::state;
use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::contract::peers::Health;
use crate::contract::report::{Cause, Check};
use crate::engine::assessment::Assessment;
use crate::engine::step::Model;

#[derive(Default)]
pub struct Routing {
    pub observations: state::Observations,
    /// The latest verdict on each path of each overlay, in the overlay's order.
    pub paths: BTreeMap<Ifindex, Vec<(Health, Option<Cause>)>>,
    /// The latest verdict on each node of each overlay.
    pub nodes: BTreeMap<Ifindex, Vec<Health>>,
}

impl Model for Routing {
    const CHECK: Check = Check::Routing;
    type Input = state::Input;
    type Effect = ();

    fn new(_: Duration) -> Self {
        Self::default()
    }

    fn apply(&mut self, at: Moment, input: Self::Input) {
        self.observations.take(at, input);
    }

    fn assess(&mut self, hold: Duration, now: Moment) -> Assessment {
        self.observations.age(hold, now);
        let active = self.observations.is_probing;
        let diagnosis = diagnose(&self.observations, Policy { hold, active }, now);
        if diagnosis.has_known_cause {
            self.observations.forget_unexplained_drops();
        }
        let overlays = self.observations.overlays.values_mut();
        for (overlay, verdicts) in overlays.zip(diagnosis.peers.values()) {
            for (path, (_, cause)) in overlay.paths.iter_mut().zip(verdicts) {
                path.set_passed_rules(cause.is_none());
            }
        }
        (self.paths, self.nodes) = (diagnosis.peers, diagnosis.nodes);
        diagnosis.assessment
    }
}
