//! The last total outage of a path that works again.

use std::time::Duration;

use crate::base::clock::Moment;
use crate::checks::routing::delivery::Streak;

/// Three rounds of probes without any answer.
const SHORTEST: Duration = Duration::from_millis(2500);
/// A link flaps if the next outage begins within this time.
const FLAPPING: Duration = Duration::from_secs(10);
/// The rules see an outage for this long after it ends.
const REPORTED_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Outage {
    pub probes: Streak,
    /// Whether probes sent directly to the peer's host were lost too.
    pub host_was_silent: bool,
    follows_another: bool,
    ended: Moment,
}

#[derive(Clone, Debug, Default)]
pub struct Outages(Option<Box<Outage>>);

impl Outages {
    /// Notes an answer that ends the losses in `probes`. Returns whether the losses were an outage.
    pub(super) fn note_answer(
        &mut self,
        probes: Option<Streak>,
        host: Option<Streak>,
        now: Moment,
    ) -> bool {
        let Some(probes) = probes.filter(|it| it.count >= 3 && it.span.length() >= SHORTEST) else {
            return false;
        };
        let is_close = |it: &Outage| probes.span.first.since(it.probes.span.last) < FLAPPING;
        self.0 = Some(Box::new(Outage {
            probes,
            host_was_silent: host.is_some_and(|it| it.span.last > probes.span.first),
            follows_another: self.0.as_deref().is_some_and(is_close),
            ended: now,
        }));
        true
    }

    /// The outage that has just ended, if it came soon after an earlier outage.
    pub fn flap(&self, now: Moment) -> Option<Outage> {
        (self.0.as_deref().copied())
            .filter(|it| it.follows_another && now.since(it.ended) <= REPORTED_FOR)
    }
}
