//! Whether a path can be probed, and whether it has been probed enough.

use std::time::Duration;

use super::{Path, Routing};
use crate::base::clock::Moment;
use crate::base::tables::Underlay;

impl Path {
    pub fn can_be_probed(&self) -> bool {
        let has_a_method = self.takes_neighbor_probes
            || self.departed.is_some()
            || self.entries.takes_ip_probes
            || self.has_detour_to_probe()
            || (self.entries.reach.learns_gateway() && self.detour.is_none());
        (self.is_programmed() || self.lacks_only_its_route() || self.departed.is_some())
            && self.entries.underlay != Some(Underlay::Local)
            && has_a_method
    }

    /// A neighbor probe needs no route, and shows whether such a peer is still there.
    pub fn lacks_only_its_route(&self) -> bool {
        let entries = &self.entries;
        entries.routing == Routing::Missing
            && entries.mac.and(entries.host).is_some()
            && self.takes_neighbor_probes
    }

    pub fn has_detour_to_probe(&self) -> bool {
        self.detour.as_ref().is_some_and(|it| it.takes_probes)
    }

    /// True if the path is new or has just come back, and probes have not yet had time to prove it
    /// healthy or to find a cause.
    pub fn is_undecided(&self, now: Moment) -> bool {
        const TIME_TO_DIAGNOSE: Duration = Duration::from_secs(5);
        let evidence = &self.evidence;
        let is_new =
            evidence.changed >= Some(now - TIME_TO_DIAGNOSE) && evidence.round_trip().is_none();
        // Small and full-size neighbor probes take turns, so an MTU problem takes longer to show.
        let time = TIME_TO_DIAGNOSE * (1 + u32::from(evidence.too_large.lost().is_some()));
        let is_back = evidence.awaits_full_size() && evidence.returned >= Some(now - time);
        // Without neighbor probes only ping can try a full size, and a firewall may stop ping alone.
        self.is_programmed() && (is_new || (is_back && evidence.neighbor.answered.is_some()))
    }

    /// True if the peer has never answered, and has had too few visits to show a fault.
    pub fn is_untried(&self) -> bool {
        const VISITS_FOR_A_CAUSE: u32 = 4;
        self.can_be_probed()
            && self.departed.is_none()
            && self.evidence.round_trip().is_none()
            && self.evidence.visits.count < VISITS_FOR_A_CAUSE
    }
}
