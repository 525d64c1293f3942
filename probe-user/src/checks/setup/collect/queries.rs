//! Asks the runtime for its status, and finds out who holds the addresses of a full pool. Both can
//! take seconds, so they run on a separate thread.

use std::io;
use std::time::Duration;

use super::pace::Pace;
use super::pools::{agent_pool, leases};
use super::runtime::cri;
use crate::base::clock::Moment;
use crate::checks::setup::state::{EmptyPool, Endpoint, Input, Pool, Setup};
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::sys::root::HostRoot;

/// The kubelet asks its runtime for the status this often.
const LONGEST_PERIOD: Duration = Duration::from_secs(5);

pub struct SlowQueries(Helper<Query, Vec<Input>>);

struct Query {
    kubelet: Option<u32>,
    endpoint: Option<Endpoint>,
    full_pool: Option<Pool>,
    agent_pool: Option<EmptyPool>,
}

struct Worker {
    root: HostRoot,
    knows_oldest_sandbox: bool,
    lease_readings: Pace,
    pool_counts: Pace,
}

impl SlowQueries {
    pub fn start(root: HostRoot, hold: Duration) -> io::Result<Self> {
        let mut worker = Worker {
            root,
            knows_oldest_sandbox: false,
            lease_readings: Pace::new(Duration::ZERO),
            pool_counts: Pace::new(Duration::ZERO),
        };
        let period = LONGEST_PERIOD.min(hold / 3);
        Helper::start("runtime", period, move |query| worker.ask(query)).map(Self)
    }

    /// Applies the worker's reply to `setup`, if there is one, and sends the next query when due.
    pub fn exchange(&mut self, setup: &mut Feed<Setup>, now: Moment) {
        if let Some((at, inputs)) = self.0.reply() {
            for input in inputs {
                setup.apply(at, input);
            }
        }
        let installation = &setup.installation;
        let agent_pool = setup.pool_to_count();
        if installation.endpoint.is_some()
            || installation.full_pool().is_some()
            || agent_pool.is_some()
        {
            self.0.ask_if_due(now, || Query {
                kubelet: installation.kubelet.as_ref().map(|it| it.pid),
                endpoint: installation.endpoint.clone(),
                full_pool: installation.full_pool().cloned(),
                agent_pool,
            });
        }
    }
}

impl Worker {
    fn ask(&mut self, query: Query) -> Vec<Input> {
        let root = &self.root;
        // The socket's path is as the kubelet sees it, and the kubelet may have other mounts.
        let kubelets = query.kubelet.and_then(|pid| HostRoot::of_process(pid).ok());
        let sockets = kubelets.as_ref().unwrap_or(root);
        let status = query.endpoint.map(|endpoint| {
            let answer = cri::status(sockets, &endpoint.socket);
            (endpoint, answer)
        });
        let sandboxes = || {
            let (endpoint, _) = status.as_ref().filter(|(_, answer)| answer.is_status())?;
            cri::sandboxes(sockets, &endpoint.socket)
        };
        let mut inputs = Vec::new();
        if !self.knows_oldest_sandbox
            && let Some(all) = sandboxes()
        {
            self.knows_oldest_sandbox = true;
            let oldest = all.iter().map(|it| Moment::now() - it.age).min();
            inputs.extend(oldest.map(Input::OldestSandbox));
        }
        if let Some(pool) = query.full_pool {
            self.lease_readings = self.lease_readings.run(Moment::now(), || {
                let read = leases::read(root, &pool, || sandboxes().unwrap_or_default());
                inputs.extend(read.map(|read| Input::Leases(pool, read)));
            });
        }
        if let Some(pool) = query.agent_pool {
            self.pool_counts = self.pool_counts.run(Moment::now(), || {
                inputs.extend(agent_pool::read(root, pool).map(Input::AgentPool));
            });
        }
        inputs.extend(status.map(|(endpoint, answer)| Input::Runtime(endpoint, answer)));
        inputs
    }
}
