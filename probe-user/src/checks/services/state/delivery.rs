//! What became of the connections to one address: the pods' own, and the host's as a control.

use std::collections::BTreeSet;

use super::{Attempt, Reply, Sender};
use crate::base::clock::{Moment, Span};
use crate::engine::tries::{Streak, Tries, WINDOW};

/// The most senders that are named.
const MAX_SENDERS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Delivery {
    /// The witness is one of the pods.
    pub pods: Tries,
    pub host: Tries,
    /// The daemon's DNS questions that were answered, with a name or with an error.
    pub names: Tries,
    /// Who has failed since a pod last had an answer.
    pub failing: BTreeSet<Sender>,
    pub last_failure: Option<Reply>,
    /// The daemon's probes since the first that was lost.
    pub share: Option<Share>,
}

/// Losses that answers do not end.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub lost: Streak,
    pub lost_by_the_host: u64,
    /// The probes that were answered before the latest loss, and after it.
    pub answered: u64,
    pub answered_since: u64,
}

impl Delivery {
    pub fn note(&mut self, attempt: &Attempt, is_answer: bool) {
        let Attempt {
            sender,
            reply,
            time,
            ..
        } = *attempt;
        let tries = if sender == Sender::Host {
            &mut self.host
        } else {
            &mut self.pods
        };
        if is_answer {
            note_answer(tries, time.last);
        } else if tries.lose(time, 1) {
            // Conntrack does not show a refusal, and a host sends few of the ICMP errors that refuse UDP.
            let is_vague = reply == Reply::Timeout
                && (matches!(sender, Sender::Pod(_)) || attempt.target.is_dns());
            self.last_failure = self.last_failure.filter(|_| is_vague).or(Some(reply));
            if sender != Sender::Host && self.failing.len() < MAX_SENDERS {
                self.failing.insert(sender);
            }
        }
        match reply {
            Reply::Resolved => self.names.answer(time.last),
            Reply::DnsError(_) if self.names.lose(time, 1) => self.last_failure = Some(reply),
            _ => {}
        }
        if !matches!(sender, Sender::Pod(_)) {
            self.count_probe(attempt, is_answer);
        }
        self.tidy();
    }

    fn count_probe(&mut self, attempt: &Attempt, is_answer: bool) {
        if is_answer {
            return self.share.iter_mut().for_each(|it| it.answered_since += 1);
        }
        let share = self.share.get_or_insert(Share {
            lost: Streak {
                span: attempt.time,
                count: 0,
            },
            lost_by_the_host: 0,
            answered: 0,
            answered_since: 0,
        });
        share.lost.add(attempt.time, 1);
        share.lost_by_the_host += u64::from(attempt.sender == Sender::Host);
        share.answered += std::mem::take(&mut share.answered_since);
    }

    pub fn age(&mut self, now: Moment) {
        for tries in [&mut self.pods, &mut self.host, &mut self.names] {
            tries.age(WINDOW, now);
        }
        self.share.take_if(|it| it.lost.has_paused(WINDOW / 2, now));
        self.tidy();
    }

    pub fn forget_losses(&mut self) {
        [&mut self.pods, &mut self.host, &mut self.names]
            .into_iter()
            .for_each(Tries::forget_losses);
        self.share = None;
        self.tidy();
    }

    /// For a sender that has been seen to take another way since.
    pub fn forget(&mut self, sender: Sender) {
        if self.failing.remove(&sender) && self.failing.is_empty() {
            self.pods.forget_losses();
        }
    }

    pub fn has_ever_answered(&self) -> bool {
        self.pods.answered.or(self.host.answered).is_some()
    }

    pub fn has_losses(&self) -> bool {
        [&self.pods, &self.host, &self.names]
            .iter()
            .any(|it| it.lost().is_some())
    }

    pub fn failing_pods(&self) -> impl Iterator<Item = Sender> {
        self.failing
            .iter()
            .copied()
            .filter(|it| matches!(it, Sender::Pod(_)))
    }

    /// Since when neither pods nor the host have had an answer. A policy seldom denies both.
    pub fn silence_for_all(&self) -> Option<Span> {
        let (pods, host) = (self.pods.silence()?, self.host.silence()?);
        let last_answer = self.pods.answered.max(self.host.answered);
        Some(Span {
            first: pods
                .first
                .min(host.first)
                .max(last_answer.unwrap_or(Moment::BOOT)),
            last: host.last,
        })
    }

    fn tidy(&mut self) {
        if self.pods.lost().is_none() {
            self.failing.clear();
        }
        if !self.has_losses() {
            self.last_failure = None;
        }
    }
}

/// Conntrack tells of flows some seconds late, so an answer may be older than the losses.
fn note_answer(tries: &mut Tries, at: Moment) {
    let latest = tries.answered.map_or(at, |it| it.max(at));
    match tries.lost() {
        Some(lost) if at < lost.span.first => tries.answered = Some(latest),
        _ => tries.answer(latest),
    }
}
