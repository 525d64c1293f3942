//! Looks for a witness whose pod started just before netvitals did. On a new node the two start
//! together, and no other pod may come for hours.

use std::time::Duration;

use crate::base::clock::Moment;
use crate::checks::setup::state::{Input, Setup};
use crate::engine::watch::feed::Feed;
use crate::sys::processes::moment_of;
use crate::sys::witnesses::WitnessScan;

/// An older start says little about the pod that would start now.
const OLDEST_START: Duration = Duration::from_secs(300);
/// Its image may still be on its way.
const SEARCH_TIME: Duration = Duration::from_secs(60);

pub struct WitnessSearch {
    scan: Option<WitnessScan>,
    began: Moment,
}

impl WitnessSearch {
    pub fn new() -> Self {
        Self {
            scan: Some(WitnessScan::new()),
            began: Moment::now(),
        }
    }

    pub fn look(&mut self, setup: &mut Feed<Setup>, now: Moment) {
        (self.scan)
            .take_if(|_| setup.pods.last_start.is_some() || now.since(self.began) > SEARCH_TIME);
        let running = self.scan.as_mut().and_then(|it| it.running().ok());
        let Some(started) = running
            .and_then(|it| it.first()?.pod_started())
            .map(moment_of)
        else {
            return;
        };
        self.scan = None;
        if self.began.since(started) <= OLDEST_START {
            setup.apply(now, Input::WitnessStarted(started));
        }
    }
}
