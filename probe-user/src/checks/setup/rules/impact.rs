//! Whether calls that fail or hang show a fault of the node, or only of some pods.
//!
//! The state `failed` pages someone, and may taint the node. Anyone who can create a pod can make
//! calls fail, so that state needs strong evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::blocked::{self, BlockedPod};
use super::{View, hints, pool};
use crate::base::clock::{Moment, Span};
use crate::checks::setup::state::{EmptyPool, Hint, Obstacle, namespace_of};
use crate::contract::event::Verb;
use crate::contract::report::Cause;
use crate::engine::assessment::Impact;

/// Failures that may be the pods' own fault keep the node tainted for this long after the last new
/// pod failed. The taint then lifts, so that a new pod can show whether the node works.
const TAINT_DURATION: Duration = Duration::from_secs(120);

pub fn of_calls(view: &View<'_>, lead: &BlockedPod<'_>, seen: Span) -> Impact {
    let is_unready = lead.verb == Verb::Status && lead.failing().is_some();
    if !lead.another_has_started && (is_unready || lead.cause == Cause::SubnetFileMissing) {
        return Impact::Failed;
    }
    let blocked = blocked(view, seen);
    let pods = blocked::pods(blocked.iter().copied());
    if lead.verb != Verb::Add || pods.len() < 2 || view.queue_moves() {
        return Impact::Degraded;
    }
    if blocked.iter().any(|it| is_node_fault(view, it)) {
        return Impact::Failed;
    }
    let namespaces: BTreeSet<_> = pods.iter().map(|pod| namespace_of(pod)).collect();
    match namespaces.first() {
        Some(_)
            if namespaces.len() > 1
                && view.now < newest_first_failure(&blocked) + TAINT_DURATION =>
        {
            Impact::Failed
        }
        Some(only) if namespaces.len() == 1 && works_for_others(view, lead, only) => {
            Impact::Degraded
        }
        _ => Impact::FailedUnproven,
    }
}

/// The pods that failed with no other pod starting since, and the pods that fail in the same way.
fn blocked<'a>(view: &'a View<'_>, seen: Span) -> Vec<&'a BlockedPod<'a>> {
    let suspects = view.blocked.iter().filter(|it| {
        it.verb == Verb::Add && it.seen.last >= seen.first && !has_own_reason(view, it)
    });
    let (mut blocked, overtaken): (Vec<_>, Vec<_>) =
        suspects.partition(|it| !it.another_has_started || is_pool_full(view, it));
    // A pod that failed once, in a different way, does not confirm a pod that keeps failing.
    let has_failed_once = |it: &BlockedPod<'_>| {
        it.cause != Cause::CniStalled && it.failing().is_some_and(|pod| !pod.was_retried())
    };
    if let Some(&lasting) = blocked.iter().find(|it| !has_failed_once(it)) {
        blocked.retain(|it| !has_failed_once(it) || it.is_like(lasting));
    }
    let Some(&first) = blocked.first() else {
        return blocked;
    };
    if !blocked::persists(&blocked, view.hold) {
        return Vec::new();
    }
    blocked.extend(overtaken.into_iter().filter(|it| it.is_like(first)));
    blocked
}

/// The plugin blames something that the pod asked for, or a pool that other pods do not use.
fn has_own_reason(view: &View<'_>, blocked_pod: &BlockedPod<'_>) -> bool {
    blocked_pod.failing().is_some_and(|pod| {
        let is_other_pool = matches!(pod.latest.empty_pool(), Some(EmptyPool::HostLocal(_)))
            && !view.setup.installation.pools.is_empty()
            && pool::named_by(view.setup, &pod.latest).is_none();
        is_other_pool || pod.latest.hint == Some(Hint::BadRequest)
    })
}

/// Whether the pod is blocked by something that every pod needs. The waiting pods' own retries will
/// then show the repair.
fn is_node_fault(view: &View<'_>, blocked_pod: &BlockedPod<'_>) -> bool {
    let is_stuck = blocked_pod
        .obstacle()
        .is_some_and(|obstacle| match obstacle {
            Obstacle::Lock { .. } | Obstacle::Stopped | Obstacle::Kernel { .. } => true,
            Obstacle::Socket { server, .. } => server.as_ref().is_some_and(|it| it.is_stopped),
            Obstacle::File(_) | Obstacle::Busy | Obstacle::Unknown => false,
        });
    (is_stuck && blocked_pod.cause == Cause::CniStalled)
        || is_pool_full(view, blocked_pod)
        || hints::blames_node(blocked_pod.confirmed)
}

fn is_pool_full(view: &View<'_>, blocked_pod: &BlockedPod<'_>) -> bool {
    let pool = blocked_pod
        .failing()
        .and_then(|pod| pool::named_by(view.setup, &pod.latest));
    pool.is_some_and(|pool| pool.free == 0)
}

/// Whether a pod of another namespace has started with the same plugin and files. This does not
/// apply to a hang, which a pod cannot choose.
fn works_for_others(view: &View<'_>, lead: &BlockedPod<'_>, namespace: &str) -> bool {
    let installation = &view.setup.installation;
    // Without a kubelet the files are first read when calls fail, so their age is unknown.
    let config = installation.config.as_ref();
    let changed = config.filter(|_| installation.kubelet.is_some());
    let start = view.setup.pods.last_start_outside(namespace);
    lead.cause != Cause::CniStalled
        && start.is_some_and(|start| {
            start.plugins.iter().any(|plugin| plugin == lead.plugin)
                && changed.is_none_or(|config| config.since <= start.time.first)
        })
}

/// When the newest of the blocked pods first failed or hung.
fn newest_first_failure(blocked: &[&BlockedPod<'_>]) -> Moment {
    let mut first_failures = BTreeMap::new();
    for blocked_pod in blocked {
        let first = first_failures
            .entry(&blocked_pod.pod)
            .or_insert(blocked_pod.seen.first);
        *first = blocked_pod.seen.first.min(*first);
    }
    first_failures.into_values().max().unwrap_or(Moment::BOOT)
}
