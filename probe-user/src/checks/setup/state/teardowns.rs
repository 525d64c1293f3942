//! Pods whose sandbox gets its network and is then torn down, each time that the kubelet tries.
//!
//! The runtime fails after its ADD, so every call succeeds and no pod starts. A short Job makes the
//! same calls, but only once: the next Job's pod has another name.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Start;
use crate::base::clock::Moment;

/// A sandbox that lasts this long has settled: its pod has really started.
const SETTLED_AFTER: Duration = Duration::from_secs(10);
/// The kubelet waits 10 to 15 s after it has failed to make a sandbox.
const SHORTEST_BACK_OFF: Duration = Duration::from_secs(5);
/// The kubelet replaces a dead sandbox at once. Such quick replacements count as retries once they
/// have gone on for this long.
const LONGEST_BURST: Duration = Duration::from_secs(60);
const RETRY_DUE: Duration = Duration::from_secs(60);
const MAX_PODS: usize = 512;

#[derive(Debug, Default)]
pub struct SandboxTeardowns {
    /// By pod, until a sandbox has settled or the pod is gone.
    attempts: BTreeMap<String, Attempts>,
    /// When the latest sandbox that settled got its network.
    last_settled: Option<Moment>,
    /// When a pod last got its first sandbox.
    last_new_pod: Option<Moment>,
}

#[derive(Debug)]
struct Attempts {
    first: Moment,
    /// The id of the latest sandbox. `added` and `torn_down` are the times of its ADD and DEL.
    sandbox: String,
    added: Moment,
    torn_down: Option<Moment>,
    /// Whether the timing of the attempts matches the kubelet's retries.
    is_retried: bool,
    /// Whether the sandbox of a retry was torn down too.
    is_stuck: bool,
}

impl SandboxTeardowns {
    pub fn stuck_pods(&self) -> impl Iterator<Item = &str> {
        let stuck = self.attempts.iter().filter(|(_, it)| it.is_stuck);
        stuck.map(|(pod, _)| pod.as_str())
    }

    /// How many stuck pods made their first attempt after the last sandbox settled.
    pub fn stuck_since_last_start(&self) -> usize {
        let is_recent = |it: &&Attempts| it.is_stuck && self.last_settled < Some(it.first);
        self.attempts.values().filter(is_recent).count()
    }

    /// Records a sandbox that has got its network. Returns whether the kubelet is retrying the pod.
    pub(super) fn added(&mut self, start: &Start) -> bool {
        let (sandbox, added) = (start.sandbox.clone(), start.time.last);
        if let Some(attempts) = self.attempts.get_mut(&start.pod) {
            attempts.is_retried |= attempts.torn_down.take().is_some_and(|torn_down| {
                start.time.first.since(torn_down) >= SHORTEST_BACK_OFF
                    || added.since(attempts.first) >= LONGEST_BURST
            });
            (attempts.sandbox, attempts.added) = (sandbox, added);
            return attempts.is_retried;
        }
        self.last_new_pod = Some(added);
        // A flood of short Jobs fills the map. Drop the ended pods that were never retried.
        if self.attempts.len() == MAX_PODS {
            self.attempts
                .retain(|_, it| it.is_retried || it.torn_down.is_none());
        }
        if self.attempts.len() < MAX_PODS {
            let attempts = Attempts {
                first: added,
                sandbox,
                added,
                torn_down: None,
                is_retried: false,
                is_stuck: false,
            };
            self.attempts.insert(start.pod.clone(), attempts);
        }
        false
    }

    pub(super) fn deleted(&mut self, pod: &str, sandbox: &str, at: Moment) {
        if let Some(attempts) = self
            .attempts
            .get_mut(pod)
            .filter(|it| it.sandbox == sandbox)
        {
            attempts.torn_down.get_or_insert(at);
            attempts.is_stuck = attempts.is_retried;
        }
    }

    pub(super) fn advance(&mut self, now: Moment) {
        self.attempts.retain(|_, it| match it.torn_down {
            None if now.since(it.added) >= SETTLED_AFTER => {
                self.last_settled = self.last_settled.max(Some(it.added));
                false
            }
            None => true,
            // Deleting stuck pods proves no repair, so keep them until a new pod is tried.
            Some(torn_down) => {
                now.since(torn_down) < RETRY_DUE
                    || (it.is_stuck && self.last_new_pod < Some(torn_down))
            }
        });
    }
}
