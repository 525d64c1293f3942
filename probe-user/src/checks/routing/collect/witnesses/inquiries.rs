//! Answers other daemons that ask, over the hosts' network, whether this node's witness runs.

use std::net::{IpAddr, UdpSocket};

use socket2::Type;
use tracing::warn;

use crate::base::clock::Moment;
use crate::checks::routing::explain::witnesses::status;
use crate::checks::routing::state::Observations;
use crate::sys::wakeups::Wakeups;
use crate::witness::server::bind;
use crate::witness::wire::{Body, HEADER_BYTES, Message, NodeId};

/// A flood must not keep the check from its work, so the rest of a second's datagrams are left to
/// the kernel to drop.
const MOST_IN_A_SECOND: usize = 2000;

pub struct Inquiries {
    node: NodeId,
    /// `None` until there are witnesses. Only the daemon listens, and no other command.
    sockets: Option<Vec<UdpSocket>>,
    allowance: usize,
    /// Set while the sockets wake the watch.
    wakeups: Option<Wakeups>,
}

impl Inquiries {
    pub fn new(node: NodeId, is_the_daemon: bool) -> Self {
        Self {
            node,
            sockets: (!is_the_daemon).then(Vec::new),
            allowance: 0,
            wakeups: None,
        }
    }

    /// Call this once a second. The port is shared, so that a daemon can start before the last has ended.
    pub fn listen(&mut self, wakeups: &Wakeups) {
        let sockets = self.sockets.get_or_insert_with(|| {
            let sockets = bind(Type::DGRAM, true)
                .inspect_err(|why| warn!("other nodes cannot ask about this node's witness: cannot bind its UDP port: {why}"));
            sockets.into_iter().flatten().map(UdpSocket::from).collect()
        });
        if self.wakeups.replace(wakeups.clone()).is_none() {
            sockets
                .iter()
                .for_each(|it| drop(wakeups.when_readable(it)));
        }
        self.allowance = MOST_IN_A_SECOND;
    }

    /// Only a listed host, or one that names a listed witness, is told anything.
    pub fn answer(
        &mut self,
        observations: &Observations,
        has_heard: impl Fn(IpAddr) -> bool,
        now: Moment,
    ) {
        let (sockets, mut buffer) = (
            self.sockets.as_deref().unwrap_or_default(),
            [0; HEADER_BYTES],
        );
        for socket in sockets {
            while self.allowance > 0
                && let Ok((length, sender)) = socket.recv_from(&mut buffer)
            {
                self.allowance -= 1;
                if let Some(Message {
                    id,
                    body: Body::Inquiry { asker },
                }) = Message::parse(&buffer[..length])
                    && (observations.name_of(sender.ip()).is_some()
                        || observations.witnesses.peer(asker).is_some())
                {
                    let body = Body::Status(
                        self.node,
                        status(observations, asker, has_heard(asker), now),
                    );
                    let _ = socket.send_to(&Message { id, body }.header(), sender);
                }
            }
        }
        if let Some(wakeups) = self.wakeups.take_if(|_| self.allowance == 0) {
            sockets.iter().for_each(|it| drop(wakeups.forget(it)));
        }
    }
}
