//! Ends a loss that hit many paths of one overlay.

use super::Overlay;
use crate::base::clock::Moment;
use crate::checks::routing::delivery::has_shared_loss_ended;

impl Overlay {
    pub(super) fn end_shared_loss(&mut self, now: Moment) {
        if !has_shared_loss_ended(|| self.needing_attention().map(|it| &it.evidence.loss), now) {
            return;
        }
        for path in &mut self.paths {
            if path.evidence.loss.may_have_ended(now) {
                path.evidence.loss.forget_measurement();
            }
        }
    }
}
