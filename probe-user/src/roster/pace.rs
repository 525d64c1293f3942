//! How often the roster is published. The API server sends each write to every daemon, so the pauses
//! grow with the cluster, and all daemons together get at most 4 MB a second.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::MAX_NODES;

/// The most that one write sends to one daemon, with the object and the event around it.
pub const STEP_BYTES: usize = 8000;
/// `STEP_BYTES` at 4 MB a second.
const STEP_PER_NODE: Duration = Duration::from_millis(2);
const SHORTEST_STEP: Duration = Duration::from_secs(1);
const SHORTEST_HEARTBEAT: Duration = Duration::from_secs(10);
/// All daemons together then make some 80 requests a second.
const SPREAD_PER_NODE: Duration = Duration::from_millis(12);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pace {
    nodes: usize,
}

impl Pace {
    pub fn of(nodes: usize) -> Self {
        Self { nodes }
    }

    fn nodes(self) -> u32 {
        self.nodes.min(MAX_NODES) as u32
    }

    /// The least time between two writes.
    pub fn step(self) -> Duration {
        SHORTEST_STEP.max(STEP_PER_NODE * self.nodes())
    }

    /// The time after which the watcher writes although nothing has changed.
    pub fn heartbeat(self) -> Duration {
        SHORTEST_HEARTBEAT.max(3 * self.step())
    }

    /// After this long without a write, the watcher is taken to be lost.
    pub fn longest_silence(self) -> Duration {
        3 * self.heartbeat()
    }

    /// The time over which daemons spread a request that they all want to make at once.
    pub fn spread(self) -> Duration {
        SPREAD_PER_NODE * self.nodes()
    }
}
