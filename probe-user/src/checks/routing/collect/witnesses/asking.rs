//! Sends the questions, each from another port, and matches the answers to them.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};

use netvitals_common::WITNESS_PORT;
use netvitals_common::overlay::TCP_PROBE_PORT;
use rustix::net::sockopt;
use socket2::{Domain, Socket, Type};
use tracing::debug;

use crate::base::clock::{Moment, Span};
use crate::base::net::is_routable;
use crate::checks::routing::collect::probes::{Bucket, Pace, Search};
use crate::checks::routing::delivery::{PROBE_PATIENCE, Size, WINDOW};
use crate::checks::routing::state::{Question, WitnessChange, WitnessPeer, Witnesses};
use crate::sys::tcp_probe::{self, TcpProbe};
use crate::sys::wakeups::Wakeups;
use crate::witness::wire::{Body, HEADER_BYTES, Message, NodeId};

pub struct Asker {
    wakeups: Wakeups,
    /// The witness's sockets that no question uses now, each with its kind.
    idle: Vec<((Domain, Type), Socket)>,
    queue: VecDeque<(IpAddr, Question)>,
    sent: Vec<Sent>,
    /// Only one search for the largest packet runs at a time.
    search: Option<(IpAddr, Search)>,
    changes: Vec<(Moment, WitnessChange)>,
}

struct Sent {
    peer: IpAddr,
    question: Question,
    /// Where it went, which is not `peer` if that witness has moved.
    to: IpAddr,
    node: NodeId,
    id: u64,
    at: Moment,
    deadline: Moment,
    socket: Socket,
}

enum Heard {
    Nothing,
    Answer(Option<Body>),
    /// A router has said that the packet is too large, so pods' packets are not lost for their size.
    SmallerMtu,
}

fn is_from_the_host(question: Question) -> bool {
    matches!(question, Question::Host | Question::Daemon)
}

fn kind_of(question: Question, to: IpAddr) -> (Domain, Type) {
    let is_tcp = matches!(question, Question::Tcp | Question::Host);
    (
        Domain::for_address((to, 0).into()),
        if is_tcp { Type::STREAM } else { Type::DGRAM },
    )
}

impl Asker {
    pub fn new(wakeups: &Wakeups) -> Self {
        Self {
            wakeups: wakeups.clone(),
            idle: Vec::new(),
            queue: VecDeque::new(),
            sent: Vec::new(),
            search: None,
            changes: Vec::new(),
        }
    }

    /// Forgets the questions that are under way.
    pub fn use_sockets(&mut self, sockets: Vec<Socket>) {
        let with_kind = |it: Socket| Some(((it.domain().ok()?, it.r#type().ok()?), it));
        self.sent
            .iter()
            .for_each(|it| drop(self.wakeups.forget(&it.socket)));
        *self = Self {
            idle: sockets.into_iter().filter_map(with_kind).collect(),
            ..Self::new(&self.wakeups)
        };
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.sent.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        self.queue.len() > 16
    }

    pub fn queue(
        &mut self,
        witnesses: &Witnesses,
        address: IpAddr,
        questions: Vec<Question>,
        now: Moment,
    ) {
        self.queue
            .extend(questions.into_iter().map(|it| (address, it)));
        if let Some((peer, (own, _))) = witnesses.peer(address).zip(witnesses.own.as_ref())
            && self.search.is_none()
            && peer.evidence.too_large.silence().is_some()
            && peer.evidence.echo.answers()
            && peer
                .evidence
                .largest
                .is_none_or(|(_, at)| now.since(at) > WINDOW)
        {
            self.search = Some((address, Search::below(peer.mtu(own.mtu))));
            self.continue_search(now);
        }
    }

    pub fn take_changes(&mut self) -> Vec<(Moment, WitnessChange)> {
        std::mem::take(&mut self.changes)
    }

    pub fn run(&mut self, witnesses: &Witnesses, bucket: &mut Bucket) -> Option<Moment> {
        self.receive(witnesses);
        while !self.queue.is_empty() && bucket.ready(1, Pace::AtOnce) <= Moment::now() {
            let (address, question) = self.queue.pop_front()?;
            bucket.take(Moment::now());
            let sent = witnesses
                .peer(address)
                .and_then(|peer| self.send(witnesses, peer, question));
            self.search
                .take_if(|_| sent.is_none() && matches!(question, Question::Udp(Size::Trying(_))));
            // An answer that is there already is read now, so that the next question does not add to its time.
            let awaited = sent.and_then(|it| self.settle(it, witnesses));
            self.sent.extend(awaited);
        }
        let tokens =
            (!self.queue.is_empty()).then(|| bucket.ready(self.queue.len().min(8), Pace::AtOnce));
        self.sent.iter().map(|it| it.deadline).chain(tokens).min()
    }

    /// `None` if no socket is free. A question that cannot be sent is lost, as a pod's packet would be.
    fn send(
        &mut self,
        witnesses: &Witnesses,
        peer: &WitnessPeer,
        question: Question,
    ) -> Option<Sent> {
        let to = if is_from_the_host(question) {
            peer.listed.host
        } else {
            peer.address()
        };
        let (own, kind) = (
            witnesses.own_address(peer.address())?,
            kind_of(question, to),
        );
        let mtu = peer.mtu(witnesses.own.as_ref()?.0.mtu);
        let socket = match is_from_the_host(question) {
            true => Socket::new(kind.0, kind.1.nonblocking(), None).ok()?,
            false => {
                self.idle
                    .swap_remove(self.idle.iter().position(|it| it.0 == kind)?)
                    .1
            }
        };
        let patience = match (question, self.search, peer.evidence.rtt) {
            (Question::Udp(Size::Trying(_)), Some((_, search)), Some(rtt)) => search.patience(rtt),
            _ => PROBE_PATIENCE,
        };
        let at = Moment::now();
        let node = NodeId::of(&peer.listed.node);
        let sent = Sent {
            peer: peer.listed.address,
            question,
            to,
            node,
            id: fastrand::u64(..),
            at,
            deadline: at + patience,
            socket,
        };
        if let Err(error) = sent.transmit(own, mtu, &self.wakeups) {
            debug!("cannot send {question:?} to {to}: {error}");
        }
        Some(sent)
    }

    fn receive(&mut self, witnesses: &Witnesses) {
        let sent = std::mem::take(&mut self.sent).into_iter();
        self.sent = sent.filter_map(|it| self.settle(it, witnesses)).collect();
    }

    /// Gives the question back while its answer may still come.
    fn settle(&mut self, sent: Sent, witnesses: &Witnesses) -> Option<Sent> {
        let (heard, now) = (sent.listen(), Moment::now());
        let (peer, question, waited) = (
            sent.peer,
            sent.question,
            Span {
                first: sent.at,
                last: now,
            },
        );
        let change = match heard {
            Heard::Nothing if now < sent.deadline => return Some(sent),
            Heard::Nothing => Some(WitnessChange::Lost(
                peer,
                question,
                Span {
                    last: sent.deadline,
                    ..waited
                },
            )),
            Heard::Answer(Some(Body::Status(_, status))) => Some(WitnessChange::Told(peer, status)),
            Heard::Answer(_) => Some(WitnessChange::Answered(peer, question, waited)),
            Heard::SmallerMtu => None,
        };
        let is_current = witnesses
            .peer(peer)
            .is_some_and(|it| it.evidence.changed <= Some(sent.at));
        self.changes.extend(
            change
                .filter(|_| is_current || is_from_the_host(question))
                .map(|it| (now, it)),
        );
        if let (Question::Udp(Size::Trying(size)), Some((_, search))) = (question, &mut self.search)
        {
            search.record(size, matches!(heard, Heard::Answer(_)));
            self.continue_search(now);
        }
        if !is_from_the_host(question) && sent.release(&self.wakeups).is_ok() {
            self.idle.push((kind_of(question, sent.to), sent.socket));
        }
        None
    }

    fn continue_search(&mut self, now: Moment) {
        match self.search.map(|(peer, search)| (peer, search.step())) {
            Some((peer, Ok(size))) => self
                .queue
                .push_back((peer, Question::Udp(Size::Trying(size)))),
            Some((peer, Err(largest))) => {
                self.changes
                    .push((now, WitnessChange::LargestPacket(peer, largest)));
                self.search = None;
            }
            None => {}
        }
    }
}

impl Sent {
    fn transmit(&self, own: IpAddr, mtu: u32, wakeups: &Wakeups) -> io::Result<()> {
        let to = SocketAddr::new(self.to, WITNESS_PORT);
        let (wants_same_length, size) = match self.question {
            Question::Tcp => return TcpProbe::connect(&self.socket, to, wakeups),
            Question::Host => {
                return TcpProbe::connect(&self.socket, (self.to, TCP_PROBE_PORT).into(), wakeups);
            }
            // A host with several addresses may answer from another, so the socket stays unconnected.
            Question::Daemon => {
                wakeups.when_readable(&self.socket)?;
                let inquiry = Message {
                    id: self.id,
                    body: Body::Inquiry { asker: own },
                };
                return self.socket.send_to(&inquiry.header(), &to.into()).map(drop);
            }
            Question::Udp(size) => (true, size),
            Question::OneWay => (false, Size::Full),
            Question::ForLoss => (true, Size::Small),
        };
        self.socket.connect(&to.into())?;
        wakeups.when_readable(&self.socket)?;
        // The pod's routes, and what routers have told it, may allow less than its link does.
        let (of_path, headers) = match to {
            SocketAddr::V4(_) => (sockopt::ip_mtu(&self.socket)?, 28),
            SocketAddr::V6(_) => (sockopt::ipv6_mtu(&self.socket)?, 48),
        };
        let size = size
            .short_of_full()
            .unwrap_or(mtu)
            .min(of_path)
            .min(u16::MAX.into());
        let body = Body::Question { wants_same_length };
        let mut datagram = Message { id: self.id, body }.header().to_vec();
        datagram.resize((size.saturating_sub(headers) as usize).max(HEADER_BYTES), 0);
        self.socket.send(&datagram).map(drop)
    }

    /// An answer that names another node is from a pod that has taken over the address.
    fn listen(&self) -> Heard {
        if matches!(self.question, Question::Tcp | Question::Host) {
            return TcpProbe::answer_on(&self.socket, self.to)
                .map_or(Heard::Nothing, |_| Heard::Answer(None));
        }
        let mut buffer = [0; HEADER_BYTES];
        let message = match io::Read::read(&mut &self.socket, &mut buffer) {
            Ok(length) => Message::parse(&buffer[..length]).filter(|it| it.id == self.id),
            Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => return Heard::SmallerMtu,
            Err(_) => None,
        };
        let is_expected = |body: &Body| match (self.question, *body) {
            (Question::Daemon, Body::Status(node, status)) => {
                node == self.node
                    && status.is_none_or(|it| {
                        it.address.is_ipv6() == self.peer.is_ipv6() && is_routable(it.address)
                    })
            }
            (Question::Daemon, _) => false,
            (_, Body::Answer(node)) => node.is_none_or(|it| it == self.node),
            _ => false,
        };
        (message.map(|it| it.body).filter(is_expected))
            .map_or(Heard::Nothing, |it| Heard::Answer(Some(it)))
    }

    fn release(&self, wakeups: &Wakeups) -> io::Result<()> {
        // A question that could not be sent was never waited for.
        let _ = wakeups.forget(&self.socket);
        tcp_probe::make_new(&self.socket)
    }
}
