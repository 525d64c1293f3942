//! The token bucket that bounds every probe.

use std::collections::VecDeque;
use std::time::Duration;

use crate::base::clock::Moment;
use crate::checks::routing::explain::schedule::PACKETS_PER_SECOND;

/// The most probes in any one second, bursts included.
const MOST_IN_A_SECOND: usize = 50;
const INTERVAL: Duration = Duration::from_millis(1000 / PACKETS_PER_SECOND as u64);

/// How many packets may leave together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    /// A few packets, since many go to one peer, which may rate-limit its answers.
    #[default]
    Even,
    /// A whole second's packets. Waking up costs more than sending does.
    AtOnce,
}

impl Pace {
    fn burst(self) -> u32 {
        match self {
            Self::Even => 10,
            Self::AtOnce => PACKETS_PER_SECOND,
        }
    }

    /// How many tokens are worth waiting for.
    pub fn batch(self) -> usize {
        self.burst() as usize / 2
    }
}

#[derive(Debug)]
pub struct Bucket {
    /// When the bucket will be full again.
    full: Moment,
    /// When the latest tokens were taken, the newest first.
    taken: VecDeque<Moment>,
}

impl Bucket {
    pub fn new() -> Self {
        Self {
            full: Moment::BOOT,
            taken: VecDeque::new(),
        }
    }

    /// When the bucket will hold `tokens`, which may not exceed the burst.
    pub fn ready(&self, tokens: usize, pace: Pace) -> Moment {
        let by_rate = self.full - INTERVAL * pace.burst().saturating_sub(tokens as u32);
        let in_the_way = self.taken.get(MOST_IN_A_SECOND.saturating_sub(tokens));
        in_the_way.map_or(by_rate, |&at| by_rate.max(at + Duration::from_secs(1)))
    }

    /// Takes a token even from an empty bucket. Later packets then wait longer.
    pub fn take(&mut self, now: Moment) {
        self.full = self.full.max(now) + INTERVAL;
        self.taken.push_front(now);
        self.taken.truncate(MOST_IN_A_SECOND);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which a sender with an endless queue sends.
    fn greedy(pace: impl Fn(u64) -> Pace) -> Vec<u64> {
        let mut bucket = Bucket::new();
        let mut sent = Vec::new();
        for millisecond in (10_000..20_000).chain(30_000..40_000) {
            let now = Moment::BOOT + Duration::from_millis(millisecond);
            while bucket.ready(1, pace(millisecond)) <= now {
                bucket.take(now);
                sent.push(millisecond);
            }
        }
        sent
    }

    fn most_within(sent: &[u64], milliseconds: u64) -> Option<usize> {
        let count = |&from: &u64| {
            let span = from..from + milliseconds;
            sent.iter().filter(|at| span.contains(at)).count()
        };
        sent.iter().map(count).max()
    }

    #[test]
    fn no_second_holds_more_than_fifty_packets_at_any_pace() {
        let (even, at_once) = (greedy(|_| Pace::Even), greedy(|_| Pace::AtOnce));
        let changing = greedy(|ms| [Pace::Even, Pace::AtOnce][ms as usize / 700 % 2]);
        assert_eq!(most_within(&even, 1), Some(10));
        assert_eq!(most_within(&even, 1001), Some(50));
        assert_eq!(most_within(&at_once, 1), Some(40));
        for sent in [even, at_once, changing] {
            assert!(most_within(&sent, 1000) <= Some(50));
            assert!(most_within(&sent, 10_000) <= Some(440));
        }
    }
}
