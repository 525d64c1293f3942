//! Another node's witness, in one address family.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::clock::{Moment, Span};
use crate::checks::routing::delivery::{
    AS_CONTROL, Evidence, FLOWS, Method, Probe, Size, Tries, WINDOW,
};
use crate::witness::list::Listed;
use crate::witness::wire::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// The answer has the same size.
    Udp(Size),
    /// A full-size datagram with a small answer.
    OneWay,
    /// A small datagram that counts towards the share that is lost.
    ForLoss,
    /// A SYN. A reset is an answer too, as from a pod whose witness has crashed.
    Tcp,
    /// From this host: a SYN for the peer's host, and an inquiry for its daemon.
    Host,
    Daemon,
}

#[derive(Clone, Debug)]
pub struct WitnessPeer {
    pub listed: Listed,
    /// `echo` has the small datagrams.
    pub evidence: Evidence,
    pub one_way: Tries,
    /// What its daemon last said, and when.
    pub told: Option<(Option<Status>, Moment)>,
    /// Where the latest followed packet ended, and when.
    pub followed: Option<(Option<String>, Moment)>,
}

impl Question {
    /// The kind of evidence that it gives.
    fn probe(self) -> Option<Probe> {
        let small = |method, flow| Probe {
            flow,
            ..Probe::of(method, Size::Small)
        };
        match self {
            Self::Udp(size) => Some(Probe::of(Method::Echo, size)),
            // Each has a port of its own, and so is none of the fixed flows.
            Self::ForLoss => Some(small(Method::Flow, FLOWS)),
            Self::Tcp => Some(small(Method::Tcp, AS_CONTROL)),
            Self::Host => Some(small(Method::HostTcp, 0)),
            Self::OneWay | Self::Daemon => None,
        }
    }
}

impl WitnessPeer {
    pub(super) fn new(listed: Listed, now: Moment) -> Self {
        Self {
            listed,
            evidence: Evidence::new_at(now),
            one_way: Tries::default(),
            told: None,
            followed: None,
        }
    }

    /// Where questions go. Its daemon knows that sooner than the list does.
    pub fn address(&self) -> IpAddr {
        self.told
            .and_then(|it| it.0)
            .map_or(self.listed.address, |it| it.address)
    }

    /// Whether its daemon says that it does not run.
    pub fn is_absent(&self) -> bool {
        matches!(self.told, Some((None, _)))
    }

    /// The size of a full-size packet between the two witnesses.
    pub fn mtu(&self, own: u32) -> u32 {
        self.told
            .and_then(|it| it.0)
            .map_or(own, |it| own.min(it.mtu.into()))
    }

    pub(super) fn answered(&mut self, question: Question, waited: Span) {
        match question.probe() {
            Some(probe) => self.evidence.answered(probe, waited.length(), waited.last),
            None if question == Question::OneWay => self.one_way.answer(waited.last),
            None => {}
        }
    }

    pub(super) fn lost(&mut self, question: Question, waited: Span) {
        match question.probe() {
            Some(probe) => self.evidence.lost(probe, waited),
            None if question == Question::OneWay => _ = self.one_way.lose(waited, 1),
            None => {}
        }
    }

    /// Losses from before the witness that runs now began say nothing of the network.
    pub(super) fn note_status(&mut self, status: Option<Status>, now: Moment) {
        let (address, told_at) = (self.address(), self.told.map(|it| it.1));
        let is_new = |it: Status| {
            it.address != address || now - it.running_for > told_at.unwrap_or(now - WINDOW)
        };
        if status.is_some_and(is_new) {
            self.forget_losses(now);
        }
        self.told = Some((status, now));
    }

    pub(super) fn forget_losses(&mut self, now: Moment) {
        let old = std::mem::replace(&mut self.evidence, Evidence::new_at(now));
        (self.evidence.host, self.evidence.visits) = (old.host, old.visits);
        (self.evidence.probes.answered, self.evidence.rtt) = (old.probes.answered, old.rtt);
        self.one_way = Tries::default();
    }
}
