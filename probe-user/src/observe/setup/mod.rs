//! What is known about pod setup: the calls that run, how earlier ones ended, and what the node
//! has installed.

mod call;
mod calls;
mod failing_pod;
mod failure;
mod installation;
mod output;
mod pods;
mod record;
mod syscalls;
mod wait;

pub use call::{Call, Step};
pub use calls::{Calls, Change};
pub use failing_pod::FailingPod;
pub use failure::Failure;
pub use installation::{
    Config, Installation, Network, Noticed, ProgramFault, Service, SubnetFault, UnusableProgram,
};
pub use netvitals_common::cni::CallId;
pub use output::Output;
pub use pods::{Pods, Start};
pub use record::{Action, Record, Request, Syscall, Target};
pub use syscalls::{FailedSyscall, SyscallLog};
pub use wait::{Obstacle, Owner, Wait};

use crate::clock::Moment;

/// It runs beside the network's plugin, and succeeds on a node where nothing else does.
pub const LOOPBACK: &str = "loopback";

#[derive(Debug, Default)]
pub struct Setup {
    pub calls: Calls,
    pub pods: Pods,
    pub installation: Installation,
}

impl Setup {
    /// A call that has ended stays readable until [`Calls::release`].
    pub fn apply(&mut self, record: &Record) -> Option<Change> {
        let change = self.calls.apply(record)?;
        let call = self
            .calls
            .get(record.call)
            .filter(|call| call.first().pid == record.pid && !call.is_stray);
        Some(match (change, call, &record.action) {
            (Change::Step, Some(call), Action::Start { .. }) => {
                self.pods.begin(call, &self.calls);
                Change::Began
            }
            (Change::Step, Some(call), Action::Exit(_))
                if call.orphaned_at() == Some(record.at) =>
            {
                Change::Concluded(self.pods.conclude(call).map(Box::new))
            }
            (change, ..) => change,
        })
    }

    /// Failures from before a repair of the node's files say nothing about the node as it is now.
    pub fn install(&mut self, found: Installation) {
        if found.is_repair_of(&self.installation) {
            self.pods.forgive();
        }
        self.installation = found;
    }

    /// Lets time pass.
    pub fn advance(&mut self, now: Moment) {
        self.pods.advance(&self.calls, now);
        if let Some(start) = &self.pods.last_start {
            self.calls.forget_orphans(start.time.first);
        }
    }
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
