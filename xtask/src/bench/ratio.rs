//! Ratios of two times that were taken in turns. A machine's speed drifts by more than the effects
//! that we measure, and drift hits both alike.
//!
//! Windows are averaged over time, so a hook that is attached for part of the time counts by its
//! share. The confidence interval comes from the means of whole seconds.

use std::time::{Duration, Instant};

use super::table::Spread;

/// Windows within this are not independent, as the daemon takes one sample of packets in it.
const BLOCK: Duration = Duration::from_secs(1);
const FEWEST_BLOCKS: usize = 5;

/// A geometric mean, with what is known of its error.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    logarithm: f64,
    /// Half the width of the logarithm's 95% confidence interval.
    margin: f64,
}

/// Times each of two things `turns` times, in random order, and divides the medians. A turn that
/// another process interrupts does not move a median.
pub fn window(turns: usize, mut time: impl FnMut(usize) -> f64) -> f64 {
    let mut order = [0, 1].repeat(turns);
    fastrand::shuffle(&mut order);
    let mut times = [Vec::new(), Vec::new()];
    for which in order {
        times[which].push(time(which));
    }
    let [first, second] = times.map(|it| Spread::from_iter(it).median);
    first / second
}

impl Ratio {
    /// Averages `window` over `time`, so that a cost which is paid part of the time counts by its share.
    pub fn over(time: Duration, mut window: impl FnMut() -> f64) -> Self {
        let (end, mut blocks) = (Instant::now() + time, Vec::new());
        while Instant::now() < end || blocks.len() < FEWEST_BLOCKS {
            let (started, mut windows) = (Instant::now(), Vec::new());
            while started.elapsed() < BLOCK {
                windows.push(window().ln());
            }
            blocks.push(mean(&windows));
        }
        Self::of_logarithms(&blocks)
    }

    fn of_logarithms(samples: &[f64]) -> Self {
        let (logarithm, freedom) = (mean(samples), samples.len() as f64 - 1.0);
        let squares: f64 = samples.iter().map(|it| (it - logarithm).powi(2)).sum();
        // Student's t, to within 1% from four degrees of freedom on.
        let t = 1.96 + 2.4 / freedom + 3.3 / freedom.powi(2);
        Self {
            logarithm,
            margin: t * (squares / freedom / samples.len() as f64).sqrt(),
        }
    }

    /// For two costs that are both paid, and were measured apart.
    pub fn times(self, other: Self) -> Self {
        Self {
            logarithm: self.logarithm + other.logarithm,
            margin: self.margin.hypot(other.margin),
        }
    }

    /// Whatever makes one of two twins the faster cancels out in the mean of a ratio and its swap.
    pub fn mean_with(self, other: Self) -> Self {
        let product = self.times(other);
        Self {
            logarithm: product.logarithm / 2.0,
            margin: product.margin / 2.0,
        }
    }

    pub fn added(self) -> f64 {
        self.logarithm.exp_m1()
    }

    /// As `+2.1% ± 0.3`.
    pub fn slowdown(self) -> String {
        let margin = 100.0 * self.logarithm.exp() * self.margin;
        format!("{:+.1}% ± {margin:.1}", 100.0 * self.added())
    }

    /// As `99.5% ± 0.3`.
    pub fn throughput(self) -> String {
        let kept = 100.0 * (-self.logarithm).exp();
        format!("{kept:.1}% ± {:.1}", kept * self.margin)
    }
}

fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_turn_is_not_taken_for_cost() {
        let mut interruptions = vec![50.0];
        let time = |which: usize| [1.02, 1.0][which] + interruptions.pop().unwrap_or(0.0);
        assert_eq!(window(5, time), 1.02);
    }

    #[test]
    fn a_faster_twin_cancels_out_and_the_interval_is_students() {
        let around = |centre: f64| {
            Ratio::of_logarithms(&[-0.02, -0.01, 0.0, 0.01, 0.02].map(|it| centre.ln() + it))
        };
        assert_eq!(around(1.0).slowdown(), "+0.0% ± 2.0");
        let both = around(1.02 * 1.1).mean_with(around(1.02 / 1.1));
        assert_eq!(both.slowdown(), "+2.0% ± 1.4");
    }
}
