//! What share of its packets a path loses, while it works.
//!
//! One lost probe opens a sample. It takes more probes until they show that the loss is real, or
//! that it is too small to matter.

use std::time::Duration;

use crate::clock::{Moment, Span};

/// How many flows the probes are spread over.
pub(crate) const FLOWS: u8 = 16;
/// 3% in each direction is no finding, and loses nearly this share of round trips.
const HARMLESS: f64 = 0.06;
/// A tenth, less the error of a sample.
const HARMFUL: f64 = 0.09;
/// The log of how much likelier the sample must be at its own share than at `HARMLESS`.
const CERTAINTY: f64 = 13.0;
/// One outage is no loss rate. So it takes several runs of losses, and each counts only so far.
const RUNS: u32 = 4;
const COUNTED_IN_A_RUN: u32 = 4;
/// A larger sample is halved, so that it follows a change.
const MAX_SAMPLE: u32 = 1024;
/// After a sample of harmless loss, single losses open no other for this long.
const REST: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub(crate) struct Loss {
    sample: Option<Box<Sample>>,
    resting_until: Option<Moment>,
    /// The latest eight probes of a routine, the newest in the lowest bit; set if lost.
    recent: u8,
    flows_are_answered: bool,
    flows_lost_in_a_row: u8,
}

#[derive(Clone, Debug, Default)]
struct Sample {
    answered: u32,
    lost: u32,
    /// `lost`, without the rest of long runs.
    counted: u32,
    runs: u32,
    lost_in_a_row: u32,
    answered_in_a_row: u32,
    losses: Option<Span>,
    /// How many were sent and lost of each flow.
    flows: [(u16, u16); FLOWS as usize],
    /// Neighbor probes, or else TCP probes. A firewall may limit the rate of pings, and not of these.
    controls_lost: u32,
    is_harmful: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LossVerdict {
    pub sent: u32,
    pub lost: u32,
    pub seen: Span,
    /// If some flows lose everything while the others lose next to nothing: how many do.
    pub dead_flows: Option<usize>,
}

impl Loss {
    pub fn is_sampling(&self) -> bool {
        self.sample.is_some()
    }

    /// True once it has lost some, and counts them by flow.
    pub fn needs_its_flows(&self) -> bool {
        self.sample.as_ref().is_some_and(|it| it.lost > 0)
    }

    /// The higher, the more its next probes are worth.
    pub fn urgency(&self) -> u32 {
        let undecided = self.sample.as_ref().filter(|it| !it.is_harmful);
        undecided.map_or(1, |it| it.counted.saturating_mul(2))
    }

    pub fn flows_are_answered(&self) -> bool {
        self.flows_are_answered
    }

    /// False for a peer that has ignored them.
    pub fn takes_flows(&self) -> bool {
        self.flows_are_answered || self.flows_lost_in_a_row < 4
    }

    pub fn verdict(&self) -> Option<LossVerdict> {
        let sample = self.sample.as_ref().filter(|it| it.is_harmful)?;
        Some(LossVerdict {
            sent: sample.answered + sample.lost,
            lost: sample.lost,
            seen: sample.losses?,
            dead_flows: sample.dead_flows(),
        })
    }

    /// The share that it loses, once losses have come more than once.
    pub fn scattered_share(&self) -> Option<f64> {
        Some(self.sample.as_ref().filter(|it| it.runs >= RUNS)?.share())
    }

    /// The same, from the second run of losses on, when it is only a guess.
    pub fn likely_share(&self) -> Option<f64> {
        Some(self.sample.as_ref().filter(|it| it.runs >= 2)?.share())
    }

    /// Something was lost, on a path that works.
    pub(super) fn suspect(&mut self, now: Moment) {
        self.recent |= 1;
        if self.resting_until < Some(now) || self.recent.count_ones() >= 3 {
            self.sample.get_or_insert_default();
        }
    }

    pub(super) fn note_flow(&mut self, flow: u8, is_lost: bool, waited: Span) {
        self.flows_lost_in_a_row = if is_lost {
            self.flows_lost_in_a_row.saturating_add(1)
        } else {
            0
        };
        self.flows_are_answered |= !is_lost;
        // The peer has begun to drop pings.
        if self.flows_lost_in_a_row >= 2 * FLOWS && self.flows_are_answered {
            (self.flows_are_answered, self.sample) = (false, None);
        }
        if !self.flows_are_answered {
            return;
        }
        self.recent <<= 1;
        if is_lost {
            self.suspect(waited.last);
        }
        if let Some((sent, lost)) = self
            .sample
            .as_mut()
            .and_then(|it| it.flows.get_mut(usize::from(flow)))
        {
            (*sent, *lost) = (sent.saturating_add(1), lost.saturating_add(is_lost.into()));
        }
        self.count(is_lost, waited);
    }

    /// Where pings are ignored, small neighbor probes are the sample.
    pub(super) fn note_neighbor_probe(&mut self, is_small: bool, is_lost: bool, waited: Span) {
        if let Some(sample) = &mut self.sample {
            sample.controls_lost = sample.controls_lost.saturating_add(is_lost.into());
        }
        if !self.flows_are_answered {
            self.recent <<= 1;
            if is_small {
                self.count(is_lost, waited);
            }
        }
    }

    /// A TCP probe of a kind that the peer answers was lost.
    pub(super) fn note_lost_syn(&mut self) {
        if let Some(sample) = &mut self.sample {
            sample.controls_lost = sample.controls_lost.saturating_add(1);
        }
    }

    fn count(&mut self, is_lost: bool, waited: Span) {
        let Some(sample) = &mut self.sample else {
            return;
        };
        sample.add(is_lost, waited);
        if sample.has_ended() {
            self.sample = None;
        } else if sample.is_harmless() {
            (self.sample, self.resting_until) = (None, Some(waited.last + REST));
        }
    }
}

impl Sample {
    fn add(&mut self, is_lost: bool, waited: Span) {
        if is_lost {
            self.runs = self.runs.saturating_add(u32::from(self.lost_in_a_row == 0));
            self.counted += u32::from(self.lost_in_a_row < COUNTED_IN_A_RUN);
            self.lost += 1;
            (self.lost_in_a_row, self.answered_in_a_row) =
                (self.lost_in_a_row.saturating_add(1), 0);
            self.losses = Some(self.losses.map_or(waited, |it| it.join(waited)));
        } else {
            self.answered += 1;
            (self.lost_in_a_row, self.answered_in_a_row) = (0, self.answered_in_a_row + 1);
        }
        let is_scattered = self.runs >= RUNS && self.controls_lost >= 2 && self.is_certain();
        self.is_harmful |= is_scattered || self.dead_flows().is_some();
        if self.answered + self.lost >= MAX_SAMPLE {
            for count in [&mut self.answered, &mut self.lost, &mut self.counted] {
                *count /= 2;
            }
            self.flows = self.flows.map(|(sent, lost)| (sent / 2, lost / 2));
        }
    }

    fn size(&self) -> u32 {
        self.answered + self.counted
    }

    fn share(&self) -> f64 {
        f64::from(self.counted) / f64::from(self.size().max(1))
    }

    fn is_certain(&self) -> bool {
        let share = self.share();
        let log_ratio = f64::from(self.counted) * (share / HARMLESS).ln()
            + f64::from(self.answered) * ((1.0 - share) / (1.0 - HARMLESS)).ln();
        share >= HARMFUL && log_ratio >= CERTAINTY
    }

    fn dead_flows(&self) -> Option<usize> {
        let is_dead = |&&(sent, lost): &&(u16, u16)| sent >= 5 && lost >= sent - sent / 8;
        let (dead, others): (Vec<_>, Vec<_>) = self.flows.iter().partition(is_dead);
        let sum =
            |(sent, lost), flow: &&(u16, u16)| (sent + u32::from(flow.0), lost + u32::from(flow.1));
        let (sent, lost) = others.iter().fold((0, 0), sum);
        (!dead.is_empty() && sent >= 24 && lost * 20 <= sent).then_some(dead.len())
    }

    /// So many in a row are answered that the loss must have stopped.
    fn has_ended(&self) -> bool {
        let needed = match self.is_harmful {
            false => 24.0_f64.max(if self.runs > 1 {
                4.0 / self.share()
            } else {
                0.0
            }),
            true if self.dead_flows().is_some() => 32.0,
            true => (10.0 / self.share()).max(32.0),
        };
        f64::from(self.answered_in_a_row) >= needed.min(100.0)
    }

    fn is_harmless(&self) -> bool {
        let is_small = |size, share| self.size() >= size && self.share() < share;
        let is_limited_ping = self.size() >= 200 && self.controls_lost == 0;
        let is_undecided = self.size() >= MAX_SAMPLE - 8;
        self.dead_flows().is_none()
            && match self.is_harmful {
                true => is_small(200, HARMLESS),
                false => {
                    is_small(80, 0.04)
                        || is_small(240, 0.075)
                        || is_undecided
                        || (is_limited_ping && self.share() > 0.25)
                }
            }
    }
}
