//! Every endpoint that this node reaches for, and what one of them says about another.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::requests::Requests;
use super::{
    Activity, Certificate, Client, Endpoint, HEALTH_PORT, Happening, Manifest, Progress, Sockets,
    Stall,
};
use crate::clock::Moment;

/// A cluster has a few dozen. Past this many, the least used make room.
const MAX_ENDPOINTS: usize = 256;
/// A client whose IPv6 attempt failed has reached the same name over IPv4 within this.
const FALLBACK: Duration = Duration::from_millis(50);
const PROBE_MEMORY: Duration = Duration::from_secs(180);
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
    pub(crate) certificates: Vec<Certificate>,
    /// The other programs that listen on a manifest's ports.
    pub(crate) port_holders: BTreeMap<u16, Client>,
    /// Pods on etcd's ports, and when the kubelet last probed each.
    probed_pods: BTreeMap<SocketAddr, Moment>,
    backlogs: BTreeMap<SocketAddr, u32>,
    requests: HashMap<u64, Requests>,
}

impl History {
    pub fn new(hold: Duration) -> Self {
        Self {
            endpoints: BTreeMap::new(),
            listeners: None,
            manifests: Vec::new(),
            hold,
            blind: Vec::new(),
            certificates: Vec::new(),
            port_holders: BTreeMap::new(),
            probed_pods: BTreeMap::new(),
            backlogs: BTreeMap::new(),
            requests: HashMap::new(),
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
        let known = std::mem::take(&mut self.requests);
        let mut by_endpoint = BTreeMap::<_, Vec<_>>::new();
        for connection in &sockets.connections {
            let address = connection.endpoint;
            if self.probed_pods.contains_key(&address) && !self.endpoints.contains_key(&address) {
                continue;
            }
            let requests = Requests::after(known.get(&connection.id).copied(), connection, now);
            self.requests.insert(connection.id, requests);
            self.endpoint(address, connection.is_local, now);
            let mut connection = connection.clone();
            if let (Progress::Open { .. }, Some(bytes)) =
                (connection.progress, requests.unanswered_bytes())
            {
                connection.progress = Progress::Stalled(Stall::Unanswered { bytes });
            }
            by_endpoint
                .entry(address)
                .or_default()
                .push((connection, requests.first_seen));
        }
        let unaccepted = self.unaccepted(sockets);
        for &address in unaccepted.keys() {
            self.endpoint(address, true, now).is_local = true;
        }
        for (address, endpoint) in &mut self.endpoints {
            let connections = by_endpoint.get(address).map_or(&[][..], Vec::as_slice);
            let were_open = endpoint.open;
            endpoint.survey(connections, unaccepted.get(address).copied(), now);
            // Without the hooks, only a new connection shows that connects succeed again.
            if !self.blind.is_empty() && endpoint.open > were_open {
                endpoint.failures = None;
            }
        }
        if let Some(before) = self.listeners.replace(sockets.listeners.clone()) {
            for listener in sockets.listeners.difference(&before) {
                self.clear_refusals(*listener);
            }
        }
        self.excuse_hang_ups(now);
    }

    /// The kubelet has connected to a pod there, which is then no endpoint of this node.
    pub(super) fn note_probed_pod(&mut self, address: SocketAddr, now: Moment) {
        if self.probed_pods.len() < MAX_ENDPOINTS || self.probed_pods.contains_key(&address) {
            self.probed_pods.insert(address, now);
        }
        // A survey may have seen that connection first.
        let is_only_surveyed = |it: &Endpoint| !it.is_local && !it.has_named_client;
        if self.endpoints.get(&address).is_some_and(is_only_surveyed) {
            self.endpoints.remove(&address);
        }
    }

    /// etcd's listeners whose queue has not shrunk since the last survey.
    fn unaccepted(&mut self, sockets: &Sockets) -> BTreeMap<SocketAddr, u32> {
        let before = std::mem::replace(&mut self.backlogs, sockets.backlogs.clone());
        let is_etcds = |port| {
            matches!(port, 2379 | 2380) || self.manifests.iter().any(|it| it.ports.contains(&port))
        };
        let stuck = self.backlogs.iter().filter(|(address, queued)| {
            is_etcds(address.port()) && before.get(address).is_some_and(|before| before <= queued)
        });
        let dialled = |address: SocketAddr| match address.ip().is_unspecified() {
            true => (Ipv4Addr::LOCALHOST, address.port()).into(),
            false => address,
        };
        stuck
            .map(|(&address, &queued)| (dialled(address), queued))
            .collect()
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
        self.listeners.as_ref().is_none_or(|it| !it.is_empty())
            || !self.endpoints.is_empty()
            || !self.manifests.is_empty()
    }

    /// Whether the diagnosis needs a survey that is fresh.
    pub fn needs_close_watch(&self) -> bool {
        let is_down =
            |manifest: &Manifest| !manifest.ports.iter().any(|&port| self.listens_on(port));
        self.endpoints.values().any(Endpoint::needs_close_watch)
            || !self.backlogs.is_empty()
            || self.requests.values().any(Requests::is_waiting)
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
        self.probed_pods
            .retain(|_, at| now.since(*at) < PROBE_MEMORY);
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
