//! What is known about pod setup: the running calls, how earlier calls ended, and what the node has
//! installed.
//!
//! It changes only through an [`Input`] and the passing of time. It does no I/O, and imports
//! neither `rules` nor `collect`.

mod agent_pool;
mod call;
mod calls;
mod failing_pod;
mod failure;
mod failure_log;
mod hint;
mod input;
mod installation;
mod output;
mod pods;
mod pool;
mod proxy;
mod record;
mod runtime;
mod survey;
mod syscalls;
mod teardowns;
mod wait;

pub use netvitals_common::cni::CallId;

pub use self::agent_pool::{AgentPool, Usage};
pub use self::call::{Call, CallProcess};
pub use self::calls::{Calls, Change};
pub use self::failing_pod::FailingPod;
pub use self::failure::Failure;
pub use self::failure_log::FailureLog;
pub use self::hint::{EmptyPool, Hint};
pub use self::input::Input;
pub use self::installation::{
    Config, HostProcess, Installation, Network, Noticed, ProgramFault, ShadowedNetwork,
    StaleBridge, SubnetFault, UnusableProgram,
};
pub use self::output::Output;
pub use self::pods::{Pods, Start};
pub use self::pool::{AddressRange, FullPool, Lease, LeaseFolder, Pool, PoolConfig};
pub use self::record::{Action, Record, Request, Syscall, Target};
pub use self::runtime::{Answer, Endpoint, RuntimeStatus};
pub use self::survey::{Files, SubnetReading, SubnetState, Survey};
pub use self::syscalls::{FailedSyscall, SyscallLog};
pub use self::teardowns::SandboxTeardowns;
pub use self::wait::{Obstacle, Owner, Wait};
use crate::base::clock::Moment;

/// This plugin runs beside the network's own, and succeeds even when the network is broken.
pub const LOOPBACK: &str = "loopback";

#[derive(Debug, Default)]
pub struct Setup {
    pub calls: Calls,
    pub pods: Pods,
    pub installation: Installation,
    pub runtime: Option<RuntimeStatus>,
    /// The runtime's last process. Set only while no runtime runs.
    pub ended_runtime: Option<Noticed<HostProcess>>,
    pub full_pool: Option<FullPool>,
    /// Known only while a plugin reports that the pool has no address left.
    pub agent_pool: Option<AgentPool>,
    /// When a full pool was last found to have room again.
    pub pool_repaired: Option<Moment>,
    /// The earliest sign that this host ran pods. A kubelet's restart does not move it.
    pub node_since: Option<Moment>,
    /// When the witness's pod began, if that was shortly before netvitals did.
    pub witness_started: Option<Moment>,
    pub blind: Vec<String>,
    just_ended: Option<CallId>,
}

impl Setup {
    fn apply_record(&mut self, record: &Record) -> Option<Change> {
        let change = self.calls.apply(record)?;
        let call = self
            .calls
            .get(record.call)
            .filter(|call| call.first().pid == record.pid && !call.is_orphaned_delegate);
        Some(match (change, call, &record.action) {
            (Change::Program, Some(call), Action::Start { .. }) => {
                self.pods.begin(call, &self.calls);
                Change::Began
            }
            (Change::Program, Some(call), Action::Exit(_))
                if call.orphaned_at() == Some(record.at) =>
            {
                Change::Ended(self.pods.end(call).map(Box::new))
            }
            (change, ..) => change,
        })
    }

    /// Takes in a new survey. After a repair of the node's files, earlier failures are forgotten.
    fn apply_survey(&mut self, found: Installation) {
        if found.is_repair_of(&self.installation) {
            self.pods.clear_failures();
        }
        let earlier = std::mem::replace(&mut self.installation, found);
        let found = &self.installation;
        if earlier.full_pool().is_some() && found.full_pool().is_none() {
            self.pool_repaired = found.surveyed;
        }
        self.full_pool
            .take_if(|full| found.full_pool() != Some(&full.pool));
        let Some(kubelet) = &found.kubelet else {
            (self.runtime, self.ended_runtime, self.node_since) = (None, None, None);
            return;
        };
        self.pods.expect_pod_names();
        self.calls.expects_pods = true;
        if found.runtime.is_some() || found.blind.is_some() {
            self.ended_runtime = None;
        } else if let Some(state) = earlier.runtime {
            let since = found.surveyed.unwrap_or(Moment::BOOT);
            self.ended_runtime = Some(Noticed { since, state });
        }
        self.note_node_was_up(kubelet.started);
    }

    fn note_node_was_up(&mut self, at: Moment) {
        self.node_since = Some(self.node_since.map_or(at, |since| since.min(at)));
    }

    fn note_runtime(&mut self, endpoint: Endpoint, answer: Answer, at: Moment) {
        self.runtime = Some(RuntimeStatus::after(
            self.runtime.take(),
            endpoint,
            answer,
            at,
        ));
    }

    fn note_leases(&mut self, pool: Pool, leases: Vec<Lease>, at: Moment) {
        if self.installation.full_pool() == Some(&pool) {
            self.full_pool = Some(FullPool::after(self.full_pool.take(), pool, leases, at));
        }
    }

    /// The agent's pool that a plugin reports as exhausted. The node's own pool is preferred to a
    /// pool of Whereabouts.
    pub fn pool_to_count(&self) -> Option<EmptyPool> {
        let pools = self.pods.failing().filter_map(|it| it.latest.empty_pool());
        pools
            .filter(|it| !matches!(it, EmptyPool::HostLocal(_)))
            .max()
    }

    /// Confirms pod starts and forgets stale entries, as of `now`.
    pub fn advance(&mut self, now: Moment) {
        self.release_ended();
        self.pods.advance(&self.calls, now);
        if self.pool_to_count().is_none() {
            self.agent_pool = None;
        }
        if let Some(start) = &self.pods.last_start {
            self.calls.forget_orphans(start.time.first);
        }
    }
}

/// The last part of a path.
fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The namespace of `namespace/name`. A container that is not a pod counts as its own namespace.
pub fn namespace_of(pod: &str) -> &str {
    pod.split_once('/').map_or(pod, |(namespace, _)| namespace)
}
