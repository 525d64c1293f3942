//! Detects the end of a loss that hit many paths. There are too few probes to clear each path
//! quickly, so the answers of all paths are pooled.

use std::time::Duration;

use super::Loss;
use super::tally::{MISSING_LOSSES_FOR_HINT, MISSING_LOSSES_FOR_PROOF};
use crate::base::clock::Moment;

/// Every lossy path is probed at least once in this time.
const LOSS_FREE_TIME: Duration = Duration::from_secs(12);

impl Loss {
    /// If the path has lately answered without a loss: how many of those probes the measured loss
    /// would have taken.
    fn expected_losses_lately(&self, now: Moment) -> Option<f64> {
        let measurement = (self.measurement.as_ref())
            .filter(|it| it.tally.is_harmful && it.loss_free.has_lasted(LOSS_FREE_TIME, now))?;
        Some(measurement.tally.expected_losses_in(measurement.loss_free)).filter(|it| *it > 0.0)
    }

    /// Closing a path's finding also takes some answers on that very path, which may have a second
    /// fault.
    pub fn may_have_ended(&self, now: Moment) -> bool {
        self.measurement.as_ref().is_some_and(|it| {
            let is_enough = !it.tally.is_harmful
                || it.tally.expected_losses_in(it.loss_free) >= MISSING_LOSSES_FOR_HINT;
            it.loss_free.has_lasted(LOSS_FREE_TIME, now) && is_enough
        })
    }

    pub fn forget_measurement(&mut self) {
        self.measurement = None;
    }
}

/// While a loss continues, some paths go without a lost probe by chance, but not three in four.
pub fn has_shared_loss_ended<'a, I: Iterator<Item = &'a Loss>>(
    losses: impl Fn() -> I,
    now: Moment,
) -> bool {
    let lossy = losses().filter(|it| it.verdict().is_some()).count();
    let expected_losses = Vec::from_iter(losses().filter_map(|it| it.expected_losses_lately(now)));
    4 * expected_losses.len() >= 3 * lossy
        && expected_losses.iter().sum::<f64>() >= MISSING_LOSSES_FOR_PROOF
}
