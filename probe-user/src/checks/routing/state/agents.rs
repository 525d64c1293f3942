//! Which network plugins' agents run.

use super::Observations;
use crate::base::plugins::CALICO_PROTOCOLS;
use crate::checks::routing::topology::{CALICO_AGENTS, Overlay};

impl Observations {
    pub fn runs_calico(&self) -> bool {
        (self.agents.iter().flatten()).any(|it| CALICO_AGENTS.contains(&it.as_str()))
    }

    /// Whether it is worth looking for Calico's agent.
    pub fn may_be_calico(&self) -> bool {
        self.overlays.values().any(Overlay::is_calicos)
            || CALICO_PROTOCOLS
                .into_iter()
                .any(|it| self.tables.routes.has_protocol(it))
    }
}
