//! What a rule about one peer is given to look at.

use std::net::IpAddr;
use std::time::Duration;

use super::fault::tally;
use crate::clock::{Moment, Span};
use crate::observe::routing::{Arrival, Discord, Mishap, Overlay, Peer, PeerName, Streak, Tables};
use crate::text::some_of;

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub tables: &'a Tables,
    pub overlay: &'a Overlay,
    pub peer: &'a Peer,
    /// The odd packets that concern this peer.
    pub odd: &'a [Odd],
    pub now: Moment,
}

#[derive(Clone, Copy)]
pub enum Odd {
    Arrival(Discord, Arrival, Streak),
    /// The reverse-path filter dropped inner packets from this source.
    Filtered(IpAddr, Streak),
}

/// One or two drops happen on any node.
pub const FEW: u64 = 3;

impl Case<'_> {
    pub fn device(&self) -> &str {
        self.overlay.name()
    }

    pub fn port(&self) -> u16 {
        self.overlay.vxlan.port
    }

    /// A state that is read afresh each time.
    pub fn at_present(&self) -> Span {
        Span::at(self.now)
    }

    /// The peer's underlay address where known, or else the best name that it has.
    pub fn subject(&self) -> String {
        match (self.peer.host, self.peer.name) {
            (Some(address), _) | (None, PeerName::Gateway(address) | PeerName::Host(address)) => {
                address.to_string()
            }
            (None, PeerName::Mac(mac)) => mac.to_string(),
        }
    }

    /// Its pod ranges.
    pub fn pods(&self) -> String {
        match (self.peer.ranges.is_empty(), self.peer.entries.gateway) {
            (false, _) => some_of(&self.peer.ranges),
            (true, Some(gateway)) => format!("the pods behind {gateway}"),
            (true, None) => format!("the pods on {}", self.subject()),
        }
    }

    /// As [`Peer::silence`], unless the overlay has come back to life and this peer has not
    /// been tried since.
    pub fn silence(&self) -> Option<Span> {
        self.peer.silence().filter(|_| !self.awaits_retrial())
    }

    pub fn awaits_retrial(&self) -> bool {
        self.peer
            .evidence
            .tunnel
            .lost
            .is_some_and(|lost| self.overlay.pulse.outdates(lost.span))
    }

    /// The first mishap that `pick` accepts, if it has happened more than by chance.
    pub fn mishap<T>(&self, pick: impl Fn(Mishap) -> Option<T>) -> Option<(T, Streak)> {
        let repeated = self
            .peer
            .evidence
            .mishaps
            .iter()
            .filter(|(_, streak)| streak.count >= FEW);
        repeated
            .filter(|_| !self.awaits_retrial())
            .find_map(|&(mishap, streak)| Some((pick(mishap)?, streak)))
    }

    pub fn arrival<T>(&self, pick: impl Fn(Discord) -> Option<T>) -> Option<(T, Arrival, Streak)> {
        self.odd.iter().find_map(|odd| match *odd {
            Odd::Arrival(discord, arrival, streak) => Some((pick(discord)?, arrival, streak)),
            Odd::Filtered(..) => None,
        })
    }

    /// A line of evidence if the peer is silent one way only.
    pub fn still_heard(&self, silence: Span) -> Option<String> {
        let lately =
            (silence.first + Duration::from_secs(2)).max(self.now - Duration::from_secs(5));
        (self.peer.evidence.heard > Some(lately))
            .then(|| "the peer's own packets still arrive, so the fault is on the way to it".into())
    }

    /// The given lines, and then what else suffers and has been seen.
    pub fn evidence(&self, lines: impl IntoIterator<Item = String>) -> Vec<String> {
        let evidence = &self.peer.evidence;
        let mut lines = Vec::from_iter(lines);
        lines.extend(self.peer.unanswered_syns().map(|syns| {
            format!(
                "{}, none answered",
                tally(syns, "TCP SYN", format_args!("sent to {}", self.pods()))
            )
        }));
        if let Some(lost) = evidence
            .tunnel
            .lost
            .filter(|_| self.peer.silence().is_some())
        {
            lines.push(format!(
                "{}, none answered",
                tally(lost, "probe", "sent through the tunnel")
            ));
        }
        lines.extend(
            evidence
                .mishaps
                .iter()
                .filter_map(|&(mishap, streak)| match mishap {
                    Mishap::Dropped(reason) => Some(tally(
                        streak,
                        "packet",
                        format_args!("dropped here as {reason}"),
                    )),
                    Mishap::Rejected { by } => Some(tally(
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
