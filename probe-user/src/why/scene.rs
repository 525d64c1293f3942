//! The node and the pods that a followed packet passed.

use std::net::{IpAddr, SocketAddr};

use super::sighting::{Namespace, Sighting};
use crate::base::net::Ifindex;
use crate::base::object_name::ObjectName;
use crate::base::tables::{Decision, FROM_THE_HOST, Link, LinkKind, Query, Tables};

pub const LOOPBACK: Ifindex = Ifindex(1);

pub struct Scene {
    pub node: String,
    pub namespace: Namespace,
    pub tables: Tables,
    /// `None` if the connection comes from another node.
    pub client: Option<Pod>,
    /// The pod that the connection leads to, if that is on this node.
    pub server: Option<Pod>,
}

#[derive(Clone)]
pub struct Pod {
    pub name: Option<ObjectName>,
    pub pid: u32,
    pub namespace: Namespace,
    pub addresses: Vec<IpAddr>,
    /// The node's end of its link.
    pub link: Option<Ifindex>,
    /// `None` without the right to enter its network.
    pub tables: Option<Tables>,
}

impl Pod {
    pub fn label(&self) -> String {
        match (&self.name, self.addresses.first()) {
            (Some(name), _) => name.to_string(),
            (None, Some(address)) => format!("pod {address}"),
            (None, None) => format!("the pod of pid {}", self.pid),
        }
    }

    /// A command that runs `command` in the pod's network.
    pub fn enter(&self, command: &str) -> String {
        format!("nsenter -t {} -n {command}", self.pid)
    }
}

impl Scene {
    pub fn pod_in(&self, namespace: Namespace) -> Option<&Pod> {
        (self.client.iter().chain(&self.server)).find(|it| it.namespace == namespace)
    }

    /// Several nodes may share one kernel, and what happens on the others is not ours to tell.
    pub fn includes(&self, namespace: Namespace) -> bool {
        namespace == self.namespace || self.pod_in(namespace).is_some()
    }

    pub fn is_client(&self, namespace: Namespace) -> bool {
        (self.client.as_ref()).is_some_and(|it| it.namespace == namespace)
    }

    pub fn tables_in(&self, namespace: Namespace) -> Option<&Tables> {
        match self.pod_in(namespace) {
            Some(pod) => pod.tables.as_ref(),
            None => Some(&self.tables),
        }
    }

    pub fn link(&self, namespace: Namespace, device: Option<Ifindex>) -> Option<&Link> {
        self.tables_in(namespace)?.links.get(&device?)
    }

    pub fn device_name(&self, seen: &Sighting) -> &str {
        let link = self.link(seen.namespace, seen.device);
        link.map_or("an unknown device", |it| &it.name)
    }

    /// The bridge or switch that the sighting's device is a port of.
    pub fn master_of(&self, seen: &Sighting) -> Option<&Link> {
        self.link(
            seen.namespace,
            self.link(seen.namespace, seen.device)?.master,
        )
    }

    pub fn is_at_a_switch(&self, seen: &Sighting) -> bool {
        let links = [self.link(seen.namespace, seen.device), self.master_of(seen)];
        (links.into_iter().flatten()).any(|it| it.kind == LinkKind::Switch)
    }

    /// The server, if the sighting is at the node's end of its link.
    pub fn server_behind(&self, seen: &Sighting) -> Option<&Pod> {
        let is_behind = |pod: &&Pod| seen.namespace == self.namespace && pod.link == seen.device;
        self.server.as_ref().filter(is_behind)
    }

    /// What the routes of its namespace make of the packet, or of the tunnel's packet around it.
    pub fn route_of(&self, seen: &Sighting, entrance: Option<Ifindex>) -> Option<Decision> {
        let tables = self.tables_in(seen.namespace)?;
        let (from, to) = match seen.tunnel {
            Some(tunnel) => (tunnel.source, tunnel.destination),
            None => (seen.packet.source, seen.packet.destination),
        };
        Some(tables.decide(Query {
            from: Some(from.ip()),
            to: to.ip(),
            entrance: entrance.map_or(FROM_THE_HOST, |it| tables.name_of(it)),
        }))
    }

    /// `on worker-4`, or `inside shop/db-0`.
    pub fn place(&self, namespace: Namespace) -> String {
        match self.pod_in(namespace) {
            Some(pod) => format!("inside {}", pod.label()),
            None => format!("on {}", self.node),
        }
    }

    /// `command`, as it is to be run on the node to look at this namespace.
    pub fn command_in(&self, namespace: Namespace, command: &str) -> String {
        let pod = self.pod_in(namespace);
        let command = pod.map_or(command.into(), |it| it.enter(command));
        format!("on {}: {command}", self.node)
    }

    /// The address, with the name of its pod if that is known.
    pub fn endpoint(&self, address: SocketAddr) -> String {
        let pod = (self.server.as_ref()).filter(|it| it.addresses.contains(&address.ip()));
        match pod.and_then(|it| it.name.as_ref()) {
            Some(name) => format!("{address} ({name})"),
            None => address.to_string(),
        }
    }
}
