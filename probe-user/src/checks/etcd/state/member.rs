//! This node's own etcd member: what its manifest says of the cluster, which peers connect to it,
//! and whether it has a leader.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::clock::{Moment, Span};

/// Past this many, a peer is evicted: the one seen longest ago, of those not connected if any.
const MAX_INBOUND_PEERS: usize = 32;
/// The kubelet waits up to 5 minutes before it starts a crashing member again.
const INBOUND_PEER_MEMORY: Duration = Duration::from_secs(360);
/// How long an answer about the leader stays valid. In doubt, the member is asked every 2 s.
const ANSWER_MEMORY: Duration = Duration::from_secs(7);

/// What a manifest's flags say of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// `--initial-cluster`. etcd reads it only while its data folder is empty.
    pub members: Vec<ListedMember>,
    /// `--initial-advertise-peer-urls`.
    pub advertised: Vec<PeerUrl>,
    /// The advertised addresses that no link of this host has.
    pub absent_addresses: BTreeSet<IpAddr>,
    /// `--listen-peer-urls`.
    pub listening: Vec<PeerUrl>,
    /// True for `--initial-cluster-state=existing`.
    pub joins_a_cluster: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedMember {
    pub name: String,
    pub url: PeerUrl,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerUrl {
    pub is_tls: bool,
    /// A name or an address. An IPv6 address has brackets.
    pub host: String,
    pub port: u16,
}

/// What is seen of the running member.
#[derive(Clone, Debug, Default)]
pub struct Member {
    /// The hosts that connect to this member's peer port, by source address.
    pub inbound_peers: BTreeMap<IpAddr, InboundPeer>,
    /// For each peer host, the source address of this node's connections to it.
    pub sources: BTreeMap<IpAddr, IpAddr>,
    /// `None` unless the member has answered recently.
    pub leadership: Option<Leadership>,
}

#[derive(Clone, Copy, Debug)]
pub struct InboundPeer {
    pub is_connected: bool,
    /// When the peer last made a new connection.
    pub last_connect: Option<Moment>,
    last_seen: Moment,
}

#[derive(Clone, Copy, Debug)]
pub struct Leadership {
    pub has_leader: bool,
    /// From the first to the latest of the consecutive answers that agree.
    pub seen: Span,
}

impl PeerUrl {
    /// `None` for a host name, which we do not resolve.
    pub fn address(&self) -> Option<SocketAddr> {
        let host = match self.host.as_str() {
            "localhost" => "127.0.0.1",
            host => host,
        };
        format!("{host}:{}", self.port).parse().ok()
    }
}

impl fmt::Display for PeerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_tls { "https" } else { "http" };
        write!(f, "{scheme}://{}:{}", self.host, self.port)
    }
}

impl fmt::Display for ListedMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.url)
    }
}

impl Member {
    pub fn has_leader(&self) -> bool {
        self.leadership.is_some_and(|it| it.has_leader)
    }

    /// For how long the member has reported that it has no leader.
    pub fn leaderless(&self) -> Option<Span> {
        (self.leadership.filter(|it| !it.has_leader)).map(|it| it.seen)
    }

    pub(super) fn note_leader(&mut self, has_leader: bool, now: Moment) {
        let before = self.leadership.filter(|it| it.has_leader == has_leader);
        let seen = before.map_or(Span::at(now), |it| it.seen.join(Span::at(now)));
        self.leadership = Some(Leadership { has_leader, seen });
    }

    pub(super) fn note_inbound_connect(&mut self, from: IpAddr, at: Moment) {
        self.inbound_peer(from, at).last_connect = Some(at);
    }

    pub(super) fn survey(&mut self, connected: &BTreeSet<IpAddr>, now: Moment) {
        self.forget_connections();
        for &from in connected {
            self.inbound_peer(from, now).is_connected = true;
        }
    }

    pub(super) fn forget_connections(&mut self) {
        (self.inbound_peers.values_mut()).for_each(|it| it.is_connected = false);
    }

    pub(super) fn expire(&mut self, now: Moment) {
        (self.inbound_peers).retain(|_, it| now.since(it.last_seen) <= INBOUND_PEER_MEMORY);
        (self.leadership).take_if(|it| now.since(it.seen.last) > ANSWER_MEMORY);
    }

    fn inbound_peer(&mut self, from: IpAddr, now: Moment) -> &mut InboundPeer {
        if self.inbound_peers.len() == MAX_INBOUND_PEERS && !self.inbound_peers.contains_key(&from)
        {
            let least =
                (self.inbound_peers.iter()).min_by_key(|(_, it)| (it.is_connected, it.last_seen));
            if let Some((&least, _)) = least {
                self.inbound_peers.remove(&least);
            }
        }
        let inbound_peer = self.inbound_peers.entry(from).or_insert(InboundPeer {
            is_connected: false,
            last_connect: None,
            last_seen: now,
        });
        inbound_peer.last_seen = now;
        inbound_peer
    }
}
