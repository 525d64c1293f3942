//! What happens to the pods' own connections, for each range of addresses that they talk to.
//!
//! One failing connection proves nothing: a policy may deny it, or its pod may be gone. A failure
//! counts only while nothing in the same range has answered since that failure began.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Outcome;
use super::{PROOF_LASTS, REPORTING_DELAY, Streak, WINDOW};
use crate::base::clock::{Moment, Span};

/// The most answers, and the most endpoints. It is more than the nodes of the largest cluster.
const MAX_ENTRIES: usize = 8192;
/// Past it, the pairs that failed longest ago are forgotten.
const MAX_FAILING_PAIRS: usize = 4096;
/// One connect may be unlucky, and its retry too.
const FAILURES_FOR_SILENCE: u64 = 3;
/// How long a client that keeps trying takes to fail that often, with the kernel's delay in telling.
const TIME_TO_SILENCE: Duration = Duration::from_secs(6);

/// One second's connections between a pod of this node and one address, that had one outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempts {
    pub pod: IpAddr,
    /// Where the packets went, after any Service had picked its endpoint.
    pub remote: IpAddr,
    /// What the pod dialled, if this node translated that to `remote`.
    pub service: Option<SocketAddr>,
    /// Whether the packets left with another source address than the pod's.
    pub is_masqueraded: bool,
    pub outcome: Outcome,
    pub count: u64,
}

/// An address to which this node sends a Service's traffic. So the cluster has a pod there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub service: SocketAddr,
    pub address: IpAddr,
}

#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub at: Moment,
    /// Whether the range's answers come by way of a peer in this node's tables.
    pub is_from_a_peer: bool,
    /// The first answer since the range lost its peer. It may belong to a connection from before.
    first_without_peer: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub pod: IpAddr,
    pub remote: IpAddr,
}

#[derive(Debug, Default)]
pub struct Connections {
    answers: BTreeMap<IpNet, Answer>,
    /// From the first answer of any other node to the latest.
    answered: Option<Span>,
    /// For IPv4, then IPv6.
    answered_by_family: [Option<Moment>; 2],
    /// When each pod was last answered under its own address.
    answers_to_pods: BTreeMap<IpAddr, Moment>,
    /// A pair is kept for as long as an answer is. A scraper that a policy denies comes back within
    /// that time, and so is known to be the same old failure.
    failures: BTreeMap<(IpNet, Pair), Streak>,
    /// When this node's own firewall last dropped a pod's SYN for each range.
    filtered: BTreeMap<IpNet, Moment>,
    endpoints: BTreeMap<(IpNet, IpAddr), (Endpoint, Span)>,
}

/// A range from which pods keep getting no answer.
pub struct Silence {
    pub range: IpNet,
    pub pairs: Vec<Pair>,
    pub failures: Streak,
}

impl Attempts {
    pub fn pair(&self) -> Pair {
        Pair {
            pod: self.pod,
            remote: self.remote,
        }
    }
}

impl Silence {
    /// Whether several pods fail towards several addresses, which one policy or dead pod seldom explains.
    pub fn is_widespread(&self) -> bool {
        self.pods().len() >= 2 && self.remotes().len() >= 2
    }

    pub fn pods(&self) -> BTreeSet<IpAddr> {
        self.pairs.iter().map(|it| it.pod).collect()
    }

    pub fn remotes(&self) -> BTreeSet<IpAddr> {
        self.pairs.iter().map(|it| it.remote).collect()
    }
}

impl Connections {
    pub fn note_answer(&mut self, range: IpNet, attempts: &Attempts, has_peer: bool, now: Moment) {
        self.failures.remove(&(range, attempts.pair()));
        self.note_any_answer(now);
        self.answered_by_family[usize::from(attempts.remote.is_ipv6())] = Some(now);
        if !attempts.is_masqueraded {
            insert_if_room(&mut self.answers_to_pods, attempts.pod, now);
        }
        let first_without_peer = (self.answer_from(range))
            .filter(|it| it.is_from_a_peer && !has_peer)
            .map(|it| it.first_without_peer.unwrap_or(now))
            .filter(|first| now.since(*first) <= REPORTING_DELAY);
        let answer = Answer {
            at: now,
            is_from_a_peer: has_peer || first_without_peer.is_some(),
            first_without_peer,
        };
        insert_if_room(&mut self.answers, range, answer);
    }

    pub fn note_any_answer(&mut self, now: Moment) {
        self.answered = Some(self.answered.unwrap_or(Span::at(now)).join(Span::at(now)));
    }

    pub fn note_filtered(&mut self, range: IpNet, now: Moment) {
        insert_if_room(&mut self.filtered, range, now);
    }

    pub fn note_failures(&mut self, range: IpNet, pair: Pair, count: u64, now: Moment) {
        let span = Span::at(now);
        let streak = self.failures.entry((range, pair));
        streak.or_insert(Streak { span, count: 0 }).add(span, count);
    }

    pub fn note_endpoint(&mut self, range: IpNet, endpoint: Endpoint, now: Moment) {
        let key = (range, endpoint.address);
        let seen =
            (self.endpoints.get(&key)).map_or(Span::at(now), |(_, it)| it.join(Span::at(now)));
        insert_if_room(&mut self.endpoints, key, (endpoint, seen));
    }

    pub fn age(&mut self, now: Moment) {
        // An old answer proves nothing now, but still shows that a rule was wrong.
        if self.answers.len().max(self.answers_to_pods.len()) == MAX_ENTRIES {
            self.answers.retain(|_, it| now.since(it.at) <= PROOF_LASTS);
            self.answers_to_pods
                .retain(|_, at| now.since(*at) <= PROOF_LASTS);
        }
        self.filtered.retain(|_, at| now.since(*at) <= WINDOW);
        self.endpoints
            .retain(|_, (_, seen)| now.since(seen.last) <= WINDOW);
        self.failures
            .retain(|_, it| !it.has_paused(PROOF_LASTS, now));
        if self.failures.len() > MAX_FAILING_PAIRS {
            let mut newest = Vec::from_iter(std::mem::take(&mut self.failures));
            newest.sort_by_key(|(_, it)| std::cmp::Reverse(it.span.last));
            self.failures
                .extend(newest.into_iter().take(MAX_FAILING_PAIRS));
        }
    }

    pub fn answer_from(&self, range: IpNet) -> Option<Answer> {
        self.answers.get(&range).copied()
    }

    /// The range that has answered and holds `address`, with its latest answer.
    pub fn answer_around(&self, address: IpAddr) -> Option<(IpNet, Answer)> {
        let mut around = std::iter::successors(Some(IpNet::from(address)), IpNet::supernet);
        around.find_map(|range| Some((range, self.answer_from(range)?)))
    }

    /// When `pod` was last answered, unless it has begun to fail since.
    pub fn answer_to(&self, pod: IpAddr) -> Option<Moment> {
        let answered = *self.answers_to_pods.get(&pod)?;
        let mut later = (self.failures.iter())
            .filter(|((_, it), streak)| it.pod == pod && streak.span.first > answered);
        (!later.any(|(_, it)| it.count >= FAILURES_FOR_SILENCE)).then_some(answered)
    }

    /// The ranges without a peer whose answers are recent enough to be proof.
    pub fn proven_without_peer(&self, now: Moment) -> impl Iterator<Item = IpNet> {
        let answers = self.answers.iter();
        answers
            .filter(move |(_, it)| !it.is_from_a_peer && now.since(it.at) <= PROOF_LASTS)
            .map(|(range, _)| *range)
    }

    pub fn is_filtered(&self, range: IpNet) -> bool {
        self.filtered.contains_key(&range)
    }

    /// The latest answer from a range in the family of `address`.
    pub fn latest_answer_like(&self, address: IpAddr) -> Option<Moment> {
        self.answered_by_family[usize::from(address.is_ipv6())]
    }

    pub fn latest_answer(&self) -> Option<Moment> {
        self.answered.map(|it| it.last)
    }

    /// False just after the first answer. Answers come at once and silence takes seconds to show,
    /// so a daemon that starts during an outage sees only the good half at first.
    pub fn could_show_silence(&self, now: Moment) -> bool {
        (self.answered).is_some_and(|it| now.since(it.first) >= TIME_TO_SILENCE)
    }

    /// An endpoint in `range` to which a Service has kept leading for `time`. Each pod that is
    /// deleted stays an endpoint for a moment, so a short sighting proves nothing.
    pub fn lasting_endpoint_in(&self, range: IpNet, time: Duration) -> Option<Endpoint> {
        let in_range =
            (self.endpoints).range((range, range.network())..=(range, range.broadcast()));
        let mut endpoints = in_range.map(|(_, it)| *it);
        endpoints.find_map(|(endpoint, seen)| (seen.length() >= time).then_some(endpoint))
    }

    pub fn is_failing(&self, range: IpNet, pair: Pair) -> bool {
        self.failures.contains_key(&(range, pair))
    }

    pub fn has_recent_failures(&self, now: Moment) -> bool {
        self.failures.values().any(|it| !it.has_paused(WINDOW, now))
    }

    /// Every silent range, in their order.
    pub fn silences(&self, now: Moment) -> Vec<Silence> {
        let ranges = BTreeSet::from_iter(self.failures.keys().map(|(range, _)| *range));
        (ranges.into_iter())
            .filter_map(|it| self.silence_of(it, now))
            .collect()
    }

    /// The pairs that have lately failed towards `range`.
    pub fn failures_in(&self, range: IpNet, now: Moment) -> impl Iterator<Item = (Pair, Streak)> {
        let lowest = IpAddr::from([0; 4]);
        let first = Pair {
            pod: lowest,
            remote: lowest,
        };
        (self.failures.range((range, first)..))
            .take_while(move |((it, _), _)| *it == range)
            .filter(move |(_, streak)| !streak.has_paused(WINDOW, now))
            .map(|((_, pair), streak)| (*pair, *streak))
    }

    /// True if no range has answered since `silence` began.
    pub fn is_all_silent_during(&self, silence: &Silence) -> bool {
        has_outlasted(silence.failures.span, self.latest_answer())
    }

    /// `None` unless pairs keep failing, and `range` has not answered since they began to.
    pub fn silence_of(&self, range: IpNet, now: Moment) -> Option<Silence> {
        let answered = self.answer_from(range).map(|it| it.at);
        let (mut pairs, mut failures) = (Vec::new(), None);
        for (pair, streak) in self.failures_in(range, now) {
            if has_outlasted(streak.span, answered) {
                pairs.push(pair);
                Streak::extend(&mut failures, streak.span, streak.count);
            }
        }
        let failures = failures.filter(|it| it.count >= FAILURES_FOR_SILENCE)?;
        Some(Silence {
            range,
            pairs,
            failures,
        })
    }
}

/// Whether no answer contradicts these failures. An outage takes a moment to reach every connection,
/// and answers are reported late, so those that come with its first failures do not.
fn has_outlasted(failures: Span, answer: Option<Moment>) -> bool {
    answer.is_none_or(|at| at <= failures.first + REPORTING_DELAY && at < failures.last)
}

fn insert_if_room<K: Ord, T>(map: &mut BTreeMap<K, T>, key: K, value: T) {
    if map.len() < MAX_ENTRIES || map.contains_key(&key) {
        map.insert(key, value);
    }
}
