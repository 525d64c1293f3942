//! Turns calls into the events and rows that `trace`, `top` and the history show.

use crate::base::clock::Moment;
use crate::checks::setup::state::{Call, CallProcess, FailedSyscall, Failure, Syscall};
use crate::contract::event::{CniStep, CniSyscall, Phase, What};
use crate::engine::board::RunningCall;

/// The event for the program with this pid: its end if it has ended, and otherwise its start.
pub fn program(call: &Call, pid: u32, failure: Option<&Failure>) -> Option<What> {
    let process = call.process(pid)?;
    let phase = process.ended.map_or(Phase::Start, |(at, exit)| Phase::End {
        result: exit.result(),
        exit,
        duration_seconds: at.since(process.started).as_secs_f64(),
        message: failure.and_then(|failure| failure.message.clone()),
        failed_syscalls: failure
            .iter()
            .flat_map(|it| &it.syscalls)
            .map(ToString::to_string)
            .collect(),
    });
    let chain = call.chain_to(pid);
    Some(What::Cni(CniStep {
        call: call.first().pid,
        pid,
        parent: chain.iter().nth_back(1).map(|parent| parent.pid),
        depth: chain.len().saturating_sub(1),
        plugin: process.name()?.into(),
        path: process.path.clone()?,
        command: process.verb,
        pod: call.request.pod.clone(),
        container: call.request.sandbox.clone(),
        phase,
    }))
}

pub fn syscall(call: &Call, pid: u32, syscall: &Syscall) -> What {
    let chain = call.chain_to(pid);
    let target = call.syscalls.name_of(pid, &syscall.target);
    let failed = syscall.result.err().map(|errno| FailedSyscall {
        name: syscall.name,
        target: target.clone(),
        errno,
    });
    What::Syscall(CniSyscall {
        call: call.first().pid,
        pid,
        plugin: chain
            .last()
            .copied()
            .and_then(CallProcess::name)
            .unwrap_or(call.plugin())
            .into(),
        depth: chain.len().saturating_sub(1),
        pod: call.request.pod.clone(),
        syscall: syscall.name,
        target,
        errno: failed.as_ref().map(|failed| failed.errno.to_string()),
        routine: failed.is_some_and(|failed| failed.is_routine()),
        duration_seconds: syscall.duration.map(|took| took.as_secs_f64()),
    })
}

pub fn running(call: &Call, now: Moment) -> RunningCall {
    let pid = call.waiter().pid;
    RunningCall {
        pod: call.request.pod_or_container(),
        command: call.request.verb,
        chain: call.names_to(pid),
        pid,
        age: call.age(now),
        waiting: call.wait.as_ref().map(|wait| wait.obstacle.to_string()),
        is_orphaned: call.is_orphaned(),
    }
}
