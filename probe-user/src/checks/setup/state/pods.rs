//! Which pods have started, and which keep failing to start.
//!
//! Only an ADD starts a pod, but one successful ADD is not enough: the runtime may go on to the
//! next plugin of the chain, which may fail.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use super::failure::relevant_syscalls;
use super::{
    Call, Calls, FailedSyscall, FailingPod, Failure, FailureLog, LOOPBACK, SandboxTeardowns,
    namespace_of,
};
use crate::base::clock::{Moment, Span};
use crate::contract::event::Verb;

/// The runtime starts the next plugin of a chain well within this time.
const CHAIN_GAP: Duration = Duration::from_secs(2);
/// The kubelet retries every 10 to 15 s. A pod with no second failure in this time was deleted.
const RETRY_DUE: Duration = Duration::from_secs(60);
/// A pod that was retried is forgotten this long after its last failure.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(180);
/// The most failing pods that are followed. The rest are counted as lost, under `cni_pods`.
const MAX_PODS: usize = 512;
const MAX_SUCCESSES: usize = 64;
const MAX_HARMLESS_SYSCALLS: usize = 256;
/// The error codes of a plugin that does not know a verb or a version.
const NOT_UNDERSTOOD: [u64; 2] = [1, 4];

#[derive(Debug, Default)]
pub struct Pods {
    /// By pod name. A plugin whose STATUS fails blocks all pods, and has an entry here too.
    failing: BTreeMap<String, FailingPod>,
    /// Sandboxes whose ADDs have all succeeded so far, the oldest first.
    starting: VecDeque<Start>,
    /// Failed syscalls that were also seen in successful ADDs, and so explain no failure.
    harmless_syscalls: HashSet<FailedSyscall>,
    /// True once calls are known to name their pod. A call without a pod is then from another
    /// container engine, such as Podman.
    has_seen_pod: bool,
    /// Recent successful ADDs and DELs. Each entry took less time than the entry before it.
    successes: VecDeque<Span>,
    pub last_start: Option<Start>,
    /// The latest start in a different namespace from `last_start`.
    last_start_elsewhere: Option<Start>,
    /// When the latest ADD began, successful or not. ADDs of `loopback` do not count.
    pub last_attempt: Option<Moment>,
    /// The time of the first failure since a pod last started, even if the failed pod is gone.
    pub unresolved_failure_since: Option<Moment>,
    /// The latest failure of a pod that later started.
    pub last_recovered_failure: Option<Failure>,
    pub log: FailureLog,
    pub teardowns: SandboxTeardowns,
    /// How many pods have started. A pod that the kubelet retries counts once.
    pub started: u64,
    pub slowest: Duration,
    /// How many failing pods were forgotten for lack of room.
    pub evicted: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub pod: String,
    pub sandbox: String,
    pub plugins: Vec<String>,
    pub time: Span,
}

impl Pods {
    pub fn failing(&self) -> impl Iterator<Item = &FailingPod> + Clone {
        self.failing.values()
    }

    /// When setup began for each pod whose ADDs have all succeeded, but whose chain may continue.
    pub fn unconfirmed_starts(&self, calls: &Calls) -> impl Iterator<Item = Moment> {
        let idle = self
            .starting
            .iter()
            .filter(|start| !start.has_running_add(calls));
        idle.map(|start| start.time.first)
    }

    pub fn last_start_outside(&self, namespace: &str) -> Option<&Start> {
        let mut starts = self.last_start.iter().chain(&self.last_start_elsewhere);
        starts.find(|start| namespace_of(&start.pod) != namespace)
    }

    /// When the latest successful call that took at least `length` ended.
    pub fn last_success_taking(&self, length: Duration) -> Option<Moment> {
        let success = self.successes.iter().rfind(|it| it.length() >= length)?;
        Some(success.last)
    }

    /// Called once a kubelet is seen, since its runtime names the pod in every call.
    pub(super) fn expect_pod_names(&mut self) {
        self.has_seen_pod = true;
    }

    pub(super) fn begin(&mut self, call: &Call, calls: &Calls) {
        self.has_seen_pod |= call.request.pod.is_some();
        if call.request.verb == Verb::Add
            && call.plugin() != LOOPBACK
            && !self.is_from_other_engine(call)
        {
            self.last_attempt = self.last_attempt.max(Some(call.first().started));
        }
        // A DEL ends the sandbox's chain, unless a plugin runs it to clean up during an ADD.
        if call.request.verb == Verb::Del {
            self.confirm(|start| {
                start.sandbox == call.request.sandbox && !start.has_running_add(calls)
            });
            if let Some(pod) = &call.request.pod {
                self.teardowns
                    .deleted(pod, &call.request.sandbox, call.first().started);
            }
        }
    }

    /// Records a call whose plugin has ended. Returns its failure, if any.
    pub(super) fn end(&mut self, call: &Call) -> Option<Failure> {
        let failure = Failure::of(call, &self.harmless_syscalls);
        if failure.is_none() && matches!(call.request.verb, Verb::Add | Verb::Del) {
            self.note_success(call.time());
        }
        let status = || format!("STATUS of {}", call.plugin());
        match (call.request.verb, &failure) {
            (Verb::Add | Verb::Del, _) if self.is_from_other_engine(call) => {}
            (Verb::Del, None) => self.log.del_succeeded(call.plugin()),
            (Verb::Del, Some(failure)) => self.log.del_failed(failure.clone()),
            (Verb::Add, None) => self.succeed(call),
            (Verb::Add, Some(failure)) => {
                self.starting
                    .retain(|start| start.sandbox != call.request.sandbox);
                self.log.add_failed(failure);
                self.fail(failure.pod.clone(), failure.clone());
            }
            (Verb::Status, None) => drop(self.failing.remove(&status())),
            (Verb::Status, Some(failure))
                if call
                    .code
                    .is_some_and(|code| !NOT_UNDERSTOOD.contains(&code)) =>
            {
                self.fail(status(), failure.clone());
            }
            _ => {}
        }
        failure
    }

    /// The failed syscalls that may explain why a running call does not end.
    pub fn suspect_syscalls(&self, call: &Call) -> Vec<FailedSyscall> {
        relevant_syscalls(call, None, &self.harmless_syscalls)
    }

    /// Counts the pods whose chains have succeeded, and forgets failures that are not retried.
    pub(super) fn advance(&mut self, calls: &Calls, now: Moment) {
        self.confirm(|start| {
            now.since(start.time.last) >= CHAIN_GAP && !start.has_running_add(calls)
        });
        self.log.advance(now);
        self.teardowns.advance(now);
        let is_retried = |name: &str| {
            calls
                .adding()
                .any(|call| call.request.pod.as_deref() == Some(name))
        };
        self.failing.retain(|name, pod| {
            let memory = if pod.was_retried() {
                FORGOTTEN_AFTER
            } else {
                RETRY_DUE
            };
            now.since(pod.latest.time.last) < memory || is_retried(name)
        });
    }

    /// Forgets all failures. Called when their cause is seen to be repaired.
    pub(super) fn clear_failures(&mut self) {
        self.failing.clear();
    }

    fn note_success(&mut self, time: Span) {
        self.successes.retain(|it| it.length() > time.length());
        if self.successes.len() == MAX_SUCCESSES {
            self.successes.pop_front();
        }
        self.successes.push_back(time);
    }

    fn is_from_other_engine(&self, call: &Call) -> bool {
        self.has_seen_pod && call.request.pod.is_none()
    }

    fn succeed(&mut self, call: &Call) {
        if self.harmless_syscalls.len() >= MAX_HARMLESS_SYSCALLS {
            self.harmless_syscalls.clear();
        }
        self.harmless_syscalls
            .extend(call.syscalls.failed().cloned());
        let time = call.time();
        let (pod, plugin) = (call.request.pod_or_container(), call.plugin());
        if plugin == LOOPBACK {
            return;
        }
        let sandbox = &call.request.sandbox;
        let is_same = |start: &Start| start.sandbox == *sandbox && start.pod == pod;
        match self.starting.iter_mut().find(|start| is_same(start)) {
            Some(start) if start.plugins.iter().any(|it| it == plugin) => {}
            Some(start) => {
                start.plugins.push(plugin.into());
                start.time = start.time.join(time);
            }
            None => {
                let plugins = vec![plugin.into()];
                self.starting.push_back(Start {
                    pod,
                    sandbox: sandbox.clone(),
                    plugins,
                    time,
                });
            }
        }
        if self.starting.len() > MAX_PODS
            && let Some(oldest) = self.starting.pop_front()
        {
            self.count(oldest);
        }
    }

    fn fail(&mut self, key: String, latest: Failure) {
        let pod = match self.failing.remove(&key) {
            Some(earlier) => earlier.again(latest),
            None => FailingPod::new(latest),
        };
        if !pod.another_has_started {
            self.unresolved_failure_since
                .get_or_insert(pod.latest.time.last);
        }
        if self.failing.len() == MAX_PODS {
            self.evict_one();
            self.evicted += 1;
        }
        self.failing.insert(key, pod);
    }

    /// Evicts the pod whose first failure is closest to the previous pod's. The remaining pods
    /// still cover the whole outage without a gap, so it still lasts for the hold.
    fn evict_one(&mut self) {
        let mut pods: Vec<_> = self
            .failing
            .iter()
            .map(|(key, pod)| (pod.first_attempt, key))
            .collect();
        pods.sort_unstable();
        let closest = pods
            .windows(2)
            .min_by_key(|pair| pair[1].0.since(pair[0].0));
        if let Some(key) = closest.map(|pair| pair[1].1.clone()) {
            self.failing.remove(&key);
        }
    }

    fn confirm(&mut self, is_over: impl Fn(&Start) -> bool) {
        let (over, open): (VecDeque<_>, _) = self.starting.drain(..).partition(is_over);
        self.starting = open;
        for start in over {
            // If the plugin that just failed for this pod has not succeeded, the pod has not
            // started.
            let is_partial =
                self.failing
                    .get(&start.pod)
                    .is_some_and(|FailingPod { latest, .. }| {
                        !start.plugins.contains(&latest.plugin)
                            && start.time.first < latest.time.last + CHAIN_GAP
                    });
            if !is_partial {
                self.count(start);
            }
        }
    }

    fn count(&mut self, start: Start) {
        let is_retry = self.teardowns.added(&start);
        self.started += u64::from(!is_retry);
        self.log.kinds.clear();
        self.slowest = self.slowest.max(start.time.length());
        self.unresolved_failure_since
            .take_if(|since| *since <= start.time.last);
        if self
            .failing
            .get(&start.pod)
            .is_some_and(|pod| pod.latest.time.last <= start.time.last)
        {
            self.last_recovered_failure = self.failing.remove(&start.pod).map(|pod| pod.latest);
        }
        for pod in self.failing.values_mut() {
            pod.note_other_start(start.time.first);
        }
        if self
            .last_start
            .as_ref()
            .is_none_or(|last| last.time.last <= start.time.last)
        {
            let is_elsewhere = |it: &Start| namespace_of(&it.pod) != namespace_of(&start.pod);
            if let Some(earlier) = self.last_start.take().filter(is_elsewhere) {
                self.last_start_elsewhere = Some(earlier);
            }
            self.last_start = Some(start);
        }
    }
}

impl Start {
    fn has_running_add(&self, calls: &Calls) -> bool {
        calls.adding().any(|call| {
            call.request.sandbox == self.sandbox && call.request.pod_or_container() == self.pod
        })
    }
}
