//! Where a journey ended.

use super::drops::{DropCause, NO_SOCKET};
use super::journey::{Journey, Reply};
use super::sighting::{Event, IcmpError, IcmpKind, PacketKind, Sighting};
use crate::base::errno::Errno;
use crate::contract::why::{Protocol, Subject};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending<'a> {
    Accepted,
    /// The destination's kernel said that nothing listens.
    Refused,
    /// The server reset an open connection before it acknowledged the data.
    Reset,
    /// The answer reached the client from another address than the one that it had asked.
    Untranslated(&'a Sighting),
    /// The request or its answer was dropped here.
    Dropped(&'a Sighting, DropCause),
    /// It was dropped elsewhere, as an ICMP error says.
    Rejected(IcmpError),
    /// The pod's kernel made no packet.
    NotSent(Errno),
    /// It reached its destination here, which neither dropped nor answered it.
    Delivered,
    /// It left the node, and nothing came back.
    Left(&'a Sighting),
    /// It was neither passed on nor dropped after this.
    OutOfSight(&'a Sighting),
    NotSeen,
}

impl<'a> Ending<'a> {
    pub fn of(journey: &Journey<'a>) -> Self {
        let reply = journey.attempt.reply;
        if reply == Some(Reply::Answered) {
            return Self::Accepted;
        } else if let Some(answer) = untranslated_answer(journey) {
            return Self::Untranslated(answer);
        } else if let Some(dropped) = fatal_drop(journey) {
            return dropped;
        } else if let Some(answered) = by_answer(journey) {
            return answered;
        }
        match (journey.request.last(), reply) {
            (Some(last), _) => after(last, journey),
            (None, Some(Reply::Failed(errno))) => Self::NotSent(errno),
            (None, _) => Self::NotSeen,
        }
    }
}

/// A client's own NAT, as of a sidecar, comes before its first packet is seen.
fn untranslated_answer<'a>(journey: &Journey<'a>) -> Option<&'a Sighting> {
    let in_client = |it: &&&Sighting| journey.scene.is_client(it.namespace);
    let asked = journey.request.iter().find(in_client)?.packet.destination;
    let answer = journey.answer.iter().find(in_client)?;
    (answer.event == Event::Received && answer.packet.source != asked).then_some(*answer)
}

/// A socket also drops packets that it has dealt with, such as a SYN that it has answered with a reset.
fn fatal_drop<'a>(journey: &Journey<'a>) -> Option<Ending<'a>> {
    let last_drop = |way: &[&'a Sighting]| {
        let seen = *way.last()?;
        Some((seen, DropCause::of(seen, seen.drop()?, journey.scene)))
    };
    let is_refused = journey
        .error
        .is_some_and(|it| it.kind == IcmpKind::PortUnreachable);
    let of_request = last_drop(&journey.request).filter(|(seen, cause)| match cause {
        DropCause::Netfilter(_) => true,
        // A tunnel's closed port is not the application's.
        DropCause::Known(known) if *known == &NO_SOCKET => seen.tunnel.is_some(),
        _ => journey.answer.is_empty() && !is_refused,
    });
    let of_answer = last_drop(&journey.answer).filter(|(seen, cause)| {
        !journey.scene.is_client(seen.namespace) || !matches!(cause, DropCause::Other(_))
    });
    (of_request.or(of_answer)).map(|(seen, cause)| Ending::Dropped(seen, cause))
}

fn by_answer<'a>(journey: &Journey<'a>) -> Option<Ending<'a>> {
    let (subject, reply) = (journey.attempt.subject, journey.attempt.reply);
    let has_no_socket = journey.request.last().is_some_and(|seen| {
        let cause = seen.drop().map(|it| DropCause::of(seen, it, journey.scene));
        cause == Some(DropCause::Known(&NO_SOCKET))
    });
    Some(match (journey.answer.last(), journey.error) {
        (Some(last), _) if reply == Some(Reply::Silent) => Ending::OutOfSight(last),
        (Some(last), _) if last.packet.kind != PacketKind::Reset => Ending::Accepted,
        (Some(_), _) if subject == Subject::Data => Ending::Reset,
        (Some(_), _) => Ending::Refused,
        (None, _) if has_no_socket => Ending::Refused,
        (None, Some(error)) => match (error.kind, subject.protocol()) {
            (IcmpKind::PortUnreachable, Protocol::Udp) => Ending::Refused,
            _ => Ending::Rejected(error),
        },
        (None, None) => match reply? {
            Reply::Failed(Errno(libc::ECONNREFUSED)) => Ending::Refused,
            Reply::Failed(Errno(libc::ECONNRESET | libc::EPIPE)) => Ending::Reset,
            _ => return None,
        },
    })
}

fn after<'a>(last: &'a Sighting, journey: &Journey<'a>) -> Ending<'a> {
    let scene = journey.scene;
    let tables = scene.tables_in(last.namespace);
    let destination = last.packet.destination.ip();
    let is_at_destination = destination.is_loopback()
        || tables.is_some_and(|it| it.holder_of(destination).is_some())
        || (scene.pod_in(last.namespace)).is_some_and(|it| it.addresses.contains(&destination));
    let link = scene.link(last.namespace, last.device);
    // What goes into a tunnel's device or a pod's end of its link should be seen again.
    let leads_on = link.is_some_and(|it| it.kind.tunnel_name().is_some())
        || (scene.pod_in(last.namespace)).is_some_and(|it| it.link.is_some());
    match last.event {
        Event::Received if is_at_destination && last.tunnel.is_none() => Ending::Delivered,
        Event::Sent if scene.server_behind(last).is_some() => Ending::Delivered,
        Event::Sent if !leads_on => Ending::Left(last),
        _ => Ending::OutOfSight(last),
    }
}
