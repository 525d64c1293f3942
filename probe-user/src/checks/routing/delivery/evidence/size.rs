//! Whether full-size packets cross a path.

use super::CONTROL_AGE;
use crate::base::clock::{Moment, Span};
use crate::checks::routing::delivery::{Method, ProbeHistory, Streak};

#[derive(Clone, Debug, Default)]
pub struct FullSize {
    pub probes: ProbeHistory,
    /// True if the last full-size probe to pass was a ping, and not a neighbor probe.
    pub prefers_echo: bool,
    /// Full-size probes that were lost while small probes of the same method were answered.
    pub too_large: Option<Streak>,
    /// The largest inner packet that passed in the last MTU search, and when the search ended.
    pub largest: Option<(u32, Moment)>,
}

impl FullSize {
    pub(super) fn answered(&mut self, method: Method, now: Moment) {
        self.probes.answer(now);
        (self.too_large, self.largest) = (None, None);
        self.prefers_echo = method == Method::Echo;
    }

    /// `small` is the history of small probes of the same method.
    pub(super) fn lost(&mut self, waited: Span, small: Option<ProbeHistory>) {
        let small_ones_pass = small.is_some_and(|small| {
            small.answers() && small.answered_since(waited.first - CONTROL_AGE)
        });
        if self.probes.lose(waited) && small_ones_pass {
            Streak::extend(&mut self.too_large, waited, 1);
        }
    }

    pub(super) fn forget_losses(&mut self) {
        (self.probes.lost, self.too_large) = (None, None);
    }
}
