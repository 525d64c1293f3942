//! Decides when to contact the API server. Every node may find a fault in the same second, so the
//! requests are spread out.

use std::time::Duration;

/// How often an unchanged verdict is compared with the Node, which others may have edited.
const REVIEW: Duration = Duration::from_secs(600);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// After each error the pause doubles, up to this. A random time of up to as much again is added.
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// Paces the writes of a `T`. Times count from the daemon's start.
pub struct Pace<T> {
    jitter: Duration,
    backoff: Duration,
    /// What the API server is known to hold, and since when.
    written: Option<(T, Duration)>,
    due: Option<Duration>,
}

impl<T: PartialEq> Pace<T> {
    pub fn new(jitter: Duration) -> Self {
        Self {
            jitter,
            backoff: FIRST_BACKOFF,
            written: None,
            due: None,
        }
    }

    pub fn is_due(&mut self, wanted: &T, now: Duration) -> bool {
        if self
            .written
            .as_ref()
            .is_some_and(|(written, at)| written == wanted && now < *at + REVIEW)
        {
            self.due = None;
            return false;
        }
        now >= *self.due.get_or_insert_with(|| now + up_to(self.jitter))
    }

    pub fn succeeded(&mut self, written: T, now: Duration) {
        *self = Self {
            written: Some((written, now)),
            ..Self::new(self.jitter)
        };
    }

    /// Returns the pause before the next try, which is at least what the server has `asked` for.
    pub fn failed(&mut self, now: Duration, asked: Duration) -> Duration {
        let pause = self.backoff.max(asked) + up_to(self.backoff.max(self.jitter));
        self.backoff = LONGEST_BACKOFF.min(2 * self.backoff);
        // A request that timed out may yet have taken effect.
        (self.written, self.due) = (None, Some(now + pause));
        pause
    }
}

fn up_to(limit: Duration) -> Duration {
    limit.mul_f64(fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    const JITTER: Duration = Duration::from_secs(30);

    /// The seconds at which one node goes to an API server that is `up` or not.
    fn visits(seconds: u64, up: bool, wanted: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut pace = Pace::new(JITTER);
        let mut visit = |second| {
            let now = Duration::from_secs(second);
            let due = pace.is_due(&wanted(second), now);
            if due && up {
                pace.succeeded(wanted(second), now);
            } else if due {
                pace.failed(now, Duration::ZERO);
            }
            due
        };
        (0..seconds).filter(|&second| visit(second)).collect()
    }

    #[test]
    fn five_thousand_nodes_spread_over_the_jitter() {
        fastrand::seed(1);
        let mut arrivals = [0; 31];
        for _ in 0..5000 {
            arrivals[visits(31, true, |_| true)[0] as usize] += 1;
        }
        assert!(arrivals.iter().all(|&count| count < 220), "{arrivals:?}");
    }

    #[test]
    fn a_change_is_written_once_and_then_only_reviewed() {
        let visits = visits(1000, true, |second| second >= 100);
        assert!(
            matches!(visits[..], [0..=30, 100..=130, 700..=760]),
            "{visits:?}"
        );
    }

    #[test]
    fn changes_do_not_hurry_a_server_that_is_down() {
        fastrand::seed(1);
        let visits = visits(3600, false, |second| second % 2 == 0);
        assert!((10..20).contains(&visits.len()), "{visits:?}");
    }

    #[test]
    fn a_server_that_asks_for_a_pause_gets_it() {
        let (mut pace, asked) = (Pace::new(JITTER), Duration::from_secs(120));
        pace.failed(Duration::ZERO, asked);
        assert!(!pace.is_due(&"healthy", asked - Duration::from_secs(1)));
        assert!(pace.is_due(&"healthy", asked + JITTER));
    }

    #[test]
    fn a_failed_write_is_undone_even_if_the_stance_changes_back() {
        let mut pace = Pace::new(Duration::ZERO);
        pace.succeeded("healthy", Duration::ZERO);
        let pause = pace.failed(Duration::ZERO, Duration::ZERO);
        assert!(pace.is_due(&"healthy", pause));
    }
}
