//! Spaces out work whose cost grows with the number of processes on the host.

use std::time::Duration;

use crate::base::clock::{Moment, cpu_time};

/// After some work, pause for this many times the CPU time that the work took.
const PAUSE_PER_CPU_TIME: u32 = 100;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Pace {
    shortest_pause: Duration,
    next: Moment,
}

impl Pace {
    pub const fn new(shortest_pause: Duration) -> Self {
        Self {
            shortest_pause,
            next: Moment::BOOT,
        }
    }

    /// Runs `work` if it is due, and returns the updated pace.
    #[must_use]
    pub fn run(self, now: Moment, work: impl FnOnce()) -> Self {
        if now < self.next {
            return self;
        }
        let before = cpu_time();
        work();
        let pause = cpu_time()
            .saturating_sub(before)
            .saturating_mul(PAUSE_PER_CPU_TIME);
        Self {
            next: now + pause.clamp(self.shortest_pause, LONGEST_PAUSE),
            ..self
        }
    }
}
