//! What a rule about one peer is given to look at.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Duration;

use super::fault::{tally, unanswered};
use crate::base::clock::{Moment, Span};
use crate::base::tables::Tables;
use crate::base::text::{roughly, shell_word, some_of};
use crate::checks::routing::delivery::{Connections, DropEvidence, Streak};
use crate::checks::routing::state::RulesetReadings;
use crate::checks::routing::topology::roster::Roster;
use crate::checks::routing::topology::{Arrival, Mismatch, Outer, Overlay, Path, PeerName};
use crate::contract::report::Subject;

#[derive(Clone, Copy)]
pub struct PeerContext<'a> {
    pub tables: &'a Tables,
    pub ruleset: &'a RulesetReadings,
    pub roster: &'a Roster,
    pub connections: &'a Connections,
    pub overlay: &'a Overlay,
    pub path: &'a Path,
    /// The unexpected packets that concern this peer.
    pub unexpected: &'a [Unexpected],
    pub hold: Duration,
    pub now: Moment,
}

#[derive(Clone, Copy)]
pub enum Unexpected {
    Arrival(Mismatch, Arrival, Streak),
    /// The reverse-path filter dropped inner packets from this source address.
    Filtered(IpAddr, Streak),
}

/// The fewest drops that count, since one or two happen on any node.
pub const FEW: u64 = 3;
/// Heavy packet loss causes shorter silences than this by chance.
pub const CHANCE_SILENCE: Duration = Duration::from_secs(4);

impl PeerContext<'_> {
    pub fn device(&self) -> &str {
        self.overlay.name()
    }

    /// The device's name, quoted for a shell command.
    pub fn quoted_device(&self) -> Cow<'_, str> {
        shell_word(self.device())
    }

    pub fn outer(&self) -> Outer {
        self.overlay.transport.outer()
    }

    /// Whether a Service keeps leading pods to the peer in vain. The cluster then has a pod there.
    pub fn has_endpoint(&self) -> bool {
        let mut ranges = self.path.node.ranges.iter();
        ranges.any(|it| (self.connections.lasting_endpoint_in(it.trunc(), self.hold)).is_some())
    }

    /// Whether several pods here get no answer from several of the peer's addresses.
    pub fn fails_many_pods(&self) -> bool {
        let ranges = self.path.node.ranges.iter();
        let mut silences =
            ranges.filter_map(|it| self.connections.silence_of(it.trunc(), self.now));
        silences.any(|it| it.is_widespread())
    }

    pub fn way_of_probes(&self) -> String {
        match (self.outer(), self.path.entries.gateway) {
            (Outer::None, Some(gateway)) => format!("sent to {gateway}"),
            _ => "sent through the tunnel".into(),
        }
    }

    /// The span of a fault that is read from the tables at each assessment, and so has no history.
    pub fn at_present(&self) -> Span {
        Span::at(self.now)
    }

    /// The time since the path's entries last changed.
    pub fn since_change(&self) -> Span {
        Span {
            first: self.path.evidence.changed.unwrap_or(self.now),
            last: self.now,
        }
    }

    /// The peer's underlay address if known, or else its gateway or MAC.
    pub fn subject(&self) -> Subject {
        match (self.path.node.host, self.path.name) {
            (Some(address), _) | (None, PeerName::Gateway(address) | PeerName::Host(address)) => {
                Subject::Host(address)
            }
            (None, PeerName::Mac(mac)) => mac.to_string().into(),
        }
    }

    /// The peer's pod ranges, as text.
    pub fn pods(&self) -> String {
        match (self.path.node.ranges.is_empty(), self.path.entries.gateway) {
            (false, _) => some_of(&self.path.node.ranges),
            (true, Some(gateway)) => format!("the pods behind {gateway}"),
            (true, None) => format!("the pods on {}", self.subject()),
        }
    }

    /// Like [`Path::silence`], but `None` if the overlay has recovered and this peer has not been
    /// probed since.
    pub fn silence(&self) -> Option<Span> {
        let is_chance =
            |it: &Span| it.length() < CHANCE_SILENCE && self.path.evidence.loss.verdict().is_some();
        self.path
            .silence()
            .filter(|it| !self.awaits_new_probe() && !is_chance(it))
    }

    pub fn awaits_new_probe(&self) -> bool {
        self.path
            .evidence
            .probes
            .lost()
            .is_some_and(|lost| self.overlay.recovery.outdates(lost.span))
    }

    /// The first kind of drop that `pick` accepts, if it has happened at least `FEW` times.
    pub fn repeated_drop<T>(
        &self,
        pick: impl Fn(DropEvidence) -> Option<T>,
    ) -> Option<(T, Streak)> {
        let repeated = self
            .path
            .evidence
            .drops
            .iter()
            .filter(|(_, streak)| streak.count >= FEW);
        repeated
            .filter(|_| !self.awaits_new_probe())
            .find_map(|(kind, streak)| Some((pick(kind)?, streak)))
    }

    pub fn arrival<T>(&self, pick: impl Fn(Mismatch) -> Option<T>) -> Option<(T, Arrival, Streak)> {
        self.unexpected
            .iter()
            .find_map(|unexpected| match *unexpected {
                Unexpected::Arrival(mismatch, arrival, streak) => {
                    Some((pick(mismatch)?, arrival, streak))
                }
                Unexpected::Filtered(..) => None,
            })
    }

    /// Whether the peer's packets have kept arriving while it has not answered.
    pub fn is_still_heard(&self, silence: Span) -> bool {
        let lately =
            (silence.first + Duration::from_secs(2)).max(self.now - Duration::from_secs(5));
        self.path.evidence.heard > Some(lately)
    }

    /// A line of evidence if the peer is silent one way only.
    pub fn still_heard(&self, silence: Span) -> Option<String> {
        self.is_still_heard(silence)
            .then(|| "the peer's own packets still arrive, so the fault is on the way to it".into())
    }

    /// The given lines, and then the unanswered SYNs, lost probes and other drops of this path.
    pub fn evidence(&self, lines: impl IntoIterator<Item = String>) -> Vec<String> {
        let evidence = &self.path.evidence;
        let mut lines = Vec::from_iter(lines);
        lines.extend(evidence.pods.silence().map(|it| {
            format!(
                "no TCP SYN or retransmission sent to {} has been answered for {}",
                self.pods(),
                roughly(self.now.since(it.first))
            )
        }));
        if let Some(lost) = evidence
            .probes
            .lost()
            .filter(|_| self.path.silence().is_some())
        {
            lines.push(unanswered(lost, "probe", self.way_of_probes()));
        }
        lines.extend(
            evidence
                .drops
                .iter()
                .filter_map(|(kind, streak)| match kind {
                    DropEvidence::Dropped(reason) => Some(tally(
                        streak,
                        "packet",
                        format_args!("dropped here as {reason}"),
                    )),
                    DropEvidence::Rejected { by } => Some(tally(
                        streak,
                        "tunnel packet",
                        format_args!("rejected with an ICMP error by {by}"),
                    )),
                    _ => None,
                }),
        );
        lines
    }
}
