//! Everything that can change what is known about etcd. Recordings store these, so the names of
//! variants and fields are a format: see docs/recordings.md.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Activity, Certificate, Client, History, Manifest, Sockets};
use crate::base::clock::Moment;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// These come oldest first.
    Activity(Activity),
    Sockets {
        sockets: Sockets,
        /// The inodes of a local etcd's own sockets, read only while it rejects a client.
        held_by_server: BTreeSet<u32>,
    },
    /// The sockets could not be listed.
    SocketsUnknown,
    Manifests(Vec<Manifest>),
    Certificates(Vec<Certificate>),
    /// The other programs that listen on a manifest's ports.
    PortHolders(Vec<(u16, Client)>),
    /// The kubelet has tried to connect to a pod there.
    ProbedPod(SocketAddr),
    /// `--etcd-ports`.
    Ports(BTreeSet<u16>),
    /// What this node's member has just said of itself.
    HasLeader(bool),
    /// For each host that is dialled on the peer port, the address from which connections leave.
    Sources(BTreeMap<IpAddr, IpAddr>),
    /// Why the check cannot see all that it should, from now on.
    Blind(Vec<String>),
}

impl History {
    pub fn take(&mut self, at: Moment, input: Input) {
        match input {
            Input::Activity(activity) => self.record(&activity),
            Input::Sockets {
                mut sockets,
                held_by_server,
            } => {
                // etcd's HTTP gateway keeps a connection to etcd itself, made with the server's
                // certificate. That it lasts says nothing about the certificate of a client.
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
