//! The consecutive failures of one pod.

use std::time::Duration;

use super::Failure;
use crate::base::clock::Moment;

#[derive(Clone, Debug, PartialEq)]
pub struct FailingPod {
    /// When the pod's first attempt began.
    pub first_attempt: Moment,
    /// How often this pod has failed since any pod last started. `since` is when the first of those
    /// failures ended.
    pub attempts: u32,
    pub since: Moment,
    /// The time between the pod's last two failures.
    pub retry_gap: Duration,
    /// Whether another pod has started while this pod kept failing in the same way.
    pub another_has_started: bool,
    pub latest: Failure,
}

impl FailingPod {
    pub fn was_retried(&self) -> bool {
        !self.retry_gap.is_zero()
    }

    pub(super) fn new(latest: Failure) -> Self {
        Self {
            first_attempt: latest.time.first,
            attempts: 1,
            since: latest.time.last,
            retry_gap: Duration::ZERO,
            another_has_started: false,
            latest,
        }
    }

    pub(super) fn again(self, mut latest: Failure) -> Self {
        let earlier = self.latest;
        let is_unexplained = |it: &Failure| it.message.is_none() && it.syscalls.is_empty();
        // The syscall hook can miss a call. Keep the details of the same failure from before.
        if is_unexplained(&latest)
            && (&earlier.plugin, earlier.exit) == (&latest.plugin, latest.exit)
        {
            latest.message.clone_from(&earlier.message);
            latest.syscalls.clone_from(&earlier.syscalls);
            latest.hint.clone_from(&earlier.hint);
        }
        // A daemon such as Multus ran the earlier call from within the latest call.
        if latest.time.first < earlier.time.first && latest.plugin != earlier.plugin {
            latest.chain.extend(earlier.chain.iter().cloned());
        }
        // A different failure starts afresh: other pods' earlier starts say nothing about it.
        if self.another_has_started && !is_unexplained(&earlier) && !latest.is_like(&earlier) {
            return Self::new(latest);
        }
        Self {
            attempts: self.attempts.saturating_add(1),
            since: if self.attempts == 0 {
                latest.time.last
            } else {
                self.since
            },
            retry_gap: latest.time.last.since(earlier.time.last),
            latest,
            ..self
        }
    }

    /// Records that another pod, whose setup began at `began`, has started. A setup that began
    /// before this pod first failed says nothing about the failure.
    pub(super) fn note_other_start(&mut self, began: Moment) {
        if self.since <= began {
            self.another_has_started = true;
            self.since = self.latest.time.last;
            self.attempts = u32::from(self.since > began);
        }
    }
}
