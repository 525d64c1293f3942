//! The token bucket that bounds every probe.

use std::time::Duration;

use crate::clock::Moment;

/// With the burst, no second holds more than 50 packets.
pub const PACKETS_PER_SECOND: u32 = 40;
const BURST: u32 = 10;
const INTERVAL: Duration = Duration::from_millis(1000 / PACKETS_PER_SECOND as u64);

#[derive(Debug)]
pub struct Bucket {
    /// When it will be full again.
    full: Moment,
}

impl Bucket {
    pub fn new() -> Self {
        Self { full: Moment::BOOT }
    }

    /// When it will hold `tokens`, up to the burst.
    pub fn ready(&self, tokens: u32) -> Moment {
        self.full - INTERVAL * BURST.saturating_sub(tokens)
    }

    /// Takes a token even if there is none, which later packets then wait for.
    pub fn take(&mut self, now: Moment) {
        self.full = self.full.max(now) + INTERVAL;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_second_holds_more_than_fifty_packets() {
        let mut bucket = Bucket::new();
        let mut sent = Vec::new();
        for millisecond in (10_000..13_000).chain(20_000..23_000) {
            let now = Moment::BOOT + Duration::from_millis(millisecond);
            while bucket.ready(1) <= now {
                bucket.take(now);
                sent.push(millisecond);
            }
        }
        let in_a_second = |from: &u64| {
            sent.iter()
                .filter(|at| (*from..=from + 1000).contains(at))
                .count()
        };
        assert_eq!(sent.iter().map(in_a_second).max(), Some(50));
    }
}
