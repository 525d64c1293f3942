//! Kubernetes Events for findings that set no condition: those of a degraded check, and etcd's.

use std::time::Duration;

use super::desired::{DesiredNodeState, camel_case};
use super::plan::Notice;
use crate::contract::report::{Cause, Check, PerCheck, Report, State};

/// The API server forgets an Event after an hour.
const REPEAT: Duration = Duration::from_secs(45 * 60);

/// What was last announced of each check, and when.
#[derive(Default)]
pub struct Warnings(PerCheck<Option<(Cause, Duration)>>);

impl Warnings {
    pub fn notice(
        &self,
        check: Check,
        desired: &DesiredNodeState,
        report: &Report,
        now: Duration,
    ) -> Option<Notice> {
        let topic = check.topic();
        let Some(cause) = desired.warnings[check] else {
            // A failure has its own Event.
            let has_ended = self.0[check].is_some() && report.checks[check] != State::Failed;
            return has_ended.then(|| Notice {
                warning: false,
                reason: format!("{topic}Recovered"),
                message: format!("the {check} check has no finding any more"),
            });
        };
        if self.0[check].is_some_and(|(told, at)| told == cause && now < at + REPEAT) {
            return None;
        }
        let finding = report.findings.iter().find(|it| it.check == check)?;
        let state = camel_case(&report.checks[check].to_string());
        Some(Notice::warning(format!("{topic}{state}"), finding))
    }

    /// Records that the Events of `check` now agree with `desired`, and when a new one was sent.
    pub fn settle(
        &mut self,
        check: Check,
        desired: &DesiredNodeState,
        announced_at: Option<Duration>,
    ) {
        let at = announced_at.or(self.0[check].map(|(_, at)| at));
        self.0[check] = desired.warnings[check].zip(at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::kubernetes::desired::tests::{desired, report};

    /// The reasons of the Events for a state of routing every ten minutes.
    fn reasons(states: &[State]) -> Vec<String> {
        let (mut warnings, mut reasons) = (Warnings::default(), Vec::new());
        for (&state, step) in states.iter().zip(1..) {
            let (desired, now) = (desired(state, 600), Duration::from_secs(600 * step));
            let notice = warnings.notice(Check::Routing, &desired, &report(state), now);
            warnings.settle(Check::Routing, &desired, notice.as_ref().map(|_| now));
            reasons.extend(notice.map(|notice| notice.reason));
        }
        reasons
    }

    #[test]
    fn degraded_is_announced_once_and_so_is_its_end() {
        use State::{Degraded, Ok};
        assert_eq!(
            reasons(&[Ok, Degraded, Degraded, Ok, Ok]),
            ["OverlayRoutingDegraded", "OverlayRoutingRecovered"]
        );
    }

    #[test]
    fn a_failure_is_left_to_its_condition() {
        use State::{Degraded, Failed, Ok};
        assert_eq!(reasons(&[Degraded, Failed, Ok]), ["OverlayRoutingDegraded"]);
    }

    #[test]
    fn a_lasting_finding_is_announced_again_before_its_event_expires() {
        assert_eq!(reasons(&[State::Degraded; 7]).len(), 2);
    }
}
