//! Paired, interleaved rounds: a machine's speed drifts by more than the effects that we measure.

use super::table::{self, Spread};

/// The time that one operation took under an observer, and just before and after without it.
#[derive(Clone, Copy)]
struct Pair {
    with: f64,
    without: f64,
}

/// All rounds of one workload under one observer.
#[derive(Clone, Default)]
pub struct Pairs(Vec<Pair>);

/// Times `N` workloads under each observer, which `start` starts and a drop stops.
/// Returns what each workload took, for each observer.
pub fn compare<O: Copy, Guard, const N: usize>(
    rounds: u16,
    observers: &[O],
    mut start: impl FnMut(O) -> Guard,
    mut measure: impl FnMut() -> [f64; N],
) -> Vec<[Pairs; N]> {
    let mut results = vec![[(); N].map(|()| Pairs::default()); observers.len()];
    let (mut order, mut rng) = (
        Vec::from_iter(0..observers.len()),
        fastrand::Rng::with_seed(1),
    );
    // Fills the caches, and resolves the neighbors.
    measure();
    let mut before = measure();
    for _ in 0..rounds {
        rng.shuffle(&mut order);
        for &observer in &order {
            let running = start(observers[observer]);
            let with = measure();
            drop(running);
            let after = measure();
            for (workload, pairs) in results[observer].iter_mut().enumerate() {
                pairs.0.push(Pair {
                    with: with[workload],
                    without: f64::midpoint(before[workload], after[workload]),
                });
            }
            before = after;
        }
    }
    results
}

impl Pairs {
    pub fn baseline(&self) -> f64 {
        self.spread(|pair| pair.without).median
    }

    pub fn added(&self) -> f64 {
        self.spread(|pair| pair.with - pair.without).median
    }

    /// As `+2.1% (+1.5 to +2.8), 250 ns`.
    pub fn slowdown(&self) -> String {
        let Spread { low, median, high } =
            self.spread(|pair| (pair.with / pair.without - 1.0) * 100.0);
        format!(
            "{median:+.1}% ({low:+.1} to {high:+.1}), {}",
            table::time(self.added())
        )
    }

    /// As `99.5% (98.9 to 100.2)`.
    pub fn throughput(&self) -> String {
        let Spread { low, median, high } = self.spread(|pair| pair.without / pair.with * 100.0);
        format!("{median:.1}% ({low:.1} to {high:.1})")
    }

    fn spread(&self, figure: impl Fn(&Pair) -> f64) -> Spread {
        self.0.iter().map(figure).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn steady_drift_is_not_taken_for_cost() {
        let (clock, cost) = (Cell::new(100.0), Cell::new(0.0));
        let measure = || [clock.replace(clock.get() + 7.0) + cost.take()];
        let results = compare(5, &[0.0, 2.0], |added| cost.set(added), measure);
        assert_eq!([results[0][0].added(), results[1][0].added()], [0.0, 2.0]);
    }
}
