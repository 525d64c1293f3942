//! What conntrack has shown lately.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::Target;
use crate::base::clock::{Moment, Span};
use crate::engine::tries::{Streak, WINDOW};

pub const MAX_LASTING_FLOWS: usize = 64;
/// Counters that pause for longer than this were a trickle.
const PAUSE: Duration = Duration::from_secs(6);

#[derive(Clone, Debug, Default)]
pub struct Signs {
    pub lasting_flows: BTreeMap<(Target, SocketAddr), LastingFlow>,
    /// With the latest one's server, and the timeout of UDP entries.
    pub stray_answers: Option<(Streak, IpAddr, Duration)>,
    /// With the latest one's Service and endpoint.
    pub stray_segments: Option<(Streak, SocketAddr, SocketAddr)>,
    pub invalid: Option<Streak>,
    pub insert_failed: Option<Streak>,
    pub stalls: Option<Streak>,
    /// The growth of the counter of the rule that drops INVALID packets.
    pub invalid_drops: Option<Streak>,
}

#[derive(Clone, Copy, Debug)]
pub struct LastingFlow {
    pub endpoint: SocketAddr,
    pub sent: Span,
    /// Since when the rules have been known to lead elsewhere.
    pub stale_since: Option<Moment>,
}

impl Signs {
    pub fn note_flow(&mut self, key: (Target, SocketAddr), endpoint: SocketAddr, sent: Moment) {
        let (flows, sent) = (&mut self.lasting_flows, Span::at(sent));
        if let Some(flow) = flows.get_mut(&key).filter(|it| it.endpoint == endpoint) {
            flow.sent = flow.sent.join(sent);
            return;
        }
        let flow = LastingFlow {
            endpoint,
            sent,
            stale_since: None,
        };
        flows.insert(key, flow);
        if flows.len() > MAX_LASTING_FLOWS {
            // Flows to one endpoint are stuck together, so the endpoint with the most can spare one.
            let mut counts = BTreeMap::new();
            let ranked = flows.iter().map(|(key, flow)| {
                let count = counts.entry((key.0, flow.endpoint)).or_insert(0);
                *count += 1;
                (*count, flow.stale_since.is_none(), *key)
            });
            if let Some((.., spare)) = ranked.max() {
                flows.remove(&spare);
            }
        }
    }

    pub fn age(&mut self, now: Moment) {
        self.lasting_flows
            .retain(|_, it| now.since(it.sent.last) <= WINDOW);
        self.stray_answers
            .take_if(|it| it.0.has_paused(WINDOW, now));
        self.stray_segments
            .take_if(|it| it.0.has_paused(WINDOW, now));
        for streak in [
            &mut self.invalid,
            &mut self.insert_failed,
            &mut self.stalls,
            &mut self.invalid_drops,
        ] {
            streak.take_if(|it| it.has_paused(PAUSE, now));
        }
    }
}

/// Adds `count` events at one moment, if there are any.
pub fn extend(streak: &mut Option<Streak>, at: Moment, count: u64) {
    if count > 0 {
        Streak::extend(streak, Span::at(at), count);
    }
}

/// `earlier` with one more event.
pub fn one_more(earlier: Option<Streak>, at: Moment) -> Streak {
    let mut streak = earlier.unwrap_or(Streak {
        span: Span::at(at),
        count: 0,
    });
    streak.add(Span::at(at), 1);
    streak
}
