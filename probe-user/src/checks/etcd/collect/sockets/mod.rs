//! Lists the TCP sockets in our network namespace that listen on, or connect to, the watched ports.
//! It only reads, and never connects to them.

mod diag;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem::offset_of;
use std::net::SocketAddr;
use std::time::Duration;

use netlink_bindings::inet_diag::{IterableReplyAttrs, Msg, TcpInfo, TcpState};
use netlink_bindings::utils::find_attr;

use self::diag::{INET_DIAG_INFO, PROBE_TIMER, PortDump};
use crate::base::text::printable;
use crate::checks::etcd::state::{Client, Connection, PEER_PORT, Progress, Sockets, Stall};
use crate::sys::descriptors::Descriptor;
use crate::sys::netlink::Replies;
use crate::sys::netlink::sock_diag::{local_address, remote_address};
use crate::sys::processes;

/// Connections past this many are only counted.
const MAX_CONNECTIONS: usize = 8192;

/// Kernels only append to `struct tcp_info`. This much holds every field that is read here.
const TCP_INFO_NEEDED: usize = offset_of!(TcpInfo, segs_out);
/// One lost packet is normal. Two in a row, with backoff between them, mean a stall.
const UNANSWERED_TRIES: u8 = 2;
/// A receiver that is only slow reopens its window before this many zero-window probes.
const ZERO_WINDOW_PROBES: u8 = 4;
/// A healthy server sends its TLS or HTTP/2 greeting well within this time.
const FIRST_ANSWER: Duration = Duration::from_millis(500);
/// The search for a socket's owner gives up after this many descriptors.
const MAX_DESCRIPTORS: usize = 100_000;

/// Lists the listeners on `ports`, this host's connections to those ports, and the addresses that
/// are connected to its peer port. Also returns the inode of each listener.
pub fn survey(ports: &[u16]) -> io::Result<(Sockets, BTreeMap<SocketAddr, u32>)> {
    let peer_port = ports.contains(&PEER_PORT).then_some(PEER_PORT);
    let mut replies = Replies::to(&PortDump::new(ports, peer_port))?;
    let mut dump = Dump::default();
    while let Some((socket, attributes)) = replies.read()? {
        dump.add(&socket, attributes)?;
    }
    let mut inodes = std::mem::take(&mut dump.inodes);
    inodes.retain(|on, _| ports.contains(&on.port()));
    Ok((dump.finish(ports), inodes))
}

/// A process that holds the socket. This may read every descriptor on the host, so call it rarely.
pub fn owner(inode: u32) -> Option<Client> {
    let network = processes::own_network().ok()?;
    let mut pids: Vec<_> = processes::list().ok()?.collect();
    // Search our network namespace first. A process outside it rarely holds one of its sockets.
    pids.sort_by_cached_key(|&pid| processes::network_of(pid).ok() != Some(network));
    let Descriptor { pid, .. } = pids
        .into_iter()
        .flat_map(Descriptor::all_of)
        .take(MAX_DESCRIPTORS)
        .find(|it| it.socket_inode() == Some(inode))?;
    Some(Client {
        pid,
        name: printable(processes::name_of(pid)?, 64),
    })
}

/// The inodes of a process's sockets.
pub fn held_by(pid: u32) -> impl Iterator<Item = u32> {
    Descriptor::all_of(pid)
        .take(MAX_DESCRIPTORS)
        .filter_map(|it| it.socket_inode())
}

#[derive(Default)]
struct Dump {
    listeners: BTreeSet<SocketAddr>,
    backlogs: BTreeMap<SocketAddr, u32>,
    inodes: BTreeMap<SocketAddr, u32>,
    /// Each connection with its local port.
    connections: Vec<(u16, Connection)>,
    omitted: u64,
}

impl Dump {
    fn add(&mut self, reply: &Msg, attributes: IterableReplyAttrs<'_>) -> io::Result<()> {
        let source = local_address(reply);
        if reply.state == TcpState::Listen as u8 {
            self.listeners.insert(source);
            self.inodes.insert(source, reply.inode);
            self.backlogs
                .extend((reply.rqueue > 0).then_some((source, reply.rqueue)));
            return Ok(());
        }
        if self.connections.len() == MAX_CONNECTIONS {
            self.omitted += 1;
            return Ok(());
        }
        let info = find_attr(attributes.get_buf(), INET_DIAG_INFO)
            .filter(|it| it.len() >= TCP_INFO_NEEDED)
            .map(TcpInfo::new_from_zeroed)
            .ok_or_else(|| io::Error::other("a sock_diag message is cut short"))?;
        let endpoint = remote_address(reply);
        let connection = Connection {
            id: u64::from_ne_bytes(reply.sockid.cookie),
            inode: reply.inode,
            endpoint,
            is_local: endpoint.ip().is_loopback() || endpoint.ip() == source.ip(),
            progress: progress(reply, &info),
            bytes_sent: info.bytes_acked.saturating_sub(1),
            bytes_received: info.bytes_received,
            client: None,
        };
        self.connections.push((source.port(), connection));
        Ok(())
    }

    fn finish(mut self, ports: &[u16]) -> Sockets {
        let accepted = self
            .connections
            .iter()
            .filter(|(port, _)| *port == PEER_PORT);
        let inbound_peers = accepted.map(|(_, it)| it.endpoint.ip()).collect();
        // Behind NAT, a client of any server here may have one of `ports` as its source port.
        let served: BTreeSet<u16> = self.listeners.iter().map(SocketAddr::port).collect();
        self.connections
            .retain(|(port, it)| !served.contains(port) && ports.contains(&it.endpoint.port()));
        self.listeners.retain(|on| ports.contains(&on.port()));
        self.backlogs.retain(|on, _| ports.contains(&on.port()));
        Sockets {
            listeners: self.listeners,
            backlogs: self.backlogs,
            connections: self.connections.into_iter().map(|(_, c)| c).collect(),
            inbound_peers,
            omitted: self.omitted,
        }
    }
}

fn progress(reply: &Msg, info: &TcpInfo) -> Progress {
    let ago = |milliseconds: u32| Duration::from_millis(milliseconds.into());
    if reply.state == TcpState::SynSent as u8 {
        return Progress::Dialing {
            is_overdue: info.retransmits > 0 || info.backoff > 0,
        };
    }
    let queued = reply.wqueue;
    // TCP sends probes instead of retransmissions on an idle socket, and when packets cannot leave.
    let tries = info.retransmits.max(info.probes);
    if tries >= UNANSWERED_TRIES {
        let silence = ago(info.last_ack_recv);
        Progress::Stalled(Stall::Unacknowledged {
            queued,
            tries,
            silence,
        })
    } else if reply.timer == PROBE_TIMER && info.backoff >= ZERO_WINDOW_PROBES {
        Progress::Stalled(Stall::Unread { queued })
    } else if info.bytes_received == 0
        && info.bytes_acked > 1
        && ago(info.last_data_sent) >= FIRST_ANSWER
    {
        Progress::Stalled(Stall::Unanswered {
            bytes: info.bytes_acked - 1,
        })
    } else {
        Progress::Open {
            last_data: (info.bytes_received > 0).then(|| ago(info.last_data_recv)),
        }
    }
}

#[cfg(test)]
mod tests;
