//! Counts the probes that measure one path's loss, and decides whether the loss is harmful.

use std::time::Duration;

use super::FLOWS;
use crate::base::clock::{Moment, Span};

/// A loss of 3% in each direction is no finding, and fails nearly this share of round trips.
const HARMLESS: f64 = 0.06;
/// A loss of 10% is a finding. The threshold is a little lower, to allow for measurement error.
const HARMFUL: f64 = 0.09;
/// The log-likelihood ratio, of the measured share against `HARMLESS`, that proves a harmful loss.
const CERTAINTY: f64 = 13.0;
/// One outage is not a loss rate. So a verdict needs this many separate runs of losses, and only
/// the first few losses of each run count.
pub(super) const RUNS: u32 = 4;
const COUNTED_IN_A_RUN: u32 = 4;
/// At this size all counts are halved, so that the tally follows a change in the loss.
const MAX_PROBES: u32 = 1024;
/// A loss has ended once this many probes should have been lost at the measured rate, and none was.
pub(super) const MISSING_LOSSES_FOR_PROOF: f64 = 10.0;
/// A loss has probably ended once this many probes should have been lost, and none was.
pub(super) const MISSING_LOSSES_FOR_HINT: f64 = 3.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    pub answered: u32,
    pub lost: u32,
    /// Like `lost`, but with at most `COUNTED_IN_A_RUN` losses from each run.
    pub counted: u32,
    pub runs: u32,
    lost_in_a_row: u32,
    answered_in_a_row: u32,
    pub losses: Option<Span>,
    /// The probes sent and lost on each flow.
    flows: [(u16, u16); FLOWS as usize],
    /// Lost neighbor or TCP probes. These are the control, since a firewall may rate-limit pings
    /// alone.
    pub controls_lost: u32,
    pub is_harmful: bool,
}

/// The answers since the last lost probe, including answers to routine probes.
#[derive(Clone, Copy, Debug)]
pub(super) struct LossFreeRun {
    pub since: Moment,
    pub answers: u32,
    /// How many of the answers came on flows that used to lose everything.
    pub on_dead_flows: u32,
}

impl LossFreeRun {
    pub fn from(since: Moment) -> Self {
        Self {
            since,
            answers: 0,
            on_dead_flows: 0,
        }
    }

    pub fn has_lasted(self, time: Duration, now: Moment) -> bool {
        now.since(self.since) >= time
    }
}

impl Tally {
    /// Returns whether the flow had lost nearly everything before this probe.
    pub fn add_to_flow(&mut self, flow: u8, is_lost: bool) -> bool {
        let Some(counts) = self.flows.get_mut(usize::from(flow)) else {
            return false;
        };
        let (sent, lost) = *counts;
        *counts = (sent.saturating_add(1), lost.saturating_add(is_lost.into()));
        is_dead((sent, lost))
    }

    pub fn add(&mut self, is_lost: bool, waited: Span) {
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
        if self.answered + self.lost >= MAX_PROBES {
            for count in [&mut self.answered, &mut self.lost, &mut self.counted] {
                *count /= 2;
            }
            self.flows = self.flows.map(|(sent, lost)| (sent / 2, lost / 2));
        }
    }

    fn size(&self) -> u32 {
        self.answered + self.counted
    }

    pub fn share(&self) -> f64 {
        f64::from(self.counted) / f64::from(self.size().max(1))
    }

    fn is_certain(&self) -> bool {
        let share = self.share();
        let log_ratio = f64::from(self.counted) * (share / HARMLESS).ln()
            + f64::from(self.answered) * ((1.0 - share) / (1.0 - HARMLESS)).ln();
        share >= HARMFUL && log_ratio >= CERTAINTY
    }

    pub fn dead_flows(&self) -> Option<usize> {
        let (dead, others): (Vec<_>, Vec<_>) = self.flows.iter().partition(|it| is_dead(**it));
        let sum =
            |(sent, lost), flow: &&(u16, u16)| (sent + u32::from(flow.0), lost + u32::from(flow.1));
        let (sent, lost) = others.iter().fold((0, 0), sum);
        (!dead.is_empty() && sent >= 24 && lost * 20 <= sent).then_some(dead.len())
    }

    /// How many of the run's probes would have been lost if the measured loss had continued.
    pub fn expected_losses_in(&self, loss_free: LossFreeRun) -> f64 {
        match loss_free.on_dead_flows {
            0 if self.dead_flows().is_some() => 0.0,
            0 => f64::from(loss_free.answers) * self.share(),
            revived => f64::from(revived).max(f64::from(loss_free.answers) * self.share()),
        }
    }

    /// True once so many probes in a row were answered that the loss must have stopped.
    pub fn has_ended(&self) -> bool {
        let needed = match self.is_harmful {
            false => 24.0_f64.max(if self.runs > 1 {
                4.0 / self.share()
            } else {
                0.0
            }),
            true if self.dead_flows().is_some() => 32.0,
            true => (MISSING_LOSSES_FOR_PROOF / self.share()).max(32.0),
        };
        f64::from(self.answered_in_a_row) >= needed.min(100.0)
    }

    pub fn is_harmless(&self) -> bool {
        let is_small = |size, share| self.size() >= size && self.share() < share;
        let is_limited_ping = self.size() >= 200 && self.controls_lost == 0;
        let is_undecided = self.size() >= MAX_PROBES - 8;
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

fn is_dead((sent, lost): (u16, u16)) -> bool {
    sent >= 5 && lost >= sent - sent / 8
}
