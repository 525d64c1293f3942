//! The search for the largest packet that passes.

use std::time::Duration;

use crate::checks::routing::delivery::PROBE_PATIENCE;

/// Sizes are in bytes after the inner MAC header.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    passes: u32,
    fails: u32,
    /// Whether the size on trial was lost once already. One loss may be chance.
    lost_once: bool,
    /// The slowest answer that an earlier search took for a loss.
    slowest: Duration,
}

impl Search {
    /// No small probe is larger.
    const SMALL: u32 = 64;

    pub fn below(mtu: u32) -> Self {
        Self {
            passes: Self::SMALL,
            fails: mtu,
            lost_once: false,
            slowest: Duration::ZERO,
        }
    }

    /// In place of one that gave up on an answer which came after `rtt`.
    pub fn more_patient(mtu: u32, rtt: Duration) -> Self {
        Self {
            slowest: rtt,
            ..Self::below(mtu)
        }
    }

    /// Half the tries are lost, so they do not get the time that other probes do.
    pub fn patience(&self, rtt: Duration) -> Duration {
        (4 * rtt.max(self.slowest) + Duration::from_millis(60)).min(PROBE_PATIENCE)
    }

    /// The size to try next, or the answer.
    pub fn step(&self) -> Result<u32, u32> {
        match self.fails.saturating_sub(self.passes) {
            0 | 1 => Err(self.passes),
            gap => Ok(self.passes + gap / 2),
        }
    }

    pub fn record(&mut self, size: u32, passed: bool) {
        if passed {
            (self.passes, self.lost_once) = (size, false);
        } else if std::mem::replace(&mut self.lost_once, true) {
            (self.fails, self.lost_once) = (size, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_limit_is_found_to_the_byte_though_every_third_probe_is_lost() {
        for limit in 64..1450 {
            let (mut search, mut sent) = (Search::below(1450), 0);
            let found = loop {
                sent += 1;
                match search.step() {
                    Ok(size) => search.record(size, size <= limit && sent % 3 != 0),
                    Err(found) => break found,
                }
            };
            assert_eq!(found, limit);
            assert!(sent <= 23, "{sent} probes for {limit}");
        }
    }
}
