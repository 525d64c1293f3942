//! The whole state of the check: every etcd endpoint that this node connects to, and the cases in
//! which one endpoint's success clears another's failure.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use super::recognition::PortScans;
use super::requests::Requests;
use super::{
    Activity, Certificate, Client, ConnectionEvent, Endpoint, HEALTH_PORT, Manifest, Member,
    PEER_PORT, Progress, Sockets, Stall, local_endpoint,
};
use crate::base::clock::Moment;

/// A cluster has a few dozen endpoints. Past this many, the least useful is evicted.
const MAX_ENDPOINTS: usize = 256;
/// After a failed IPv6 connect, a client falls back to IPv4 within this time.
const FALLBACK: Duration = Duration::from_millis(50);
const PROBE_MEMORY: Duration = Duration::from_secs(180);
/// These gRPC clients keep their connections open, so a hang-up means that the server rejects them.
const LONG_LIVED_CLIENTS: [&str; 2] = ["kube-apiserver", "etcdctl"];

#[derive(Clone, Debug)]
pub struct Etcd {
    pub endpoints: BTreeMap<SocketAddr, Endpoint>,
    /// `None` until a survey has succeeded.
    pub listeners: Option<BTreeSet<SocketAddr>>,
    pub manifests: Vec<Manifest>,
    pub hold: Duration,
    pub blind: Vec<String>,
    pub certificates: Vec<Certificate>,
    /// The other programs that listen on a manifest's ports.
    pub port_holders: BTreeMap<u16, Client>,
    pub member: Member,
    /// The watched ports. Empty when replaying a recording that does not have them.
    pub(super) ports: BTreeSet<u16>,
    pub(super) scans: PortScans,
    /// Pods on etcd's ports, and when the kubelet last probed each.
    probed_pods: BTreeMap<SocketAddr, Moment>,
    backlogs: BTreeMap<SocketAddr, u32>,
    requests: HashMap<u64, Requests>,
}

impl Etcd {
    pub fn new(hold: Duration) -> Self {
        Self {
            endpoints: BTreeMap::new(),
            listeners: None,
            manifests: Vec::new(),
            hold,
            blind: Vec::new(),
            certificates: Vec::new(),
            port_holders: BTreeMap::new(),
            member: Member::default(),
            ports: BTreeSet::new(),
            scans: PortScans::default(),
            probed_pods: BTreeMap::new(),
            backlogs: BTreeMap::new(),
            requests: HashMap::new(),
        }
    }

    /// Records what the kernel saw. Activities must come oldest first.
    pub(super) fn record(&mut self, activity: &Activity) {
        let address = activity.endpoint;
        match activity.event {
            ConnectionEvent::HungUp if address.port() == HEALTH_PORT => return,
            ConnectionEvent::Accepted => {
                return self.member.note_inbound_connect(address.ip(), activity.at);
            }
            ConnectionEvent::Connected => self.clear_other_family_failures(activity),
            _ => {}
        }
        let endpoint = self.endpoint(address, activity.is_local, activity.at);
        endpoint.record(activity);
        if !endpoint.has_worked {
            self.scans.record(activity);
        }
    }

    pub(super) fn survey(&mut self, sockets: &Sockets, now: Moment) {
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
        self.member.survey(&sockets.inbound_peers, now);
        self.clear_health_check_hang_ups(now);
    }

    /// The kubelet has probed a pod at this address, so the address is not an etcd endpoint.
    pub(super) fn note_probed_pod(&mut self, address: SocketAddr, now: Moment) {
        if self.probed_pods.len() < MAX_ENDPOINTS || self.probed_pods.contains_key(&address) {
            self.probed_pods.insert(address, now);
        }
        // A survey may already have taken the probe's connection for an endpoint.
        let is_only_surveyed = |it: &Endpoint| !it.is_local && !it.has_named_client;
        if self.endpoints.get(&address).is_some_and(is_only_surveyed) {
            self.endpoints.remove(&address);
        }
    }

    /// etcd's listeners whose accept queue has not shrunk since the previous survey.
    fn unaccepted(&mut self, sockets: &Sockets) -> BTreeMap<SocketAddr, u32> {
        let before = std::mem::replace(&mut self.backlogs, sockets.backlogs.clone());
        let is_etcds = |port| {
            matches!(port, 2379 | 2380) || self.manifests.iter().any(|it| it.ports.contains(&port))
        };
        let stuck = self.backlogs.iter().filter(|(address, queued)| {
            is_etcds(address.port()) && before.get(address).is_some_and(|before| before <= queued)
        });
        stuck
            .map(|(&address, &queued)| (local_endpoint(address), queued))
            .collect()
    }

    /// Called when a survey fails, since the previous survey's sockets may be stale.
    pub(super) fn forget_sockets(&mut self) {
        self.listeners = None;
        self.member.forget_connections();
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

    pub fn has_seen(&self, address: SocketAddr) -> bool {
        self.endpoints.contains_key(&address) || self.probed_pods.contains_key(&address)
    }

    /// The other members whose peer port this node dials.
    pub fn peers(&self) -> impl Iterator<Item = (&SocketAddr, &Endpoint)> + Clone {
        self.etcd_endpoints()
            .filter(|(address, it)| address.port() == PEER_PORT && !it.is_local)
    }

    /// Whether this node's member has said that it has no leader, or may have lost it.
    pub fn is_quorum_in_doubt(&self) -> bool {
        self.member.leaderless().is_some()
            || (self.etcd_endpoints()).any(|(_, it)| !it.is_local && it.is_in_trouble())
    }

    /// False on a node that neither runs nor uses etcd, and so needs no survey.
    pub fn has_sockets_to_watch(&self) -> bool {
        self.listeners.as_ref().is_none_or(|it| !it.is_empty())
            || !self.endpoints.is_empty()
            || !self.manifests.is_empty()
    }

    /// Whether the rules need a fresh survey at each assessment.
    pub fn needs_fresh_survey(&self) -> bool {
        let is_down =
            |manifest: &Manifest| !manifest.ports.iter().any(|&port| self.listens_on(port));
        self.endpoints.values().any(Endpoint::needs_fresh_survey)
            || !self.backlogs.is_empty()
            || self.requests.values().any(Requests::is_waiting)
            || self
                .manifests
                .iter()
                .any(|manifest| !manifest.ports.is_empty() && is_down(manifest))
    }

    /// Whether this node's etcd hangs up on a real client, as opposed to a health check.
    pub fn is_client_rejected_here(&self) -> bool {
        self.endpoints
            .values()
            .filter(|endpoint| endpoint.is_local)
            .filter_map(|endpoint| endpoint.hang_ups.as_ref())
            .flat_map(|streak| &streak.clients)
            .any(|client| LONG_LIVED_CLIENTS.contains(&client.name.as_str()))
    }

    pub fn expire(&mut self, now: Moment) {
        self.member.expire(now);
        self.scans.expire(now, self.hold);
        self.probed_pods
            .retain(|_, at| now.since(*at) < PROBE_MEMORY);
        self.endpoints
            .retain(|_, endpoint| endpoint.expire(now, self.hold));
    }

    fn endpoint(&mut self, address: SocketAddr, is_local: bool, now: Moment) -> &mut Endpoint {
        if self.endpoints.len() == MAX_ENDPOINTS && !self.endpoints.contains_key(&address) {
            let least = self
                .endpoints
                .iter()
                .min_by_key(|(_, known)| known.priority());
            if let Some((&least, _)) = least {
                self.endpoints.remove(&least);
            }
        }
        self.endpoints
            .entry(address)
            .or_insert_with(|| Endpoint::new(is_local, now))
    }

    /// Clears the failures of the other address family after a success. A name such as `localhost`
    /// has an address in each family, and clients try both in turn.
    fn clear_other_family_failures(&mut self, success: &Activity) {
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

    /// Clears the failures of a server that has just begun to listen. Its clients may still be
    /// backing off.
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

    /// Clears the hang-ups of a host that has a lasting connection. That connection proves the
    /// certificates, so the short connections are health checks.
    fn clear_health_check_hang_ups(&mut self, now: Moment) {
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
