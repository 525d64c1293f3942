//! When to ask the API server. Every pause grows with the cluster, so that the total rate of all
//! daemons does not depend on their number.

use std::time::Duration;

use crate::base::clock::Moment;
use crate::engine::settings::Purpose;

/// All daemons together list twice a second.
const LIST_PAUSE_PER_NODE: Duration = Duration::from_millis(500);
/// When every daemon wants an early list, lists come at most this many times as often.
const EARLY_LIST_FACTOR: u32 = 4;
/// A small cluster is listed this often, or every two holds if that is sooner.
const SMALL_CLUSTER_PERIOD: Duration = Duration::from_secs(30);
/// All daemons together read 100 single Nodes a second, or 1,000 while the allowance lasts.
const LOOKUP_PAUSE_PER_NODE: Duration = Duration::from_millis(10);
const LOOKUP_JITTER_PER_NODE: Duration = Duration::from_millis(1);
/// How many Nodes a daemon may read at the faster rate before it falls back to the slower.
const ALLOWANCE: u32 = 12;
/// The part of the allowance that is reserved for peers that have stopped working.
const RESERVE: u32 = 6;

pub struct Pace {
    /// The size of the cluster, as far as it is known.
    nodes: u32,
    hold: Duration,
    /// The start time, and this daemon's random position, from 0 to 1, among daemons that start
    /// together.
    start: (Moment, f64),
    /// `None` until a daemon's first list.
    next_list: Option<Moment>,
    last_list: Option<Moment>,
    /// Whether `next_list` is already as early as it may be.
    is_hastened: bool,
    failures: u32,
    /// When the allowance of lookups is full again.
    allowance_whole: Moment,
    /// When the lookups that are waiting may go.
    next_lookup: Option<Moment>,
}

impl Pace {
    /// Daemons all start at once, so their first lists are spread out. Other commands list at once.
    pub fn new(hold: Duration, purpose: Purpose, now: Moment) -> Self {
        Self {
            nodes: 0,
            hold,
            start: (now, fastrand::f64()),
            next_list: (purpose != Purpose::Serve).then_some(Moment::BOOT),
            last_list: None,
            is_hastened: true,
            failures: 0,
            allowance_whole: Moment::BOOT,
            next_lookup: None,
        }
    }

    pub fn set_size(&mut self, nodes: usize) {
        self.nodes = nodes.try_into().unwrap_or(u32::MAX);
    }

    fn period(&self) -> Duration {
        let least = (2 * self.hold).clamp(Duration::from_secs(2), SMALL_CLUSTER_PERIOD);
        least.max(LIST_PAUSE_PER_NODE * self.nodes)
    }

    /// The time over which the daemons spread lists that they all want at the same moment.
    fn spread(&self) -> Duration {
        LIST_PAUSE_PER_NODE * self.nodes / EARLY_LIST_FACTOR
    }

    pub fn is_list_due(&self, now: Moment) -> bool {
        let (start, place) = self.start;
        (self.next_list).unwrap_or(start + self.spread().mul_f64(place)) <= now
    }

    pub fn listed(&mut self, now: Moment) {
        let period = self.period();
        self.next_list = Some(now + period * 3 / 4 + up_to(period / 2));
        (self.last_list, self.is_hastened, self.failures) = (Some(now), false, 0);
    }

    pub fn list_failed(&mut self, now: Moment) {
        let first = self.spread().max(Duration::from_secs(2));
        let pause = (first * (1 << self.failures.min(10))).min(self.period());
        self.next_list = Some(now + pause / 2 + up_to(pause));
        (self.is_hastened, self.failures) = (true, self.failures.saturating_add(1));
    }

    pub fn hasten_list(&mut self, now: Moment) {
        if let Some(last) = self.last_list.filter(|_| !self.is_hastened) {
            let early = (last + self.period() / EARLY_LIST_FACTOR).max(now + up_to(self.spread()));
            (self.next_list, self.is_hastened) = (self.next_list.min(Some(early)), true);
        }
    }

    /// How long an answer about one Node stays valid, if the Node had been in doubt for `doubt`
    /// when it was read.
    pub fn answer_lasts(&self, doubt: Duration) -> Duration {
        let least = (self.hold / 2).max(LOOKUP_PAUSE_PER_NODE * self.nodes / 2);
        doubt.max(least).min(self.period())
    }

    /// How many of the waiting lookups may be sent now. Urgent lookups go first.
    pub fn take_lookups(&mut self, urgent: usize, others: usize, now: Moment) -> usize {
        let pause = LOOKUP_PAUSE_PER_NODE * self.nodes.max(10);
        let jitter = LOOKUP_JITTER_PER_NODE * self.nodes;
        let mut taken = 0;
        while taken < urgent + others {
            let limit = ALLOWANCE - if taken < urgent { 0 } else { RESERVE };
            if self.allowance_whole.since(now) + pause > pause * limit {
                break;
            }
            // This is called once a second, which is jitter enough for a small cluster.
            let due = *self
                .next_lookup
                .get_or_insert_with(|| now + up_to(2 * jitter));
            if due > now + Duration::from_millis(500) {
                return taken;
            }
            self.next_lookup = Some(due + up_to(2 * jitter));
            self.allowance_whole = self.allowance_whole.max(now) + pause;
            taken += 1;
        }
        self.next_lookup = None;
        taken
    }
}

fn up_to(longest: Duration) -> Duration {
    longest.mul_f64(fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u32 = 3600;

    fn daemon() -> Pace {
        let start = Moment::BOOT + Duration::from_secs(1000);
        Pace::new(Duration::from_secs(15), Purpose::Serve, start)
    }

    /// The lists and the lookups of 100 daemons that start together, for each second of two hours,
    /// scaled up to `nodes` daemons.
    fn requests(nodes: u32, second: impl Fn(&mut Pace, Moment) -> usize) -> Vec<f64> {
        fastrand::seed(1);
        let mut counts = vec![0.0; 2 * HOUR as usize];
        for _ in 0..100 {
            let mut pace = daemon();
            pace.nodes = nodes;
            for (count, at) in counts.iter_mut().zip(1000..) {
                let now = Moment::BOOT + Duration::from_secs(at);
                *count += second(&mut pace, now) as f64 * f64::from(nodes) / 100.0;
            }
        }
        counts
    }

    fn lists(nodes: u32, is_hasty: bool, outcome: fn(&mut Pace, Moment)) -> Vec<f64> {
        requests(nodes, |pace, now| {
            if is_hasty {
                pace.hasten_list(now);
            }
            let is_due = pace.is_list_due(now);
            is_due.then(|| outcome(pace, now)).into_iter().count()
        })
    }

    fn mean(counts: &[f64]) -> f64 {
        counts.iter().sum::<f64>() / counts.len() as f64
    }

    #[test]
    fn all_daemons_together_list_twice_a_second_and_never_in_a_herd() {
        for nodes in [100, 5000] {
            let at_rest = lists(nodes, false, Pace::listed);
            assert!((1.5..2.6).contains(&mean(&at_rest)), "{}", mean(&at_rest));
            for busy in [
                lists(nodes, true, Pace::listed),
                lists(nodes, true, Pace::list_failed),
            ] {
                assert!(mean(&busy) <= 8.5, "{}", mean(&busy));
                assert!(busy.chunks(300).all(|it| mean(it) < 16.0));
            }
        }
    }

    #[test]
    fn lookups_are_bounded_when_every_peer_is_lost() {
        let lookups = requests(5000, |pace, now| pace.take_lookups(5000, 0, now));
        assert!(lookups.chunks(20).all(|it| mean(it) < 1400.0));
        assert!((90.0..110.0).contains(&mean(&lookups[HOUR as usize..])));
    }

    #[test]
    fn idle_lookups_leave_room_for_a_lost_peer() {
        let mut pace = daemon();
        pace.nodes = 10;
        let now = Moment::BOOT + Duration::from_secs(1000);
        assert_eq!(pace.take_lookups(0, 100, now), 6);
        assert_eq!(pace.take_lookups(2, 100, now), 2);
    }
}
