//! How long the witnesses' round trips take, over the whole fleet.

use schemars::JsonSchema;
use serde::Serialize;

use super::Fleet;

/// Each node counts with the median of its own round trips.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RoundTrips {
    /// How many nodes have measured any.
    pub nodes: usize,
    pub median_microseconds: u32,
    pub slowest_node: String,
    pub slowest_microseconds: u32,
}

impl Fleet {
    pub(super) fn round_trips(&self) -> Option<RoundTrips> {
        let members = self.members.iter();
        let times =
            members.filter_map(|it| Some((it.report()?.round_trip_microseconds?, &it.name)));
        let mut times = Vec::from_iter(times);
        times.sort_unstable();
        let &(slowest_microseconds, slowest_node) = times.last()?;
        Some(RoundTrips {
            nodes: times.len(),
            median_microseconds: times[(times.len() - 1) / 2].0,
            slowest_node: slowest_node.clone(),
            slowest_microseconds,
        })
    }
}
