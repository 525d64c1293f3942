//! Whether the peer's host answers outside the tunnel.

use crate::clock::Moment;
use crate::observe::routing::Trial;

/// A host is silent after this many probes, which is ping and TCP twice each.
const TRIES: u64 = 4;

#[derive(Clone, Debug, Default)]
pub(crate) struct Host {
    pub probes: Trial,
    /// When it last answered again after a silence.
    pub returned: Option<Moment>,
}

impl Host {
    pub fn is_silent(&self) -> bool {
        self.probes.losses() >= TRIES
    }

    pub(super) fn answered(&mut self, now: Moment) {
        if self.is_silent() {
            self.returned = Some(now);
        }
        self.probes.answer(now);
    }
}
