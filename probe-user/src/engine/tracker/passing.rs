//! Symptoms that end before the hold. They become no finding, and the history keeps a line of each.

use std::time::Duration;

use super::OpenFinding;
use crate::base::clock::Moment;
use crate::engine::assessment::{Key, Symptom};

/// An outage may show on thousands of peers, and a few of them tell its story.
const MAX_FOLLOWED: usize = 8;
/// Anything shorter is a step of an agent's work, or a few lost packets.
const SHORTEST: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct Passing {
    followed: Vec<OpenFinding>,
    /// Those that ended with the latest verdict.
    pub ended: Vec<OpenFinding>,
}

impl Passing {
    /// `pending` wait for the hold, each with its onset.
    pub fn follow<'a>(
        &mut self,
        pending: impl Iterator<Item = (Moment, &'a Symptom)>,
        undecided: &[Key],
        open: &[OpenFinding],
    ) {
        let mut before = std::mem::take(&mut self.followed);
        for (since, symptom) in pending {
            let known = before.len();
            before.retain(|it| symptom.keys().all(|key| *key != it.symptom.key));
            if before.len() < known || self.followed.len() + known < MAX_FOLLOWED {
                let symptom = symptom.clone();
                self.followed.push(OpenFinding { since, symptom });
            }
        }
        (self.followed).extend(before.extract_if(.., |it| undecided.contains(&it.symptom.key)));
        let is_no_finding = |it: &OpenFinding| {
            let mut keys = open.iter().flat_map(|it| it.symptom.keys());
            keys.all(|key| *key != it.symptom.key)
        };
        self.followed.retain(is_no_finding);
        before.retain(|it| it.symptom.seen.last.since(it.since) >= SHORTEST && is_no_finding(it));
        self.ended = before;
    }
}
