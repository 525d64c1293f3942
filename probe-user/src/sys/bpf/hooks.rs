//! Which hooks work, and why the others do not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use tracing::warn;

use super::obstacle::{Obstacle, lost_without};
use crate::base::text::printable;

/// Shared by the watches, which write it, and the outputs.
#[derive(Clone, Debug, Default)]
pub struct Hooks(Arc<Mutex<BTreeMap<&'static str, Option<Failure>>>>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Failure {
    /// Only this hook is affected.
    Own(Refusal),
    /// The cause stops other hooks too.
    Shared(Obstacle),
}

/// Why one hook is not attached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Disabled,
    NotPermitted,
    Other,
}

/// The error for a hook that the user has turned off.
#[derive(Debug)]
pub struct Disabled;

impl fmt::Display for Disabled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("disabled by --disable-hooks")
    }
}

impl std::error::Error for Disabled {}

impl RefusalKind {
    fn of(error: &anyhow::Error) -> Self {
        let mut causes = error
            .chain()
            .filter_map(|it| it.downcast_ref::<io::Error>());
        if error.is::<Disabled>() {
            Self::Disabled
        } else if causes.any(|it| it.raw_os_error() == Some(libc::EPERM)) {
            Self::NotPermitted
        } else {
            Self::Other
        }
    }
}

impl Failure {
    fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<Obstacle>() {
            Some(obstacle) => Self::Shared(obstacle.clone()),
            None => Self::Own(Refusal {
                kind: RefusalKind::of(error),
                reason: printable(format!("{error:#}"), 2000),
            }),
        }
    }
}

impl Hooks {
    /// Records how an attempt to attach ended, and returns its value.
    pub fn record<T>(&self, hook: &'static str, outcome: anyhow::Result<T>) -> Option<T> {
        self.set(hook, outcome.as_ref().err().map(Failure::of));
        outcome.ok()
    }

    /// Records one failure, of a whole object, for each of its hooks.
    pub fn record_all(&self, hooks: &[&'static str], error: &anyhow::Error) {
        for hook in hooks {
            self.set(hook, Some(Failure::of(error)));
        }
    }

    /// Records that `hooks` are not attached, because they depend on `needed`, which has failed.
    pub fn record_failed_dependency(&self, hooks: &[&'static str], needed: &str) {
        let failure = match self.0.lock().get(needed) {
            Some(Some(shared @ Failure::Shared(_))) => shared.clone(),
            _ => Failure::Own(Refusal {
                kind: RefusalKind::Other,
                reason: format!("it is of no use without {needed}"),
            }),
        };
        for hook in hooks.iter().filter(|hook| **hook != needed) {
            self.set(hook, Some(failure.clone()));
        }
    }

    fn set(&self, hook: &'static str, failure: Option<Failure>) {
        let mut all = self.0.lock();
        let is_known = match &failure {
            Some(Failure::Shared(_)) => all.values().any(|other| *other == failure),
            _ => all.get(hook) == Some(&failure),
        };
        all.insert(hook, failure.clone());
        drop(all);
        match failure.filter(|_| !is_known) {
            Some(Failure::Own(Refusal { reason, .. })) => {
                warn!("hook {hook} is not attached: {reason}")
            }
            Some(Failure::Shared(obstacle)) => warn!(
                "{obstacle}; going on with tables, files, sockets and probes; to see everything, {}",
                obstacle.remedy()
            ),
            None => {}
        }
    }

    /// A line of the report for each of `hooks` that failed. Hooks with the same obstacle share a line.
    pub fn blindness(&self, hooks: &[&str]) -> Vec<String> {
        let shared = self.obstacles().into_iter().filter_map(|(obstacle, all)| {
            let ours = Vec::from_iter(all.into_iter().filter(|it| hooks.contains(it)));
            (!ours.is_empty()).then(|| format!("{} are not seen: {obstacle}", lost_without(&ours)))
        });
        let all = self.0.lock();
        let own = hooks.iter().filter_map(|&hook| match all.get(hook)? {
            Some(Failure::Own(Refusal { reason, .. })) => Some(format!(
                "hook {hook} is not attached: {}",
                printable(reason, 200)
            )),
            _ => None,
        });
        shared.chain(own).collect()
    }

    /// Each obstacle, with the hooks that it has stopped.
    pub fn obstacles(&self) -> Vec<(Obstacle, Vec<&'static str>)> {
        let mut found: Vec<(Obstacle, Vec<_>)> = Vec::new();
        for (&hook, failure) in self.0.lock().iter() {
            if let Some(Failure::Shared(obstacle)) = failure {
                match found.iter_mut().find(|(known, _)| known == obstacle) {
                    Some((_, hooks)) => hooks.push(hook),
                    None => found.push((obstacle.clone(), vec![hook])),
                }
            }
        }
        found
    }

    /// Every hook, with the reason if it failed.
    pub fn all(&self) -> BTreeMap<&'static str, Option<Refusal>> {
        let refusal = |failure: &Failure| match failure {
            Failure::Own(refusal) => refusal.clone(),
            Failure::Shared(obstacle) => Refusal {
                kind: RefusalKind::Other,
                reason: obstacle.to_string(),
            },
        };
        let all = self.0.lock();
        all.iter()
            .map(|(&hook, failure)| (hook, failure.as_ref().map(refusal)))
            .collect()
    }
}
