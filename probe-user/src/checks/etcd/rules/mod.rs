//! The rules of the `etcd` check: which endpoints fail, and why. Most of their text is in
//! [`wording`].
//!
//! They only read the state, do no I/O, and may not import `collect`.

mod certificates;
mod membership;
mod quorum;
mod wording;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::state::{Endpoint, Etcd, Failure, HEALTH_PORT, Manifest, PEER_PORT, Stall, Streak};
use crate::base::clock::{Moment, Span};
use crate::contract::report::Cause;
use crate::engine::assessment::{Assessment, Impact, Key, Symptom};

/// An endpoint that accepted a connection since the last assessment is not lost.
const JUST_NOW: Duration = Duration::from_millis(1500);
/// Fewer sightings of a fault than this may be separate restarts, if they are far apart.
const MIN_SIGHTINGS: u32 = 3;
/// Probes and pollers retry within this time, however short the hold is.
const SLOW_POLL: Duration = Duration::from_secs(30);

/// What is wrong with one endpoint.
#[derive(Clone, Copy)]
enum EndpointFault<'a> {
    Failing(&'a Streak<Failure>),
    Stalled(&'a Streak<Stall>),
    Closing(&'a Streak<Duration>),
}

/// An endpoint that has a fault now.
#[derive(Clone, Copy)]
struct LostEndpoint<'a> {
    address: SocketAddr,
    /// `None` for this host, whichever of its addresses was dialled.
    host: Option<IpAddr>,
    fault: EndpointFault<'a>,
}

pub fn assess(etcd: &Etcd, now: Moment) -> Assessment {
    let mut lost: Vec<_> = etcd
        .etcd_endpoints()
        .filter(|(address, _)| !is_other_localhost_in_use(etcd, **address))
        .filter_map(|(&address, endpoint)| {
            let fault = fault(endpoint, etcd.hold, now)?;
            Some(LostEndpoint {
                address,
                host: host(address, endpoint),
                fault,
            })
        })
        .filter(|lost| !quorum::is_removed(etcd, lost, now))
        .collect();
    let working = working(etcd, &lost);
    // A member that has a leader serves its clients, even if some peers are unreachable.
    let misses_only_peers = etcd.member.has_leader() && lost.iter().all(LostEndpoint::is_peer);
    let impact = if working == 0 && !misses_only_peers {
        Impact::FailedTogether
    } else {
        Impact::Degraded
    };
    let mut summary = wording::summary(working, lost.len(), etcd);

    let lost_peers = Vec::from_iter(lost.iter().copied().filter(LostEndpoint::is_peer));
    let mut symptoms = Vec::new();
    let refused =
        |lost: &LostEndpoint| lost.is_refused_here() && !etcd.listens_on(lost.address.port());
    let closed_ports: Vec<_> = lost
        .iter()
        .filter(|lost| refused(lost))
        .map(|lost| lost.address.port())
        .collect();
    let unstarted = unstarted(etcd, &closed_ports);
    if let Some((manifest, others)) = unstarted.split_first() {
        let refusals: Vec<_> = lost.extract_if(.., |lost| refused(lost)).collect();
        // Another program on etcd's port is not a working etcd, even if it answers.
        let is_displaced = manifest
            .ports
            .iter()
            .any(|port| etcd.port_holders.contains_key(port));
        let has_others = etcd
            .etcd_endpoints()
            .any(|(_, it)| !it.is_local && it.open > 0);
        let impact = if is_displaced && !has_others {
            Impact::FailedTogether
        } else {
            impact
        };
        let mut symptom = Symptom {
            explains: refusals.iter().map(LostEndpoint::key).collect(),
            seen: refusals
                .iter()
                .map(|lost| lost.fault.seen())
                .fold(Span::at(now), Span::join),
            impact,
            ..wording::not_started(manifest, others, &refusals, etcd, now)
        };
        membership::explain_start(&mut symptom, manifest, &lost_peers, etcd);
        symptoms.push(symptom);
        summary = "nothing listens for this node's etcd".into();
    }
    for rule in [certificates::expired, quorum::no_quorum] {
        if let Some(symptom) = rule(etcd, &lost, now) {
            lost.retain(|it| !symptom.explains.contains(&it.key()));
            symptoms.push(symptom);
        }
    }
    if etcd.member.leaderless().is_some() {
        summary = "this node's etcd has no leader".into();
    }
    symptoms.extend(membership::refuses_peers(etcd, now));
    for group in by_fault(lost, etcd.hold) {
        let Some((first, others)) = group.split_first() else {
            continue;
        };
        let explains = others.iter().map(LostEndpoint::key).collect();
        let mut symptom = Symptom {
            explains,
            impact,
            ..wording::lost(first, others, etcd)
        };
        membership::explain_peers(&mut symptom, &group, etcd);
        symptoms.push(symptom);
    }
    Assessment {
        symptoms,
        seen_working: working > 0,
        summary,
        blind: etcd.blind.clone(),
        ..Assessment::default()
    }
}

fn fault(endpoint: &Endpoint, hold: Duration, now: Moment) -> Option<EndpointFault<'_>> {
    let just_connected = endpoint
        .last_success
        .is_some_and(|at| now.since(at) < JUST_NOW);
    let one_outage = SLOW_POLL.max(hold.saturating_mul(2));
    let failing = endpoint.failures.as_ref().filter(|streak| {
        !just_connected && (streak.sightings >= MIN_SIGHTINGS || streak.seen.length() <= one_outage)
    });
    let closing = endpoint
        .hang_ups
        .as_ref()
        .filter(|streak| streak.sightings >= MIN_SIGHTINGS);
    let candidates = [
        failing.map(EndpointFault::Failing),
        endpoint.stall.as_ref().map(EndpointFault::Stalled),
        closing.map(EndpointFault::Closing),
    ];
    // Prefer a fault that has lasted for the hold. A shorter fault counts only while it is recent.
    let mut candidates = candidates.into_iter().flatten();
    let lasting = candidates
        .clone()
        .find(|fault| fault.seen().length() >= hold);
    lasting.or_else(|| candidates.find(|fault| now.since(fault.seen().last) <= hold))
}

/// Clients of `localhost` try `::1` and 127.0.0.1 in turn, and etcd may listen on only one of the
/// two.
fn is_other_localhost_in_use(etcd: &Etcd, address: SocketAddr) -> bool {
    let is_twin = |other: &SocketAddr| {
        other.ip().is_loopback()
            && other.port() == address.port()
            && other.is_ipv4() != address.is_ipv4()
    };
    let is_unused =
        |endpoint: &Endpoint| endpoint.last_success.is_none() && endpoint.stall.is_none();
    address.ip().is_loopback()
        && is_unused(&etcd.endpoints[&address])
        && etcd
            .endpoints
            .iter()
            .any(|(other, endpoint)| is_twin(other) && endpoint.open > 0)
}

/// How many endpoints are seen to work.
fn working(etcd: &Etcd, lost: &[LostEndpoint]) -> usize {
    let has_other_ports = etcd
        .etcd_endpoints()
        .any(|(address, _)| address.port() != HEALTH_PORT);
    let works = |&(&address, endpoint): &(&SocketAddr, &Endpoint)| {
        // A success from before the host began to fail says nothing about the present.
        let is_current = |success: Moment| {
            let on_its_host = lost
                .iter()
                .filter(|lost| lost.host == host(address, endpoint));
            on_its_host
                .map(|lost| lost.fault.seen().first)
                .all(|onset| onset < success)
        };
        let has_connected =
            endpoint.failures.is_none() && endpoint.last_success.is_some_and(is_current);
        // A frozen server's kernel still accepts connections, and idle connections stay open.
        let is_frozen = lost.iter().any(|lost| {
            lost.host == host(address, endpoint)
                && lost.fault.cause() == Cause::EtcdNotAnswering
                && endpoint.last_data < Some(lost.fault.seen().first)
        });
        (endpoint.open > 0 || has_connected)
            && !is_frozen
            && !(address.port() == HEALTH_PORT && has_other_ports)
            && !lost.iter().any(|lost| lost.address == address)
    };
    etcd.etcd_endpoints().filter(works).count()
}

/// The manifests whose etcd is not running, the main etcd first. `closed_ports` are the ports of
/// this host that refuse clients.
fn unstarted<'a>(etcd: &'a Etcd, closed_ports: &[u16]) -> Vec<&'a Manifest> {
    let Some(listeners) = &etcd.listeners else {
        return Vec::new();
    };
    let is_refused = !closed_ports.is_empty();
    let is_unstarted = |manifest: &&Manifest| {
        if !manifest.ports.is_empty() {
            let is_its_own = |port| etcd.listens_on(port) && !etcd.port_holders.contains_key(&port);
            return !manifest.ports.iter().copied().any(is_its_own);
        }
        if listeners.is_empty() {
            // Only the file name suggests that this manifest runs etcd.
            return is_refused || manifest.is_dangling;
        }
        // Some etcd runs here, but it may belong to another manifest.
        let usual = manifest.usual_ports();
        let is_missed = usual.iter().any(|port| closed_ports.contains(port));
        !usual.iter().any(|&port| etcd.listens_on(port))
            && (is_missed || manifest.is_dangling && is_refused)
    };
    let mut unstarted: Vec<_> = etcd.manifests.iter().filter(is_unstarted).collect();
    unstarted.sort_by_key(|manifest| manifest.path.as_os_str().len());
    unstarted
}

/// Groups a host's ports that fail in the same way into one fault, the lowest port first.
fn by_fault(
    mut lost: Vec<LostEndpoint<'_>>,
    hold: Duration,
) -> impl Iterator<Item = Vec<LostEndpoint<'_>>> {
    lost.sort_by_key(|lost| (lost.address.port(), lost.address.ip()));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for lost in lost {
        let stands_alone = (lost.fault.seen().length() < hold).then_some(lost.address);
        groups
            .entry((lost.host, lost.fault.cause(), stands_alone))
            .or_default()
            .push(lost);
    }
    groups.into_values()
}

fn host(address: SocketAddr, endpoint: &Endpoint) -> Option<IpAddr> {
    (!endpoint.is_local).then_some(address.ip())
}

impl EndpointFault<'_> {
    fn cause(self) -> Cause {
        match self {
            Self::Failing(streak) => match streak.detail {
                Failure::NeverSent(_) | Failure::Unreachable { .. } => Cause::EtcdUnroutable,
                Failure::Reset | Failure::Rejected => Cause::EtcdRefused,
                Failure::Unanswered => Cause::EtcdTimeout,
            },
            Self::Stalled(streak) => match streak.detail {
                Stall::Unacknowledged { .. } | Stall::Unread { .. } => Cause::EtcdConnectionStalled,
                Stall::Unanswered { .. } | Stall::Unaccepted { .. } => Cause::EtcdNotAnswering,
            },
            Self::Closing(_) => Cause::EtcdClosing,
        }
    }

    fn seen(self) -> Span {
        match self {
            Self::Failing(streak) => streak.seen,
            Self::Stalled(streak) => streak.seen,
            Self::Closing(streak) => streak.seen,
        }
    }
}

impl LostEndpoint<'_> {
    fn key(&self) -> Key {
        Key::Named(self.address.to_string())
    }

    fn is_peer(&self) -> bool {
        self.host.is_some() && self.address.port() == PEER_PORT
    }

    fn is_refused_here(&self) -> bool {
        self.host.is_none() && Cause::EtcdNotStarted.explains(self.fault.cause())
    }
}

#[cfg(test)]
mod tests;
