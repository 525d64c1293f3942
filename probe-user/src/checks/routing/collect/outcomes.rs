//! Turns the kernel's sums of pods' connections into inputs, and asks conntrack where Services led.
//!
//! A busy node has more sums than are worth following, so each second takes a random few. A range
//! that answers much is then nearly sure to be seen answering within the hold.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tracing::debug;

use super::metrics::Metrics;
use crate::base::clock::Moment;
use crate::base::net::is_one_address;
use crate::checks::routing::delivery::{Attempts, Endpoint, Outcome, Pair, WINDOW};
use crate::checks::routing::explain::wants_endpoints;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::{Input, Observations, Way};
use crate::engine::watch::budget::Budget;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::sys::conntrack::{self, Conntrack, Entry, Translation, Wanted};
use crate::sys::outcomes::{News, Reader, Sample};

/// The sums that are followed each second. Answers matter most while something fails.
const FAILURES_FOLLOWED: usize = 64;
const ANSWERS_FOLLOWED: usize = 16;
const ANSWERS_FOLLOWED_IN_DOUBT: usize = 192;
/// The pause between two walks of conntrack's table, and the most endpoints that one walk keeps.
const WALK_PAUSE: Duration = Duration::from_secs(3);
const MAX_ENDPOINTS: usize = 1024;

/// Each with a client of its Service.
type Endpoints = BTreeSet<(IpAddr, Endpoint)>;

pub struct OutcomeReader {
    programs: Reader,
    conntrack: Conntrack,
    udp_endpoints: Helper<(), Endpoints>,
}

impl OutcomeReader {
    pub fn start(programs: Reader) -> io::Result<Self> {
        let mut budget = Budget::new();
        let walk = move |()| budget.spend(read_udp_endpoints).unwrap_or_default();
        Ok(Self {
            programs,
            conntrack: Conntrack::default(),
            udp_endpoints: Helper::start("conntrack", WALK_PAUSE, walk)?,
        })
    }

    pub fn read(
        &mut self,
        routing: &mut Feed<Routing>,
        metrics: &Metrics,
        now: Moment,
    ) -> Result<()> {
        for (outcome, count) in self.programs.new_totals()? {
            metrics.connected(outcome, count);
        }
        let News {
            mut samples, lost, ..
        } = self.programs.drain()?;
        if !samples.is_empty() {
            fastrand::shuffle(&mut samples);
            self.follow(samples, routing, now)
                .context("cannot ask conntrack")?;
        }
        self.follow_endpoints(&lost, routing, now);
        Ok(())
    }

    /// Failures come first, so that an answer in the same second outdates them.
    fn follow(
        &mut self,
        samples: Vec<Sample>,
        routing: &mut Feed<Routing>,
        now: Moment,
    ) -> io::Result<()> {
        let (answers, failures): (Vec<_>, Vec<_>) =
            samples.iter().partition(|it| it.outcome.is_answer());
        let answers_followed = match failures.is_empty()
            && !routing.observations.connections.has_recent_failures(now)
        {
            true => ANSWERS_FOLLOWED,
            false => ANSWERS_FOLLOWED_IN_DOUBT,
        };
        let has_conntrack = conntrack::entries() > 0;
        let mut answered = HashSet::new();
        // The schedule probes a peer first if it answered pods until now, so every peer's turn must come.
        let (first, rest) = answers.split_at(answers_followed.min(answers.len()));
        let rest = rest
            .iter()
            .take(ANSWERS_FOLLOWED_IN_DOUBT.saturating_sub(first.len()));
        let of_unheard_peers =
            Vec::from_iter(rest.filter(|it| is_of_an_unheard_peer(&routing.observations, it, now)));
        let followed = (failures.iter().take(FAILURES_FOLLOWED))
            .chain(first)
            .chain(of_unheard_peers);
        for sample in followed {
            let observations = &routing.observations;
            if !is_from_a_pod(observations, sample) {
                continue;
            }
            let translation = match has_conntrack && may_be_translated(observations, sample) {
                true => self.conntrack.look_up(conntrack::TCP, sample.flow)?,
                false => None,
            };
            let attempts = attempts(sample, translation);
            let Some(destination) = observations.destination(attempts.pair()) else {
                if observations.masquerades_pods() == Some(false) {
                    routing.apply(now, Input::Attempts(attempts));
                }
                continue;
            };
            // One answer from a range says as much as many, unless it is to another pod or ends a pair's failures.
            let is_news = !attempts.outcome.is_answer()
                || answered.insert((destination.range, attempts.pod, attempts.is_masqueraded))
                || (observations.connections).is_failing(destination.range, attempts.pair());
            if is_news {
                routing.apply(now, Input::Attempts(attempts));
            }
        }
        Ok(())
    }

    /// Cluster DNS may be the only Service in a silent range, and no socket tells of unanswered UDP.
    fn follow_endpoints(&mut self, lost: &[Translation], routing: &mut Feed<Routing>, now: Moment) {
        let of_drops = lost.iter().map(endpoint);
        let of_udp = self.udp_endpoints.reply().map(|(_, found)| found);
        if !wants_endpoints(&routing.observations, now) {
            return;
        }
        self.udp_endpoints.ask_if_due(now, || ());
        let (observations, mut addresses) = (&routing.observations, HashSet::new());
        let is_in_the_pod_network = |&(pod, endpoint): &(IpAddr, Endpoint)| {
            let remote = endpoint.address;
            addresses.insert(remote) && observations.destination(Pair { pod, remote }).is_some()
        };
        let found = of_udp.into_iter().flatten().chain(of_drops);
        for (pod, endpoint) in
            Vec::from_iter(found.filter(is_in_the_pod_network).take(FAILURES_FOLLOWED))
        {
            routing.apply(now, Input::Endpoint(pod, endpoint));
        }
    }
}

/// Where the node is itself a container, its uplink has another end too, and that is no pod.
fn is_from_a_pod(observations: &Observations, sample: &Sample) -> bool {
    (observations.tables.addresses_on(sample.link)).all(is_one_address)
}

fn is_of_an_unheard_peer(observations: &Observations, sample: &Sample, now: Moment) -> bool {
    observations
        .destination(attempts(sample, None).pair())
        .is_some_and(|to| {
            let answer = observations.connections.answer_from(to.range);
            matches!(to.way, Way::Peer(_)) && answer.is_none_or(|it| now.since(it.at) > WINDOW)
        })
}

fn may_be_translated(observations: &Observations, sample: &Sample) -> bool {
    let destination = observations.destination(attempts(sample, None).pair());
    !matches!(sample.outcome, Outcome::Accepted | Outcome::HalfOpen)
        && !destination.is_some_and(|it| matches!(it.way, Way::Peer(_)))
}

fn attempts(sample: &Sample, translation: Option<Translation>) -> Attempts {
    let (dialled, sent) = (
        sample.flow,
        translation.map_or(sample.flow, |it| it.translated),
    );
    Attempts {
        pod: dialled.source.ip(),
        remote: sent.destination.ip(),
        service: (sent.destination != dialled.destination).then_some(dialled.destination),
        is_masqueraded: sent.source.ip() != dialled.source.ip(),
        outcome: sample.outcome,
        count: sample.count,
    }
}

fn endpoint(translation: &Translation) -> (IpAddr, Endpoint) {
    let endpoint = Endpoint {
        service: translation.original.destination,
        address: translation.translated.destination.ip(),
    };
    (translation.original.source.ip(), endpoint)
}

fn read_udp_endpoints() -> Endpoints {
    let mut endpoints = Endpoints::new();
    let walked = conntrack::each(
        Wanted::UnansweredUdpOfServices,
        |Entry { translation, .. }| {
            endpoints.insert(endpoint(&translation));
            endpoints.len() < MAX_ENDPOINTS
        },
    );
    if let Err(error) = walked {
        debug!("cannot walk conntrack's table: {error}");
    }
    endpoints
}
