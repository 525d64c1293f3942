//! What the round trips between this node's witness and each of the others have shown.

mod peer;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::peer::{Question, WitnessPeer};
use super::{Observations, Way};
use crate::base::clock::{Moment, Span};
use crate::checks::routing::delivery::{Attempts, Outcome, Pair, Recovery, Size, WINDOW};
use crate::witness::list::{Listed, MAX_WITNESSES};
use crate::witness::wire::Status;

/// Another witness is named by its listed address.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WitnessChange {
    /// The addresses that are listed for this node, and the other nodes' witnesses.
    Listed(Vec<IpAddr>, Vec<Listed>),
    /// Why the list cannot be read, from now on.
    Unreadable(Option<String>),
    /// This node's witness, or why none can be used.
    Own(Result<OwnWitness, String>),
    /// This node's firewall or a policy here has dropped a packet of the witness.
    Filtered,
    Visited(IpAddr),
    Answered(IpAddr, Question, Span),
    Lost(IpAddr, Question, Span),
    /// What that node's daemon has said of its witness.
    Told(IpAddr, Option<Status>),
    LargestPacket(IpAddr, u32),
    /// Where a packet to it ended, or `None` if that told nothing.
    Followed(IpAddr, Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnWitness {
    pub addresses: Vec<IpAddr>,
    pub mtu: u32,
}

#[derive(Debug, Default)]
pub struct Witnesses {
    /// Since when it has run and kept up.
    pub own: Option<(OwnWitness, Moment)>,
    pub why_none: Option<String>,
    pub listed_here: Vec<IpAddr>,
    pub unreadable: Option<String>,
    /// Sorted by their listed address.
    pub peers: Vec<WitnessPeer>,
    /// The position in `peers` of a witness of each host.
    by_host: BTreeMap<IpAddr, usize>,
    pub filtered: Option<Moment>,
    /// For IPv4, then IPv6.
    answers: [Answers; 2],
}

/// The latest answers of any witness. They show that the silence of another is not this node's doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Answers {
    pub udp: Recovery,
    pub tcp: Recovery,
    pub full_size: Recovery,
}

impl Witnesses {
    /// The median over the witnesses that answer.
    pub fn usual_round_trip(&self) -> Option<Duration> {
        self.own.as_ref()?;
        let answering = self.peers.iter().filter(|it| it.evidence.probes.answers());
        let mut times = Vec::from_iter(answering.filter_map(|it| it.evidence.rtt));
        let middle = times.len().checked_sub(1)? / 2;
        Some(*times.select_nth_unstable(middle).1)
    }

    /// Whether there are meant to be witnesses at all.
    pub fn are_expected(&self) -> bool {
        !self.peers.is_empty() || !self.listed_here.is_empty()
    }

    pub fn peer(&self, listed: IpAddr) -> Option<&WitnessPeer> {
        Some(&self.peers[self.position(listed)?])
    }

    fn peer_mut(&mut self, listed: IpAddr) -> Option<&mut WitnessPeer> {
        let at = self.position(listed)?;
        Some(&mut self.peers[at])
    }

    fn position(&self, listed: IpAddr) -> Option<usize> {
        self.peers
            .binary_search_by_key(&listed, |it| it.listed.address)
            .ok()
    }

    pub fn name_of(&self, host: IpAddr) -> Option<&str> {
        Some(&self.peers[*self.by_host.get(&host)?].listed.node)
    }

    /// The address of this node's witness in the family of `other`.
    pub fn own_address(&self, other: IpAddr) -> Option<IpAddr> {
        let mut addresses = self.own.as_ref()?.0.addresses.iter().copied();
        addresses.find(|it| it.is_ipv6() == other.is_ipv6())
    }

    pub fn has_answer_since(&self, moment: Moment) -> bool {
        self.answers.iter().any(|it| it.tcp.last >= Some(moment))
    }

    pub fn answers_like(&self, address: IpAddr) -> Answers {
        self.answers[usize::from(address.is_ipv6())]
    }

    /// What the peer's daemon says of its witness, if the silence of that witness could be the
    /// network's doing. Any pod can pose as a witness, so both must be the listed ones.
    pub fn vouched_for(&self, peer: &WitnessPeer) -> Option<(Status, Moment)> {
        let (status, at) = peer.told?;
        let status = status.filter(|it| it.address == peer.listed.address && !it.is_filtered)?;
        let own = self.own_address(status.address)?;
        (self.listed_here.contains(&own) && self.filtered.is_none()).then_some((status, at))
    }

    pub(super) fn age(&mut self, gap: Duration, now: Moment) {
        self.filtered.take_if(|at| now.since(*at) > WINDOW);
        self.peers
            .iter_mut()
            .for_each(|it| it.evidence.age(gap, now));
    }

    fn replace(&mut self, mut listed: Vec<Listed>, now: Moment) {
        listed.truncate(MAX_WITNESSES);
        listed.sort_by_key(|it| it.address);
        listed.dedup_by_key(|it| it.address);
        let mut known = std::mem::take(&mut self.peers).into_iter().peekable();
        self.peers = Vec::from_iter(listed.into_iter().map(|listed| {
            while known
                .next_if(|it| it.listed.address < listed.address)
                .is_some()
            {}
            (known.next_if(|it| it.listed == listed))
                .unwrap_or_else(|| WitnessPeer::new(listed, now))
        }));
        self.by_host = (self.peers.iter().map(|it| it.listed.host))
            .zip(0..)
            .collect();
    }

    fn note_answer(&mut self, address: IpAddr, question: Question, now: Moment) {
        let (peers, answers) = (
            &self.peers,
            &mut self.answers[usize::from(address.is_ipv6())],
        );
        let several = |is_lost: fn(&&WitnessPeer) -> bool| {
            move || peers.iter().filter(is_lost).nth(1).is_some()
        };
        match question {
            Question::Tcp => (answers.tcp)
                .note_round_trip(now, several(|it| it.evidence.tcp.silence().is_some())),
            Question::Udp(size) => {
                (answers.udp)
                    .note_round_trip(now, several(|it| it.evidence.echo.silence().is_some()));
                if size == Size::Full {
                    (answers.full_size).note_round_trip(
                        now,
                        several(|it| it.evidence.too_large.silence().is_some()),
                    );
                }
            }
            _ => {}
        }
    }
}

impl Observations {
    pub fn name_of(&self, host: IpAddr) -> Option<&str> {
        self.roster
            .name_of(host)
            .or_else(|| self.witnesses.name_of(host))
    }

    pub(super) fn note_witnesses(&mut self, change: WitnessChange, now: Moment) -> Option<()> {
        let witnesses = &mut self.witnesses;
        match change {
            WitnessChange::Listed(here, others) => {
                witnesses.listed_here = here;
                witnesses.replace(others, now);
            }
            WitnessChange::Unreadable(why) => witnesses.unreadable = why,
            WitnessChange::Own(Err(why)) => (witnesses.own, witnesses.why_none) = (None, Some(why)),
            WitnessChange::Own(Ok(own)) => {
                (witnesses.own, witnesses.why_none) = (Some((own, now)), None);
                // What was lost while the last one was ending says nothing of the network.
                witnesses
                    .peers
                    .iter_mut()
                    .for_each(|it| it.forget_losses(now));
            }
            WitnessChange::Filtered => witnesses.filtered = Some(now),
            WitnessChange::Visited(peer) => witnesses.peer_mut(peer)?.evidence.visit(now),
            WitnessChange::Told(peer, status) => witnesses.peer_mut(peer)?.note_status(status, now),
            WitnessChange::LargestPacket(peer, size) => {
                witnesses.peer_mut(peer)?.evidence.largest = Some((size, now))
            }
            WitnessChange::Followed(peer, ending) => {
                witnesses.peer_mut(peer)?.followed = Some((ending, now))
            }
            WitnessChange::Answered(peer, question, waited) => {
                witnesses.note_answer(peer, question, waited.last);
                witnesses.peer_mut(peer)?.answered(question, waited);
                (question == Question::Tcp)
                    .then(|| self.note_witness_connect(peer, Outcome::Connected, now));
            }
            WitnessChange::Lost(peer, question, waited) => {
                witnesses.peer_mut(peer)?.lost(question, waited);
                (question == Question::Tcp)
                    .then(|| self.note_witness_connect(peer, Outcome::Unanswered, now));
            }
        }
        Some(())
    }

    /// A witness is a pod. Its answers prove the way as any pod's do, and its failures have the rules
    /// about that path look into it.
    fn note_witness_connect(
        &mut self,
        listed: IpAddr,
        outcome: Outcome,
        now: Moment,
    ) -> Option<()> {
        let peer = self.witnesses.peer(listed)?;
        let (pod, remote) = (self.witnesses.own_address(listed)?, peer.address());
        let attempts = Attempts {
            pod,
            remote,
            service: None,
            is_masqueraded: false,
            outcome,
            count: 1,
        };
        if outcome.is_answer() {
            self.note_attempts(&attempts, now);
        } else if self.witnesses.vouched_for(peer).is_some()
            && let Way::Peer(path) = self.destination(Pair { pod, remote })?.way
            && self.peer(path)?.1.departed.is_none()
        {
            self.note_peers_outcome(path, &attempts, now);
        }
        Some(())
    }
}
