//! The search for the largest packet that passes.

use std::time::Duration;

use crate::checks::routing::delivery::PROBE_PATIENCE;

/// Sizes are in bytes after the inner MAC header.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    passes: u32,
    fails: u32,
    /// Whether a probe of the current size was already lost once. One loss may be chance.
    lost_once: bool,
    /// The slowest answer that an earlier search took for a loss.
    slowest: Duration,
}

impl Search {
    /// An upper bound on the size of a small probe.
    const SMALL: u32 = 64;

    pub fn below(mtu: u32) -> Self {
        Self {
            passes: Self::SMALL,
            fails: mtu,
            lost_once: false,
            slowest: Duration::ZERO,
        }
    }

    /// Replaces a search that timed out on an answer which then came after `rtt`.
    pub fn more_patient(mtu: u32, rtt: Duration) -> Self {
        Self {
            slowest: rtt,
            ..Self::below(mtu)
        }
    }

    /// Half of a search's probes are lost, so they get a shorter timeout than other probes.
    pub fn patience(&self, rtt: Duration) -> Duration {
        (4 * rtt.max(self.slowest) + Duration::from_millis(60)).min(PROBE_PATIENCE)
    }

    /// `Ok` with the size to try next, or `Err` with the largest size that passes.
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
