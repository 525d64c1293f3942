//! Asks this node's member of etcd whether it has a leader.
//!
//! Its sockets cannot tell: it dials an absent learner just as it dials an absent voter, and only
//! the voter costs it the quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::net::TcpStream;

use super::sockets;
use crate::base::clock::Moment;
use crate::checks::etcd::state::{HEALTH_PORT, PEER_PORT, local_endpoint};
use crate::sys::http;

/// A page of metrics costs etcd about 4 ms.
const HEALTHY_PERIOD: Duration = Duration::from_secs(15);
/// Every other assessment.
const DOUBTFUL_PERIOD: Duration = Duration::from_millis(1500);
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LeaderQuery {
    /// With the inode of each.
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

    /// `None` if it is too soon, or there is no answer. At rest only the health port is asked, so
    /// that our own connects never pass for those of a client.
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
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .ok()?;
        let answer =
            runtime.block_on(async { tokio::time::timeout(TIMEOUT, has_leader(endpoint)).await });
        let answer = answer.ok()?;
        // It speaks TLS, or is no etcd. To ask again would only fill its log.
        if answer.is_err() {
            candidates.remove(0);
        }
        answer.ok()
    }
}

/// The other listeners of the process that holds the peer port. No other program is asked.
fn member_endpoints(listeners: &BTreeMap<SocketAddr, u32>) -> Vec<SocketAddr> {
    let of_peers = listeners.iter().find(|(on, _)| on.port() == PEER_PORT);
    let member = of_peers.and_then(|(_, &inode)| sockets::owner(inode));
    let held = BTreeSet::from_iter(member.iter().flat_map(|it| sockets::held_by(it.pid)));
    let others = (listeners.iter()).filter(|(on, it)| on.port() != PEER_PORT && held.contains(it));
    let mut endpoints = Vec::from_iter(others.map(|(&on, _)| local_endpoint(on)));
    endpoints.sort_by_key(|it| (it.port() != HEALTH_PORT, !it.ip().is_loopback()));
    endpoints
}

async fn has_leader(endpoint: SocketAddr) -> Result<bool> {
    let stream = TcpStream::connect(endpoint).await?;
    let page = http::get(stream, &endpoint.to_string(), "/metrics").await?;
    let value = (str::from_utf8(&page)?.lines())
        .find_map(|line| line.strip_prefix("etcd_server_has_leader "))
        .context("these are not etcd's metrics")?;
    Ok(value != "0")
}
