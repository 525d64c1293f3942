//! The pods that keep failing and the calls that hang, in one list.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::hints::{self, Hints};
use super::pool;
use crate::base::clock::{Moment, Span};
use crate::checks::setup::state::{Call, FailingPod, Hint, Obstacle, Setup};
use crate::contract::event::Verb;
use crate::contract::report::Cause;

/// With retries this far apart, a pod counts as failing until its next attempt is due.
const SLOW_RETRIES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(5)..=Duration::from_secs(30);
/// How long the kubelet may take to retry a pod whose calls hang again and again.
const RETRY_DUE: Duration = Duration::from_secs(60);

/// A pod that is deleted while it starts fails once. A fault takes this many such pods.
const MIN_ONE_TIME_FAILURES: usize = 3;
/// While a fault lasts, failures are at most this far apart.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

/// A pod counts as deleted after this long without a retry, or twice its last pause if longer.
const RETRY_OVERDUE: Duration = Duration::from_secs(25);
/// Runtimes give up on a call after four minutes, so a queue that takes half of that is too slow.
const LONGEST_QUEUE: Duration = Duration::from_secs(120);

pub struct BlockedPod<'a> {
    pub cause: Cause,
    /// The hint from the plugin's message, if it is confirmed.
    pub confirmed: Option<&'a Hint>,
    pub verb: Verb,
    pub plugin: &'a str,
    pub pod: String,
    pub seen: Span,
    /// Whether another pod has started since this pod was blocked.
    pub another_has_started: bool,
    /// False once the kubelet has stopped trying.
    pub is_waiting: bool,
    pub source: Source<'a>,
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Hanging(&'a Call),
    Failing(&'a FailingPod),
}

/// The blocked pods, the best evidence first. ADDs come first, then pods that are still retried,
/// then the order of causes. Ties prefer a pod that is not at fault itself, then the most detail,
/// then the latest failure or the oldest hang.
pub fn all(setup: &Setup, hold: Duration, now: Moment) -> Vec<BlockedPod<'_>> {
    let last_start = setup.pods.last_start.as_ref().map(|start| start.time.first);
    let queue_moves = queue_moves(setup, hold, now);
    let patience = if queue_moves { LONGEST_QUEUE } else { hold };
    let hanging = setup
        .calls
        .iter()
        .map(|(_, call)| call)
        .filter(|call| call.age(now) >= patience.max(hold) && call.request.verb != Verb::Other);
    let mut blocked: Vec<_> = hanging
        .map(|call| BlockedPod {
            cause: Cause::CniStalled,
            confirmed: None,
            verb: call.request.verb,
            plugin: call.plugin(),
            pod: call.request.pod_or_container(),
            seen: Span {
                first: call.first().started,
                last: now,
            },
            another_has_started: last_start > Some(call.first().started),
            is_waiting: call
                .orphaned_at()
                .is_none_or(|at| is_retry_awaited(setup, at, RETRY_OVERDUE, now)),
            source: Source::Hanging(call),
        })
        .collect();
    if setup.pods.failing().next().is_some() {
        let retried: HashSet<_> = setup
            .calls
            .adding()
            .filter_map(|call| call.request.pod.as_deref())
            .collect();
        let starts: Vec<_> = setup.pods.unconfirmed_starts(&setup.calls).collect();
        let hints = Hints::of(setup.pods.failing());
        let failing = |pod| failing(setup, pod, &hints, &retried, &starts, hold, now);
        blocked.extend(setup.pods.failing().filter_map(failing));
    }
    blocked.sort_by_key(|it| {
        (
            it.verb != Verb::Add,
            now.since(it.seen.last) > LONGEST_PAUSE,
            it.cause.precedence(),
            it.another_has_started,
            it.failing()
                .is_some_and(|pod| pod.latest.hint == Some(Hint::BadRequest)),
            Reverse(it.detail()),
            Reverse(it.seen.last),
            it.seen.first,
        )
    });
    blocked
}

/// Whether slow calls keep succeeding. The running calls are then queued, not hung.
pub fn queue_moves(setup: &Setup, hold: Duration, now: Moment) -> bool {
    let last = setup.pods.last_success_taking(hold / 2);
    last.is_some_and(|ended| now.since(ended) < hold)
}

/// The blocked pods in the latest unbroken run of failures, and the time that the run covers. Pods
/// from before a long pause are left out, since they are no longer retried.
pub fn latest_run<'a>(blocked: &[&'a BlockedPod<'a>]) -> Option<(Vec<&'a BlockedPod<'a>>, Span)> {
    let mut spans: Vec<_> = blocked.iter().map(|blocked_pod| blocked_pod.seen).collect();
    spans.sort_unstable_by_key(|span| Reverse(span.last));
    let reaches = |span: Span, run: Span| span.last + LONGEST_PAUSE >= run.first;
    let run = spans.into_iter().reduce(|run, span| {
        if reaches(span, run) {
            run.join(span)
        } else {
            run
        }
    })?;
    Some((
        blocked
            .iter()
            .copied()
            .filter(|it| reaches(it.seen, run))
            .collect(),
        run,
    ))
}

/// Whether `blocked` is more than a few pods that each failed once and went away.
pub fn persists(blocked: &[&BlockedPod<'_>], hold: Duration) -> bool {
    let lasts = |it: &&BlockedPod<'_>| {
        it.seen.length() >= hold || it.failing().is_some_and(|pod| pod.attempts > 1)
    };
    blocked.len() >= MIN_ONE_TIME_FAILURES || blocked.iter().any(lasts)
}

/// The pods that could not start, even if they have been deleted since.
pub fn pods<'a>(blocked: impl IntoIterator<Item = &'a BlockedPod<'a>>) -> BTreeSet<&'a str> {
    let adds = blocked
        .into_iter()
        .filter(|blocked_pod| blocked_pod.verb == Verb::Add);
    adds.map(|blocked_pod| blocked_pod.pod.as_str()).collect()
}

/// The pods that cannot start, and that the kubelet still retries.
pub fn waiting_pods<'a>(
    blocked: impl IntoIterator<Item = &'a BlockedPod<'a>>,
) -> BTreeSet<&'a str> {
    pods(
        blocked
            .into_iter()
            .filter(|blocked_pod| blocked_pod.is_waiting),
    )
}

/// Whether the kubelet may still retry. The time does not run while the kubelet restarts.
fn is_retry_awaited(setup: &Setup, last: Moment, patience: Duration, now: Moment) -> bool {
    let installation = &setup.installation;
    let since = match &installation.kubelet {
        Some(_) if installation.kubelet_ended.is_some() => now,
        Some(kubelet) => last.max(kubelet.started),
        None => last,
    };
    now.since(since) <= patience
}

fn failing<'a>(
    setup: &Setup,
    pod: &'a FailingPod,
    hints: &Hints<'_>,
    retried: &HashSet<&str>,
    unconfirmed_starts: &[Moment],
    hold: Duration,
    now: Moment,
) -> Option<BlockedPod<'a>> {
    let FailingPod {
        latest, retry_gap, ..
    } = pod;
    let confirmed = hints.confirmed(setup, latest);
    let cause = hints::cause(confirmed, latest, hold);
    // The pool that this pod found exhausted has been repaired.
    let has_room = pool::named_by(setup, latest).is_some_and(|pool| pool.free > 0);
    if has_room && setup.pool_repaired > Some(latest.time.first) {
        return None;
    }
    let overdue = RETRY_OVERDUE.max(2 * retry_gap.saturating_sub(latest.time.length()));
    let is_being_retried = retried.contains(latest.pod.as_str());
    let seen = if cause == Cause::CniStalled {
        // The pod stays blocked between one hang and the next.
        let patience = if pod.was_retried() && pod.attempts > 0 {
            RETRY_DUE
        } else {
            hold
        };
        (is_being_retried || now.since(latest.time.last) < patience).then_some(Span {
            first: pod.first_attempt,
            last: now,
        })?
    } else {
        let next_attempt = latest.time.last
            + if SLOW_RETRIES.contains(retry_gap) {
                *retry_gap
            } else {
                Duration::ZERO
            };
        // Another pod may just have started. Until that is certain, no finding opens.
        let later_starts = unconfirmed_starts
            .iter()
            .copied()
            .filter(|began| *began >= pod.since);
        (pod.attempts > 0).then_some(Span {
            first: if pod.another_has_started {
                pod.since
            } else {
                pod.first_attempt
            },
            last: later_starts.fold(next_attempt.min(now), Moment::min),
        })?
    };
    Some(BlockedPod {
        cause,
        confirmed,
        verb: latest.verb,
        plugin: &latest.plugin,
        pod: latest.pod.clone(),
        seen,
        another_has_started: pod.another_has_started,
        is_waiting: is_being_retried || is_retry_awaited(setup, latest.time.last, overdue, now),
        source: Source::Failing(pod),
    })
}

impl<'a> BlockedPod<'a> {
    pub fn failing(&self) -> Option<&'a FailingPod> {
        match self.source {
            Source::Failing(pod) => Some(pod),
            Source::Hanging(_) => None,
        }
    }

    pub fn obstacle(&self) -> Option<&'a Obstacle> {
        match self.source {
            Source::Hanging(call) => call.wait.as_ref().map(|wait| &wait.obstacle),
            Source::Failing(pod) => pod.latest.obstacle.as_ref(),
        }
    }

    /// Whether both hang, or both fail with the same message.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self.failing(), other.failing()) {
            (Some(this), Some(that)) => this.latest.is_like(&that.latest),
            _ => self.cause == other.cause,
        }
    }

    /// How detailed this pod's evidence is. Higher is better.
    fn detail(&self) -> u8 {
        match self.source {
            Source::Hanging(call) if call.wait.is_some() => 3,
            Source::Failing(pod)
                if pod.latest.message.is_some() || pod.latest.obstacle.is_some() =>
            {
                2
            }
            Source::Hanging(_) => 1,
            Source::Failing(_) => 0,
        }
    }
}
