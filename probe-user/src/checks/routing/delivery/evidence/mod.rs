//! What probes and real traffic have shown about one path. Each file here answers one question, and
//! this file passes each input to the files that need it. It knows nothing of other paths.

mod drops;
mod host;
mod loss;
mod outages;
mod range;
mod size;
mod sparse;
mod tcp;
mod traffic;
mod tunnel;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::drops::DropEvidence;
pub use self::loss::{FLOWS, LossVerdict, has_shared_loss_ended};
use self::sparse::Sparse;
use super::{Activity, Method, PROBE_PATIENCE, Probe, ProbeHistory, Size};
use crate::base::clock::{Moment, Span};

/// The kernel programs may report a round trip this long after it happened.
pub const REPORTING_DELAY: Duration = Duration::from_millis(2500);
/// The `flow` value of a TCP probe that is the control of a loss measurement, in place of a
/// neighbor probe.
pub const AS_CONTROL: u8 = 1;
/// A packet that passed is a valid control for a lost probe only if it is at most this much older.
const CONTROL_AGE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// When the path's entries or device last changed. Older evidence was thrown away.
    pub changed: Option<Moment>,
    pub tunnel: tunnel::Tunnel,
    pub tcp: Sparse<tcp::Tcp>,
    pub full_size: size::FullSize,
    pub host: Sparse<host::Host>,
    pub traffic: traffic::Traffic,
    pub drops: drops::Drops,
    pub loss: loss::Loss,
    pub outages: outages::Outages,
    pub range: Sparse<range::PodRange>,
    /// WireGuard's last handshake with the peer. Read only while the peer is silent.
    pub handshake: Option<Handshake>,
    /// Probes along the route that takes pods' packets around the tunnel, if there is such a route.
    pub detour: Sparse<ProbeHistory>,
    pub visits: Visits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handshake {
    Never,
    At(Moment),
}

impl Handshake {
    /// Whether WireGuard would still use this handshake's session keys.
    pub fn is_valid(self, now: Moment) -> bool {
        matches!(self, Self::At(at) if now.since(at) < Duration::from_secs(180))
    }
}

/// A visit is one round's probes to one peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Visits {
    pub last: Option<Moment>,
    pub count: u32,
}

impl Evidence {
    /// Empty evidence, for a path that has just changed.
    pub fn new_at(now: Moment) -> Self {
        Self {
            changed: Some(now),
            ..Self::default()
        }
    }

    pub fn round_trip(&self) -> Option<Moment> {
        self.tunnel.probes.answered.max(self.traffic.round_trip)
    }

    /// True if real traffic makes round trips while probes go unanswered. If the peer used to
    /// answer probes, one moment of traffic is only a brief repair, and does not count.
    pub fn works_despite_lost_probes(&self) -> bool {
        let (probes, traffic) = (self.tunnel.probes, &self.traffic);
        let Some(lost) = probes.lost.filter(|&lost| traffic.has_resumed_after(lost)) else {
            return false;
        };
        let has_gone_on = traffic.round_trip > traffic.resumed.map(|at| at + REPORTING_DELAY);
        let is_fresh = traffic.round_trip > Some(lost.span.last - REPORTING_DELAY);
        probes.answered.is_none() || has_gone_on || is_fresh
    }

    /// When pods' traffic was last seen to be answered.
    pub fn last_reply(&self) -> Option<Moment> {
        self.tcp.round_trip.max(self.traffic.replied)
    }

    /// True if the path works again after an outage, and no full-size probe has passed since.
    pub fn awaits_full_size(&self) -> bool {
        self.tunnel.returned > self.full_size.probes.answered
    }

    pub fn visit(&mut self, now: Moment) {
        self.visits = Visits {
            last: Some(now),
            count: self.visits.count.wrapping_add(1),
        };
    }

    pub fn answered(&mut self, probe: Probe, rtt: Duration, now: Moment) {
        if probe.method == Method::OtherAddress {
            return self.tunnel.other_answered = Some(now);
        }
        // Probes lost while the whole peer was silent say nothing about its pod addresses.
        if self.tunnel.probes.losses() >= 4 {
            self.range.if_written(range::PodRange::forget_losses);
        }
        match probe.method {
            Method::HostEcho | Method::HostTcp => return self.host.answered(now),
            Method::DetourEcho | Method::DetourTcp => return self.detour.answer(now),
            Method::Scan | Method::RangeScan | Method::Endpoint => {
                self.range.answered(probe.flow, now)
            }
            Method::RangeBounce => self.range.bounces.answer(now),
            _ => {}
        }
        let probes = self.tunnel.probes;
        if (self.outages).note_answer(probes.lost, self.host.probes.lost, now) {
            self.loss.discard_outage();
        }
        let is_explained = self.full_size.too_large.is_some() || probes.answered.is_none();
        (self.loss).note_answer(probes.lost.filter(|_| !is_explained), now);
        // A late answer's probe has already been counted as lost.
        if rtt <= PROBE_PATIENCE {
            self.count_for_loss(probe, false, Span::at(now));
        }
        // Probes lost during a total outage say nothing about packet sizes or protocols.
        if self.tunnel.answered(rtt, now) {
            self.full_size.forget_losses();
            self.tcp.if_written(|tcp| tcp.syns = None);
        }
        match (probe.method, probe.size, self.small_probes(probe.method)) {
            (Method::Tcp, ..) => self.tcp.answered(now),
            // The next full-size probe needs a fresh small probe as its control.
            (_, Size::Full, Some(small)) => small.lost = None,
            (.., Some(small)) => small.answer(now),
            (.., None) => {}
        }
        if probe.size == Size::Full {
            self.full_size.answered(probe.method, now);
        }
        self.drops.note_round_trip();
    }

    fn count_for_loss(&mut self, probe: Probe, is_lost: bool, waited: Span) {
        match (probe.method, probe.size) {
            (Method::Flow, _) => self.loss.note_flow(probe.flow, is_lost, waited),
            (Method::Tcp, _)
                if is_lost && self.tcp.probes.answered.is_some() && probe.flow == AS_CONTROL =>
            {
                self.loss.note_lost_syn(waited)
            }
            (Method::Neighbor, size @ (Size::Small | Size::Full)) => {
                self.loss
                    .note_neighbor_probe(size == Size::Small, is_lost, waited);
            }
            _ => {}
        }
    }

    pub fn lost(&mut self, probe: Probe, waited: Span) {
        if probe == Probe::of(Method::Neighbor, Size::Small)
            && self.tunnel.switch_to_other_address(waited.first)
        {
            return self.full_size.forget_losses();
        }
        self.count_for_loss(probe, true, waited);
        let others_pass =
            (self.tunnel.probes).answered_since(waited.first - ProbeHistory::TOGETHER);
        match (probe.method, probe.size, self.small_probes(probe.method)) {
            (Method::HostEcho | Method::HostTcp, ..) => {
                self.host.probes.lose(waited);
                return;
            }
            (Method::DetourEcho | Method::DetourTcp, ..) => {
                self.detour.lose(waited);
                return;
            }
            (Method::RangeBounce, ..) => {
                self.range.bounces.lose(waited);
                return;
            }
            (Method::RangeScan | Method::Endpoint | Method::Scan, ..) => {
                self.range.lost(probe.flow, waited);
                return;
            }
            (Method::Flow | Method::OtherAddress, ..) | (_, Size::Trying(_), _) => return,
            (Method::Tcp, ..) => self.tcp.lost(waited, others_pass),
            (_, Size::Small, small) => _ = small.map(|small| small.lose(waited)),
            (_, Size::Full, small) => {
                let small = small.copied();
                self.full_size.lost(waited, small);
            }
        }
        self.tunnel.probes.lose(waited);
    }

    /// Most scanned addresses belong to no pod. So a lost scan probe counts against the tunnel only
    /// if an answer `is_due`, or while WireGuard has no session keys.
    pub fn scan_lost(&mut self, position: u8, waited: Span, is_due: bool) {
        let has_no_keys = self.handshake.is_some_and(|it| !it.is_valid(waited.last));
        if self.range.lost(position, waited) && (is_due || has_no_keys) {
            self.tunnel.neighbor.lose(waited);
            self.tunnel.probes.lose(waited);
        }
    }

    /// True if real TCP has just made a round trip, and nothing waits for an answer.
    pub fn tcp_works(&self, now: Moment) -> bool {
        self.tcp.works(now)
    }

    fn small_probes(&mut self, method: Method) -> Option<&mut ProbeHistory> {
        match method {
            Method::Neighbor | Method::Bounce | Method::Scan => Some(&mut self.tunnel.neighbor),
            Method::Echo => Some(&mut self.tunnel.echo),
            _ => None,
        }
    }

    pub fn saw(&mut self, activity: &Activity, now: Moment) {
        if activity.workload > 0 {
            self.traffic.sent = Some(now);
        }
        if activity.received.packets > 0 {
            self.traffic.heard = Some(now);
            self.drops.note_arrival();
            if activity.workload > 0 && self.visits.last < Some(now - CONTROL_AGE) {
                self.traffic.replied = Some(now);
            }
        }
        // This second's counts began before the path changed.
        if self.changed == Some(now) {
            return;
        }
        if activity.has_tcp() {
            self.tcp.saw(activity, now);
        }
        if activity.proves_tcp() || activity.adverts_received > 0 {
            self.traffic.note_round_trip(self.tunnel.probes.lost, now);
            self.drops.note_round_trip();
        }
    }

    /// Ends the streaks that have paused for longer than `gap`.
    pub fn age(&mut self, gap: Duration, now: Moment) {
        self.tcp.if_written(|tcp| tcp.age(gap, now));
        self.range.if_written(|range| range.age(gap, now));
        self.loss.age(now);
        let last_try = self.tunnel.probes.lost.map_or(now, |lost| lost.span.last);
        self.drops.age(gap, last_try, now);
    }
}
