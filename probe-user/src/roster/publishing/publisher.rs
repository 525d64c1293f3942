//! Chooses the changes that go into each write.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::documents::{Notice, Step, Version, Whole, encode};
use crate::base::clock::Moment;
use crate::roster::pace::{Pace, STEP_BYTES};
use crate::roster::{Changes, Node};

/// What a watch event takes beside the changes: the ConfigMap's metadata, and the rest of the notice.
pub const ENVELOPE_BYTES: usize = 1600;
/// The API server sends binary data in base64.
const MAX_CHANGES_BYTES: usize = (STEP_BYTES - ENVELOPE_BYTES) / 4 * 3;
const MAX_CONFIG_MAP_BYTES: usize = 1 << 20;

/// By name.
pub type Nodes = BTreeMap<String, Node>;

/// The most urgent first. A witness can wait, since daemons ask each other about one that has moved.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    JoinedOrLeft,
    Node,
    Witness,
}

/// The contents to write, in this order.
pub struct Publication {
    pub whole: Option<Vec<u8>>,
    pub notice: Vec<u8>,
}

/// It counts each publication as written. After a write fails, make a new one from what is stored.
pub struct Publisher {
    /// `None` before the first publication ever.
    version: Option<Version>,
    nodes: Nodes,
    /// The step to the stored version, which the daemons may not have been told.
    unannounced: Option<Step>,
    /// Since when each Node has differed from what is published.
    waiting: BTreeMap<String, Moment>,
    written: Option<Moment>,
}

impl Publisher {
    /// Goes on from the stored list, so that a new watcher makes no daemon read it again.
    pub fn after(stored: Option<Whole>) -> Self {
        let version = stored.as_ref().map(|it| it.version);
        let (unannounced, nodes) = stored.map(|it| (it.step, it.nodes)).unwrap_or_default();
        Self {
            version,
            nodes: nodes.into_iter().map(|it| (it.name.clone(), it)).collect(),
            unannounced,
            waiting: BTreeMap::new(),
            written: None,
        }
    }

    pub fn published(&self) -> &Nodes {
        &self.nodes
    }

    fn pace(&self) -> Pace {
        Pace::of(self.nodes.len())
    }

    pub fn may_write(&self, now: Moment) -> bool {
        (self.written).is_none_or(|at| now.since(at) >= self.pace().step())
    }

    /// The next write towards `wanted`, if one is due. `time` is the API server's.
    pub fn next(
        &mut self,
        wanted: &Nodes,
        now: Moment,
        time: Timestamp,
    ) -> Result<Option<Publication>> {
        if !self.may_write(now) {
            return Ok(None);
        }
        let (before, mut step) = (self.version, self.unannounced.take());
        let differences = self.differences(wanted, now);
        let mut left = &differences[..];
        let version = match before {
            None => {
                (self.nodes, left) = (wanted.clone(), &[]);
                Version::random()
            }
            Some(previous) if step.is_none() && !differences.is_empty() => {
                let (changes, count) = changes_that_fit(&differences, wanted)?;
                self.adopt(&differences[..count], wanted);
                (step, left) = (Some(Step { previous, changes }), &differences[count..]);
                Version::random()
            }
            Some(_) if (self.written).is_some_and(|at| now.since(at) < self.pace().heartbeat()) => {
                return Ok(None);
            }
            Some(version) => version,
        };
        (self.version, self.written) = (Some(version), Some(now));
        let whole = (self.version != before).then(|| self.whole(version, step.clone()));
        let notice = Notice {
            version,
            step,
            written: time,
            is_complete: left.iter().all(|it| it.0 == Difference::Witness),
            pace: self.pace(),
        };
        Ok(Some(Publication {
            whole: whole.transpose()?,
            notice: encode(&notice)?,
        }))
    }

    /// By urgency, and then the longest wait first.
    fn differences(&mut self, wanted: &Nodes, now: Moment) -> Vec<(Difference, String)> {
        let difference = |name: &String| match (self.nodes.get(name), wanted.get(name)) {
            (Some(old), Some(new)) if old == new => None,
            (Some(old), Some(new)) => {
                let witness = new.witness.clone();
                let only_witness = Node {
                    witness,
                    ..old.clone()
                } == *new;
                Some(if only_witness {
                    Difference::Witness
                } else {
                    Difference::Node
                })
            }
            _ => Some(Difference::JoinedOrLeft),
        };
        let gone = self.nodes.keys().filter(|it| !wanted.contains_key(*it));
        let names = wanted.keys().chain(gone);
        let mut found = Vec::from_iter(names.filter_map(|it| Some((difference(it)?, it.clone()))));
        let since = |name: &String| (name.clone(), *self.waiting.get(name).unwrap_or(&now));
        self.waiting = found.iter().map(|(_, name)| since(name)).collect();
        found.sort_by_cached_key(|(difference, name)| (*difference, self.waiting[name]));
        found
    }

    fn adopt(&mut self, differences: &[(Difference, String)], wanted: &Nodes) {
        for (_, name) in differences {
            self.waiting.remove(name);
            match wanted.get(name) {
                Some(node) => self.nodes.insert(name.clone(), node.clone()),
                None => self.nodes.remove(name),
            };
        }
    }

    fn whole(&self, version: Version, step: Option<Step>) -> Result<Vec<u8>> {
        let nodes = self.nodes.values().cloned().collect();
        let bytes = encode(&Whole {
            version,
            step,
            nodes,
        })?;
        ensure!(
            bytes.len() <= MAX_CONFIG_MAP_BYTES,
            "the list of {} Nodes takes over 1 MiB, which is all that a ConfigMap holds",
            self.nodes.len()
        );
        Ok(bytes)
    }
}

/// The first of `differences`, as many as one write may hold, and their number.
fn changes_that_fit(
    differences: &[(Difference, String)],
    wanted: &Nodes,
) -> Result<(Changes, usize)> {
    let mut count = differences.len();
    loop {
        let mut changes = Changes::default();
        for (difference, name) in &differences[..count] {
            match wanted.get(name) {
                None => changes.removed.push(name.clone()),
                Some(node) if *difference == Difference::Witness => {
                    changes.witnesses.push((name.clone(), node.witness.clone()));
                }
                Some(node) => changes.nodes.push(node.clone()),
            }
        }
        let bytes = encode(&changes)?.len();
        if bytes <= MAX_CHANGES_BYTES || count == 1 {
            return Ok((changes, count));
        }
        count = (count * MAX_CHANGES_BYTES / bytes).clamp(1, count - 1);
    }
}
