//! Turns the kernel's sums of pods' TCP connections into attempts, and asks conntrack by key which way
//! each took. A busy node has more sums than are worth following, so each second takes a few.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use crate::base::clock::{Moment, Span};
use crate::base::outcome::Outcome;
use crate::checks::services::state::{
    Attempt, HairpinFault, Input, Protocol, Reply, Sender, Services, Sign, Target, Way,
};
use crate::engine::watch::feed::Feed;
use crate::sys::conntrack::{self, Conntrack, Failures, Flow, Translation};
use crate::sys::outcomes::{News, Reader, Sample};
use crate::sys::{netlink, route_lookup};

const FAILURES_FOLLOWED: usize = 32;
/// Of answers from addresses that also fail, and of all others.
const TELLING_ANSWERS_FOLLOWED: usize = 64;
const OTHER_ANSWERS_FOLLOWED: usize = 8;
/// An address that has answered is not followed again for this long.
const ANSWER_LASTS: Duration = Duration::from_secs(4);

pub struct ConnectReader {
    sockets: Reader,
    conntrack: Conntrack,
    /// Conntrack's counters of the second before, if pods failed then.
    counters: Option<(Failures, Moment)>,
}

/// The way that conntrack's entry shows.
pub fn way_of(translation: Option<Translation>) -> Way {
    match translation {
        None => Way::Unlisted,
        Some(it) if it.translated.destination != it.original.destination => {
            Way::Endpoint(it.translated.destination)
        }
        Some(it) if it.translated.source.ip() != it.original.source.ip() => Way::Masqueraded,
        Some(_) => Way::Unchanged,
    }
}

/// `None` for other protocols than TCP and UDP.
pub fn target_of(translation: &Translation) -> Option<Target> {
    let protocol = match translation.protocol {
        conntrack::TCP => Protocol::Tcp,
        conntrack::UDP => Protocol::Udp,
        _ => return None,
    };
    Some(Target {
        protocol,
        address: translation.original.destination,
    })
}

impl ConnectReader {
    pub fn new(sockets: Reader) -> Self {
        Self {
            sockets,
            conntrack: Conntrack::default(),
            counters: None,
        }
    }

    pub fn read(
        &mut self,
        services: &mut Feed<Services>,
        witness: &[IpAddr],
        now: Moment,
    ) -> io::Result<()> {
        let News {
            mut samples,
            mut lost,
            strays,
        } = self.sockets.take_waiting();
        if (samples.is_empty() && lost.is_empty() && strays.is_empty())
            || (conntrack::entries() == 0 && services.needed().next().is_none() && lost.is_empty())
        {
            return Ok(());
        }
        fastrand::shuffle(&mut samples);
        lost.retain(|it| !witness.contains(&it.original.source.ip()));
        let has_conntrack = conntrack::entries() > 0;
        for sample in chosen(&samples, services, now) {
            let listed = match has_conntrack {
                true => self.conntrack.look_up(conntrack::TCP, sample.flow)?,
                false => None,
            };
            let attempt = attempt(sample, listed, &lost, now);
            services.apply(now, Input::Attempt(attempt));
        }
        // No socket tells of UDP, nor of clients on other hosts.
        let is_without_sample = |it: &&Translation| {
            let client = it.original.source.ip();
            it.protocol == conntrack::UDP
                || route_lookup::is_local(it.original.destination.ip())
                    && !samples.iter().any(|it| it.flow.source.ip() == client)
        };
        for translation in lost
            .iter()
            .take(FAILURES_FOLLOWED)
            .filter(is_without_sample)
        {
            let client = translation.original.source.ip();
            if let Some(target) = target_of(translation).filter(|_| {
                !route_lookup::is_local(client) && client != translation.translated.destination.ip()
            }) {
                let (sender, way) = (Sender::Pod(client), way_of(Some(*translation)));
                services.apply(
                    now,
                    Input::Attempt(Attempt {
                        sender,
                        target,
                        way,
                        reply: Reply::Timeout,
                        time: Span::at(now),
                    }),
                );
            }
        }
        if has_conntrack {
            self.follow_strays(&strays, services, now)?;
            self.follow_counters(&samples, services, now)?;
        }
        Ok(())
    }

    /// A segment that matches the far side of a translated connection should have been translated back.
    fn follow_strays(
        &mut self,
        strays: &[Flow],
        services: &mut Feed<Services>,
        now: Moment,
    ) -> io::Result<()> {
        for stray in strays.iter().take(OTHER_ANSWERS_FOLLOWED) {
            let is_its_answer = |it: &Translation| {
                it.translated.destination == stray.source && it.original.destination != stray.source
            };
            if let Some(translation) = self.conntrack.look_up_open(*stray)?.filter(is_its_answer) {
                let (service, endpoint) = (translation.original.destination, stray.source);
                services.apply(now, Input::Sign(Sign::StraySegment { service, endpoint }));
            }
        }
        Ok(())
    }

    fn follow_counters(
        &mut self,
        samples: &[Sample],
        services: &mut Feed<Services>,
        now: Moment,
    ) -> io::Result<()> {
        const PAUSE: Duration = Duration::from_secs(4);
        if samples.iter().all(|it| it.outcome.is_answer()) {
            return Ok(());
        }
        let current = conntrack::failures()?;
        let Some((before, _)) = self
            .counters
            .replace((current, now))
            .filter(|(_, at)| now.since(*at) < PAUSE)
        else {
            return Ok(());
        };
        let invalid = current.invalid.wrapping_sub(before.invalid);
        let insert_failed = current.insert_failed.wrapping_sub(before.insert_failed);
        if invalid > 0 || insert_failed > 0 {
            services.apply(
                now,
                Input::Sign(Sign::Failures {
                    invalid,
                    insert_failed,
                }),
            );
        }
        let stalled = samples
            .iter()
            .filter(|it| matches!(it.outcome, Outcome::Stalled | Outcome::HalfOpen));
        if let stalls @ 1.. = stalled.map(|it| it.count).sum()
            && invalid > 0
        {
            services.apply(now, Input::Sign(Sign::Stalls(stalls)));
        }
        Ok(())
    }
}

/// Failures come first, so that an answer in the same second outdates them.
fn chosen<'a>(samples: &'a [Sample], services: &Services, now: Moment) -> Vec<&'a Sample> {
    let failures = samples
        .iter()
        .filter(|it| it.outcome == Outcome::Unanswered);
    let mut chosen = Vec::from_iter(failures.take(FAILURES_FOLLOWED));
    let failing = HashSet::<_>::from_iter(chosen.iter().map(|it| it.flow.destination));
    let (mut telling, mut others, mut seen) = (0, 0, HashSet::new());
    for sample in samples
        .iter()
        .filter(|it| matches!(it.outcome, Outcome::Connected | Outcome::Refused))
    {
        let address = sample.flow.destination;
        let known = services.destinations.get(&Target::tcp(address));
        let is_telling = failing.contains(&address)
            || known.is_some_and(|it| it.has_losses())
            || services.hairpins.contains_key(&sample.flow.source.ip());
        let is_news = known.is_none_or(|it| !it.overall.pods.answered_since(now - ANSWER_LASTS));
        if is_telling && telling < TELLING_ANSWERS_FOLLOWED {
            telling += 1;
        } else if is_news && others < OTHER_ANSWERS_FOLLOWED && seen.insert(address) {
            others += 1;
        } else {
            continue;
        }
        chosen.push(sample);
    }
    chosen
}

fn attempt(
    sample: &Sample,
    listed: Option<Translation>,
    lost: &[Translation],
    now: Moment,
) -> Attempt {
    let (pod, address) = (sample.flow.source.ip(), sample.flow.destination);
    let is_unanswered = sample.outcome == Outcome::Unanswered;
    let is_its_own = |it: &&Translation| {
        is_unanswered && (it.original.source.ip(), it.original.destination) == (pod, address)
    };
    let way = match way_of(listed.or(lost.iter().find(is_its_own).copied())) {
        Way::Endpoint(endpoint) if endpoint.ip() == pod => Way::Itself(match is_unanswered {
            true if netlink::blocks_hairpin(sample.link).unwrap_or(false) => {
                Some(HairpinFault::BridgePort)
            }
            true if listed.is_some_and(|it| it.translated.source.ip() == pod) => {
                Some(HairpinFault::NotMasqueraded)
            }
            _ => None,
        }),
        way => way,
    };
    Attempt {
        sender: Sender::Pod(pod),
        target: Target::tcp(address),
        way,
        reply: match sample.outcome {
            Outcome::Unanswered => Reply::Timeout,
            Outcome::Refused => Reply::Refused,
            _ => Reply::Answered,
        },
        time: Span::at(now),
    }
}
