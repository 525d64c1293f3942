//! A path is calm if its evidence holds nothing to look into. Nearly all paths of a large cluster
//! are calm, and each second's work skips them without reading their evidence.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::{Overlay, Path};
use crate::base::clock::Moment;
use crate::checks::routing::delivery::Evidence;

/// The two times that are still needed from a calm path's evidence.
#[derive(Clone, Copy, Debug)]
pub struct Calm {
    pub round_trip: Option<Moment>,
    pub visited: Option<Moment>,
}

/// A path's evidence, and whether the path is calm. Any write to the evidence ends the calm.
#[derive(Clone, Debug)]
pub struct PathState {
    evidence: Box<Evidence>,
    calm: Option<Calm>,
}

impl From<Evidence> for PathState {
    fn from(evidence: Evidence) -> Self {
        Self {
            evidence: Box::new(evidence),
            calm: None,
        }
    }
}

impl PathState {
    /// Makes the next second's work look at the path again. Returns the calm that it had.
    pub fn end_calm(&mut self) -> Option<Calm> {
        self.calm.take()
    }

    #[cfg(test)]
    pub fn restore_calm(&mut self, calm: Option<Calm>) {
        self.calm = calm;
    }
}

impl Deref for PathState {
    type Target = Evidence;

    fn deref(&self) -> &Evidence {
        &self.evidence
    }
}

impl DerefMut for PathState {
    fn deref_mut(&mut self) -> &mut Evidence {
        self.calm = None;
        &mut self.evidence
    }
}

impl Path {
    pub fn calm(&self) -> Option<Calm> {
        self.evidence.calm
    }

    fn has_nothing_to_check(&self, now: Moment) -> bool {
        let evidence = &*self.evidence;
        let (tcp, range, traffic) = (&evidence.tcp, &evidence.range, &evidence.traffic);
        let streaks = [
            evidence.tunnel.probes.lost,
            evidence.full_size.probes.lost,
            evidence.full_size.too_large,
            evidence.host.probes.lost,
            tcp.probes.lost.filter(|_| !tcp.ignores_probes()),
            tcp.syns,
            tcp.stalls,
            range.probes.lost,
            range.bounces.lost,
            range.inbound_attempts,
        ];
        let has_had_its_answer = match evidence.round_trip() {
            Some(_) => !self.entries.reach.is_host() || range.probes.answered.is_some(),
            None => evidence.visits.last.is_none() && !self.is_undecided(now),
        };
        self.is_programmed()
            && self.departed.is_none()
            && self.detour.is_none()
            && streaks.iter().all(Option::is_none)
            && has_had_its_answer
            && evidence.drops.is_empty()
            && evidence.outages.flap(now).is_none()
            && !(evidence.loss.is_measuring() || evidence.awaits_full_size() || self.ignores_ping())
            && traffic.sent <= traffic.heard
            && !traffic.is_busy(now)
    }

    /// True if the path is new or has just come back, and probes have not yet had time to prove it
    /// healthy or to find a cause.
    pub fn is_undecided(&self, now: Moment) -> bool {
        const TIME_TO_DIAGNOSE: Duration = Duration::from_secs(5);
        let evidence = &self.evidence;
        let is_recent = |moment: Moment| now.since(moment) <= TIME_TO_DIAGNOSE;
        let is_new = evidence.changed.is_some_and(is_recent) && evidence.round_trip().is_none();
        // If the peer answers only neighbor probes, small and full-size probes take turns, so an
        // MTU problem takes longer to show.
        let is_suspect =
            |at| evidence.full_size.too_large.is_some() && now.since(at) <= 2 * TIME_TO_DIAGNOSE;
        let is_back = evidence.awaits_full_size()
            && (evidence.tunnel.returned).is_some_and(|at| is_recent(at) || is_suspect(at));
        self.is_programmed() && (is_new || is_back)
    }
}

impl Overlay {
    /// The paths that are not calm.
    pub fn needing_attention(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter(|it| it.calm().is_none())
    }

    /// Ends the streaks that have paused for longer than `gap`, and then marks the calm paths.
    pub fn age_paths(&mut self, gap: Duration, now: Moment) {
        self.end_shared_loss(now);
        let has_mass_outage = self.has_mass_outage();
        for at in 0..self.paths.len() {
            if self.paths[at].calm().is_some() {
                continue;
            }
            let evidence = &mut *self.paths[at].evidence;
            evidence.age(gap, now);
            if has_mass_outage {
                evidence
                    .host
                    .if_written(|it| it.presume_silent_after_one_try());
            }
            let calm = Calm {
                round_trip: evidence.round_trip(),
                visited: evidence.visits.last,
            };
            let path = &self.paths[at];
            let is_calm = path.has_nothing_to_check(now) && self.own_range_in(path).is_none();
            self.paths[at].evidence.calm = is_calm.then_some(calm);
        }
    }
}
