//! The way of one packet and of its answer, picked out of all that was seen of a connection.

use std::mem::discriminant;
use std::net::SocketAddr;
use std::time::Duration;

use super::scene::Scene;
use super::sighting::{Direction, Drop, Event, IcmpError, Namespace, Packet, PacketKind, Sighting};
use crate::base::errno::Errno;
use crate::base::tables::LinkKind;
use crate::contract::why::{Protocol, Subject};

/// One packet that was sent or waited for, and all that was seen meanwhile.
#[derive(Clone)]
pub struct Attempt {
    pub subject: Subject,
    /// As the client named it, before any NAT.
    pub destination: SocketAddr,
    /// `None` if the socket was not ours.
    pub reply: Option<Reply>,
    pub took: Duration,
    pub sightings: Vec<Sighting>,
}

/// What the client's socket made of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Answered,
    Failed(Errno),
    Silent,
}

pub struct Journey<'a> {
    pub attempt: &'a Attempt,
    pub scene: &'a Scene,
    /// Of the one transmission that tells the most.
    pub request: Vec<&'a Sighting>,
    pub answer: Vec<&'a Sighting>,
    pub error: Option<IcmpError>,
    /// How often the packet was sent.
    pub transmissions: usize,
}

impl Attempt {
    /// Before anything is seen.
    pub fn new(subject: Subject, destination: SocketAddr) -> Self {
        Self {
            subject,
            destination,
            reply: None,
            took: Duration::ZERO,
            sightings: Vec::new(),
        }
    }

    /// Whether the latest transmission, or its answer, has ended in a drop in one of `namespaces`.
    pub fn ends_in_drop(&self, namespaces: &[Namespace]) -> bool {
        let matters = |it: &&Sighting| self.subject.is(it) || it.direction == Direction::Answer;
        let latest = self.sightings.iter().rfind(matters);
        latest.is_some_and(|it| it.drop().is_some() && namespaces.contains(&it.namespace))
    }

    pub fn has_drop(&self) -> bool {
        self.sightings.iter().any(|it| it.drop().is_some())
    }
}

impl Subject {
    pub(super) fn opening(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Tcp => Self::Syn,
            Protocol::Udp => Self::Datagram,
        }
    }

    pub(super) fn protocol(self) -> Protocol {
        match self {
            Self::Syn | Self::Data => Protocol::Tcp,
            Self::Datagram | Self::DnsQuery => Protocol::Udp,
        }
    }

    pub(super) fn is(self, seen: &Sighting) -> bool {
        let kind = match self {
            Self::Syn => PacketKind::Syn,
            Self::Data => PacketKind::Data,
            Self::Datagram | Self::DnsQuery => PacketKind::Datagram,
        };
        seen.direction == Direction::Request
            && seen.packet.kind == kind
            && !matches!(seen.event, Event::Quoted(_))
    }
}

/// Whether `seen` is an answer to `request`, and not some other packet of the server.
pub fn answers(seen: &Sighting, request: &Packet) -> bool {
    let acknowledged = seen.packet.acknowledgement.wrapping_sub(request.sequence);
    let fits = match (request.kind, seen.packet.kind) {
        (_, PacketKind::Datagram | PacketKind::Reset) => true,
        // A server that is still half open for an earlier SYN from this port answers that one instead.
        (PacketKind::Syn, kind) => matches!(kind, PacketKind::SynAck | PacketKind::Ack),
        _ => acknowledged.cast_signed() > 0,
    };
    fits && seen.direction == Direction::Answer && !matches!(seen.event, Event::Quoted(_))
}

impl<'a> Journey<'a> {
    pub fn of(attempt: &'a Attempt, scene: &'a Scene) -> Self {
        let ours = (attempt.sightings.iter())
            .filter(|it| scene.includes(it.namespace) && !is_of_a_copy(it, scene));
        let ours = Vec::from_iter(ours.skip_while(|it| !attempt.subject.is(it)));
        let first = ours.first().map(|it| it.packet);
        let is_request = |it: &&Sighting| {
            attempt.subject.is(it)
                && first.is_some_and(|first| {
                    first.protocol == Protocol::Udp || first.sequence == it.packet.sequence
                })
        };
        let is_answer = |it: &&Sighting| first.is_some_and(|first| answers(it, &first));
        let before_answer = ours.iter().copied().take_while(|it| !is_answer(it));
        let transmissions = split(before_answer.filter(is_request)).len();
        let mut requests = split(ours.iter().copied().filter(is_request));
        let answer = split(ours.iter().copied().filter(is_answer));
        requests.truncate(transmissions);
        let has_drop = |way: &Vec<&Sighting>| way.iter().any(|it| it.drop().is_some());
        // An unresolved neighbor drops all transmissions at once, after the last.
        let telling = match answer.is_empty() {
            true => requests.iter().rposition(has_drop).unwrap_or(0),
            false => transmissions.saturating_sub(1),
        };
        Self {
            attempt,
            scene,
            request: requests.into_iter().nth(telling).unwrap_or_default(),
            answer: answer.into_iter().next().unwrap_or_default(),
            error: ours.iter().find_map(|it| match it.event {
                Event::Quoted(error) if it.direction == Direction::Request => Some(error),
                _ => None,
            }),
            transmissions,
        }
    }

    /// Where the request was going when it was last seen.
    pub fn destination(&self) -> SocketAddr {
        let last = self.request.last();
        last.map_or(self.attempt.destination, |it| it.packet.destination)
    }
}

/// Each transmission begins as the first did.
fn split<'a>(sightings: impl Iterator<Item = &'a Sighting>) -> Vec<Vec<&'a Sighting>> {
    let place = |it: &Sighting| (discriminant(&it.event), it.namespace, it.device);
    let mut transmissions: Vec<Vec<&Sighting>> = Vec::new();
    for seen in sightings {
        match transmissions.last_mut() {
            Some(latest) if place(latest[0]) != place(seen) => latest.push(seen),
            _ => transmissions.push(vec![seen]),
        }
    }
    transmissions
}

/// Sockets may get copies, and so do the other ports of a bridge that floods.
fn is_of_a_copy(seen: &Sighting, scene: &Scene) -> bool {
    let is_for_a_socket = seen.drop().is_some_and(Drop::is_of_a_sockets_copy);
    let is_flooded = || {
        let bridge = scene
            .master_of(seen)
            .filter(|it| it.kind == LinkKind::Bridge);
        let server_link = scene.server.as_ref().and_then(|it| it.link);
        let servers_bridge = (scene.link(scene.namespace, server_link))
            .and_then(|it| scene.link(scene.namespace, it.master));
        let client_link = scene.client.as_ref().and_then(|it| it.link);
        seen.direction == Direction::Request
            && seen.namespace == scene.namespace
            && seen.event != Event::Received
            && seen.tunnel.is_none()
            && ![server_link, client_link].contains(&seen.device)
            && bridge.is_some()
            && bridge == servers_bridge
    };
    is_for_a_socket || is_flooded()
}
