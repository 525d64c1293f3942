//! How many packets each tunnel device has carried, for the metrics. No verdict uses these totals.

mod counters;

use std::collections::BTreeMap;
use std::io;

use netvitals_common::overlay::MAX_DEVICES;

use crate::base::net::Ifindex;
use crate::base::tables::LinkKind;
use crate::checks::routing::delivery::{Directions, Volume};
use crate::checks::routing::state::Observations;

/// Both counts can miss packets: the programs see them only during a capture, and the device misses
/// packets that a tc filter takes first. So the larger count is used.
#[derive(Default)]
pub struct Totals(BTreeMap<Ifindex, Directions<Count>>);

#[derive(Clone, Copy, Default)]
struct Count {
    /// The last reading of the device's own counter.
    reading: Volume,
    /// `by_device`, `by_programs` and `reported` all count from the device's first reading.
    by_device: Volume,
    by_programs: Volume,
    reported: Volume,
}

impl Totals {
    pub fn forget(&mut self, device: Ifindex) {
        self.0.remove(&device);
    }

    pub fn add_from_programs(&mut self, device: Ifindex, sent: Volume, received: Volume) {
        if let Some(counts) = self.0.get_mut(&device) {
            counts.outbound.by_programs += sent;
            counts.inbound.by_programs += received;
        }
    }

    /// Reads the devices' counters.
    pub fn read(&mut self, observations: &Observations) -> io::Result<()> {
        let links = &observations.tables.links;
        self.0.retain(|index, _| links.contains_key(index));
        let tunnels = links.iter().filter(|(index, link)| match link.kind {
            LinkKind::Vxlan(_) => true,
            LinkKind::Geneve { .. } | LinkKind::Ipip { .. } | LinkKind::WireGuard => {
                observations.overlay_on(**index).is_some()
            }
            _ => false,
        });
        for (&index, _) in tunnels.take(MAX_DEVICES as usize) {
            let Some(now) = counters::counters_of(index)? else {
                continue;
            };
            let counts = self.0.entry(index).or_insert(Directions {
                inbound: Count::from(now.inbound),
                outbound: Count::from(now.outbound),
            });
            counts.inbound.note(now.inbound);
            counts.outbound.note(now.outbound);
        }
        Ok(())
    }

    /// What each device has carried since the last call.
    pub fn take_growth(&mut self) -> impl Iterator<Item = (Ifindex, Directions<Volume>)> {
        self.0.iter_mut().map(|(&device, counts)| {
            let (inbound, outbound) = (counts.inbound.take_growth(), counts.outbound.take_growth());
            (device, Directions { inbound, outbound })
        })
    }
}

impl From<Volume> for Count {
    fn from(reading: Volume) -> Self {
        Self {
            reading,
            ..Self::default()
        }
    }
}

impl Count {
    fn note(&mut self, reading: Volume) {
        self.by_device += reading.since(std::mem::replace(&mut self.reading, reading));
    }

    fn take_growth(&mut self) -> Volume {
        let total = Volume {
            packets: self.by_device.packets.max(self.by_programs.packets),
            bytes: self.by_device.bytes.max(self.by_programs.bytes),
        };
        total.since(std::mem::replace(&mut self.reported, total))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_that_both_have_counted_counts_once_whichever_is_read_first() {
        let packets = |packets| Volume {
            packets,
            bytes: 100 * packets,
        };
        let mut count = Count::from(packets(70));
        count.by_programs += packets(5);
        assert_eq!(count.take_growth(), packets(5));
        count.note(packets(75));
        assert_eq!(count.take_growth(), packets(0));
        count.note(packets(1075));
        count.by_programs += packets(100);
        assert_eq!(count.take_growth(), packets(1000));
    }
}
