//! Keeps the packet programs cheap on a busy node.
//!
//! While nothing is in doubt the programs skim: they are attached for one short window in each
//! second. A quiet node never skims, since watching every packet costs it almost nothing.

use std::time::Duration;

use super::RoutingWatch;
use super::programs::Watching;
use crate::base::clock::{Moment, Span};
use crate::checks::routing::delivery::Volume;
use crate::checks::routing::explain as rules;
use crate::checks::routing::state::Input;
use crate::engine::settings::Purpose;

/// Skimming starts at this many packets a second, through all tunnels together. Fewer packets take
/// under a thousandth of a core.
const BUSY: u64 = 2000;
/// Skimming stops below this rate. It is lower than `BUSY`, so that the mode does not flap.
const QUIET: u64 = BUSY / 2;
/// The node must be busy and free of doubt for this long, so that TCX is not attached and detached
/// often.
const STEADY: Duration = Duration::from_secs(2);
/// How long the packet programs are attached in each second.
const WINDOW: Duration = Duration::from_millis(50);
/// From a gigabit a second on, the window is half as long.
const BULK_BYTES: u64 = 125_000_000;
/// The window starts at a random time, so that it does not keep missing packets sent on a timer.
const LATEST_START_MS: u64 = 950;
/// After a SYN retransmission on this machine, the window lasts until the next retransmission is
/// due.
const LONG_WINDOW: Duration = Duration::from_secs(3);
const BETWEEN_LONG_WINDOWS: Duration = Duration::from_secs(9);

#[derive(Default)]
pub struct Skimming {
    possible_since: Option<Moment>,
    /// This second's window. Set only while the programs skim.
    window: Option<Span>,
    long_window: Option<Span>,
}

impl Skimming {
    /// Plans the next second from the last second's traffic. Returns whether the programs skim.
    fn plan(
        &mut self,
        carried: Volume,
        has_retries: bool,
        is_safe: impl FnOnce() -> bool,
        now: Moment,
    ) -> bool {
        let enough = if self.window.is_some() { QUIET } else { BUSY };
        self.possible_since =
            (carried.packets >= enough && is_safe()).then(|| self.possible_since.unwrap_or(now));
        let is_on = self
            .possible_since
            .is_some_and(|it| now.since(it) >= STEADY);
        let from = |first: Moment, length| Span {
            first,
            last: first + length,
        };
        self.long_window
            .take_if(|it| now.since(it.last) >= BETWEEN_LONG_WINDOWS);
        if is_on && has_retries {
            self.long_window.get_or_insert(from(now, LONG_WINDOW));
        }
        let start = now + Duration::from_millis(fastrand::u64(..=LATEST_START_MS));
        let long = self.long_window.filter(|it| now < it.last);
        let length = if carried.bytes < BULK_BYTES {
            WINDOW
        } else {
            WINDOW / 2
        };
        self.window = is_on.then(|| long.unwrap_or(from(start, length)));
        is_on
    }

    fn watching(&self, now: Moment) -> Watching {
        match self.window {
            None => Watching::Steadily,
            Some(it) if (it.first..it.last).contains(&now) => Watching::Briefly,
            Some(_) => Watching::NotNow,
        }
    }
}

impl RoutingWatch {
    /// `carried` is the traffic of all tunnels in the last second.
    pub(super) fn plan_skimming(&mut self, carried: Volume, now: Moment) {
        let observations = &self.routing.observations;
        let retries = (self.programs.as_mut())
            .filter(|_| self.context.settings.purpose == Purpose::Serve)
            .and_then(|it| it.new_retries());
        let is_safe =
            || retries.is_some() && rules::may_skim(observations, &self.routing.memory, now);
        let is_on = self.skimming.plan(carried, retries > Some(0), is_safe, now);
        let overlays = observations.overlays.values();
        let changed = Vec::from_iter(
            overlays
                .filter(|it| !it.transport.is_captured_on_demand() && it.is_skimmed != is_on)
                .map(|it| it.index),
        );
        for device in changed {
            self.routing.apply(now, Input::Skimming(device, is_on));
        }
        self.metrics.skimming.set(is_on.into());
    }

    /// Opens or closes the window, and returns when to be called again.
    pub(super) fn follow_skimming(&mut self, now: Moment) -> Option<Moment> {
        self.programs.as_mut()?.watch(self.skimming.watching(now));
        let window = self.skimming.window?;
        [window.first, window.last].into_iter().find(|at| *at > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many milliseconds of a minute the programs are attached.
    fn attached((packets, bytes): (u64, u64), has_retries: bool, is_safe: bool) -> usize {
        let mut skimming = Skimming::default();
        let is_attached = |ms: &u64| {
            let now = Moment::BOOT + Duration::from_millis(*ms);
            if ms.is_multiple_of(1000) {
                skimming.plan(Volume { packets, bytes }, has_retries, || is_safe, now);
            }
            *ms >= 2000 && skimming.watching(now) != Watching::NotNow
        };
        (0..62_000).filter(is_attached).count()
    }

    #[test]
    fn only_a_busy_node_without_doubts_skims_and_retries_lengthen_some_windows() {
        assert_eq!(attached((BUSY - 1, 0), false, true), 60_000);
        assert_eq!(attached((BUSY, 0), false, false), 60_000);
        assert_eq!(attached((BUSY, 0), false, true), 60 * 50);
        assert_eq!(attached((BUSY, BULK_BYTES), false, true), 60 * 25);
        assert_eq!(attached((BUSY, 0), true, true), 15_000 + 45 * 50);
    }
}
