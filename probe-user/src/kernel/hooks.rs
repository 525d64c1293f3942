//! Which hooks work, and why the others do not.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::warn;

use crate::text::printable;

/// Shared by the watches, which write it, and the outputs.
#[derive(Clone, Debug, Default)]
pub struct Hooks(Arc<Mutex<BTreeMap<&'static str, Option<String>>>>);

impl Hooks {
    /// Records how an attempt to attach ended, and passes its value on.
    pub fn record<T>(&self, hook: &'static str, outcome: anyhow::Result<T>) -> Option<T> {
        let failure = outcome
            .as_ref()
            .err()
            .map(|error| printable(format!("{error:#}"), 2000));
        let before = self.0.lock().insert(hook, failure.clone()).flatten();
        if let Some(reason) = failure.filter(|reason| before.as_ref() != Some(reason)) {
            warn!("hook {hook} is not attached: {reason}");
        }
        outcome.ok()
    }

    /// Records one failure, of a whole object, for each of its hooks.
    pub fn record_all(&self, hooks: &[&'static str], error: &anyhow::Error) {
        for hook in hooks {
            self.record::<()>(hook, Err(anyhow::anyhow!("{error:#}")));
        }
    }

    /// A line for the report about each of these hooks that failed.
    pub fn blindness(&self, hooks: &[&str]) -> Vec<String> {
        let all = self.0.lock();
        let failed = hooks
            .iter()
            .filter_map(|&hook| Some((hook, all.get(hook)?.as_ref()?)));
        failed
            .map(|(hook, reason)| {
                format!("hook {hook} is not attached: {}", printable(reason, 200))
            })
            .collect()
    }

    /// Every hook, with the reason if it failed.
    pub fn all(&self) -> BTreeMap<&'static str, Option<String>> {
        self.0.lock().clone()
    }
}
