//! The end of a loss that hit many paths. There are too few probes to prove soon of each that it
//! works again, so their answers are taken together.

use std::time::Duration;

use super::Loss;
use super::sample::{LOOKS_REPAIRED, SPARED};
use crate::base::clock::Moment;

/// Each path that loses packets is probed within this.
const LULL: Duration = Duration::from_secs(12);

impl Loss {
    /// If it has lately answered and lost nothing: how many of those answers its loss would have taken.
    fn spared_lately(&self, now: Moment) -> Option<f64> {
        let measurement = (self.measurement.as_ref())
            .filter(|it| it.sample.is_harmful && it.lull.has_lasted(LULL, now))?;
        Some(measurement.sample.spared_in(measurement.lull)).filter(|it| *it > 0.0)
    }

    /// A finding needs some evidence of its own, since one path may have another fault besides.
    pub fn may_have_ended(&self, now: Moment) -> bool {
        self.measurement.as_ref().is_some_and(|it| {
            let is_enough = !it.sample.is_harmful || it.sample.spared_in(it.lull) >= LOOKS_REPAIRED;
            it.lull.has_lasted(LULL, now) && is_enough
        })
    }

    pub fn forget_measurement(&mut self) {
        self.measurement = None;
    }
}

/// While the loss goes on some paths have a lull by chance, but not three in four at once.
pub fn has_shared_loss_ended<'a, I: Iterator<Item = &'a Loss>>(
    losses: impl Fn() -> I,
    now: Moment,
) -> bool {
    let lossy = losses().filter(|it| it.verdict().is_some()).count();
    let spared = Vec::from_iter(losses().filter_map(|it| it.spared_lately(now)));
    4 * spared.len() >= 3 * lossy && spared.iter().sum::<f64>() >= SPARED
}
