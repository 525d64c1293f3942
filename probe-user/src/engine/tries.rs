//! The one definition of "works" and of "silent", for probes of every kind and for pods' connects.

use std::time::Duration;

use crate::base::clock::{Moment, Span};

/// A probe's timeout. It is under a second, after which TCP would retransmit a probe's SYN.
pub const PROBE_PATIENCE: Duration = Duration::from_millis(900);
/// A failure that has not come again for this long says nothing about now. In a connection's first
/// minute, TCP sends its SYN again at least every 16 s.
pub const WINDOW: Duration = Duration::from_secs(20);
/// How long an answer proves a way that has not been tried since.
pub const PROOF_LASTS: Duration = Duration::from_secs(300);
/// The kernel programs may report an answer this long after it came.
pub const REPORTING_DELAY: Duration = Duration::from_millis(2500);
/// Packets sent within this time of each other are one try, which succeeds if any is answered.
pub const TOGETHER: Duration = Duration::from_millis(400);
/// One loss may be chance.
const SILENT_AFTER: u64 = 2;

/// Something that happened `count` times, with nothing to the contrary in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Streak {
    pub span: Span,
    pub count: u64,
}

impl Streak {
    pub fn extend(streak: &mut Option<Self>, span: Span, count: u64) {
        streak
            .get_or_insert(Self { span, count: 0 })
            .add(span, count);
    }

    pub fn add(&mut self, span: Span, count: u64) {
        *self = Self {
            span: self.span.join(span),
            count: self.count.saturating_add(count),
        };
    }

    pub fn has_paused(&self, gap: Duration, now: Moment) -> bool {
        now.since(self.span.last) > gap
    }
}

/// The last answer to packets of one kind, and the packets that have gone unanswered since.
#[derive(Clone, Debug, Default)]
pub struct Tries {
    pub answered: Option<Moment>,
    unanswered: Option<Box<Unanswered>>,
}

#[derive(Clone, Debug)]
struct Unanswered {
    /// From when the first was sent until the last timed out.
    streak: Streak,
    /// When other packets showed meanwhile that the same way works.
    contradicted: Option<Span>,
}

impl Tries {
    pub fn answer(&mut self, now: Moment) {
        (self.answered, self.unanswered) = (Some(now), None);
    }

    /// Returns whether the loss counts.
    pub fn lose(&mut self, waited: Span, count: u64) -> bool {
        if self.answered_since(waited.first - TOGETHER) {
            return false;
        }
        let none_yet = Unanswered {
            streak: Streak {
                span: waited,
                count: 0,
            },
            contradicted: None,
        };
        let unanswered = self.unanswered.get_or_insert_with(|| none_yet.into());
        unanswered.streak.add(waited, count);
        true
    }

    /// Notes that other packets, as a rule the pods', have made a round trip by the same way.
    pub fn contradict(&mut self, now: Moment) {
        let is_older = |it: &&mut Box<Unanswered>| it.streak.span.first + REPORTING_DELAY < now;
        if let Some(it) = self.unanswered.as_mut().filter(is_older) {
            it.contradicted = Some(it.contradicted.unwrap_or(Span::at(now)).join(Span::at(now)));
        }
    }

    pub fn forget_losses(&mut self) {
        self.unanswered = None;
    }

    pub fn age(&mut self, window: Duration, now: Moment) {
        self.unanswered
            .take_if(|it| it.streak.has_paused(window, now));
    }

    pub fn lost(&self) -> Option<Streak> {
        Some(self.unanswered.as_ref()?.streak)
    }

    pub fn losses(&self) -> u64 {
        self.lost().map_or(0, |it| it.count)
    }

    pub fn answered_since(&self, moment: Moment) -> bool {
        self.answered >= Some(moment)
    }

    /// Whether the latest try was answered.
    pub fn answers(&self) -> bool {
        self.answered.is_some() && self.unanswered.is_none()
    }

    /// True if these packets go on being lost on a way that works, as behind a host firewall. Where
    /// they used to be answered, one moment of other traffic is only a brief repair.
    pub fn is_ignored(&self) -> bool {
        self.unanswered.as_ref().is_some_and(|it| {
            it.contradicted.is_some_and(|works| {
                it.streak.span.last > works.first + PROBE_PATIENCE
                    && (self.answered.is_none() || works.length() > REPORTING_DELAY)
            })
        })
    }

    /// Whether other packets made a round trip at about the time of the latest loss.
    pub fn has_just_worked(&self) -> bool {
        let is_recent =
            |it: &Unanswered| Some(it.contradicted?.last + REPORTING_DELAY > it.streak.span.last);
        self.unanswered.as_deref().and_then(is_recent) == Some(true)
    }

    /// How long several tries have gone unanswered, with no sign that the way works.
    pub fn silence(&self) -> Option<Span> {
        let Unanswered {
            streak,
            contradicted,
        } = self.unanswered.as_deref()?;
        let first = contradicted.map_or(streak.span.first, |it| it.last);
        (streak.count >= SILENT_AFTER && !self.has_just_worked() && !self.is_ignored()).then_some(
            Span {
                first,
                ..streak.span
            },
        )
    }
}
