//! What is known about pod setup: the calls that run, how earlier ones ended, and what the node
//! has installed.

mod call;
mod calls;
mod failure;
mod installation;
mod output;
mod pods;
mod record;
mod syscalls;
mod wait;

pub use call::{Call, Step};
pub use calls::{Calls, Change};
pub use failure::Failure;
pub use installation::{
    Config, Installation, Network, Noticed, ProgramFault, Service, SubnetFault, UnusableProgram,
};
pub use netvitals_common::cni::CallId;
pub use output::Output;
pub use pods::{FailingPod, Pods, Start};
pub use record::{Action, Record, Request, Syscall, Target};
pub use syscalls::{FailedSyscall, SyscallLog};
pub use wait::{Obstacle, Owner, Wait};

use crate::clock::Moment;

#[derive(Debug, Default)]
pub struct Setup {
    pub calls: Calls,
    pub pods: Pods,
    pub installation: Installation,
}

impl Setup {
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
