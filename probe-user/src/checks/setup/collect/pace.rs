//! Spaces out work whose cost grows with the number of processes on the host.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::base::clock::Moment;

/// The pause after some work, as a multiple of the CPU time that it took.
const REST: u32 = 100;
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

    /// Does `work` if its time has come, and returns the pace from then on.
    #[must_use]
    pub fn run(self, now: Moment, work: impl FnOnce()) -> Self {
        if now < self.next {
            return self;
        }
        let before = cpu_time();
        work();
        let pause = cpu_time().saturating_sub(before).saturating_mul(REST);
        Self {
            next: now + pause.clamp(self.shortest_pause, LONGEST_PAUSE),
            ..self
        }
    }
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
