//! What the Node should say, given the report. It changes only when the verdict does.

use std::time::Duration;

use crate::contract::report::{Cause, Check, PerCheck, Report, State};

/// How long after the hold a finding may take to open.
const OPENING_TIME: Duration = Duration::from_secs(5);

/// The checks that have a Node condition. A failure of etcd is no reason to keep pods away.
const WITH_CONDITION: [Check; 3] = [Check::Routing, Check::Setup, Check::Services];
/// Ends the message of a true condition that brings no taint.
///
/// This is a stored format, so never reword it. A condition has no other field to hold the fact, and
/// after a restart or an upgrade the Node is the only memory.
pub const NO_TAINT: &str = "; the pods may be at fault, so new ones are let in";

#[derive(Clone, Debug, PartialEq)]
pub struct DesiredNodeState {
    pub claims: [Claim; 3],
    pub routing_proven: bool,
    /// For each check that has findings but no true condition, its first cause.
    pub warnings: PerCheck<Option<Cause>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub check: Check,
    /// `None` where there is no evidence.
    pub failed: Option<bool>,
    pub reason: String,
    pub message: String,
    /// Whether this may replace a failure that an earlier run recorded. A new daemon has no
    /// findings at first, however broken the node is.
    pub settled: bool,
}

/// Works out the desired state from each report.
pub struct Decider {
    hold: Duration,
    boot_grace: Duration,
    routing_works_since: Option<Duration>,
}

impl Decider {
    pub fn new(hold: Duration, boot_grace: Duration) -> Self {
        Self {
            hold,
            boot_grace,
            routing_works_since: None,
        }
    }

    /// `unproven` marks the failures that only a new pod can disprove. `age` is how long the daemon
    /// has run.
    pub fn on(
        &mut self,
        report: &Report,
        unproven: &PerCheck<bool>,
        age: Duration,
    ) -> DesiredNodeState {
        // One dead peer must not keep every new node out of service.
        let works = match report.checks.routing {
            State::Ok => true,
            State::Degraded => report.details.routing.seen_working,
            State::Failed | State::Unknown => false,
        };
        self.routing_works_since = works.then(|| self.routing_works_since.unwrap_or(age));
        let warning = |check| {
            let finding = report.findings.iter().find(|it| it.check == check)?;
            let has_condition =
                report.checks[check] == State::Failed && WITH_CONDITION.contains(&check);
            (!has_condition).then_some(finding.cause)
        };
        DesiredNodeState {
            warnings: PerCheck::from_fn(warning),
            claims: WITH_CONDITION.map(|check| self.claim(report, check, unproven[check], age)),
            // A check still reads ok while a symptom waits out the hold.
            routing_proven: self
                .routing_works_since
                .is_some_and(|since| age >= since + self.hold + OPENING_TIME),
        }
    }

    fn claim(&self, report: &Report, check: Check, is_unproven: bool, age: Duration) -> Claim {
        // One hold for the evidence to come again, and one for it to last.
        let time_to_find_again = 2 * self.hold + OPENING_TIME;
        let root_cause = report
            .findings
            .iter()
            .find(|finding| finding.check == check);
        let (failed, reason, message, settled) = match (report.checks[check], root_cause) {
            (State::Failed, Some(finding)) => {
                let cause = finding.cause.to_string();
                let ending = if is_unproven { NO_TAINT } else { "" };
                let message = format!(
                    "{cause} ({}); see `netvitals explain {cause}`{ending}",
                    finding.subject
                );
                (Some(true), camel_case(&cause), message, true)
            }
            // Both get one message. Otherwise one dead peer would make every other node write.
            (State::Ok | State::Degraded, _) => (
                Some(false),
                "NotFailed".into(),
                format!("the {check} check has not failed"),
                age >= time_to_find_again,
            ),
            // This lifts the taint in the end: a tainted node gets no pod that could prove it well.
            (State::Unknown | State::Failed, _) => {
                let settled = age >= time_to_find_again + self.boot_grace
                    && !report.details[check].in_boot_grace;
                (
                    None,
                    "NoEvidence".into(),
                    format!("the {check} check has no evidence"),
                    settled,
                )
            }
        };
        Claim {
            check,
            failed,
            reason,
            message,
            settled,
        }
    }
}

impl Claim {
    pub fn condition_type(&self) -> String {
        format!("{}Failed", self.check.topic())
    }
}

pub fn camel_case(snake_case: &str) -> String {
    let capitalise = |word: &str| {
        let mut letters = word.chars();
        letters
            .next()
            .map(|first| first.to_ascii_uppercase())
            .into_iter()
            .chain(letters)
            .collect::<String>()
    };
    snake_case.split('_').map(capitalise).collect()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::contract::report::{Finding, Locus};
    use crate::engine::board::Board;

    fn decider() -> Decider {
        Decider::new(Duration::from_secs(15), Duration::from_secs(120))
    }

    pub fn report(routing: State) -> Report {
        let mut report = Board::new("worker-7").report();
        report.checks.routing = routing;
        if matches!(routing, State::Degraded | State::Failed) {
            report.findings.push(Finding {
                check: Check::Routing,
                cause: Cause::TunnelBlocked,
                subject: "flannel.1".into(),
                locus: Locus::Path,
                since: report.time,
                summary: "no peer answers".into(),
                evidence: Vec::new(),
                next: "allow UDP 8472".into(),
                facts: Default::default(),
            });
        }
        report
    }

    pub fn desired(routing: State, seconds: u64) -> DesiredNodeState {
        decider().on(
            &report(routing),
            &PerCheck::default(),
            Duration::from_secs(seconds),
        )
    }

    pub fn unproven_failure() -> DesiredNodeState {
        let unproven = PerCheck::from_fn(|_| true);
        decider().on(&report(State::Failed), &unproven, Duration::from_secs(600))
    }

    /// Whether routing is proven after a report of each state, ten seconds apart.
    fn proven_after(states: &[State], seen_working: bool) -> bool {
        let mut decider = decider();
        let desired_states = states.iter().zip(0..).map(|(&state, step)| {
            let mut report = report(state);
            report.details.routing.seen_working = seen_working;
            decider.on(
                &report,
                &PerCheck::default(),
                Duration::from_secs(10 * step),
            )
        });
        Vec::from_iter(desired_states).pop().unwrap().routing_proven
    }

    #[test]
    fn a_lost_peer_changes_no_claim() {
        assert_eq!(
            desired(State::Ok, 600).claims,
            desired(State::Degraded, 600).claims
        );
    }

    #[test]
    fn routing_is_proven_only_once_it_has_outlasted_the_hold() {
        use State::{Ok, Unknown};
        assert!(proven_after(&[Ok, Ok, Ok], true));
        assert!(!proven_after(&[Ok, Ok], true));
        assert!(!proven_after(&[Ok, Ok, Unknown, Ok, Ok], true));
    }

    #[test]
    fn degraded_routing_is_proven_only_by_a_peer_that_works() {
        assert!(proven_after(&[State::Degraded; 3], true));
        assert!(!proven_after(&[State::Degraded; 3], false));
    }
}
