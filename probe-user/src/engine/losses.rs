//! The count of what was dropped for lack of room.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tracing::warn;

/// Counts what did not fit in a map, a queue or a table: `netvitals_events_lost_total`.
#[derive(Clone, Debug, Default)]
pub struct Losses {
    pub by_source: Family<[(&'static str, &'static str); 1], Counter>,
    total: Counter,
}

impl Losses {
    /// Adding 0 makes the source's series appear. A source's first loss is logged, and
    /// again each time its count has grown tenfold.
    pub fn add(&self, source: &'static str, count: u64) {
        let before = self
            .by_source
            .get_or_create(&[("source", source)])
            .inc_by(count);
        self.total.inc_by(count);
        let after = before.saturating_add(count);
        if after.checked_ilog10() != before.checked_ilog10() {
            warn!("{source} is past its limit: {after} lost so far");
        }
    }

    pub fn total(&self) -> u64 {
        self.total.get()
    }
}
