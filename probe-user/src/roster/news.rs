//! What a follower of the roster is told.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Node;
use super::pace::Pace;
use crate::base::clock::Moment;

/// Covers a change that was on its way to the watcher while the watcher wrote.
const TIME_IN_TRANSIT: Duration = Duration::from_secs(2);

/// Each `Timestamp` is the present time on the API server's clock.
#[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
pub enum News {
    /// Every Node, sorted by name.
    Whole(Vec<Node>, Timestamp),
    Changed(Changes, Timestamp),
    /// The source answers, and this is how recent its list is.
    Heard(Freshness),
    Failed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// Those that are new, or have changed in more than their witness.
    pub nodes: Vec<Node>,
    pub removed: Vec<String>,
    /// A Node's name, and the addresses of its witness.
    pub witnesses: Vec<(String, Vec<IpAddr>)>,
}

#[derive(Clone, Copy)]
pub struct Freshness {
    pub(super) written: Moment,
    /// False while changes of Nodes wait for their turn to be published.
    pub(super) is_complete: bool,
    /// The watcher's. `None` if the Nodes are read directly.
    pub(super) pace: Option<Pace>,
}

impl Freshness {
    /// The list has every change of a Node up to this time.
    pub fn complete_until(self) -> Option<Moment> {
        self.is_complete.then(|| self.written - TIME_IN_TRANSIT)
    }

    /// The same, if the source is taken to be alive, so that no news means no change.
    pub fn presumed_complete_until(self, now: Moment) -> Option<Moment> {
        let unpublished = self.pace.map_or(Duration::ZERO, Pace::step);
        let written = self.written.max(now - unpublished);
        Self { written, ..self }.complete_until()
    }

    pub fn is_overdue(self, now: Moment) -> bool {
        (self.pace).is_some_and(|it| now.since(self.written) > it.longest_silence())
    }
}
