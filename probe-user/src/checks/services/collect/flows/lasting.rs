//! Finds the lasting UDP flows to Services in a table that is larger than the sample.
//!
//! A search walks the whole table, as seldom as its cost demands. What it finds is looked up by its
//! addresses at every reading, which costs the same in a table of any size.

use std::collections::{BinaryHeap, HashMap};
use std::io;

use super::{Memory, PAUSE_AT_REST, Question, Timeouts, is_larger_than_the_sample};
use crate::base::clock::Moment;
use crate::checks::services::collect::connects::{target_of, way_of};
use crate::checks::services::state::{Input, Sign};
use crate::engine::watch::budget::Budget;
use crate::sys::conntrack::{self, Conntrack, Flow, Wanted};

const MAX_ENDPOINTS: usize = 512;
const FLOWS_EACH: usize = 4;

pub struct LastingFlows {
    for_searches: Budget,
    for_lookups: Budget,
    next_search: Moment,
    flows: Vec<Flow>,
    conntrack: Conntrack,
    memory: Memory,
}

impl LastingFlows {
    pub fn new() -> Self {
        Self {
            for_searches: Budget::at_rest(),
            for_lookups: Budget::new(),
            next_search: Moment::BOOT,
            flows: Vec::new(),
            conntrack: Conntrack::default(),
            memory: Memory::default(),
        }
    }

    pub fn read(&mut self, question: &Question, timeouts: &Timeouts) -> io::Result<Vec<Input>> {
        if !is_larger_than_the_sample() {
            return Ok(Vec::new());
        }
        if Moment::now() >= self.next_search
            && let Some(found) = self.for_searches.spend(|| search(question, timeouts))
        {
            self.next_search = Moment::now() + PAUSE_AT_REST;
            self.flows = found?;
        }
        let look_up = |flow: &Flow| self.conntrack.entry(conntrack::UDP, *flow).transpose();
        let found = (self.flows.iter()).filter_map(look_up);
        let Some(entries) = self.for_lookups.spend(|| io::Result::from_iter(found)) else {
            return Ok(Vec::new());
        };
        let entries: Vec<_> = entries?;
        self.flows = entries.iter().map(|it| it.translation.original).collect();
        let mut inputs = (self.memory).sort(&entries, question, timeouts, Moment::now());
        // These flows are no fair sample, so they say nothing of how many questions are answered.
        inputs.retain(|it| matches!(it, Input::Sign(Sign::LastingFlow { .. })));
        Ok(inputs)
    }
}

/// Keeps the flows that sent last to each endpoint. No new flow goes to one that is gone, so healthy
/// flows cannot crowd out a stuck one.
fn search(question: &Question, timeouts: &Timeouts) -> io::Result<Vec<Flow>> {
    let mut kept = HashMap::<_, BinaryHeap<_>>::new();
    // With a filter, the kernel would hold off a CPU's packets for as long as it finds no match.
    conntrack::each(Wanted::Everything, |entry| {
        let (translation, has_ended) = (entry.translation, entry.is_answered && !entry.is_assured);
        if translation.protocol == conntrack::UDP
            && !has_ended
            && let Some(target) = target_of(&translation)
            && question.is_of_a_service(target, way_of(Some(translation)))
        {
            let flows = (kept.entry((target, translation.translated.destination))).or_default();
            flows.push((timeouts.idle_time(&entry), translation.original));
            if flows.len() > FLOWS_EACH {
                flows.pop();
            }
        }
        kept.len() < MAX_ENDPOINTS
    })?;
    Ok(kept.into_values().flatten().map(|it| it.1).collect())
}
