//! Recent findings with the events around them, for people who arrive after the fault has gone.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::report::{Finding, PerCheck};

const EPISODES: usize = 64;
const RECENT_EVENTS: usize = 128;
/// Kept from before a finding opens, and again from before it closes.
const EVENTS_AT_EACH_END: usize = 12;
/// Events from this long before the first evidence may still show what led to it.
const LEAD_IN: SignedDuration = SignedDuration::from_secs(10);

/// One finding, from its opening to its closing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Episode {
    pub finding: Finding,
    /// Null while it is open.
    #[schemars(with = "Option<String>")]
    pub closed: Option<Timestamp>,
    /// The latest events of the finding's check before it opened, and before it closed.
    pub events: Vec<Event>,
}

#[derive(Debug, Default)]
pub struct History {
    episodes: VecDeque<Episode>,
    recent: PerCheck<VecDeque<Event>>,
}

impl History {
    pub fn remember(&mut self, event: Event) {
        let recent = &mut self.recent[event.what.check()];
        if recent.len() == RECENT_EVENTS {
            recent.pop_front();
        }
        recent.push_back(event);
    }

    pub fn open(&mut self, finding: Finding) {
        if self.episodes.len() == EPISODES {
            self.episodes.pop_front();
        }
        let from = finding
            .since
            .saturating_sub(LEAD_IN)
            .unwrap_or(finding.since);
        let events = latest(&self.recent[finding.check], from);
        self.episodes.push_back(Episode {
            finding,
            closed: None,
            events,
        });
    }

    pub fn close(&mut self, finding: &Finding, time: Timestamp) {
        let open = self.episodes.iter_mut().find(|episode| {
            episode.closed.is_none()
                && (episode.finding.cause, &episode.finding.subject)
                    == (finding.cause, &finding.subject)
        });
        if let Some(episode) = open {
            let from = episode
                .events
                .last()
                .map_or(finding.since, |event| event.time);
            episode
                .events
                .extend(latest(&self.recent[finding.check], from));
            (episode.finding, episode.closed) = (finding.clone(), Some(time));
        }
    }

    pub fn episodes(&self) -> Vec<Episode> {
        self.episodes.iter().cloned().collect()
    }
}

fn latest(events: &VecDeque<Event>, after: Timestamp) -> Vec<Event> {
    let older = events.len().saturating_sub(EVENTS_AT_EACH_END);
    events
        .iter()
        .skip(older)
        .filter(|event| event.time > after)
        .cloned()
        .collect()
}
