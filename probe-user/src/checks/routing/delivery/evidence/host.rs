//! Whether the peer's host answers outside the tunnel.

use crate::base::clock::Moment;
use crate::checks::routing::delivery::ProbeHistory;

/// A host is silent after this many lost probes: two pings and two TCP SYNs.
const TRIES: u64 = 4;

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub probes: ProbeHistory,
    /// When the host last answered after a silence.
    pub returned: Option<Moment>,
    /// When the host was last presumed silent after only one ping and one SYN.
    presumed_silent: Option<Moment>,
}

impl Host {
    pub fn is_silent(&self) -> bool {
        self.probes.losses() >= TRIES || self.presumed_silent > self.probes.answered
    }

    /// For when so many peers are lost that no probes are left for a second try.
    pub fn presume_silent_after_one_try(&mut self) {
        if let Some(lost) = self.probes.lost.filter(|it| it.count >= TRIES / 2) {
            self.presumed_silent = Some(lost.span.last);
        }
    }

    pub(super) fn answered(&mut self, now: Moment) {
        if self.is_silent() {
            self.returned = Some(now);
        }
        self.probes.answer(now);
    }
}
