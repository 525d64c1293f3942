//! Limits the CPU time of readings whose cost grows with the size of the cluster.

use std::time::{Duration, Instant};

use crate::base::clock::cpu_time;

/// Allows the first few readings without their pause, so that a new fault is named at once.
const BURST_ALLOWANCE: Duration = Duration::from_secs(240);

/// Reading takes at most 1/`cost_factor` of a core, once `BURST_ALLOWANCE` is spent.
pub struct Budget {
    cost_factor: u32,
    /// When the CPU used so far is paid off.
    paid: Instant,
}

impl Budget {
    /// For readings that a verdict waits for.
    pub fn new() -> Self {
        Self {
            cost_factor: 400,
            paid: Instant::now(),
        }
    }

    /// For readings while nothing seems wrong.
    pub fn at_rest() -> Self {
        Self {
            cost_factor: 2000,
            ..Self::new()
        }
    }

    /// `None` if too much time has been used lately.
    pub fn spend<T>(&mut self, read: impl FnOnce() -> T) -> Option<T> {
        let (started, used) = (Instant::now(), cpu_time());
        let value = (self.paid <= started + BURST_ALLOWANCE).then(read)?;
        self.paid = self.paid.max(started)
            + cpu_time().saturating_sub(used).min(Duration::from_secs(1)) * self.cost_factor;
        Some(value)
    }
}
