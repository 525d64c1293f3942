//! What this node's clients experience when they connect to etcd.
//!
//! The kernel reports [`Activity`] as it happens, a survey lists the open [`Sockets`], and [`Etcd`]
//! combines both into one [`Endpoint`] for each address and port.
//!
//! It changes only through an [`Input`] and the passing of time. It does no I/O, and imports
//! neither `rules` nor `collect`.

mod certificate;
mod endpoint;
mod etcd;
mod input;
mod member;
mod recognition;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

pub use netvitals_common::etcd::PEER_PORT;
use serde::{Deserialize, Serialize};

pub use self::certificate::{Certificate, Role};
pub use self::endpoint::{Endpoint, Streak};
pub use self::etcd::Etcd;
pub use self::input::Input;
pub use self::member::{InboundPeer, ListedMember, Member, Membership, PeerUrl};
pub use self::recognition::is_shared_port;
use crate::base::clock::Moment;
use crate::base::errno::Errno;

/// kubeadm's etcd answers health checks and scrapes on this port, without TLS, even when it serves
/// no clients. So a connection to it says nothing about the other ports.
pub const HEALTH_PORT: u16 = 2381;

/// The address at which a client on this host reaches a listener.
pub fn local_endpoint(listener: SocketAddr) -> SocketAddr {
    match listener.ip().is_unspecified() {
        true => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        false => listener,
    }
}

/// The process that opened a connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub pid: u32,
    pub name: String,
}

/// An event that happened `count` times on connections to one endpoint. The details are from the
/// last time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    pub endpoint: SocketAddr,
    /// Whether the endpoint's address is this host's own.
    pub is_local: bool,
    pub event: ConnectionEvent,
    pub count: u64,
    pub client: Option<Client>,
    pub at: Moment,
    /// The time since the connect began. Zero if its start was not seen.
    pub elapsed: Duration,
    /// How much the server had sent on the connection.
    pub bytes_received: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionEvent {
    Connected,
    Failed(Failure),
    /// The client closed the socket before its SYN was due to be sent again.
    Cancelled,
    /// The server closed or reset a connection younger than the hold.
    HungUp,
    /// The client closed a connection younger than the hold, after it had received data.
    Served,
    /// A SYN or a data segment was retransmitted.
    Retransmitted,
    /// This host's peer port accepted a connection from the endpoint's address.
    Accepted,
}

/// Why a connect failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// `connect` failed before it sent anything. The error is from a later route lookup.
    NeverSent(Option<Errno>),
    /// An ICMP error came back, or the next hop did not resolve.
    Unreachable {
        errno: Errno,
        after: Duration,
    },
    /// The host answered with a reset.
    Reset,
    /// ICMP port unreachable came back. A closed TCP port never sends that, but firewalls do.
    Rejected,
    Unanswered,
}

/// The sockets on etcd's ports at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sockets {
    pub listeners: BTreeSet<SocketAddr>,
    pub connections: Vec<Connection>,
    /// The length of each accept queue that is not empty.
    pub backlogs: BTreeMap<SocketAddr, u32>,
    /// The addresses that have a connection to this host's peer port.
    pub inbound_peers: BTreeSet<IpAddr>,
    /// How many connections did not fit in the survey.
    pub omitted: u64,
}

/// A client's socket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connection {
    /// The kernel's socket cookie, which is never reused.
    pub id: u64,
    pub inode: u32,
    pub endpoint: SocketAddr,
    pub is_local: bool,
    pub progress: Progress,
    /// The bytes that the server's kernel has acknowledged.
    pub bytes_sent: u64,
    /// The bytes that the server has sent.
    pub bytes_received: u64,
    /// Looked up only for a stalled or overdue connection, and for a new endpoint on a shared port.
    pub client: Option<Client>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// Overdue once the first SYN has gone unanswered.
    Dialing {
        is_overdue: bool,
    },
    /// `last_data` is the time since the server last sent data, if it ever did.
    Open {
        last_data: Option<Duration>,
    },
    Stalled(Stall),
}

/// Why an established connection makes no progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stall {
    /// Retransmissions or keepalive probes get no acknowledgement.
    Unacknowledged {
        queued: u32,
        tries: u8,
        silence: Duration,
    },
    /// The server's kernel answers, but its receive window stays at zero.
    Unread { queued: u32 },
    /// The server's kernel acknowledges what is sent, and nothing comes back.
    Unanswered { bytes: u64 },
    /// Connections wait at a listener of this host, and none is accepted.
    Unaccepted { connections: u32 },
}

/// A static pod manifest that runs etcd, by its flags or by its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub path: PathBuf,
    /// The target, if the manifest is a symbolic link.
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub link: Option<PathBuf>,
    pub is_dangling: bool,
    /// The watched ports on which its etcd listens in the host's network. Empty if not stated.
    pub ports: BTreeSet<u16>,
    /// The listen addresses that no link of this host has.
    pub absent_addresses: BTreeSet<IpAddr>,
    /// The files that the manifest's flags name, but that are missing on the host.
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub missing_files: Vec<PathBuf>,
    pub membership: Membership,
}

impl Manifest {
    /// Whether the manifest states this port. If it states no ports, its file name decides.
    pub fn uses_port(&self, port: u16) -> bool {
        self.ports.contains(&port) || self.ports.is_empty() && self.usual_ports().contains(&port)
    }

    /// The client and peer ports that the file name implies. kops runs up to three etcds on a host:
    /// `events`, `cilium` and the main one.
    pub fn usual_ports(&self) -> &'static [u16] {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        if name.contains("events") {
            &[4002, 2381]
        } else if name.contains("cilium") {
            &[4003, 2382]
        } else {
            &[2379, 4001, 2380]
        }
    }
}

impl Progress {
    pub fn is_in_trouble(self) -> bool {
        matches!(self, Self::Dialing { is_overdue: true } | Self::Stalled(_))
    }
}
