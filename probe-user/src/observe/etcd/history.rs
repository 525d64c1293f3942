//! Every endpoint that this node reaches for, and what one of them says about another.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use super::{Activity, Endpoint, HEALTH_PORT, Happening, Manifest, Sockets};
use crate::clock::Moment;

/// A cluster has a few dozen. Past this many, the least used make room.
const MAX_ENDPOINTS: usize = 256;
/// A client whose IPv6 attempt failed has reached the same name over IPv4 within this.
const FALLBACK: Duration = Duration::from_millis(50);
/// These speak gRPC and keep their connections, so a server that hangs up on them rejects them.
const LASTING_CLIENTS: [&str; 2] = ["kube-apiserver", "etcdctl"];

#[derive(Clone, Debug)]
pub struct History {
    pub endpoints: BTreeMap<SocketAddr, Endpoint>,
    /// `None` until a survey has succeeded.
    pub listeners: Option<BTreeSet<SocketAddr>>,
    pub manifests: Vec<Manifest>,
    pub hold: Duration,
    pub blind: Vec<String>,
    first_seen: HashMap<u64, Moment>,
}

impl History {
    pub fn new(hold: Duration) -> Self {
        Self {
            endpoints: BTreeMap::new(),
            listeners: None,
            manifests: Vec::new(),
            hold,
            blind: Vec::new(),
            first_seen: HashMap::new(),
        }
    }

    /// Takes in what the kernel saw. Activities must come oldest first.
    pub fn record(&mut self, activity: &Activity) {
        let address = activity.endpoint;
        match activity.happening {
            Happening::HungUp if address.port() == HEALTH_PORT => return,
            Happening::Connected => self.excuse_first_choices(activity),
            _ => {}
        }
        self.endpoint(address, activity.is_local, activity.at)
            .record(activity);
    }

    pub fn survey(&mut self, sockets: &Sockets, now: Moment) {
        let known = std::mem::take(&mut self.first_seen);
        let mut by_endpoint = BTreeMap::<_, Vec<_>>::new();
        for connection in &sockets.connections {
            let first_seen = known.get(&connection.id).copied().unwrap_or(now);
            self.first_seen.insert(connection.id, first_seen);
            self.endpoint(connection.endpoint, connection.is_local, now);
            let siblings = by_endpoint.entry(connection.endpoint).or_default();
            siblings.push((connection, first_seen));
        }
        for (address, endpoint) in &mut self.endpoints {
            endpoint.survey(by_endpoint.get(address).map_or(&[], Vec::as_slice), now);
        }
        if let Some(before) = self.listeners.replace(sockets.listeners.clone()) {
            for listener in sockets.listeners.difference(&before) {
                self.clear_refusals(*listener);
            }
        }
        self.excuse_hang_ups(now);
    }

    /// A survey has failed, so what the last one found may no longer be true.
    pub fn forget_sockets(&mut self) {
        self.listeners = None;
        for endpoint in self.endpoints.values_mut() {
            (endpoint.open, endpoint.open_since) = (0, None);
        }
    }

    pub fn listens_on(&self, port: u16) -> bool {
        self.listeners
            .iter()
            .flatten()
            .any(|listener| listener.port() == port)
    }

    /// False on a node that has nothing to do with etcd, which then needs no survey.
    pub fn has_sockets_to_watch(&self) -> bool {
        self.listeners.is_none() || !self.endpoints.is_empty() || !self.manifests.is_empty()
    }

    /// Whether the diagnosis needs a survey that is fresh.
    pub fn needs_close_watch(&self) -> bool {
        let is_down =
            |manifest: &Manifest| !manifest.ports.iter().any(|&port| self.listens_on(port));
        self.endpoints.values().any(Endpoint::needs_close_watch)
            || self
                .manifests
                .iter()
                .any(|manifest| !manifest.ports.is_empty() && is_down(manifest))
    }

    /// Whether this node's etcd hangs up on a client that cannot be a health poll.
    pub fn is_client_rejected_here(&self) -> bool {
        self.endpoints
            .values()
            .filter(|endpoint| endpoint.is_local)
            .filter_map(|endpoint| endpoint.hang_ups.as_ref())
            .flat_map(|streak| &streak.clients)
            .any(|client| LASTING_CLIENTS.contains(&client.name.as_str()))
    }

    pub fn expire(&mut self, now: Moment) {
        self.endpoints
            .retain(|_, endpoint| endpoint.expire(now, self.hold));
    }

    fn endpoint(&mut self, address: SocketAddr, is_local: bool, now: Moment) -> &mut Endpoint {
        if self.endpoints.len() == MAX_ENDPOINTS && !self.endpoints.contains_key(&address) {
            let least = self.endpoints.iter().min_by_key(|(_, known)| known.worth());
            if let Some((&least, _)) = least {
                self.endpoints.remove(&least);
            }
        }
        self.endpoints
            .entry(address)
            .or_insert_with(|| Endpoint::new(is_local, now))
    }

    /// A name such as `localhost` has an address in each family, and clients try one, then the other.
    fn excuse_first_choices(&mut self, success: &Activity) {
        let reached = success.endpoint;
        for (address, endpoint) in &mut self.endpoints {
            if address.port() != reached.port() || address.is_ipv4() == reached.is_ipv4() {
                continue;
            }
            endpoint.failures.take_if(|streak| {
                let is_localhost = address.ip().is_loopback() && reached.ip().is_loopback();
                let fell_back = reached.is_ipv4()
                    && success.at.since(streak.seen.last) < FALLBACK
                    && streak.clients.first() == success.client.as_ref();
                is_localhost || fell_back
            });
        }
    }

    /// A server that has just begun to listen is repaired, though its clients still back off.
    fn clear_refusals(&mut self, listener: SocketAddr) {
        let is_anywhere = listener.ip().is_unspecified();
        for (address, endpoint) in &mut self.endpoints {
            let is_localhost = address.ip().is_loopback() && listener.ip().is_loopback();
            let is_served = is_anywhere || is_localhost || address.ip() == listener.ip();
            if endpoint.is_local && is_served && address.port() == listener.port() {
                endpoint.failures = None;
            }
        }
    }

    /// Where one connection lasts, the certificates are good, and those that end early are polls.
    fn excuse_hang_ups(&mut self, now: Moment) {
        let lasting: BTreeSet<_> = self
            .endpoints
            .iter()
            .filter(|(address, _)| address.port() != HEALTH_PORT)
            .filter(|(_, endpoint)| {
                endpoint
                    .open_since
                    .is_some_and(|at| now.since(at) >= self.hold)
            })
            .map(|(address, _)| address.ip())
            .collect();
        for (address, endpoint) in &mut self.endpoints {
            endpoint
                .hang_ups
                .take_if(|_| lasting.contains(&address.ip()));
        }
    }
}
