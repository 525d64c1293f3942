//! Time, on the clock that kernel programs use. The wall clock may jump, so it only labels output.

use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The longest duration that a setting may have, so that sums and multiples cannot overflow.
pub const LONGEST_SETTING: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A reading of `CLOCK_MONOTONIC`, as `bpf_ktime_get_ns` gives it: the time since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
// Stores the nanoseconds plus one, so that `Option<Moment>` takes 8 bytes. A peer has dozens.
pub struct Moment(NonZeroU64);

impl Moment {
    pub const BOOT: Self = Self::from_nanos(0);

    pub fn now() -> Self {
        let time = clock_gettime(ClockId::Monotonic);
        Self::BOOT + Duration::try_from(time).unwrap_or_default()
    }

    pub const fn from_nanos(since_boot: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(since_boot))
    }

    pub const fn as_nanos(self) -> u64 {
        self.0.get() - 1
    }

    /// The time since `earlier`, or zero if `earlier` is in fact later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.get().saturating_sub(earlier.0.get()))
    }

    /// The wall-clock time of this moment, by the wall clock's current setting.
    pub fn wall_time(self) -> Timestamp {
        let now = Timestamp::now();
        now.saturating_sub(Self::now().since(self)).unwrap_or(now)
    }
}

impl From<u64> for Moment {
    fn from(nanos: u64) -> Self {
        Self::from_nanos(nanos)
    }
}

impl From<Moment> for u64 {
    fn from(moment: Moment) -> Self {
        moment.as_nanos()
    }
}

/// A moment, and what the wall clock read then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub moment: Moment,
    pub time: Timestamp,
}

impl Stamp {
    pub fn of(moment: Moment) -> Self {
        let time = moment.wall_time();
        Self { moment, time }
    }

    /// The wall-clock time of an `earlier` moment, counted back from this stamp.
    pub fn time_at(self, earlier: Moment) -> Timestamp {
        let ago = self.moment.since(earlier);
        self.time.saturating_sub(ago).unwrap_or(self.time)
    }
}

/// This thread's CPU time. Unlike elapsed time, it does not grow while a busy node runs others.
pub fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_nanos(self.as_nanos().saturating_sub(nanos(duration)))
    }
}

/// When something was first and last seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: Moment,
    pub last: Moment,
}

impl Span {
    /// The time that both spans cover. If they do not overlap, the moment when the later span
    /// begins.
    pub fn overlap(self, other: Self) -> Self {
        let first = self.first.max(other.first);
        Self {
            first,
            last: self.last.min(other.last).max(first),
        }
    }

    pub const fn at(moment: Moment) -> Self {
        Self {
            first: moment,
            last: moment,
        }
    }

    pub const fn length(self) -> Duration {
        self.last.since(self.first)
    }

    /// The shortest span that covers both.
    #[must_use]
    pub fn join(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }
}
