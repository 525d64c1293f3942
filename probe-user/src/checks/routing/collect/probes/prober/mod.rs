//! Sends the scheduled probes, and matches replies to them. Results leave only as [`Input`]s and
//! [`Outcome`]s.

mod packets;
mod search;

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tracing::debug;

use super::bridge_macs::BridgeMacs;
use super::bucket::{Bucket, Pace};
use super::expiring::Expiring;
use super::flows::Flows;
use super::mtu::Search;
use super::other_instances::OtherInstances;
use super::sockets::Sockets;
use super::wire::{self, Reply};
use crate::base::clock::{Moment, Span};
use crate::checks::routing::delivery::{Method, PROBE_PATIENCE, Probe, Size};
use crate::checks::routing::explain::schedule::Visit;
use crate::checks::routing::state::{Input, Observations, PeerId};
use crate::checks::routing::topology::{Path, Reach};
use crate::sys::tcp_probe::{Answer, TcpProbe};
use crate::sys::wakeups::Wakeups;

/// An answer still counts this long after its probe was sent, as on a congested path.
const LATE: Duration = Duration::from_secs(4);
/// Sixteen flows can all miss a bad path, so the flows are replaced this often.
const NEW_FLOWS_AFTER: Duration = Duration::from_secs(120);
/// A visit to a peer that is not in doubt has no more probes than this.
const ROUTINE_PROBES: usize = 3;

/// How a probe ended, for the metrics.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub method: Method,
    pub rtt: Option<Duration>,
}

pub struct Prober {
    sockets: Sockets,
    flows: Flows,
    expiring: Expiring,
    bridge_macs: BridgeMacs,
    /// Answers to borrowed addresses, which no socket gets.
    caught: Vec<Reply>,
    flows_chosen: Moment,
    other_instances: OtherInstances,
    wakeups: Wakeups,
    /// The witness's questions take their tokens from it too.
    pub bucket: Bucket,
    /// The pace of the latest round.
    pace: Pace,
    queue: VecDeque<(PeerId, Probe)>,
    /// Bounded by the bucket, since each probe is forgotten after `LATE`.
    sent: Vec<Sent>,
    sequence: u16,
    /// Only one MTU search runs at a time.
    search: Option<(PeerId, Method, Search)>,
    outcomes: Vec<Outcome>,
    /// Results that the watch has not taken yet.
    inputs: Vec<(Moment, Input)>,
}

struct Sent {
    path: PeerId,
    probe: Probe,
    to: IpAddr,
    sequence: u16,
    at: Moment,
    /// `None` once the probe is counted as lost.
    deadline: Option<Moment>,
    tcp: Option<TcpProbe>,
}

impl Sent {
    /// False if the path changed after the probe was sent, so that the result is out of date.
    fn is_current(&self, observations: &Observations) -> bool {
        (observations.peer(self.path)).is_some_and(|(_, it)| it.evidence.changed <= Some(self.at))
    }
}

impl Prober {
    pub fn open(wakeups: &Wakeups) -> io::Result<Self> {
        let sockets = Sockets::open(wakeups)?;
        Ok(Self {
            other_instances: OtherInstances::open(sockets.echo_id, wakeups)?,
            sockets,
            flows: Flows::new(),
            expiring: Expiring::default(),
            bridge_macs: BridgeMacs::default(),
            caught: Vec::new(),
            flows_chosen: Moment::now(),
            wakeups: wakeups.clone(),
            bucket: Bucket::new(),
            pace: Pace::default(),
            queue: VecDeque::new(),
            sent: Vec::new(),
            sequence: 0,
            search: None,
            outcomes: Vec::new(),
            inputs: Vec::new(),
        })
    }

    /// Allows probes from spare addresses. The caller must pass their answers to [`Self::catch`].
    pub fn borrow_addresses(&mut self) {
        self.expiring.may_borrow = true;
    }

    pub fn catch(&mut self, packet: &[u8]) {
        self.caught.extend(wire::parse_icmp(packet));
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.sent.is_empty()
    }

    pub fn take_inputs(&mut self) -> impl Iterator<Item = (Moment, Input)> {
        self.inputs.drain(..)
    }

    /// Queues a round's visits, unless the last round is still far from done.
    pub fn begin_round(&mut self, visits: Vec<Visit>, observations: &Observations, now: Moment) {
        const BACKLOG: usize = 48;
        self.pace = match visits.iter().all(|(_, it)| it.len() <= ROUTINE_PROBES) {
            true => Pace::AtOnce,
            false => Pace::Even,
        };
        let mut paths = observations
            .overlays
            .values()
            .flat_map(|it| it.needing_attention());
        if now.since(self.flows_chosen) > NEW_FLOWS_AFTER
            && !paths.any(|it| it.evidence.loss.is_counting_by_flow())
        {
            (self.flows, self.flows_chosen) = (Flows::new(), now);
        }
        for (id, probes) in visits {
            let is_searched_by_neighbor =
                matches!(self.search, Some((path, Method::Neighbor, _)) if path == id);
            let is_queued =
                (self.queue.iter()).any(|(path, probe)| *path == id && !probe.is_of_a_search());
            if is_searched_by_neighbor || is_queued || self.queue.len() >= BACKLOG {
                continue;
            }
            self.inputs.push((now, Input::Visited(id)));
            self.queue
                .extend(probes.into_iter().map(|probe| (id, probe)));
            self.consider_search(id, observations, now);
        }
    }

    /// Reads replies, times out late probes, and sends the probes that are due. Returns when to be
    /// called again.
    pub fn run(
        &mut self,
        observations: &Observations,
        mut report: impl FnMut(Outcome),
    ) -> Option<Moment> {
        self.receive(observations);
        self.give_up(observations, Moment::now());
        // A search needs tokens all through the second.
        let pace = self.search.map_or(self.pace, |_| Pace::Even);
        while self.bucket.ready(1, pace) <= Moment::now() {
            // An ARP reply does not say which request it answers, so a peer has one neighbor probe
            // out at a time.
            let is_free = |(id, probe): &(PeerId, Probe)| {
                probe.method != Method::Neighbor || !self.awaits_neighbor(*id)
            };
            let Some((id, probe)) = self
                .queue
                .iter()
                .position(is_free)
                .and_then(|at| self.queue.remove(at))
            else {
                break;
            };
            self.send(id, probe, observations);
            // Read replies now, so that sending the next probe does not add to this probe's
            // round-trip time.
            self.receive(observations);
        }
        self.outcomes.drain(..).for_each(&mut report);

        let deadline = self.sent.iter().filter_map(|sent| sent.deadline).min();
        let tokens = Some(self.bucket.ready(self.queue.len().min(pace.batch()), pace))
            .filter(|ready| !self.queue.is_empty() && *ready > Moment::now());
        deadline.into_iter().chain(tokens).min()
    }

    fn awaits_neighbor(&self, id: PeerId) -> bool {
        self.sent.iter().any(|sent| {
            sent.path == id && sent.probe.method == Method::Neighbor && sent.deadline.is_some()
        })
    }

    fn receive(&mut self, observations: &Observations) {
        let mut replies = Vec::from_iter(self.caught.drain(..).map(|it| (it, None)));
        self.sockets
            .receive(|reply, mac| replies.push((reply, mac)));
        let now = Moment::now();
        self.other_instances.listen(now);
        for (reply, mac) in replies {
            let matches = |sent: &Sent| match (reply, sent.probe.method) {
                (Reply::Neighbor(from), Method::Neighbor | Method::OtherAddress) => from == sent.to,
                (
                    Reply::Echo { from, id, sequence },
                    Method::Echo
                    | Method::HostEcho
                    | Method::Flow
                    | Method::DetourEcho
                    | Method::Endpoint
                    | Method::Expiry
                    | Method::Scan
                    | Method::RangeScan,
                ) => (from, id, sequence) == (sent.to, self.sockets.echo_id, sent.sequence),
                (Reply::Expired { at, id, sequence }, method) if method.expires() => {
                    // A packet that loops here, or leaves by another route, expires too.
                    let is_the_peer = |(_, path): (_, &Path)| {
                        // On a direct route the first hop is the peer, whichever address it answers from.
                        (path.entries.reach.is_host()
                            && observations.tables.holder_of(at).is_none())
                            || path.entries.gateway == Some(at)
                            || (path.entries.reach != Reach::Neighbor
                                && path.entries.host == Some(at))
                            || path.node.ranges.iter().any(|range| range.contains(&at))
                    };
                    (id, sequence) == (self.sockets.echo_id, sent.sequence)
                        && observations.peer(sent.path).is_some_and(is_the_peer)
                }
                _ => false,
            };
            let ours = self.sent.iter().rposition(matches);
            if let Reply::Neighbor(from) = reply {
                let size = ours.and_then(|at| self.sent[at].probe.size.short_of_full());
                if self.other_instances.claim(from, size.unwrap_or(u32::MAX)) {
                    continue;
                }
            }
            if let Some(at) = ours {
                let sent = self.sent.remove(at);
                let is_bridged = |(_, it): (_, &Path)| it.entries.reach == Reach::AcrossBridge;
                if let Some(mac) = mac
                    && observations.peer(sent.path).is_some_and(is_bridged)
                {
                    self.bridge_macs.learn(sent.to, mac);
                }
                if let (
                    Reply::Echo { from, .. } | Reply::Expired { at: from, .. },
                    Method::Bounce | Method::Scan,
                ) = (reply, sent.probe.method)
                {
                    self.inputs
                        .push((now, Input::AnsweredFrom(sent.path, from)));
                }
                self.answered(&sent, observations, now);
            }
        }

        let mut at = 0;
        while let Some(sent) = self.sent.get(at) {
            let Some(answer) = sent.tcp.as_ref().and_then(TcpProbe::answer) else {
                at += 1;
                continue;
            };
            if answer == Answer::Accepted {
                self.bucket.take(now);
            }
            let sent = self.sent.remove(at);
            self.answered(&sent, observations, now);
        }
    }

    fn answered(&mut self, sent: &Sent, observations: &Observations, now: Moment) {
        let waited = Span {
            first: sent.at,
            last: now,
        };
        if sent.is_current(observations) {
            (self.inputs).push((now, Input::Answered(sent.path, sent.probe, waited)));
        }
        if sent.deadline.is_some() {
            self.ended(sent.probe, Some(now.since(sent.at)), observations, now);
        } else if sent.probe.is_of_a_search() {
            self.search_again(sent, observations, now);
        }
    }

    fn give_up(&mut self, observations: &Observations, now: Moment) {
        self.sent
            .retain(|sent| sent.deadline.is_some() || now.since(sent.at) < LATE);
        for at in 0..self.sent.len() {
            let sent = &mut self.sent[at];
            let Some(deadline) = sent.deadline.take_if(|deadline| *deadline <= now) else {
                continue;
            };
            sent.tcp = None;
            let (path, probe, waited) = (
                sent.path,
                sent.probe,
                Span {
                    first: sent.at,
                    last: deadline,
                },
            );
            if sent.is_current(observations) {
                self.inputs.push((now, Input::Lost(path, probe, waited)));
            }
            self.ended(probe, None, observations, now);
        }
    }

    fn ended(
        &mut self,
        probe: Probe,
        rtt: Option<Duration>,
        observations: &Observations,
        now: Moment,
    ) {
        self.outcomes.push(Outcome {
            method: probe.method,
            rtt,
        });
        if let (Size::Trying(size), Some((.., search))) = (probe.size, &mut self.search) {
            search.record(size, rtt.is_some());
            self.continue_search(observations, now);
        }
    }

    fn send(&mut self, id: PeerId, probe: Probe, observations: &Observations) {
        self.sequence = self.sequence.wrapping_add(1);
        let at = Moment::now();
        let found = observations.peer(id).filter(|(overlay, path)| {
            let has_a_way = path.is_programmed() || path.lacks_only_its_route();
            overlay.link.up && (has_a_way || !probe.method.is_tunnelled())
        });
        let sent = found.and_then(|(overlay, path)| {
            let to = packets::destination(path, probe)?;
            self.bucket.take(at);
            // A probe that cannot be sent counts as lost, since pods' packets cannot be sent
            // either.
            let outcome = self.transmit(observations, overlay, path, probe, to);
            let tcp = outcome
                .inspect_err(|error| debug!("cannot send {probe:?} to {to}: {error}"))
                .unwrap_or_default();
            let patience = match (probe.size, self.search, path.evidence.rtt) {
                (Size::Trying(_), Some((.., search)), Some(rtt)) => search.patience(rtt),
                _ => PROBE_PATIENCE,
            };
            Some(Sent {
                path: id,
                probe,
                to,
                sequence: self.sequence,
                at,
                deadline: Some(at + patience),
                tcp,
            })
        });
        if sent.is_none() && probe.is_of_a_search() {
            self.search = None;
        }
        self.sent.extend(sent);
    }
}
