//! Asks this node's etcd member whether it has a leader.
//!
//! Sockets cannot tell: a member dials an absent learner just as it dials an absent voter, and only
//! an absent voter can cost the quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, Result};

use super::sockets;
use crate::base::clock::Moment;
use crate::base::samples;
use crate::checks::etcd::state::{HEALTH_PORT, PEER_PORT, local_endpoint};
use crate::sys::http;

/// The pause between queries while all is well. Each page of metrics costs etcd about 4 ms.
const HEALTHY_PERIOD: Duration = Duration::from_secs(15);
/// The pause while the quorum is in doubt, which gives one query at every other assessment.
const DOUBTFUL_PERIOD: Duration = Duration::from_millis(1500);
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LeaderQuery {
    /// Each listener with its socket's inode.
    listeners: BTreeMap<SocketAddr, u32>,
    /// Where the member may serve its metrics, the best first. `None` until they are looked for.
    candidates: Option<Vec<SocketAddr>>,
    last_asked: Option<Moment>,
}

impl LeaderQuery {
    pub fn note_listeners(&mut self, listeners: BTreeMap<SocketAddr, u32>) {
        if listeners != self.listeners {
            (self.listeners, self.candidates) = (listeners, None);
        }
    }

    /// `None` if no query is due, or there is no answer. Unless the quorum is in doubt, only the
    /// health port is asked, so that our connects are not mistaken for a client's.
    pub fn ask(&mut self, is_in_doubt: bool, now: Moment) -> Option<bool> {
        let pause = if is_in_doubt {
            DOUBTFUL_PERIOD
        } else {
            HEALTHY_PERIOD
        };
        let may_ask = |on: &SocketAddr| is_in_doubt || on.port() == HEALTH_PORT;
        if self.last_asked.is_some_and(|at| now.since(at) < pause)
            || !self.listeners.keys().any(may_ask)
        {
            return None;
        }
        let candidates = (self.candidates).get_or_insert_with(|| member_endpoints(&self.listeners));
        let endpoint = candidates.first().copied().filter(may_ask)?;
        self.last_asked = Some(now);
        let answer = http::metrics_of(endpoint, TIMEOUT)?.and_then(|page| has_leader(&page));
        // The port speaks TLS, or is not etcd. Asking again would only fill the server's log.
        if answer.is_err() {
            candidates.remove(0);
        }
        answer.ok()
    }
}

/// The other listeners of the process that holds the peer port, so that no other program is asked.
fn member_endpoints(listeners: &BTreeMap<SocketAddr, u32>) -> Vec<SocketAddr> {
    let of_peers = listeners.iter().find(|(on, _)| on.port() == PEER_PORT);
    let member = of_peers.and_then(|(_, &inode)| sockets::owner(inode));
    let held = BTreeSet::from_iter(member.iter().flat_map(|it| sockets::held_by(it.pid)));
    let others = (listeners.iter()).filter(|(on, it)| on.port() != PEER_PORT && held.contains(it));
    let mut endpoints = Vec::from_iter(others.map(|(&on, _)| local_endpoint(on)));
    endpoints.sort_by_key(|it| (it.port() != HEALTH_PORT, !it.ip().is_loopback()));
    endpoints
}

fn has_leader(page: &[u8]) -> Result<bool> {
    let samples = samples::with_prefix(str::from_utf8(page)?, "etcd_server_has_");
    let leader = samples.iter().find(|it| it.name == "leader");
    Ok(leader.context("these are not etcd's metrics")?.value != 0.0)
}
