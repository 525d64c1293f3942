//! Keeps the packet programs cheap on a busy node.
//!
//! While nothing is in doubt they skim: they pass over UDP and open TCP connections, but for one
//! short sample in each second. On a quiet node, looking at everything costs next to nothing.

use std::time::Duration;

use super::RoutingWatch;
use crate::clock::{Moment, Span};
use crate::diagnosis::routing as rules;
use crate::observe::routing::Input;
use crate::settings::Purpose;

/// Packets in a second, through all tunnels together. Fewer take under a thousandth of a core.
const BUSY: u64 = 2000;
const SAMPLE: Duration = Duration::from_millis(80);
/// A sample begins at random, so that it does not keep missing what is sent on a timer.
const LATEST_START_MS: u64 = 900;

impl RoutingWatch {
    /// Decides for the second to come, by the `packets` of the last.
    pub(super) fn plan_skimming(&mut self, packets: u64, now: Moment) {
        let observations = &self.routing.observations;
        let is_on = packets >= BUSY
            && self.context.settings.purpose == Purpose::Serve
            && rules::may_skim(observations, now);
        let overlays = observations.overlays.values();
        let changed = Vec::from_iter(
            overlays
                .filter(|it| !it.transport.is_sampled() && it.is_skimmed != is_on)
                .map(|it| it.index),
        );
        for device in changed {
            self.routing.apply(now, Input::Skimming(device, is_on));
        }
        let first = now + Duration::from_millis(fastrand::u64(..=LATEST_START_MS));
        self.next_sample = is_on.then_some(Span {
            first,
            last: first + SAMPLE,
        });
        self.metrics.skimming.set(is_on.into());
    }

    /// Begins or ends the sample, and returns when to be called again.
    pub(super) fn follow_skimming(&mut self, now: Moment) -> Option<Moment> {
        let programs = self.programs.as_mut()?;
        let is_on = (self.next_sample).is_some_and(|it| !(it.first..it.last).contains(&now));
        if let Err(error) = programs.skim(is_on) {
            self.lost_sight = Some((format!("cannot sample packets: {error:#}"), now));
        }
        let sample = self.next_sample?;
        [sample.first, sample.last].into_iter().find(|at| *at > now)
    }
}
