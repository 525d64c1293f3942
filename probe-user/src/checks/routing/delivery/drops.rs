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
    /// An ICMP error about our tunnel packets, other than "port unreachable" from the peer.
    Rejected {
        by: IpAddr,
    },
    NoFdbEntry,
    /// A drop for any other reason, with the kernel's name for the reason.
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

    pub(super) fn record(&mut self, kind: DropEvidence, count: u64, now: Moment) {
        let span = Span::at(now);
        if let Some((_, streak)) = self.0.iter_mut().find(|(known, _)| *known == kind) {
            streak.add(span, count);
        } else if self.0.len() < MAX_KINDS {
            self.0.push((kind, Streak { span, count }));
        }
    }

    /// A round trip clears every kind of drop except bad checksums, which hit only some packets.
    pub(super) fn note_round_trip(&mut self) {
        self.0
            .retain(|(kind, _)| *kind == DropEvidence::BadChecksum);
    }

    /// A peer whose packets arrive uses our VNI. Its packets with another VNI belong to a network
    /// that this node is not part of.
    pub(super) fn note_arrival(&mut self) {
        self.0
            .retain(|(kind, _)| !matches!(kind, DropEvidence::ForeignVni(_)));
    }

    /// Ends the streaks that have paused for longer than `gap`. The pause is measured up to the
    /// last probe, `last_try`: when many peers are lost each is probed rarely, and no drop can
    /// happen between probes.
    pub(super) fn age(&mut self, gap: Duration, last_try: Moment, now: Moment) {
        self.0.retain(|(kind, streak)| match kind {
            DropEvidence::BadChecksum => !streak.has_paused(gap, now),
            _ => !streak.has_paused(gap, last_try),
        });
    }
}
