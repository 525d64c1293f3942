//! Whether TCP crosses a path: our SYN probes, and the pods' own connections.

use std::time::Duration;

use super::CONTROL_AGE;
use crate::base::clock::{Moment, Span};
use crate::checks::routing::delivery::{Activity, ProbeHistory, Streak};

/// One ignored probe proves nothing, since it may have left just before a repair.
const IGNORED_FOR_PROOF: u8 = 2;
/// TCP backs off to two minutes between two retransmissions.
const LONGEST_RETRANSMISSION_PAUSE: Duration = Duration::from_secs(130);

#[derive(Clone, Debug, Default)]
pub struct Tcp {
    pub probes: ProbeHistory,
    /// The latest round trip of a real connection.
    pub round_trip: Option<Moment>,
    /// Real SYNs sent since the latest SYN-ACK.
    pub syns: Option<Streak>,
    /// Retransmissions of open connections since TCP was last seen to cross.
    pub stalls: Option<Streak>,
    /// How many probes in a row were lost while real TCP worked.
    ignored: u8,
}

impl Tcp {
    /// True if the peer drops our SYN probes and takes the pods' connections, as a host firewall does.
    pub fn ignores_probes(&self) -> bool {
        self.ignored >= IGNORED_FOR_PROOF
    }

    /// True if real TCP has just made a round trip, and nothing waits for an answer.
    pub fn works(&self, now: Moment) -> bool {
        self.syns.or(self.stalls).is_none() && self.round_trip > Some(now - CONTROL_AGE)
    }

    pub(super) fn answered(&mut self, now: Moment) {
        self.probes.answer(now);
        (self.ignored, self.stalls) = (0, None);
    }

    /// `others_pass` rules out the start of an outage, when real TCP has also just worked.
    pub(super) fn lost(&mut self, waited: Span, others_pass: bool) {
        self.probes.lose(waited);
        if !self.ignores_probes() {
            let is_ignored = others_pass && self.works(waited.first);
            self.ignored = if is_ignored { self.ignored + 1 } else { 0 };
        }
    }

    pub(super) fn saw(&mut self, activity: &Activity, now: Moment) {
        if activity.syn_acks_received > 0 {
            self.syns = None;
        } else if activity.syns_sent > 0 {
            Streak::extend(&mut self.syns, Span::at(now), activity.syns_sent);
        }
        if activity.resets_received > 0 {
            self.answered(now);
        }
        if activity.proves_tcp() {
            (self.round_trip, self.stalls) = (Some(now), None);
        }
    }

    pub(super) fn age(&mut self, gap: Duration, now: Moment) {
        // In a connection's first minute, TCP retransmits its SYN at least every 16 s.
        let gap = gap.max(Duration::from_secs(20));
        self.syns.take_if(|syns| syns.has_paused(gap, now));
        self.stalls
            .take_if(|it| it.has_paused(LONGEST_RETRANSMISSION_PAUSE, now));
    }
}
