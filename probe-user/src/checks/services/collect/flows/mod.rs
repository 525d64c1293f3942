//! Reads pods' UDP flows from conntrack, since no socket tells of an unanswered datagram.
//!
//! At rest it reads a sample of bounded size. The kernel lists entries by hash, so new flows fall into
//! it by chance, and a lasting one may never. So it reads all UDP entries on suspicion, and when the
//! sample holds a lost DNS question: the server may be asking its upstream in vain from a single port.
//! [`lasting`] follows the lasting flows to Services, wherever they lie in the table.

mod lasting;

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tracing::debug;

use self::lasting::LastingFlows;
use super::connects::{target_of, way_of};
use crate::base::clock::{Moment, Span};
use crate::base::net::is_private;
use crate::checks::services::rules::schedule;
use crate::checks::services::state::{
    Attempt, Input, MAX_LASTING_FLOWS, Protocol, Reply, Sender, Services, Sign, Target, Way,
};
use crate::engine::settings::Purpose;
use crate::engine::watch::budget::Budget;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::sys::conntrack::{self, Entry, Flow, Wanted};
use crate::sys::{route_lookup, sysctls};

const SAMPLE_ENTRIES: usize = 1024;
const MAX_ENTRIES: usize = 16_384;
/// The kernel takes up to 15 ms to walk the buckets of a table that is nearly empty.
const PAUSE_AT_REST: Duration = Duration::from_secs(25);
/// Where no probe shows what the flows do: without a witness, and for DNS's upstream.
const PAUSE_WITHOUT_PROBES: Duration = Duration::from_secs(10);
const PAUSE_IN_DOUBT: Duration = Duration::from_secs(1);
/// A flow that is younger than this may yet get its answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// The most attempts from one reading. The latest are kept.
const MAX_ATTEMPTS: usize = 256;
/// How many of the host's connections to the internet are enough to show that it gets there.
const HOSTS_CONNECTIONS: usize = 8;

pub struct FlowReader {
    helper: Helper<Question, Vec<Input>>,
    purpose: Purpose,
    next_at_rest: Moment,
}

struct Question {
    is_in_doubt: bool,
    is_routine: bool,
    witness: Vec<IpAddr>,
    /// The Services that the cluster needs.
    needed: Vec<Target>,
    api_server: Vec<SocketAddr>,
    /// The outside addresses that do not answer pods.
    silent_outside: Vec<Target>,
}

/// What earlier readings have shown, so that each flow counts once.
#[derive(Default)]
struct Memory {
    /// The UDP flows of the last reading, with the time of their latest packet, and whether they have counted.
    flows: HashMap<Flow, (Moment, bool)>,
    hosts_connections: HashSet<Flow>,
}

struct Timeouts {
    usual: Duration,
    /// For a flow that has gone on after its first answer.
    stream: Duration,
}

impl FlowReader {
    pub fn start(purpose: Purpose) -> io::Result<Self> {
        let (mut at_rest, mut in_doubt, mut memory) =
            (Budget::at_rest(), Budget::new(), Memory::default());
        let mut lasting = LastingFlows::new();
        let read = move |question: Question| {
            let budget = if question.is_routine {
                &mut at_rest
            } else {
                &mut in_doubt
            };
            let timeouts = Timeouts::read();
            let reading = budget.spend(|| memory.read(&question, &timeouts));
            let readings = reading
                .into_iter()
                .chain([lasting.read(&question, &timeouts)]);
            let complain = |error: &io::Error| debug!("cannot read conntrack: {error}");
            readings
                .flat_map(|it| it.inspect_err(complain).unwrap_or_default())
                .collect()
        };
        Ok(Self {
            helper: Helper::start("flows", PAUSE_IN_DOUBT, read)?,
            purpose,
            next_at_rest: Moment::BOOT,
        })
    }

    pub fn follow(&mut self, services: &mut Feed<Services>, witness: &[IpAddr], now: Moment) {
        for input in self.helper.reply().into_iter().flat_map(|it| it.1) {
            services.apply(now, input);
        }
        let is_in_a_cluster =
            services.needed().next().is_some() || services.service_answer.is_some();
        let is_in_doubt = schedule::needs_flows(services, now);
        if is_in_doubt || (is_in_a_cluster && now >= self.next_at_rest) {
            self.helper.ask_if_due(now, || {
                let pause = match self.purpose {
                    Purpose::Check | Purpose::Trace => PAUSE_IN_DOUBT,
                    Purpose::Serve if schedule::relies_on_flows(services) => PAUSE_WITHOUT_PROBES,
                    Purpose::Serve => PAUSE_AT_REST,
                };
                self.next_at_rest = now + pause;
                Question {
                    is_in_doubt,
                    is_routine: !is_in_doubt && pause == PAUSE_AT_REST,
                    witness: witness.into(),
                    needed: services.needed().collect(),
                    api_server: services.kubelet.api_server.clone(),
                    silent_outside: schedule::silent_outside(services),
                }
            });
        }
    }
}

fn is_larger_than_the_sample() -> bool {
    conntrack::entries() > SAMPLE_ENTRIES as u64
}

impl Question {
    fn is_of_a_service(&self, target: Target, way: Way) -> bool {
        matches!(way, Way::Endpoint(_)) || self.needed.contains(&target)
    }
}

fn first_entries(wanted: Wanted, limit: usize) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    conntrack::each(wanted, |entry| {
        entries.push(entry);
        entries.len() < limit
    })?;
    Ok(entries)
}

impl Timeouts {
    fn read() -> Self {
        let read =
            |name, usual| Duration::from_secs(sysctls::read(name).ok().flatten().unwrap_or(usual));
        Self {
            usual: read("netfilter/nf_conntrack_udp_timeout", 30),
            stream: read("netfilter/nf_conntrack_udp_timeout_stream", 120),
        }
    }

    /// How long ago an entry saw its latest packet, or up to a second more.
    fn idle_time(&self, entry: &Entry) -> Duration {
        let whole = if entry.remaining > self.usual {
            self.stream
        } else {
            self.usual
        };
        whole.saturating_sub(entry.remaining + Duration::from_secs(1))
    }
}

impl Memory {
    fn read(&mut self, question: &Question, timeouts: &Timeouts) -> io::Result<Vec<Input>> {
        let mut entries = Vec::new();
        let is_large = is_larger_than_the_sample();
        if !(is_large && question.is_in_doubt) {
            entries = first_entries(Wanted::Everything, SAMPLE_ENTRIES)?;
        }
        let is_lost_question = |entry: &Entry| {
            target_of(&entry.translation).is_some_and(|it| it.is_dns())
                && !entry.is_answered
                && timeouts.idle_time(entry) >= PATIENCE
        };
        if is_large && (question.is_in_doubt || entries.iter().any(is_lost_question)) {
            entries.retain(|it| it.translation.protocol != conntrack::UDP);
            entries.extend(first_entries(Wanted::Udp, MAX_ENTRIES)?);
        }
        Ok(self.sort(&entries, question, timeouts, Moment::now()))
    }

    fn sort(
        &mut self,
        entries: &[Entry],
        question: &Question,
        timeouts: &Timeouts,
        now: Moment,
    ) -> Vec<Input> {
        let mut local = HashMap::new();
        let mut is_local = |address: IpAddr| {
            *local
                .entry(address)
                .or_insert_with(|| route_lookup::is_local(address))
        };
        let earlier = std::mem::take(self);
        let (mut attempts, mut signs) = (Vec::new(), Vec::new());
        let (mut lasting, mut ranks) = (Vec::new(), HashMap::new());
        for entry in entries {
            let (flow, way) = (entry.translation.original, way_of(Some(entry.translation)));
            let client = flow.source.ip();
            let Some(target) =
                target_of(&entry.translation).filter(|_| !question.witness.contains(&client))
            else {
                continue;
            };
            let attempt = |sender, reply, at| Attempt {
                sender,
                target,
                way,
                reply,
                time: Span::at(at),
            };
            if target.protocol == Protocol::Tcp {
                // The host's own connections show whether it gets out. Its kubelet's are probed instead.
                let is_telling = question.silent_outside.contains(&target)
                    || (!is_private(target.address.ip())
                        && self.hosts_connections.len() < HOSTS_CONNECTIONS);
                if entry.is_assured
                    && way == Way::Unchanged
                    && is_telling
                    && !question.api_server.contains(&target.address)
                    && is_local(client)
                {
                    self.hosts_connections.insert(flow);
                    let is_new = !earlier.hosts_connections.contains(&flow);
                    attempts.extend(is_new.then(|| attempt(Sender::Host, Reply::Answered, now)));
                }
                continue;
            }
            let known = earlier.flows.get(&flow).copied();
            // A stream's last half minute looks like a new flow's first.
            let is_fading = entry.is_assured && entry.remaining <= timeouts.usual;
            let sent = known
                .filter(|_| is_fading)
                .map_or(now - timeouts.idle_time(entry), |it| it.0);
            let has_sent_again =
                known.is_some_and(|(before, _)| sent.since(before) > Duration::from_millis(1200));
            let is_decided = entry.is_answered || has_sent_again || now.since(sent) >= PATIENCE;
            let is_new = is_decided && known.is_none_or(|(_, has_counted)| !has_counted);
            self.flows.insert(
                flow,
                (
                    if has_sent_again {
                        sent
                    } else {
                        known.map_or(sent, |it| it.0)
                    },
                    is_decided || known.is_some_and(|it| it.1),
                ),
            );
            if flow.source.port() == 53 && !target.is_dns() {
                let client = Some(target.address.ip()).filter(|it| !is_local(*it));
                let stray = Sign::StrayAnswer {
                    server: flow.source.ip(),
                    client,
                    at: sent,
                    udp_timeout: timeouts.usual,
                };
                signs.extend((known.is_none() && !entry.is_answered).then_some(stray));
                continue;
            }
            let is_of_a_service = question.is_of_a_service(target, way);
            if has_sent_again
                && (matches!(way, Way::Endpoint(_)) || !entry.is_answered)
                && is_of_a_service
            {
                let endpoint = entry.translation.translated.destination;
                let rank = ranks.entry((target, endpoint)).or_insert(0);
                *rank += 1;
                let sign = Sign::LastingFlow {
                    client: flow.source,
                    target,
                    endpoint,
                    sent,
                };
                lasting.push((*rank, sign));
            }
            // Only DNS is sure to answer. A lasting flow to a Service shows nothing of new ones, but a
            // resolver may ask its upstream again from the same port.
            let counts = if has_sent_again {
                !entry.is_answered && !is_of_a_service
            } else {
                is_new
            };
            let is_self = matches!(way, Way::Endpoint(it) if it.ip() == client);
            if counts && target.is_dns() && !is_self && !is_local(client) {
                let reply = if entry.is_answered {
                    Reply::Answered
                } else {
                    Reply::Timeout
                };
                attempts.push(attempt(Sender::Pod(client), reply, sent));
            }
        }
        // Each endpoint gets one flow in before any gets a second.
        lasting.sort_by_key(|it| it.0);
        signs.extend(lasting.into_iter().take(MAX_LASTING_FLOWS).map(|it| it.1));
        attempts.sort_by_key(|it| (it.time.last, it.reply == Reply::Answered));
        attempts.dedup();
        let latest = attempts.drain(attempts.len().saturating_sub(MAX_ATTEMPTS)..);
        latest
            .map(Input::Attempt)
            .chain(signs.into_iter().map(Input::Sign))
            .collect()
    }
}
