//! What the pods' connects and each kind of probe have shown about one path. It knows nothing of
//! other paths.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::drops::{DropEvidence, Drops};
use super::loss::Loss;
use super::outages::Outages;
use super::{Activity, Method, Outcome, PROBE_PATIENCE, Probe, Size, Tries, WINDOW};
use crate::base::clock::{Moment, Span};
use crate::engine::tries::TOGETHER;

/// The `flow` value of a TCP probe that is the control of a loss measurement, in place of a
/// neighbor probe.
pub const AS_CONTROL: u8 = 1;
/// A small probe that passed is a control for a lost large one only if it is at most this much older.
const CONTROL_AGE: Duration = Duration::from_secs(3);
/// TCP backs off to two minutes between two retransmissions.
const LONGEST_STALL: Duration = Duration::from_secs(130);

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// When the path's entries, routes or device last changed.
    pub changed: Option<Moment>,
    /// When something last went wrong or changed. `None` while there is nothing to look into.
    trouble: Option<Moment>,
    /// The pods' TCP with the peer's pods.
    pub pods: Tries,
    /// All probes for the peer's own address in the pod network, taken together.
    pub probes: Tries,
    /// `neighbor` and `echo` count small probes only.
    pub neighbor: Tries,
    pub echo: Tries,
    pub tcp: Tries,
    pub full_size: Tries,
    /// Full-size probes that were lost while small probes of the same method were answered.
    pub too_large: Tries,
    /// Probes straight to the peer's host.
    pub host: Tries,
    /// Probes along the route that takes pods' packets around the tunnel, if there is such a route.
    pub detour: Tries,
    /// Probes for the addresses of the peer's pods. All those of one visit count as one.
    pub range: Tries,
    /// Probes that the peer answers only if it would forward them back to us.
    pub bounces: Tries,
    pub drops: Drops,
    pub loss: Loss,
    pub outages: Outages,
    pub visits: Visits,
    pub scan: Scan,
    pub rtt: Option<Duration>,
    /// The largest inner packet that passed in the last MTU search, and when the search ended.
    pub largest: Option<(u32, Moment)>,
    /// The method of the last full-size probe that passed.
    pub full_size_method: Option<Method>,
    /// When the peer, and its host, last answered after a silence.
    pub returned: Option<Moment>,
    pub host_returned: Option<Moment>,
    /// True while probes go to the address of the peer's bridge instead of its tunnel address.
    pub probes_bridge: bool,
    /// When the peer last answered on the address, bridge or tunnel, that probes do not go to.
    other_answered: Option<Moment>,
    /// When an open connection last stalled, unless TCP has crossed since.
    pub stalled: Option<Moment>,
    /// When a capture last showed any packet of the peer, and an answer that our firewall dropped.
    pub heard: Option<Moment>,
    filtered_answer: Option<Moment>,
    /// WireGuard's last handshake with the peer. Read only while the peer is silent.
    pub handshake: Option<Handshake>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handshake {
    Never,
    At(Moment),
}

impl Handshake {
    /// Whether WireGuard would still use this handshake's session keys.
    fn is_valid(self, now: Moment) -> bool {
        matches!(self, Self::At(at) if now.since(at) < Duration::from_secs(180))
    }
}

/// A visit is one round's probes to one peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Visits {
    pub last: Option<Moment>,
    pub count: u32,
}

/// The search for an address of the peer that a pod has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scan {
    /// The position, among the peer's pod addresses, of the last one that answered or sent a packet.
    pub live_position: Option<u8>,
    /// How many other addresses have been tried since the last answer.
    pub misses: u16,
}

impl Evidence {
    /// Empty evidence, for a path that has just changed.
    pub fn new_at(now: Moment) -> Self {
        let mut evidence = Self::default();
        evidence.note_change(now);
        evidence
    }

    pub fn note_change(&mut self, now: Moment) {
        (self.changed, self.trouble) = (Some(now), Some(now));
    }

    /// False if every input of the last window was an answer. Nearly all paths of a large cluster
    /// are like that, and cost each second's work next to nothing.
    pub fn needs_attention(&self) -> bool {
        self.trouble.is_some()
    }

    /// True if a full-size probe has passed, and nothing was lost or dropped since the path changed.
    pub fn is_flawless(&self) -> bool {
        self.full_size.answers() && self.trouble <= self.changed
    }

    pub fn round_trip(&self) -> Option<Moment> {
        (self.probes.answered.max(self.pods.answered)).max(self.filtered_answer)
    }

    /// Whether pods have lately had anything to do with the peer.
    pub fn is_busy(&self, now: Moment) -> bool {
        self.pods.answered_since(now - WINDOW) || self.do_pods_fail()
    }

    /// A reason to probe, and no fault: a policy or a pod that is gone looks the same.
    pub fn do_pods_fail(&self) -> bool {
        self.pods.silence().is_some() || self.stalled.is_some()
    }

    /// True if the path works again after an outage, and no full-size probe has passed since.
    pub fn awaits_full_size(&self) -> bool {
        self.returned > self.full_size.answered
    }

    pub fn visit(&mut self, now: Moment) {
        self.visits = Visits {
            last: Some(now),
            count: self.visits.count.wrapping_add(1),
        };
    }

    pub fn note_outcome(&mut self, outcome: Outcome, count: u64, now: Moment) {
        match outcome {
            Outcome::Connected | Outcome::Refused | Outcome::Accepted => {
                self.pods.answer(now);
                self.stalled = None;
                self.drops.note_round_trip();
                let same_way = [
                    &mut self.probes,
                    &mut self.tcp,
                    &mut self.range,
                    &mut self.bounces,
                ];
                same_way.into_iter().for_each(|it| it.contradict(now));
            }
            Outcome::Unanswered | Outcome::Stalled => {
                self.pods.lose(Span::at(now), count);
                self.stalled = self
                    .stalled
                    .max((outcome == Outcome::Stalled).then_some(now));
                self.trouble = Some(now);
            }
            Outcome::HalfOpen => {}
        }
    }

    pub fn saw(&mut self, activity: &Activity, now: Moment) {
        if activity.is_heard {
            self.heard = Some(now);
            self.drops.note_arrival();
        }
        // This second's counts began before the path changed.
        if self.changed == Some(now) {
            return;
        }
        let on_open_connections = activity.has_acks.then_some((Outcome::Connected, 1));
        if let Some((outcome, count)) = on_open_connections.or(activity.connects) {
            self.note_outcome(outcome, count, now);
        }
        if activity.has_resets {
            self.tcp.contradict(now);
        }
        if activity.has_adverts {
            self.probes.contradict(now);
            self.filtered_answer = Some(now);
            self.drops.note_round_trip();
        }
    }

    pub fn dropped(&mut self, kind: DropEvidence, count: u64, now: Moment) {
        self.drops.record(kind, count, now);
        self.trouble = Some(now);
    }

    pub fn answered(&mut self, probe: Probe, rtt: Duration, now: Moment) {
        // Probes lost while the whole peer was silent say nothing about its pod addresses.
        if self.probes.losses() >= 4 && probe.method != Method::OtherAddress {
            self.range.forget_losses();
            self.bounces.forget_losses();
            self.scan.misses = 0;
        }
        match probe.method {
            Method::OtherAddress => return self.other_answered = Some(now),
            Method::HostEcho | Method::HostTcp => {
                self.host_returned = self.host.silence().map(|_| now).or(self.host_returned);
                return self.host.answer(now);
            }
            Method::DetourEcho | Method::DetourTcp => return self.detour.answer(now),
            Method::Scan | Method::RangeScan | Method::Endpoint => {
                self.range.answer(now);
                self.bounces.forget_losses();
                self.scan = Scan {
                    live_position: Some(probe.flow),
                    misses: 0,
                };
            }
            Method::RangeBounce => self.bounces.answer(now),
            Method::Tcp => {
                self.tcp.answer(now);
                self.stalled = None;
            }
            _ => {}
        }
        self.end_losses(now);
        // A late answer's probe has already been counted as lost.
        if rtt <= PROBE_PATIENCE {
            self.count_for_loss(probe, false, Span::at(now));
        }
        match (probe.size, self.small_probes(probe.method)) {
            // The next full-size probe needs a fresh small probe as its control.
            (Size::Full, Some(small)) => small.forget_losses(),
            (_, Some(small)) => small.answer(now),
            (_, None) => {}
        }
        if probe.size == Size::Full {
            self.full_size.answer(now);
            self.too_large.forget_losses();
            (self.largest, self.full_size_method) = (None, Some(probe.method));
        }
        self.rtt = Some(rtt);
        self.drops.note_round_trip();
    }

    /// Sorts the losses that an answer ends into an outage, or a sign of packet loss.
    fn end_losses(&mut self, now: Moment) {
        let lost = self.probes.lost();
        if self.outages.note_answer(lost, self.host.lost(), now) {
            self.loss.discard_outage();
        }
        let is_explained = self.too_large.lost().is_some() || self.probes.answered.is_none();
        self.loss.note_answer(lost.filter(|_| !is_explained), now);
        let takes_only_ping = self.neighbor.answered.is_none() && self.neighbor.lost().is_none();
        let has_returned = self.probes.losses() >= 4 && self.echo.silence().is_some();
        // Probes lost during a total outage say nothing about packet sizes or protocols.
        if has_returned && (takes_only_ping || self.neighbor.silence().is_some()) {
            let lanes = [
                &mut self.full_size,
                &mut self.too_large,
                &mut self.echo,
                &mut self.pods,
            ];
            lanes.into_iter().for_each(Tries::forget_losses);
            (self.returned, self.trouble) = (Some(now), Some(now));
        }
        self.probes.answer(now);
    }

    pub fn lost(&mut self, probe: Probe, waited: Span) {
        self.trouble = Some(waited.last);
        if probe == Probe::of(Method::Neighbor, Size::Small) && self.turn_to_other_address(waited) {
            return;
        }
        self.count_for_loss(probe, true, waited);
        match (probe.method, probe.size) {
            (Method::HostEcho | Method::HostTcp, _) => _ = self.host.lose(waited, 1),
            (Method::DetourEcho | Method::DetourTcp, _) => _ = self.detour.lose(waited, 1),
            (Method::RangeBounce, _) => _ = self.bounces.lose(waited, 1),
            (Method::RangeScan | Method::Endpoint | Method::Scan, _) => {
                _ = self.address_lost(probe.flow, waited)
            }
            (Method::Flow | Method::OtherAddress, _) | (_, Size::Trying(_)) => {}
            _ => self.crossing_lost(probe, waited),
        }
    }

    /// Notes a lost probe for the peer's own address in the pod network.
    fn crossing_lost(&mut self, probe: Probe, waited: Span) {
        match (probe.method, probe.size) {
            (Method::Tcp, _) => {
                self.tcp.lose(waited, 1);
                // A stalled connection retransmits ever more seldom, and stays stalled in between.
                if self
                    .stalled
                    .and(self.tcp.answered)
                    .and(self.tcp.silence())
                    .is_some()
                {
                    self.pods.lose(waited, 1);
                }
            }
            (method, Size::Small) => _ = self.small_probes(method).map(|it| it.lose(waited, 1)),
            (method, _) => {
                let passes =
                    |it: &mut Tries| it.answers() && it.answered_since(waited.first - CONTROL_AGE);
                if self.full_size.lose(waited, 1) && self.small_probes(method).is_some_and(passes) {
                    self.too_large.lose(waited, 1);
                }
            }
        }
        self.probes.lose(waited, 1);
    }

    /// Most scanned addresses belong to no pod. So a lost scan probe counts against the tunnel only
    /// if an answer `is_due`, or while WireGuard has no session keys.
    pub fn scan_lost(&mut self, position: u8, waited: Span, is_due: bool) {
        let has_no_keys = self.handshake.is_some_and(|it| !it.is_valid(waited.last));
        self.trouble = Some(waited.last);
        if self.address_lost(position, waited) && (is_due || has_no_keys) {
            self.neighbor.lose(waited, 1);
            self.probes.lose(waited, 1);
        }
    }

    /// Returns whether this is the visit's first lost probe for a pod address.
    fn address_lost(&mut self, position: u8, waited: Span) -> bool {
        if self.range.answered_since(waited.first - 2 * TOGETHER) {
            return false;
        }
        let is_another = self.scan.live_position != Some(position);
        self.scan.misses = self.scan.misses.saturating_add(is_another.into());
        (self.range.lost()).is_none_or(|it| waited.last > it.span.last + 2 * TOGETHER)
            && self.range.lose(waited, 1)
    }

    /// Turns the probes to the peer's other address, if only that one has answered since a lost
    /// probe was sent. Returns whether it did.
    fn turn_to_other_address(&mut self, waited: Span) -> bool {
        let since = waited.first - TOGETHER;
        let is_alone = |at: &Moment| *at >= since && !self.probes.answered_since(since);
        let Some(at) = self.other_answered.take().filter(is_alone) else {
            return false;
        };
        self.probes_bridge = !self.probes_bridge;
        self.probes.answer(at);
        self.neighbor.answer(at);
        let of_old_address = [&mut self.echo, &mut self.full_size, &mut self.too_large];
        of_old_address.into_iter().for_each(Tries::forget_losses);
        true
    }

    fn count_for_loss(&mut self, probe: Probe, is_lost: bool, waited: Span) {
        match (probe.method, probe.size) {
            (Method::Flow, _) => self.loss.note_flow(probe.flow, is_lost, waited),
            (Method::Tcp, _)
                if is_lost && self.tcp.answered.is_some() && probe.flow == AS_CONTROL =>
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

    fn small_probes(&mut self, method: Method) -> Option<&mut Tries> {
        match method {
            Method::Neighbor | Method::Bounce | Method::Scan => Some(&mut self.neighbor),
            Method::Echo => Some(&mut self.echo),
            _ => None,
        }
    }

    /// Forgets the failures that have paused for longer than `gap` or the window.
    pub fn age(&mut self, gap: Duration, now: Moment) {
        let Some(trouble) = self.trouble else { return };
        let window = gap.max(WINDOW);
        self.pods.age(window, now);
        self.stalled.take_if(|at| now.since(*at) > LONGEST_STALL);
        self.loss.age(now);
        let last_try = self.probes.lost().map_or(now, |it| it.span.last);
        self.drops.age(gap, last_try, now);
        // Among many peers the next visit may be minutes away, and only that can clear the path.
        let is_cleared = (self.visits.last)
            .is_none_or(|it| it > trouble && it + TOGETHER + PROBE_PATIENCE < now);
        if now.since(trouble) > window && is_cleared && !self.loss.is_measuring() {
            (self.trouble, self.stalled) = (None, None);
        }
    }
}
