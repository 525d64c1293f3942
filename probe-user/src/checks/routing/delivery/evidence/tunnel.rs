//! Whether anything at all crosses a path.

use std::time::Duration;

use crate::base::clock::Moment;
use crate::checks::routing::delivery::ProbeHistory;

#[derive(Clone, Debug, Default)]
pub struct Tunnel {
    /// Every probe through the tunnel, taken together.
    pub probes: ProbeHistory,
    /// `neighbor` and `echo` count small probes only.
    pub neighbor: ProbeHistory,
    pub echo: ProbeHistory,
    pub rtt: Option<Duration>,
    /// When the peer last answered after a total outage.
    pub returned: Option<Moment>,
    /// True while probes go to the address of the peer's bridge instead of its tunnel address.
    pub probes_bridge: bool,
    /// When the peer last answered on the address, bridge or tunnel, that probes do not go to.
    pub other_answered: Option<Moment>,
}

impl Tunnel {
    /// Returns whether this answer ends a total outage.
    pub(super) fn answered(&mut self, rtt: Duration, now: Moment) -> bool {
        let takes_only_ping = self.neighbor.answered.is_none() && self.neighbor.lost.is_none();
        let was_silent = self.echo.losses() >= 2 && self.probes.losses() >= 4;
        let has_returned = was_silent && self.neighbor.losses() >= 2;
        if has_returned {
            (self.returned, self.echo.lost) = (Some(now), None);
        }
        self.probes.answer(now);
        self.rtt = Some(rtt);
        has_returned || (was_silent && takes_only_ping)
    }

    /// Switches probes to the peer's other address, if only that address has answered since a lost
    /// probe was `sent`. Returns whether the address was switched.
    pub(super) fn switch_to_other_address(&mut self, sent: Moment) -> bool {
        let since = sent - ProbeHistory::TOGETHER;
        let is_alone = !self.probes.answered_since(since);
        let Some(at) = self
            .other_answered
            .take()
            .filter(|at| *at >= since && is_alone)
        else {
            return false;
        };
        self.probes_bridge = !self.probes_bridge;
        self.probes.answer(at);
        self.neighbor.answer(at);
        self.echo.lost = None;
        true
    }
}
