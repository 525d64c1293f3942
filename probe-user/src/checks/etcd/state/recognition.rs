//! Decides which endpoints are really etcd. A port number is only a hint: other servers use some of
//! the same ports, and a port scanner tries them all.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::endpoint::MEMORY;
use super::{Activity, Client, ConnectionEvent, Endpoint, Etcd};
use crate::base::clock::Moment;

/// Some installers put etcd on these ports, but registries, IPFS and others use them too. 2379 and
/// 2380 are registered for etcd, and any other port is watched only if the user names it.
const SHARED_PORTS: [u16; 5] = [2381, 2382, 4001, 4002, 4003];
/// Prefixes of the process names of etcd and its usual clients.
const KNOWN_CLIENTS: [&str; 7] = [
    "etcd",
    "kube-apiserver",
    "k3s",
    "kubelite",
    "flanneld",
    "calico",
    "cilium",
];
/// k3s dials a member's client and peer ports, and kops's API server two etcds on one host.
const PORTS_OF_A_KNOWN_CLIENT: usize = 2;
/// No cluster has more members than this.
const MAX_MEMBERS: usize = 9;
/// Enough for one scan of the default ports. A program that then keeps to one port soon stops
/// counting as a scanner.
const REMEMBERED_TRIES: usize = 8;
/// The most pairs of program and host. Past this many, the oldest pair is evicted.
const MAX_TARGETS: usize = 1024;

pub fn is_shared_port(port: u16) -> bool {
    SHARED_PORTS.contains(&port)
}

/// Any process can take any name. So a name is only supporting evidence, and never dismisses a
/// failure on its own.
pub(super) fn is_known_client(client: &Client) -> bool {
    KNOWN_CLIENTS.iter().any(|it| client.name.starts_with(it))
}

impl Etcd {
    /// The endpoints that count as etcd. The other endpoints prove neither a fault nor health.
    pub fn etcd_endpoints(&self) -> impl Iterator<Item = (&SocketAddr, &Endpoint)> + Clone {
        self.endpoints.iter().filter(|&(&address, endpoint)| {
            self.is_port_of_etcd(address, endpoint) && !self.is_only_scanned(address, endpoint)
        })
    }

    fn is_port_of_etcd(&self, address: SocketAddr, endpoint: &Endpoint) -> bool {
        let port = address.port();
        let is_in_a_manifest = self.manifests.iter().any(|it| it.uses_port(port));
        // kops's API server uses a shared port on loopback. Any server there that hangs up on every
        // client is broken, even if it is not etcd.
        let is_rejecting_here = address.ip().is_loopback() && endpoint.hang_ups.is_some();
        // By default all shared ports are watched. A user who picks only some knows where etcd is.
        let is_picked =
            self.ports.contains(&port) && !SHARED_PORTS.iter().all(|it| self.ports.contains(it));
        !is_shared_port(port)
            || is_picked
            || endpoint.has_known_client
            || endpoint.is_local && is_in_a_manifest
            || is_rejecting_here
    }

    fn is_only_scanned(&self, address: SocketAddr, endpoint: &Endpoint) -> bool {
        let clients = (endpoint.failures.as_ref()).map_or(&[][..], |it| &it.clients);
        !endpoint.has_worked
            && !clients.is_empty()
            && (clients.iter()).all(|it| self.scans.is_scanning(it, address.ip()))
    }
}

/// Each program's connects to endpoints that never accepted a connection. Programs are keyed by
/// name, since a script starts a new process for each connect.
#[derive(Clone, Debug, Default)]
pub(super) struct PortScans(BTreeMap<String, BTreeMap<IpAddr, Tries>>);

#[derive(Clone, Debug)]
struct Tries {
    /// The ports that were tried, the latest first.
    ports: VecDeque<u16>,
    last: Moment,
}

impl PortScans {
    pub fn record(&mut self, activity: &Activity) {
        let Some(client) = &activity.client else {
            return;
        };
        let hosts = self.0.entry(client.name.clone()).or_default();
        let tries = hosts.entry(activity.endpoint.ip()).or_insert(Tries {
            ports: VecDeque::new(),
            last: activity.at,
        });
        tries.last = activity.at;
        let port = activity.endpoint.port();
        // A retransmitted SYN is not a new try.
        if activity.event != ConnectionEvent::Retransmitted || !tries.ports.contains(&port) {
            tries.ports.push_front(port);
            tries.ports.truncate(REMEMBERED_TRIES);
        }
        if self.0.values().map(BTreeMap::len).sum::<usize>() > MAX_TARGETS {
            let all = self.0.values().flat_map(BTreeMap::values);
            let oldest = all.map(|it| it.last).min();
            self.retain(|it| Some(it.last) != oldest);
        }
    }

    /// Whether the client scans the ports of `host`, or repeatedly scans many hosts.
    fn is_scanning(&self, client: &Client, host: IpAddr) -> bool {
        let Some(hosts) = self.0.get(&client.name) else {
            return false;
        };
        let ports = BTreeSet::from_iter(hosts.get(&host).into_iter().flat_map(|it| &it.ports));
        let usual = match is_known_client(client) {
            true => PORTS_OF_A_KNOWN_CLIENT,
            false => 1,
        };
        let mut retried = hosts.values().filter(|it| it.ports.len() > 1);
        ports.len() > usual || retried.nth(MAX_MEMBERS).is_some()
    }

    /// A scan must be remembered for longer than the failures that it explains.
    pub fn expire(&mut self, now: Moment, hold: Duration) {
        let memory = MEMORY.max(hold).saturating_mul(2);
        self.retain(|it| now.since(it.last) <= memory);
    }

    fn retain(&mut self, keeps: impl Fn(&Tries) -> bool) {
        self.0.retain(|_, hosts| {
            hosts.retain(|_, tries| keeps(tries));
            !hosts.is_empty()
        });
    }
}
