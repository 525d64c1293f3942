//! The causes that calls show: they hang, or they keep failing.

use std::collections::HashMap;

use super::blocked::{self, BlockedPod, Source};
use super::{View, agent_pool, impact, pool, wording};
use crate::base::clock::Span;
use crate::base::text::{plural, roughly, some_of};
use crate::checks::setup::state::{Call, EmptyPool, Failure, Hint, Obstacle};
use crate::contract::event::Verb;
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key, Symptom};

/// The parts of a finding's text that depend on its cause.
struct FindingText {
    subject: String,
    summary: String,
    next: String,
}

/// Returns the symptoms that have lasted for the hold, and separately the brief symptoms of faults
/// that are known to come and go.
pub fn symptoms(view: &View<'_>) -> (Vec<Symptom>, Vec<Symptom>) {
    let mut blocked: Vec<_> = view.blocked.iter().collect();
    // One pod that fails while others start is a bad pod, not a bad node.
    let another_has_started = |it: &BlockedPod<'_>| {
        it.another_has_started && !matches!(it.cause, Cause::CniStalled | Cause::IpamExhausted)
    };
    if blocked.iter().filter(|it| another_has_started(it)).count() == 1 {
        blocked.retain(|it| !another_has_started(it));
    }
    let pods = &view.setup.pods;
    let confirmed = pods.last_start.as_ref().map(|start| start.time.last);
    let latest_start = pods
        .unconfirmed_starts(&view.setup.calls)
        .chain(confirmed)
        .max();
    let (mut lasting, mut brief) = (Vec::new(), Vec::new());
    for (fault, seen) in faults(&blocked)
        .iter()
        .filter_map(|it| blocked::latest_run(it))
    {
        // Apply the hold here: in the tracker, many short and unrelated failures would add up.
        if seen.length() >= view.hold && blocked::persists(&fault, view.hold) {
            lasting.extend(symptom(view, &fault, seen));
            continue;
        }
        // Count only the failures since the latest start. Failures among successes are no outage.
        let unbroken = Vec::from_iter(
            fault
                .into_iter()
                .filter(|it| latest_start < Some(it.seen.first)),
        );
        let Some((fault, seen)) = blocked::latest_run(&unbroken) else {
            continue;
        };
        if fault.iter().any(|it| has_recovered_before(view, it)) {
            let degraded = |it| Symptom {
                impact: Impact::Degraded,
                ..it
            };
            brief.extend(symptom(view, &fault, seen).map(degraded));
        }
    }
    (lasting, brief)
}

/// Whether a pod that failed in the same way has since started. The pod was then not at fault.
fn has_recovered_before(view: &View<'_>, pod: &BlockedPod<'_>) -> bool {
    let recovered = view.setup.pods.last_recovered_failure.as_ref();
    pod.failing()
        .zip(recovered)
        .is_some_and(|(pod, it)| pod.latest.is_like(it))
}

/// Groups the blocked pods by fault. They share a fault if they have the same plugin, wait for the
/// same lock or socket, or are the same pod: behind Multus, one pod's setup passes through two
/// plugins that are not parent and child.
fn faults<'a>(blocked: &[&'a BlockedPod<'a>]) -> Vec<Vec<&'a BlockedPod<'a>>> {
    let (mut by_plugin, mut by_obstacle, mut by_pod) =
        (HashMap::new(), HashMap::new(), HashMap::new());
    let mut faults: Vec<Vec<_>> = Vec::new();
    for &blocked_pod in blocked {
        let obstacle = blocked_pod.obstacle().and_then(Obstacle::shared_resource);
        let known = by_plugin
            .get(blocked_pod.plugin)
            .or(obstacle.and_then(|it| by_obstacle.get(it)))
            .or(by_pod.get(&blocked_pod.pod));
        let index = known.copied().unwrap_or(faults.len());
        faults.resize_with(faults.len().max(index + 1), Vec::new);
        faults[index].push(blocked_pod);
        by_plugin.insert(blocked_pod.plugin, index);
        by_obstacle.extend(obstacle.map(|it| (it, index)));
        by_pod.entry(&blocked_pod.pod).or_insert(index);
    }
    faults
}

fn symptom<'a>(view: &View<'_>, fault: &[&'a BlockedPod<'a>], seen: Span) -> Option<Symptom> {
    let lead = innermost(fault)?;
    let impact = impact::of_calls(view, lead, seen);
    // The pods are gone, and the fault may have been their own.
    if impact != Impact::Failed && !fault.iter().any(|it| it.is_waiting) {
        return None;
    }
    let FindingText {
        subject,
        summary,
        next,
    } = match (lead.source, lead.confirmed) {
        (Source::Hanging(call), _) => cni_stalled(view, call),
        (Source::Failing(pod), Some(Hint::SubnetFile(path))) => {
            subnet_file_missing(&pod.latest, path)
        }
        (Source::Failing(pod), Some(Hint::MissingPlugin(name))) => {
            cni_binary_missing(&pod.latest, name)
        }
        (Source::Failing(pod), Some(Hint::NoAddress(_))) => ipam_exhausted(view, &pod.latest),
        (Source::Failing(pod), _) if lead.cause == Cause::CniStalled => cni_timed_out(&pod.latest),
        (Source::Failing(pod), _) => cni_failing(&pod.latest),
    };
    let mut evidence = wording::evidence(view, lead, fault);
    // The count of addresses comes from the node, so show it even if the hint is unconfirmed.
    if let Some(pool) = lead
        .failing()
        .and_then(|pod| agent_pool::describe(view, &pod.latest))
    {
        evidence.extend(
            (lead.cause != Cause::IpamExhausted)
                .then(|| format!("if it is out of addresses: {}", pool.count)),
        );
        evidence.extend(pool.evidence);
    }
    Some(Symptom {
        key: Key::Named(lead.plugin.into()),
        explains: Vec::new(),
        seen,
        impact,
        cause: lead.cause,
        subject: subject.into(),
        locus: Locus::Local,
        summary,
        evidence,
        next,
        is_one_way: false,
        next_per_peer: None,
    })
}

/// The blocked pod that best explains the fault. That is the first, unless its call waits for a
/// daemon that runs a later, hung call for the same sandbox.
fn innermost<'a>(fault: &[&'a BlockedPod<'a>]) -> Option<&'a BlockedPod<'a>> {
    let first = *fault.first()?;
    let Source::Hanging(outer) = first.source else {
        return Some(first);
    };
    let is_inner = |blocked_pod: &&BlockedPod<'_>| {
        matches!(blocked_pod.source, Source::Hanging(call) if call.request.sandbox == outer.request.sandbox
            && call.wait.is_some() && call.plugin() != outer.plugin() && blocked_pod.seen.first > first.seen.first)
    };
    let waits_for_daemon = outer
        .wait
        .as_ref()
        .is_some_and(|it| matches!(it.obstacle, Obstacle::Socket { .. }));
    Some(
        fault
            .iter()
            .copied()
            .find(is_inner)
            .filter(|_| waits_for_daemon)
            .unwrap_or(first),
    )
}

fn subnet_file_missing(failure: &Failure, path: &str) -> FindingText {
    FindingText {
        subject: path.into(),
        summary: format!(
            "{} cannot use {path}, the lease that flanneld writes",
            failure.plugin
        ),
        next: wording::READ_FLANNELD_LOG.into(),
    }
}

fn cni_binary_missing(failure: &Failure, name: &str) -> FindingText {
    FindingText {
        subject: name.into(),
        summary: format!("{} cannot find the CNI plugin {name}", failure.plugin),
        next: format!(
            "install {name} in a folder that the message names, or restart the network agent's pod if it installs its own plugins"
        ),
    }
}

fn ipam_exhausted(view: &View<'_>, failure: &Failure) -> FindingText {
    if let Some(pool) = pool::named_by(view.setup, failure)
        && let Some(leases) = pool::all_in_use(view.setup, pool)
    {
        return FindingText {
            subject: failure.plugin.clone(),
            summary: format!(
                "host-local has no address left for new pods: {} holds {}, and none has leaked",
                some_of(&pool.ranges),
                plural(leases.len(), "pod")
            ),
            next: "the node takes more pods than it has addresses: lower the kubelet's maxPods, or give the node a larger range".into(),
        };
    }
    let allocator = failure.chain.last().unwrap_or(&failure.plugin);
    if let Some(pool) = agent_pool::describe(view, failure) {
        return FindingText {
            subject: failure.plugin.clone(),
            summary: format!(
                "{allocator} has no address left for new pods: {}",
                pool.count
            ),
            next: pool.next.into(),
        };
    }
    let is_host_local = matches!(failure.empty_pool(), Some(EmptyPool::HostLocal(_)));
    FindingText {
        subject: failure.plugin.clone(),
        summary: format!("{allocator} has no address left for new pods"),
        next: if is_host_local {
            "compare the files in /var/lib/cni/networks/* with `crictl pods`; delete those of sandboxes that are gone, or give the node a larger range"
        } else {
            "look for leaked addresses in the plugin's pool, or enlarge the pool or subnet"
        }
        .into(),
    }
}

fn cni_stalled(view: &View<'_>, call: &Call) -> FindingText {
    let (verb, plugin, waiter) = (call.request.verb, call.plugin(), call.waiter());
    let obstacle = call.wait.as_ref().map(|wait| &wait.obstacle);
    let pod = call
        .request
        .pod
        .iter()
        .map(|pod| format!(" for {pod}"))
        .collect::<String>();
    let name = waiter.name().unwrap_or(plugin);
    let waiting = obstacle.map(|obstacle| match obstacle {
        Obstacle::Unknown if !call.is_plugin(waiter) => format!(": it waits for its child {name}"),
        _ if waiter.parent.is_none() => format!(": it {obstacle}"),
        _ => format!(": {name} {obstacle}"),
    });
    FindingText {
        subject: plugin.into(),
        summary: format!(
            "{plugin} has hung in {verb}{pod} for {}{}",
            roughly(call.age(view.now)),
            waiting.unwrap_or_default()
        ),
        next: wording::unblock(obstacle, Some(waiter.pid)),
    }
}

/// The text for the pause between two attempts that both hang.
fn cni_timed_out(failure: &Failure) -> FindingText {
    let Failure {
        plugin, pod, verb, ..
    } = failure;
    FindingText {
        subject: plugin.clone(),
        summary: format!(
            "{plugin} hung in {verb} for {pod} for {}, and then {}",
            roughly(failure.time.length()),
            failure.exit
        ),
        next: wording::unblock(failure.obstacle.as_ref(), None),
    }
}

fn cni_failing(failure: &Failure) -> FindingText {
    let plugin = &failure.plugin;
    let what = if failure.verb == Verb::Status {
        "tells the runtime that it is not ready"
    } else {
        "cannot set up pods"
    };
    let why = failure
        .message
        .clone()
        .unwrap_or_else(|| format!("it {} with no message", failure.exit));
    let advice = match (failure.syscalls.first(), &failure.message) {
        (Some(failed), _) => format!("check {}, and {}", failed.target, wording::AGENT_LOG),
        (None, Some(_)) => format!(
            "check the network's configuration, and {}",
            wording::AGENT_LOG
        ),
        (None, None) => "read the plugin's stderr in `kubectl describe pod`".into(),
    };
    FindingText {
        subject: plugin.clone(),
        summary: format!("{plugin} {what}: {why}"),
        next: format!("{advice}; {}", wording::TRACE),
    }
}
