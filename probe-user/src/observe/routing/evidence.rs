//! What probes and real traffic have shown of one peer.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::streak::{Streak, Trial};
use crate::clock::{Moment, Span};
use crate::net::Vni;

/// A way to ask a peer for an answer.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Method {
    /// A unicast ARP request or neighbor solicitation through the tunnel.
    Neighbor,
    /// A ping through the tunnel.
    Echo,
    /// A TCP SYN through the tunnel. A reset is an answer.
    Tcp,
    /// An IPv6 packet that runs out of hops on the peer, before its firewall's input chain.
    Expiry,
    HostEcho,
    HostTcp,
}

impl Method {
    pub fn is_tunnelled(self) -> bool {
        !matches!(self, Self::HostEcho | Self::HostTcp)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    Small,
    /// As large as the device's MTU.
    Full,
    /// A step in the search for the largest packet that passes, in bytes after the inner MAC header.
    Trying(u32),
}

impl Size {
    /// The bytes that a probe is padded to, unless that is the device's MTU.
    pub fn short_of_full(self) -> Option<u32> {
        match self {
            Self::Small => Some(0),
            Self::Trying(size) => Some(size),
            Self::Full => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub method: Method,
    pub size: Size,
}

/// Something that befell packets to or from a peer, as the kernel or ICMP tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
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

/// One second of a peer's traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "RecordedActivity", from = "RecordedActivity")]
pub struct Activity {
    pub sent: Volume,
    pub received: Volume,
    /// Packets sent that were not probes.
    pub workload: u64,
    pub syns_sent: u64,
    pub syn_acks_received: u64,
    /// Acknowledgements of a sample of the other segments that we sent.
    pub acks_received: u64,
    /// Answers to probes, whether or not our firewall let them in.
    pub adverts_received: u64,
    pub resets_received: u64,
}

/// What a verdict needs of it. With every count, a recording of 5,000 busy peers would double.
#[derive(Serialize, Deserialize)]
struct RecordedActivity {
    syns_sent: u64,
    workload: bool,
    heard: bool,
    syn_acks: bool,
    acks: bool,
    adverts: bool,
    resets: bool,
}

impl From<Activity> for RecordedActivity {
    fn from(activity: Activity) -> Self {
        Self {
            syns_sent: activity.syns_sent,
            workload: activity.workload > 0,
            heard: activity.received.packets > 0,
            syn_acks: activity.syn_acks_received > 0,
            acks: activity.acks_received > 0,
            adverts: activity.adverts_received > 0,
            resets: activity.resets_received > 0,
        }
    }
}

impl From<RecordedActivity> for Activity {
    fn from(recorded: RecordedActivity) -> Self {
        Self {
            sent: Volume::default(),
            received: Volume {
                packets: recorded.heard.into(),
                bytes: 0,
            },
            workload: recorded.workload.into(),
            syns_sent: recorded.syns_sent,
            syn_acks_received: recorded.syn_acks.into(),
            acks_received: recorded.acks.into(),
            adverts_received: recorded.adverts.into(),
            resets_received: recorded.resets.into(),
        }
    }
}

impl Activity {
    pub fn proves_tcp(&self) -> bool {
        self.syn_acks_received + self.acks_received > 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub packets: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Volume {
    fn add_assign(&mut self, other: Self) {
        self.packets = self.packets.wrapping_add(other.packets);
        self.bytes = self.bytes.wrapping_add(other.bytes);
    }
}

/// How long a probe is waited for. Under a second, when TCP would send its SYN again.
pub const PROBE_PATIENCE: Duration = Duration::from_millis(900);
/// A host is silent after this many probes, which is ping and TCP twice each.
pub(super) const HOST_TRIES: u64 = 4;
/// A round trip that the kernel reports may be this much older than its report.
pub(super) const REPORTING_DELAY: Duration = Duration::from_millis(2500);
const MAX_MISHAPS: usize = 8;
/// A full-size probe is held against a small one that was answered at most this long before.
const CONTROL_AGE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// When the peer's entries last changed, or its device. Older evidence was thrown away.
    pub changed: Option<Moment>,
    /// Every probe through the tunnel, taken together.
    pub tunnel: Trial,
    /// These three hold small probes only.
    pub neighbor: Trial,
    pub echo: Trial,
    pub tcp: Trial,
    /// Whether TCP probes were lost even while real TCP worked, as behind a host firewall.
    pub ignores_tcp: bool,
    /// Whether the latest was. One is no proof: it may have left just before a repair.
    pub ignored_last_tcp: bool,
    pub full_size: Trial,
    /// Whether an echo, and not a neighbor probe, was the latest to pass at full size.
    pub prefers_echo: bool,
    /// Full-size probes that were lost while small ones of the same method were answered.
    pub oversize: Option<Streak>,
    /// The largest inner packet that passed in the latest search, and when that ended.
    pub largest: Option<(u32, Moment)>,
    /// Probes straight to the host.
    pub host: Trial,
    /// When the host last answered again after a silence.
    pub host_returned: Option<Moment>,
    pub rtt: Option<Duration>,
    /// When it last answered again after a time in which nothing crossed.
    pub returned: Option<Moment>,
    pub visited: Option<Moment>,
    pub visits: u32,

    /// The latest round trip that the kernel programs saw.
    pub acknowledged: Option<Moment>,
    /// The first of those since probes began to be lost: a repair, or a peer that ignores them.
    pub resumed: Option<Moment>,
    /// The latest of those that was TCP's.
    pub tcp_round_trip: Option<Moment>,
    /// Real SYNs sent since the latest SYN-ACK.
    pub syns: Option<Streak>,
    pub workload: Option<Moment>,
    pub heard: Option<Moment>,
    pub mishaps: Vec<(Mishap, Streak)>,
}

impl Evidence {
    pub fn round_trip(&self) -> Option<Moment> {
        self.tunnel.answered.max(self.acknowledged)
    }

    /// Real traffic has made round trips while probes went unanswered. Where those used to be
    /// answered, a moment of it is a brief repair, and no proof that the peer now ignores them.
    pub fn outlives_probes(&self) -> bool {
        let Some(lost) = self.tunnel.lost.filter(|_| self.has_resumed()) else {
            return false;
        };
        let has_gone_on = self.acknowledged > self.resumed.map(|at| at + REPORTING_DELAY);
        let is_fresh = self.acknowledged > Some(lost.span.last - REPORTING_DELAY);
        self.tunnel.answered.is_none() || has_gone_on || is_fresh
    }

    fn has_resumed(&self) -> bool {
        let is_after = |lost: Streak| self.resumed > Some(lost.span.first + REPORTING_DELAY);
        self.tunnel.lost.is_some_and(is_after)
    }

    /// It answers again after a time in which nothing crossed, and no full-size probe has passed since.
    pub fn awaits_full_size(&self) -> bool {
        self.returned > self.full_size.answered
    }

    pub fn visit(&mut self, now: Moment) {
        (self.visited, self.visits) = (Some(now), self.visits.wrapping_add(1));
    }

    pub fn answered(&mut self, probe: Probe, rtt: Duration, now: Moment) {
        if !probe.method.is_tunnelled() {
            if self.host.losses() >= HOST_TRIES {
                self.host_returned = Some(now);
            }
            return self.host.answer(now);
        }
        // What was lost while nothing at all crossed says nothing about sizes or protocols.
        if self.neighbor.losses() >= 2 && self.echo.losses() >= 2 && self.tunnel.losses() >= 4 {
            (self.full_size.lost, self.oversize, self.syns, self.returned) =
                (None, None, None, Some(now));
            self.echo.lost = None;
        }
        self.tunnel.answer(now);
        self.rtt = Some(rtt);
        if probe.method == Method::Tcp {
            (self.ignores_tcp, self.ignored_last_tcp) = (false, false);
        }
        match self.trial_of(probe.method) {
            // It is no control for the next full-size probe.
            Some(small) if probe.size == Size::Full => small.lost = None,
            Some(small) => small.answer(now),
            None => {}
        }
        if probe.size == Size::Full {
            self.full_size.answer(now);
            (self.oversize, self.largest, self.prefers_echo) =
                (None, None, probe.method == Method::Echo);
        }
        self.forgive();
    }

    pub fn lost(&mut self, probe: Probe, waited: Span) {
        if !probe.method.is_tunnelled() {
            self.host.lose(waited);
            return;
        }
        let small = self.trial_of(probe.method);
        match probe.size {
            Size::Trying(_) => return,
            Size::Small => drop(small.map(|small| small.lose(waited))),
            Size::Full => {
                let controlled = small.is_some_and(|small| {
                    small.answers() && small.answered_since(waited.first - CONTROL_AGE)
                });
                if self.full_size.lose(waited) && controlled {
                    Streak::extend(&mut self.oversize, waited, 1);
                }
            }
        }
        self.tunnel.lose(waited);
        if probe.method == Method::Tcp {
            // At the start of an outage real TCP has also just worked, but other probes fail too.
            let is_ignored = self.tcp_works(waited.first)
                && self.tunnel.answered_since(waited.first - Trial::TOGETHER);
            self.ignores_tcp |= is_ignored && self.ignored_last_tcp;
            self.ignored_last_tcp = is_ignored;
        }
    }

    /// Whether real TCP has just made a round trip, and no SYN waits for an answer.
    pub fn tcp_works(&self, now: Moment) -> bool {
        self.syns.is_none() && self.tcp_round_trip > Some(now - CONTROL_AGE)
    }

    fn trial_of(&mut self, method: Method) -> Option<&mut Trial> {
        match method {
            Method::Neighbor => Some(&mut self.neighbor),
            Method::Echo => Some(&mut self.echo),
            Method::Tcp => Some(&mut self.tcp),
            Method::Expiry | Method::HostEcho | Method::HostTcp => None,
        }
    }

    pub fn saw(&mut self, activity: &Activity, now: Moment) {
        if activity.workload > 0 {
            self.workload = Some(now);
        }
        if activity.received.packets > 0 {
            self.heard = Some(now);
            // The peer may also be in a network that we are not.
            self.mishaps
                .retain(|(mishap, _)| !matches!(mishap, Mishap::ForeignVni(_)));
        }
        // These sums began before the path changed.
        if self.changed == Some(now) {
            return;
        }
        if activity.syn_acks_received > 0 {
            self.syns = None;
        } else if activity.syns_sent > 0 {
            Streak::extend(&mut self.syns, Span::at(now), activity.syns_sent);
        }
        if activity.resets_received > 0 {
            self.tcp.answer(now);
            (self.ignores_tcp, self.ignored_last_tcp) = (false, false);
        }
        if activity.proves_tcp() {
            self.tcp_round_trip = Some(now);
        }
        if activity.proves_tcp() || activity.adverts_received > 0 {
            if self.tunnel.lost.is_some() && !self.has_resumed() {
                self.resumed = Some(now);
            }
            self.acknowledged = Some(now);
            self.forgive();
        }
    }

    /// A round trip ends every mishap but bad checksums, which hit only some of the traffic.
    fn forgive(&mut self) {
        self.mishaps
            .retain(|(mishap, _)| *mishap == Mishap::BadChecksum);
    }

    pub fn befell(&mut self, mishap: Mishap, count: u64, now: Moment) {
        let span = Span::at(now);
        if let Some((_, streak)) = self.mishaps.iter_mut().find(|(known, _)| *known == mishap) {
            streak.add(span, count);
        } else if self.mishaps.len() < MAX_MISHAPS {
            self.mishaps.push((mishap, Streak { span, count }));
        }
    }

    /// Ends the streaks that have paused for longer than `gap`.
    pub fn age(&mut self, gap: Duration, now: Moment) {
        // A SYN is sent again after 16 s at the latest, within its first minute.
        self.syns
            .take_if(|syns| syns.has_paused(gap.max(Duration::from_secs(20)), now));
        // Among many lost peers each is probed seldom, and only a probe can renew its mishap.
        let last_try = self.tunnel.lost.map_or(now, |lost| lost.span.last);
        self.mishaps.retain(|(mishap, streak)| {
            !streak.has_paused(
                gap,
                if *mishap == Mishap::BadChecksum {
                    now
                } else {
                    last_try
                },
            )
        });
    }
}
