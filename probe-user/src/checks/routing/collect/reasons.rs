//! Reads the host's counters to explain drops that came without a reason. Each counter is read at
//! most once a second.

use std::io;

use tracing::debug;

use super::programs::DropSample;
use super::{drop_counters as counters, sysctls};
use crate::base::clock::Moment;
use crate::base::tables::Tables;
use crate::checks::routing::delivery::Dropped;
use crate::checks::routing::state::{Conntrack, Sign};

#[derive(Default)]
pub struct ReasonFinder {
    reverse_path: Counter,
    checksums: Counter,
    neighbors: Counter,
    conntrack: Option<(Moment, bool)>,
}

#[derive(Default)]
struct Counter {
    value: u64,
    read_at: Option<Moment>,
    has_grown: bool,
}

impl ReasonFinder {
    /// Gives `dropped` its likely reason, unless the kernel has given one.
    pub fn complete(
        &mut self,
        dropped: Dropped,
        sample: &DropSample,
        tables: &Tables,
        now: Moment,
    ) -> Dropped {
        let reason = sample.stage.map_or(dropped.reason, |stage| {
            dropped.likely_reason(stage, tables, |sign| self.is_shown(sign, now))
        });
        Dropped { reason, ..dropped }
    }

    fn is_shown(&mut self, sign: Sign, now: Moment) -> bool {
        match sign {
            Sign::ReversePathDrops => (self.reverse_path).grew(counters::reverse_path_drops, now),
            Sign::UdpChecksumErrors => (self.checksums).grew(counters::udp_checksum_errors, now),
            Sign::NeighborTableOverflows => {
                (self.neighbors).grew(counters::neighbor_table_overflows, now)
            }
            Sign::FullConntrackTable => {
                self.conntrack.take_if(|(at, _)| *at != now);
                let read = || (now, sysctls::conntrack().is_some_and(Conntrack::is_full));
                self.conntrack.get_or_insert_with(read).1
            }
        }
    }
}

impl Counter {
    /// The previous reading may be old. This misnames at most one second's drops, too few for a
    /// finding.
    fn grew(&mut self, read: fn() -> io::Result<u64>, now: Moment) -> bool {
        if self.read_at.replace(now) != Some(now) {
            let value = read()
                .inspect_err(|error| debug!("cannot read a counter of drops: {error}"))
                .unwrap_or(self.value);
            (self.has_grown, self.value) = (value > self.value, value);
        }
        self.has_grown
    }
}
