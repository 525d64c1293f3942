//! Joins the state of the `routing` check to its rules.

use std::collections::BTreeMap;
use std::time::Duration;

use super::explain::{Memory, Policy, diagnose, trouble};
use super::state;
use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::contract::peers::Health;
use crate::contract::report::{Cause, Check};
use crate::engine::assessment::{Assessment, Trouble};
use crate::engine::step::Model;

#[derive(Default)]
pub struct Routing {
    pub observations: state::Observations,
    pub memory: Memory,
    /// The latest verdict on each path of each overlay, in the overlay's order.
    pub paths: BTreeMap<Ifindex, Vec<(Health, Option<Cause>)>>,
    /// The latest verdict on each node of each overlay.
    pub nodes: BTreeMap<Ifindex, Vec<Health>>,
    /// The latest verdict on each other witness.
    pub witnesses: Vec<(Health, Option<Cause>)>,
    pub trouble: Trouble,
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
        let diagnosis = diagnose(
            &self.observations,
            &self.memory,
            Policy { hold, active },
            now,
        );
        self.memory.remember(&self.observations, &diagnosis);
        self.trouble = trouble(&self.observations, &diagnosis);
        (self.paths, self.nodes) = (diagnosis.peers, diagnosis.nodes);
        self.witnesses = diagnosis.witnesses;
        diagnosis.assessment
    }
}
