//! Runs the search for a path's MTU, one probe at a time.

use std::time::Duration;

use super::{Prober, Sent};
use crate::base::clock::Moment;
use crate::checks::routing::collect::probes::mtu::Search;
use crate::checks::routing::delivery::{Method, PROBE_PATIENCE, Probe, Size};
use crate::checks::routing::state::{Input, Observations, PeerId};

const SEARCH_AGAIN: Duration = Duration::from_secs(10);

impl Prober {
    pub(super) fn consider_search(&mut self, id: PeerId, observations: &Observations, now: Moment) {
        let Some((_, path)) = observations.peer(id).filter(|_| self.search.is_none()) else {
            return;
        };
        let is_stale = path
            .evidence
            .largest
            .is_none_or(|(_, found)| now.since(found) > SEARCH_AGAIN);
        if path.evidence.too_large.silence().is_some() && path.silence().is_none() && is_stale {
            let method = if path.evidence.echo.answers() {
                Method::Echo
            } else {
                Method::Neighbor
            };
            self.search = Some((id, method, Search::below(path.mtu)));
            self.continue_search(observations, now);
        }
    }

    pub(super) fn continue_search(&mut self, observations: &Observations, now: Moment) {
        let Some((id, method, search)) = self.search else {
            return;
        };
        let is_narrow = observations
            .peer(id)
            .is_some_and(|(_, path)| path.evidence.too_large.lost().is_some());
        match (search.step(), is_narrow) {
            (Ok(size), true) => {
                return self
                    .queue
                    .push_back((id, Probe::of(method, Size::Trying(size))));
            }
            (Err(largest), true) => self.inputs.push((now, Input::LargestPacket(id, largest))),
            (_, false) => {}
        }
        self.search = None;
    }

    /// Restarts a search that took the `late` probe for too large, and so would report too small an
    /// MTU.
    pub(super) fn search_again(&mut self, late: &Sent, observations: &Observations, now: Moment) {
        let rtt = now.since(late.at);
        let is_free = self.search.is_none_or(|(id, ..)| id == late.path);
        let peer = observations.peer(late.path);
        let Some((_, path)) = peer.filter(|_| is_free && rtt < PROBE_PATIENCE) else {
            return;
        };
        let search = Search::more_patient(path.mtu, rtt);
        self.search = Some((late.path, late.probe.method, search));
        self.queue.retain(|(_, probe)| !probe.is_of_a_search());
        self.sent.retain(|sent| !sent.probe.is_of_a_search());
        self.continue_search(observations, now);
    }
}
