//! Everything that can change what the `etcd` check knows.
//!
//! Recordings store these as JSON. A change to them needs an edit in `contract::migration::recording`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Activity, Certificate, Client, Etcd, Manifest, Sockets};
use crate::base::clock::Moment;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// Activities must be applied oldest first.
    Activity(Activity),
    Sockets {
        sockets: Sockets,
        /// The inodes of the local etcd's own sockets. Read only while that etcd rejects a client.
        held_by_server: BTreeSet<u32>,
    },
    /// The sockets could not be listed.
    SocketsUnknown,
    Manifests(Vec<Manifest>),
    Certificates(Vec<Certificate>),
    /// The other programs that listen on a manifest's ports.
    PortHolders(Vec<(u16, Client)>),
    /// The kubelet has probed a pod at this address.
    ProbedPod(SocketAddr),
    /// `--etcd-ports`.
    Ports(BTreeSet<u16>),
    /// This node's member has just reported whether it has a leader.
    HasLeader(bool),
    /// For each peer host, the source address of this node's connections to it.
    Sources(BTreeMap<IpAddr, IpAddr>),
    /// The current reasons why the check is blind. They replace the earlier reasons.
    Blind(Vec<String>),
}

impl Etcd {
    pub fn take(&mut self, at: Moment, input: Input) {
        match input {
            Input::Activity(activity) => self.record(&activity),
            Input::Sockets {
                mut sockets,
                held_by_server,
            } => {
                // etcd's HTTP gateway keeps a connection to etcd itself, made with the server's
                // certificate. Ignore it, since it proves nothing about a client's certificate.
                let connections = &mut sockets.connections;
                connections.retain(|it| !(it.is_local && held_by_server.contains(&it.inode)));
                self.survey(&sockets, at);
            }
            Input::SocketsUnknown => self.forget_sockets(),
            Input::Manifests(manifests) => self.manifests = manifests,
            Input::Certificates(certificates) => self.certificates = certificates,
            Input::PortHolders(holders) => self.port_holders = BTreeMap::from_iter(holders),
            Input::ProbedPod(address) => self.note_probed_pod(address, at),
            Input::Ports(ports) => self.ports = ports,
            Input::HasLeader(has_leader) => self.member.note_leader(has_leader, at),
            Input::Sources(sources) => self.member.sources = sources,
            Input::Blind(reasons) => self.blind = reasons,
        }
    }
}
