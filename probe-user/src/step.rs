//! The pure step of each check: inputs go in, and verdicts come out.
//!
//! The daemon, `replay`, the simulators and the fuzzers all drive a check through [`Step`], and in
//! no other way. The same inputs at the same times therefore give the same verdicts.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::clock::Moment;
use crate::diagnosis::routing::{Policy, diagnose};
use crate::diagnosis::{self, Assessment, Tracker, Verdict};
use crate::net::Ifindex;
use crate::observe::{etcd, routing, setup};
use crate::peers::Health;
use crate::report::{Cause, Check};

/// What one check knows, and its rules.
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

    /// Lets symptoms that are certain become findings sooner.
    pub(crate) fn with_short_hold(self, short_hold: Option<Duration>) -> Self {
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

#[derive(Default)]
pub struct Routing {
    pub observations: routing::Observations,
    /// From the latest assessment: for each path of each overlay, in the overlay's order.
    pub paths: BTreeMap<Ifindex, Vec<(Health, Option<Cause>)>>,
    /// And for each node of each overlay.
    pub nodes: BTreeMap<Ifindex, Vec<Health>>,
}

impl Model for Routing {
    const CHECK: Check = Check::Routing;
    type Input = routing::Input;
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

impl Model for setup::Setup {
    const CHECK: Check = Check::Setup;
    type Input = setup::Input;
    type Effect = Option<setup::Change>;

    fn new(_: Duration) -> Self {
        Self::default()
    }

    fn apply(&mut self, at: Moment, input: Self::Input) -> Self::Effect {
        self.take(at, input)
    }

    fn assess(&mut self, hold: Duration, now: Moment) -> Assessment {
        self.advance(now);
        diagnosis::setup::assess(self, hold, now)
    }
}

impl Model for etcd::History {
    const CHECK: Check = Check::Etcd;
    type Input = etcd::Input;
    type Effect = ();

    fn new(hold: Duration) -> Self {
        // With a shorter hold, no connection would ever count as young.
        Self::new(hold.max(Duration::from_secs(1)))
    }

    fn apply(&mut self, at: Moment, input: Self::Input) {
        self.take(at, input);
    }

    fn assess(&mut self, _: Duration, now: Moment) -> Assessment {
        self.expire(now);
        diagnosis::etcd::assess(self, now)
    }
}

#[cfg(test)]
impl<M> Step<M> {
    pub(crate) fn model_mut(&mut self) -> &mut M {
        &mut self.model
    }
}
