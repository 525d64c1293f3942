//! The packets of one path that were dropped or rejected.

use std::net::IpAddr;
use std::time::Duration;

use crate::base::clock::{Moment, Span};
use crate::base::net::Vni;
use crate::checks::routing::delivery::Streak;

const MAX_KINDS: usize = 8;

/// How packets to or from a peer were lost, as the kernel or an ICMP error says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropEvidence {
    /// Our netfilter or tc dropped tunnel packets.
    Firewall {
        inbound: bool,
    },
    /// Our reverse-path filter dropped tunnel packets.
    ReversePath,
    ForeignVni(Vni),
    BadChecksum,
    PortClosed,
    /// Any other ICMP error about our tunnel packets.
    Rejected {
        by: IpAddr,
    },
    NoFdbEntry,
    /// Any other drop, by the kernel's name for it.
    Dropped(&'static str),
}

#[derive(Clone, Debug, Default)]
pub struct Drops(Vec<(DropEvidence, Streak)>);

impl Drops {
    pub fn iter(&self) -> impl Iterator<Item = (DropEvidence, Streak)> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn record(&mut self, kind: DropEvidence, count: u64, now: Moment) {
        let span = Span::at(now);
        if let Some((_, streak)) = self.0.iter_mut().find(|(known, _)| *known == kind) {
            streak.add(span, count);
        } else if self.0.len() < MAX_KINDS {
            self.0.push((kind, Streak { span, count }));
        }
    }

    /// A round trip clears all but bad checksums, which hit only some of the traffic.
    pub(super) fn note_round_trip(&mut self) {
        self.0
            .retain(|(kind, _)| *kind == DropEvidence::BadChecksum);
    }

    /// A peer whose packets arrive has our VNI. Any other is of a network that we are not in.
    pub(super) fn note_arrival(&mut self) {
        self.0
            .retain(|(kind, _)| !matches!(kind, DropEvidence::ForeignVni(_)));
    }

    /// Among many lost peers each is probed seldom, and only a probe can be dropped again. So the
    /// pause is measured up to `last_try`.
    pub(super) fn age(&mut self, gap: Duration, last_try: Moment, now: Moment) {
        self.0.retain(|(kind, streak)| match kind {
            DropEvidence::BadChecksum => !streak.has_paused(gap, now),
            _ => !streak.has_paused(gap, last_try),
        });
    }
}
