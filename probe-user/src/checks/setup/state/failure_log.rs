//! Failures beside the pods' current ADDs: failed DELs, and the earlier kinds of failed ADD.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{FailingPod, Failure};
use crate::base::clock::Moment;

const MAX_KINDS: usize = 8;
const MAX_FAILED_DELS: usize = 256;
/// The kubelet retries a failed DEL well within this time.
const RETRY_DUE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct FailureLog {
    /// Each kind of failed ADD since a pod last started, with its count, the earliest first.
    pub kinds: Vec<(Failure, u32)>,
    /// By plugin and pod: the DELs that have failed since the plugin's last successful DEL.
    failed_dels: BTreeMap<(String, String), FailingPod>,
}

impl FailureLog {
    pub fn failed_dels(&self) -> impl Iterator<Item = &FailingPod> + Clone {
        self.failed_dels.values()
    }

    pub(super) fn add_failed(&mut self, failure: &Failure) {
        if let Some((_, count)) = self.kinds.iter_mut().find(|(it, _)| it.is_like(failure)) {
            *count = count.saturating_add(1);
        } else if self.kinds.len() < MAX_KINDS {
            self.kinds.push((failure.clone(), 1));
        }
    }

    pub(super) fn del_failed(&mut self, failure: Failure) {
        let key = (failure.plugin.clone(), failure.pod.clone());
        let pod = match self.failed_dels.remove(&key) {
            Some(earlier) => earlier.again(failure),
            None => FailingPod::new(failure),
        };
        if self.failed_dels.len() < MAX_FAILED_DELS {
            self.failed_dels.insert(key, pod);
        }
    }

    pub(super) fn del_succeeded(&mut self, plugin: &str) {
        self.failed_dels.retain(|(it, _), _| it != plugin);
    }

    pub(super) fn advance(&mut self, now: Moment) {
        self.failed_dels
            .retain(|_, pod| now.since(pod.latest.time.last) < RETRY_DUE);
    }
}
