//! Limits the CPU time of readings whose cost grows with the size of the cluster.

use std::time::{Duration, Instant};

use crate::base::clock::cpu_time;

/// Reading takes at most 1/`COST_FACTOR` of a core, once `BURST_ALLOWANCE` is spent.
const COST_FACTOR: u32 = 400;
/// Allows the first few readings without their pause, so that a new fault is named at once.
const BURST_ALLOWANCE: Duration = Duration::from_secs(240);

/// Holds the time at which the CPU used so far is paid off.
pub struct Budget(Instant);

impl Budget {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    /// `None` if too much time has been used lately.
    pub fn spend<T>(&mut self, read: impl FnOnce() -> T) -> Option<T> {
        let (started, used) = (Instant::now(), cpu_time());
        let value = (self.0 <= started + BURST_ALLOWANCE).then(read)?;
        self.0 = self.0.max(started)
            + cpu_time().saturating_sub(used).min(Duration::from_secs(1)) * COST_FACTOR;
        Some(value)
    }
}
