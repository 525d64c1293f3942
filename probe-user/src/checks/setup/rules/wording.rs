//! The lines of evidence and advice that several causes share.

use super::View;
use super::blocked::{self, BlockedPod, Source};
use crate::base::text::{plural, roughly, some_of};
use crate::checks::setup::state::{Call, Failure, Hint, HostProcess, Obstacle, StaleBridge};
use crate::contract::report::Cause;

pub const AGENT_LOG: &str = "the log of the network agent on this node";
pub const TRACE: &str = "`netvitals trace` shows the next attempt in full";
pub const READ_FLANNELD_LOG: &str = "read flanneld's log on this node: it writes the file once etcd or the API server has given it a network configuration and a lease";

/// The evidence from the `lead` pod, and then which other pods have the `fault`.
pub fn evidence(view: &View<'_>, lead: &BlockedPod<'_>, fault: &[&BlockedPod<'_>]) -> Vec<String> {
    let mut lines = match lead.source {
        Source::Hanging(call) => hang(view, call),
        Source::Failing(pod) => failure(&pod.latest, lead.cause != Cause::CniFailing),
    };
    let bridge = view.setup.installation.stale_bridge.as_ref();
    lines.extend(
        bridge
            .filter(|_| lead.confirmed == Some(&Hint::BridgeAddress))
            .map(
                |StaleBridge {
                     name,
                     address,
                     gateway,
                 }| {
                    format!("{name} has {address}, and the pods' gateway is {gateway}")
                },
            ),
    );
    let others = fault.iter().filter(|other| other.cause != lead.cause);
    lines.extend(others.take(1).map(|other| match other.source {
        Source::Hanging(call) => format!(
            "also, {} of {} has hung for {}",
            other.verb,
            other.plugin,
            roughly(call.age(view.now))
        ),
        Source::Failing(pod) => {
            let message = pod.latest.message.clone();
            format!(
                "also, {} fails for {}: {}",
                other.plugin,
                other.pod,
                message.unwrap_or_else(|| pod.latest.exit.to_string())
            )
        }
    }));
    let pods = blocked::waiting_pods(fault.iter().copied());
    let deleted = blocked::pods(fault.iter().copied()).len() - pods.len();
    if !pods.is_empty() {
        let attempts: u32 = fault
            .iter()
            .filter_map(|it| it.failing())
            .map(|pod| pod.attempts)
            .fold(0, u32::saturating_add);
        let after = if attempts > 0 {
            format!(", after {}", plural(attempts, "failed attempt"))
        } else {
            String::new()
        };
        lines.push(format!(
            "{} cannot start{after}: {}",
            plural(pods.len(), "pod"),
            some_of(&pods)
        ));
    }
    if deleted > 0 {
        lines.push(format!(
            "the kubelet no longer tries {} that failed",
            plural(deleted, "pod")
        ));
    }
    lines.push(match &view.setup.pods.last_start {
        Some(start) => format!(
            "the last pod to start was {}, {} ago",
            start.pod,
            roughly(view.now.since(start.time.last))
        ),
        None => "no pod has started while netvitals watched".into(),
    });
    lines
}

fn through(proxy: &str) -> String {
    format!(
        "it last connected to the proxy {proxy} from its environment; add the cluster's addresses to NO_PROXY in the runtime's unit"
    )
}

pub fn failure(failure: &Failure, with_message: bool) -> Vec<String> {
    let Failure {
        verb, plugin, exit, ..
    } = failure;
    let (chain, took) = (failure.chain.join(" > "), roughly(failure.time.length()));
    let mut lines = vec![format!("the latest {verb} ({chain}) {exit} after {took}")];
    lines.extend(failure.proxy.as_deref().map(through));
    lines.extend(
        failure
            .message
            .iter()
            .filter(|_| with_message)
            .map(|message| format!("{plugin} said: {message}")),
    );
    lines.extend(
        failure
            .syscalls
            .iter()
            .map(|failed| format!("failed syscall: {failed}")),
    );
    lines.extend(
        failure
            .last_connect
            .iter()
            .map(|address| format!("its last connect was to {address}")),
    );
    lines.extend(
        failure
            .obstacle
            .iter()
            .filter(|it| **it < Obstacle::Busy)
            .map(|it| format!("when last seen, {} {it}", last_of(&failure.chain, plugin))),
    );
    lines
}

fn hang(view: &View<'_>, call: &Call) -> Vec<String> {
    let chain = call.chain_to(call.waiter().pid).into_iter().map(|process| {
        let state = if process.ended.is_some() {
            ", ended"
        } else {
            ""
        };
        format!(
            "{} (pid {}{state})",
            process.name().unwrap_or_default(),
            process.pid
        )
    });
    let mut lines = vec![format!(
        "processes: {}",
        chain.collect::<Vec<_>>().join(" > ")
    )];
    lines.extend(call.used_proxy().map(through));
    if call.is_orphaned() {
        lines.push("the plugin that the runtime ran is gone, and has left this behind".into());
    }
    let obstacle = call.wait.as_ref().map(|wait| &wait.obstacle);
    match obstacle {
        Some(Obstacle::Lock {
            holder: Some(holder),
            ..
        }) => {
            let mut calls = view.setup.calls.iter().map(|(_, other)| other);
            lines.extend(
                calls
                    .find(|other| other.running().any(|process| process.pid == holder.pid))
                    .map(|other| {
                        let doing = other
                            .wait
                            .as_ref()
                            .map(|wait| format!(", which {}", wait.obstacle));
                        format!(
                            "the holder is part of {} for {}{}",
                            other.request.verb,
                            other.request.pod_or_container(),
                            doing.unwrap_or_default()
                        )
                    }),
            );
        }
        // The process may be in a retry loop.
        Some(Obstacle::Busy | Obstacle::Unknown) | None => {
            let failed = view.setup.pods.suspect_syscalls(call);
            let address = call
                .syscalls
                .last_connect()
                .filter(|address| failed.iter().all(|it| it.target != *address));
            lines.extend(
                failed
                    .iter()
                    .map(|failed| format!("failed syscall: {failed}")),
            );
            lines.extend(address.map(|address| format!("its last connect was to {address}")));
        }
        Some(_) => {}
    }
    let hanging = view
        .blocked
        .iter()
        .filter(|it| matches!(it.source, Source::Hanging(_)))
        .count();
    if hanging > 1 {
        lines.push(format!(
            "{hanging} calls have run for {} or more",
            roughly(view.hold)
        ));
    }
    lines
}

/// What to do about an obstacle. `pid` is the waiting process, if it still runs.
pub fn unblock(obstacle: Option<&Obstacle>, pid: Option<u32>) -> String {
    match (obstacle, pid) {
        (
            Some(Obstacle::Lock {
                holder: Some(holder),
                ..
            }),
            _,
        ) => {
            format!(
                "find out why {holder} keeps the lock (`ps -fp {}`); ending it frees the lock",
                holder.pid
            )
        }
        (Some(Obstacle::Lock { path, .. }), _) => {
            format!("find the holder of {path} with `lslocks`")
        }
        (
            Some(Obstacle::Socket {
                server: Some(server),
                ..
            }),
            _,
        ) => {
            format!("read the log of {server}, and restart it if it is stuck")
        }
        (Some(Obstacle::Socket { address, .. }), _) => {
            format!("check that {address} is up and answers from this host")
        }
        (Some(Obstacle::Stopped), Some(pid)) => {
            format!("resume it with `kill -CONT {pid}`, or detach its debugger")
        }
        (Some(Obstacle::Kernel { .. }), Some(pid)) => {
            format!("read /proc/{pid}/stack and `dmesg`; look for a dead mount or disk")
        }
        (Some(Obstacle::File(path)), _) => {
            format!("find out what should be at the other end of {path}")
        }
        (_, Some(pid)) => {
            format!("read {AGENT_LOG}; `strace -fp {pid}` shows what the process does")
        }
        (_, None) => format!("read {AGENT_LOG}; {TRACE}"),
    }
}

pub fn running(view: &View<'_>, host_process: &HostProcess) -> String {
    let HostProcess { name, pid, .. } = host_process;
    let installation = &view.setup.installation;
    let is_kubelet = installation.kubelet.as_ref() == Some(host_process);
    match installation.kubelet_ended.filter(|_| is_kubelet) {
        Some(ended) => format!("{name} ended {} ago", roughly(view.now.since(ended))),
        None => {
            let age = roughly(view.now.since(host_process.started));
            format!("{name} (pid {pid}) has been running for {age}")
        }
    }
}

fn last_of<'a>(chain: &'a [String], plugin: &'a str) -> &'a str {
    chain.last().map_or(plugin, String::as_str)
}
