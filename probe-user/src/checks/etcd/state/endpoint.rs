//! The recent failures of one endpoint (an address and a port), and when they began.

use std::time::Duration;

use super::recognition::is_known_client;
use super::{Activity, Client, Connection, ConnectionEvent, Failure, Progress, Stall};
use crate::base::clock::{Moment, Span};

/// How long evidence is kept. gRPC clients wait up to 144 s between two attempts.
pub(super) const MEMORY: Duration = Duration::from_secs(180);
/// A healthy etcd completes a TCP handshake well within this time, even from another region.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_millis(400);
/// A client that gives up on a stalled connection dials again, and fails, within this time.
const REDIAL: Duration = Duration::from_secs(4);
/// A streak keeps its kind of failure this long, unless a more specific kind is seen. A dead host
/// gives EHOSTUNREACH every 3 s, and looks like a timeout in between.
const DETAIL_LIFETIME: Duration = Duration::from_secs(7);
/// A server's half of a TLS handshake holds a certificate, and so is larger than this.
const HANDSHAKE_BYTES: u64 = 400;
/// Two handshakes with one server differ in the length of a signature, by less than this.
const HANDSHAKE_VARIATION: u64 = 8;
/// One served connection cancels this many hang-ups, but need not end their streak. A member that
/// is turned away with a short answer sometimes closes first.
const SERVED_WEIGHT: u64 = 3;
const MAX_HANG_UP_SCORE: u64 = 2 * SERVED_WEIGHT;
const MAX_CLIENTS: usize = 3;

/// Repeats of the same fault, with no success in between.
#[derive(Clone, Debug)]
pub struct Streak<T> {
    pub seen: Span,
    /// At how many separate moments the fault was seen.
    pub sightings: u32,
    /// How many connections had the fault.
    pub count: u64,
    pub detail: T,
    /// The latest few clients, one for each process name.
    pub clients: Vec<Client>,
    detail_seen: Moment,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub is_local: bool,
    /// The last time that a connect succeeded.
    pub last_success: Option<Moment>,
    /// Established connections that are not stalled.
    pub open: usize,
    /// When the oldest open connection was first seen.
    pub open_since: Option<Moment>,
    pub failures: Option<Streak<Failure>>,
    pub stall: Option<Streak<Stall>>,
    /// The streak's detail is how long the latest connection lasted.
    pub hang_ups: Option<Streak<Duration>>,
    /// When the server last sent anything.
    pub last_data: Option<Moment>,
    /// Whether a connection to this endpoint was ever seen to be established.
    pub has_worked: bool,
    pub first_seen: Moment,
    pub(super) has_named_client: bool,
    /// Whether any client had the name of a program known to use etcd.
    pub(super) has_known_client: bool,
    hang_up_score: u64,
    bytes_before_hang_up: u64,
    last_served: Option<Moment>,
    last_seen: Moment,
}

impl<T: Copy> Streak<T> {
    /// Starts or continues the streak in `slot`. `detail` is used only for a new streak.
    fn extend<'a>(
        slot: &'a mut Option<Self>,
        at: Moment,
        detail: T,
        client: Option<&Client>,
    ) -> &'a mut Self {
        let streak = slot.get_or_insert_with(|| Self {
            seen: Span::at(at),
            sightings: 1,
            count: 0,
            detail,
            clients: Vec::new(),
            detail_seen: at,
        });
        if at > streak.seen.last {
            streak.seen.last = at;
            streak.sightings = streak.sightings.saturating_add(1);
        }
        if let Some(client) = client {
            streak.clients.retain(|known| known.name != client.name);
            streak.clients.insert(0, client.clone());
            streak.clients.truncate(MAX_CLIENTS);
        }
        streak
    }
}

impl Endpoint {
    pub(super) fn new(is_local: bool, now: Moment) -> Self {
        Self {
            is_local,
            last_success: None,
            open: 0,
            open_since: None,
            failures: None,
            stall: None,
            hang_ups: None,
            last_data: None,
            has_worked: false,
            first_seen: now,
            has_named_client: false,
            has_known_client: false,
            hang_up_score: 0,
            bytes_before_hang_up: 0,
            last_served: None,
            last_seen: now,
        }
    }

    pub(super) fn record(&mut self, activity: &Activity) {
        let (at, count, client) = (activity.at, activity.count, activity.client.as_ref());
        self.last_seen = at;
        self.is_local |= activity.is_local;
        self.has_named_client = true;
        self.has_known_client |= client.is_some_and(is_known_client);
        self.has_worked |= activity.event == ConnectionEvent::Connected;
        match self.meaning_of(activity) {
            ConnectionEvent::Connected => {
                self.last_success = Some(at);
                self.failures = None;
            }
            ConnectionEvent::Failed(failure) => self.fail(at, failure, count, client),
            ConnectionEvent::Cancelled
                if activity.elapsed >= HANDSHAKE_TIMEOUT && self.open == 0 =>
            {
                self.fail(at, Failure::Unanswered, count, client);
            }
            // The kubelet only polls a health page, and asks the server to close the connection.
            ConnectionEvent::HungUp if client.is_some_and(|client| client.name == "kubelet") => {}
            ConnectionEvent::HungUp => {
                let streak = Streak::extend(&mut self.hang_ups, at, activity.elapsed, client);
                streak.count = streak.count.saturating_add(count);
                streak.detail = activity.elapsed;
                self.bytes_before_hang_up = activity.bytes_received;
                // The kernel sums each second's connections, and a rejected member makes 20 a
                // second.
                let most = MAX_HANG_UP_SCORE.max(count.saturating_mul(2));
                self.hang_up_score = self.hang_up_score.saturating_add(count).min(most);
            }
            ConnectionEvent::Served => {
                self.last_served = Some(at);
                let weight = count.saturating_mul(SERVED_WEIGHT);
                self.hang_up_score = self.hang_up_score.saturating_sub(weight);
                if self.hang_up_score == 0 {
                    self.hang_ups = None;
                }
            }
            ConnectionEvent::Cancelled
            | ConnectionEvent::Retransmitted
            | ConnectionEvent::Accepted => {}
        }
    }

    /// After a failed TLS handshake both sides close at once, and a busy host may run the client
    /// first. Its connection has then got just as far as those that the server closed.
    fn meaning_of(&self, activity: &Activity) -> ConnectionEvent {
        let bytes = activity.bytes_received;
        let repeats_a_rejection = self.hang_ups.is_some()
            && bytes >= HANDSHAKE_BYTES
            && bytes.abs_diff(self.bytes_before_hang_up) < HANDSHAKE_VARIATION;
        match activity.event {
            ConnectionEvent::Served if repeats_a_rejection => ConnectionEvent::HungUp,
            event => event,
        }
    }

    /// Updates the endpoint from a survey. `connections` has each connection with the time when it
    /// was first seen. `unaccepted` is the length of a stuck accept queue.
    pub(super) fn survey(
        &mut self,
        connections: &[(Connection, Moment)],
        unaccepted: Option<u32>,
        now: Moment,
    ) {
        (self.open, self.open_since) = (0, None);
        let (mut stalled, mut last_data) = (0, self.last_served);
        for &(ref connection, first_seen) in connections {
            let client = connection.client.as_ref();
            self.last_seen = now;
            self.has_known_client |= client.is_some_and(is_known_client);
            match connection.progress {
                // If a later connect has succeeded, this socket is only waiting to retransmit its
                // SYN.
                Progress::Dialing { is_overdue } => {
                    if is_overdue && self.last_success.is_none_or(|at| at < first_seen) {
                        self.fail(now, Failure::Unanswered, 0, client);
                    }
                }
                Progress::Open { last_data: ago } => {
                    self.open += 1;
                    self.open_since = Some(self.open_since.unwrap_or(now).min(first_seen));
                    last_data = last_data.max(ago.map(|ago| now - ago));
                }
                Progress::Stalled(stall) => {
                    stalled += 1;
                    let streak = Streak::extend(&mut self.stall, now, stall, client);
                    (streak.count, streak.detail) = (stalled, stall);
                }
            }
        }
        match unaccepted {
            Some(connections) if stalled == 0 => {
                (stalled, self.last_seen) = (1, now);
                let stall = Stall::Unaccepted { connections };
                Streak::extend(&mut self.stall, now, stall, None).detail = stall;
            }
            Some(_) => {}
            None => {
                _ = self
                    .stall
                    .take_if(|it| matches!(it.detail, Stall::Unaccepted { .. }))
            }
        }
        self.last_data = self.last_data.max(last_data);
        self.has_worked |= self.open > 0;
        let has_data_since = |moment| last_data.is_some_and(|at| at > moment);
        let has_resumed = self.stall.take_if(|stall| has_data_since(stall.seen.first));
        // A client whose old connection has resumed will not dial again, so clear the failures now.
        if stalled == 0 && has_resumed.is_some_and(|stall| stall.seen.length() >= REDIAL) {
            self.failures = None;
        }
        self.stall
            .take_if(|stall| stalled == 0 && now.since(stall.seen.last) > REDIAL);
    }

    fn fail(&mut self, at: Moment, failure: Failure, count: u64, client: Option<&Client>) {
        let streak = Streak::extend(&mut self.failures, at, failure, client);
        streak.count = streak.count.saturating_add(count);
        if rank(failure) <= rank(streak.detail) || at.since(streak.detail_seen) > DETAIL_LIFETIME {
            (streak.detail, streak.detail_seen) = (failure, at);
        }
        // The outage began when the connection stalled, not when its client noticed.
        if let Some(stall) = &self.stall {
            streak.seen.first = streak.seen.first.min(stall.seen.first);
        }
    }

    /// Drops stale evidence. Returns whether the endpoint is still worth keeping.
    pub(super) fn expire(&mut self, now: Moment, hold: Duration) -> bool {
        let memory = MEMORY.max(hold.saturating_mul(2));
        let is_stale = |at: Moment| now.since(at) > memory;
        self.last_success.take_if(|at| is_stale(*at));
        self.failures.take_if(|streak| is_stale(streak.seen.last));
        self.stall.take_if(|streak| is_stale(streak.seen.last));
        self.hang_ups.take_if(|streak| {
            let is_served = self.last_served.is_some_and(|at| at > streak.seen.last);
            is_stale(streak.seen.last) || is_served && now.since(streak.seen.last) > hold
        });
        !is_stale(self.last_seen)
    }

    pub fn is_in_trouble(&self) -> bool {
        self.failures.is_some() || self.stall.is_some() || self.hang_ups.is_some()
    }

    /// Whether only a survey of the sockets can show that the fault continues or has ended.
    pub(super) fn needs_fresh_survey(&self) -> bool {
        self.stall.is_some() || self.hang_ups.is_some() || self.is_local && self.failures.is_some()
    }

    /// The endpoint with the lowest priority is evicted first, such as an address that a scan tried
    /// once.
    pub(super) fn priority(&self) -> impl Ord + use<> {
        let keeps_failing = self.failures.as_ref().is_some_and(|s| s.sightings > 1);
        let is_in_use = self.open > 0 || self.stall.is_some() || self.last_success.is_some();
        (keeps_failing || is_in_use, self.last_seen)
    }
}

/// The lower the rank, the more specific the failure.
fn rank(failure: Failure) -> u8 {
    match failure {
        Failure::NeverSent(_) | Failure::Unreachable { .. } => 0,
        Failure::Reset | Failure::Rejected => 1,
        Failure::Unanswered => 2,
    }
}
