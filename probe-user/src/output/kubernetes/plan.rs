//! The least change that makes a Node agree with the desired state.

use k8s_openapi::api::core::v1::{Node, NodeCondition, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::desired::{Claim, DesiredNodeState, NO_TAINT};
use crate::contract::report::{Finding, Report};

pub const FAILURE_TAINT: &str = "netvitals/failed";

pub struct TaintPolicy {
    pub on_failure: bool,
    /// The key of a taint to remove once routing is proven.
    pub startup: Option<String>,
}

pub struct Change<'a> {
    pub condition: NodeCondition,
    claim: &'a Claim,
    was_failed: bool,
}

/// The text of a Kubernetes Event.
#[derive(Debug, PartialEq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

pub fn conditions<'a>(
    node: &Node,
    desired: &'a DesiredNodeState,
    now: Timestamp,
) -> Vec<Change<'a>> {
    let change = |claim: &'a Claim| {
        let recorded = recorded(node, claim);
        let was_failed = recorded.is_some_and(is_true);
        let status = match claim.failed {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let same_status = recorded.filter(|recorded| recorded.status == status);
        let agrees =
            same_status.is_some_and(|recorded| recorded.message.as_ref() == Some(&claim.message));
        // Until it has settled, "no evidence" is true of any new daemon and not worth a write.
        let premature =
            !claim.settled && (was_failed || (claim.failed.is_none() && recorded.is_some()));
        let since = same_status.and_then(|recorded| recorded.last_transition_time.clone());
        let condition = NodeCondition {
            type_: claim.condition_type(),
            status: status.into(),
            reason: Some(claim.reason.clone()),
            message: Some(claim.message.clone()),
            last_heartbeat_time: Some(Time(now)),
            last_transition_time: since.or(Some(Time(now))),
        };
        (!agrees && !premature).then_some(Change {
            condition,
            claim,
            was_failed,
        })
    };
    desired.claims.iter().filter_map(change).collect()
}

/// The node's new taints, if they must change. They follow the conditions that it holds.
pub fn taints(node: &Node, desired: &DesiredNodeState, policy: &TaintPolicy) -> Option<Vec<Taint>> {
    let before = node
        .spec
        .as_ref()
        .and_then(|spec| spec.taints.as_deref())
        .unwrap_or_default();
    let failed = desired
        .claims
        .iter()
        .any(|claim| recorded(node, claim).is_some_and(brings_taint));
    let tainted = failed && policy.on_failure;
    let lifted = policy.startup.as_ref().filter(|_| desired.routing_proven);

    let mut after = before.to_vec();
    after.retain(|taint| Some(&taint.key) != lifted && (tainted || taint.key != FAILURE_TAINT));
    if tainted && !after.iter().any(|taint| taint.key == FAILURE_TAINT) {
        after.push(Taint {
            key: FAILURE_TAINT.into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        });
    }
    (after != before).then_some(after)
}

impl Notice {
    pub fn warning(reason: String, finding: &Finding) -> Self {
        let Finding {
            cause,
            summary,
            next,
            ..
        } = finding;
        Self {
            warning: true,
            reason,
            message: format!("{cause}: {summary}; next: {next}"),
        }
    }
}

impl Change<'_> {
    /// The Event for this change, if a failure starts or ends with it.
    pub fn notice(&self, report: &Report) -> Option<Notice> {
        let Claim {
            check,
            failed,
            message,
            ..
        } = self.claim;
        match (self.was_failed, *failed == Some(true)) {
            (false, true) => {
                let finding = report
                    .findings
                    .iter()
                    .find(|finding| finding.check == *check)?;
                Some(Notice::warning(self.claim.condition_type(), finding))
            }
            (true, false) => Some(Notice {
                warning: false,
                reason: format!("{}Cleared", check.topic()),
                message: message.clone(),
            }),
            (false, false) | (true, true) => None,
        }
    }
}

fn recorded<'a>(node: &'a Node, claim: &Claim) -> Option<&'a NodeCondition> {
    let wanted = claim.condition_type();
    node.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == wanted)
}

fn is_true(condition: &NodeCondition) -> bool {
    condition.status == "True"
}

fn brings_taint(condition: &NodeCondition) -> bool {
    let message = condition.message.as_deref().unwrap_or_default();
    is_true(condition) && !message.ends_with(NO_TAINT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::report::State;
    use crate::output::kubernetes::desired::tests::{desired, report, unproven_failure};

    const EARLIER: Timestamp = Timestamp::UNIX_EPOCH;
    const LATER: Timestamp = Timestamp::constant(600, 0);

    /// A node on which an earlier run has recorded this state of routing.
    fn node(routing: State, taints: &[&str]) -> Node {
        let (mut node, desired) = (Node::default(), desired(routing, 600));
        let recorded = conditions(&node, &desired, EARLIER)
            .into_iter()
            .map(|change| change.condition);
        node.status.get_or_insert_default().conditions = Some(recorded.collect());
        let taints = taints.iter().map(|&key| Taint {
            key: key.into(),
            ..Taint::default()
        });
        node.spec.get_or_insert_default().taints = Some(taints.collect());
        node
    }

    fn statuses(before: State, now: State, age: u64) -> Vec<String> {
        let desired = desired(now, age);
        conditions(&node(before, &[]), &desired, LATER)
            .into_iter()
            .map(|change| change.condition.status)
            .collect()
    }

    fn keys(node: &Node, on_failure: bool, routing_proven: bool) -> Option<Vec<String>> {
        let desired = DesiredNodeState {
            routing_proven,
            ..desired(State::Ok, 0)
        };
        let taints = taints(
            node,
            &desired,
            &TaintPolicy {
                on_failure,
                startup: Some("new".into()),
            },
        )?;
        Some(taints.into_iter().map(|taint| taint.key).collect())
    }

    #[test]
    fn a_restart_writes_nothing() {
        assert!(statuses(State::Failed, State::Unknown, 1).is_empty());
        assert!(statuses(State::Failed, State::Ok, 10).is_empty());
        assert!(statuses(State::Failed, State::Failed, 20).is_empty());
        assert!(statuses(State::Ok, State::Unknown, 1).is_empty());
    }

    #[test]
    fn a_failure_is_written_at_once_and_a_repair_once_settled() {
        assert_eq!(statuses(State::Ok, State::Failed, 16), ["True"]);
        assert_eq!(statuses(State::Failed, State::Ok, 35), ["False"]);
    }

    #[test]
    fn a_failure_without_evidence_lapses_after_the_boot_grace() {
        assert!(statuses(State::Failed, State::Unknown, 120).is_empty());
        assert_eq!(statuses(State::Failed, State::Unknown, 155), ["Unknown"]);
    }

    #[test]
    fn a_better_cause_keeps_the_time_and_is_no_news() {
        let mut desired = desired(State::Failed, 600);
        desired.claims[0].message = "local_firewall".into();
        let changes = conditions(&node(State::Failed, &[]), &desired, LATER);
        assert_eq!(
            changes[0].condition.last_transition_time,
            Some(Time(EARLIER))
        );
        assert_eq!(changes[0].notice(&report(State::Failed)), None);
    }

    #[test]
    fn the_taint_follows_the_recorded_condition_and_spares_others() {
        assert_eq!(
            keys(&node(State::Failed, &["gpu"]), true, false).unwrap(),
            ["gpu", FAILURE_TAINT]
        );
        assert_eq!(
            keys(&node(State::Failed, &[FAILURE_TAINT, "gpu"]), true, false),
            None
        );
        assert_eq!(
            keys(&node(State::Ok, &[FAILURE_TAINT, "gpu"]), true, false).unwrap(),
            ["gpu"]
        );
    }

    #[test]
    fn a_failure_that_needs_a_new_pod_keeps_its_condition_and_lifts_the_taint() {
        let (mut node, desired) = (node(State::Failed, &[FAILURE_TAINT]), unproven_failure());
        let change = conditions(&node, &desired, LATER).remove(0);
        assert_eq!(change.condition.status, "True");
        assert_eq!(change.notice(&report(State::Failed)), None);
        node.status.get_or_insert_default().conditions = Some(vec![change.condition]);
        assert_eq!(keys(&node, true, false), Some(vec![]));
    }

    #[test]
    fn switching_tainting_off_lifts_the_taint() {
        assert_eq!(
            keys(&node(State::Failed, &[FAILURE_TAINT]), false, false),
            Some(vec![])
        );
    }

    #[test]
    fn the_startup_taint_waits_for_proof() {
        assert_eq!(keys(&node(State::Ok, &["new"]), false, false), None);
        assert_eq!(
            keys(&node(State::Ok, &["new", "gpu"]), false, true).unwrap(),
            ["gpu"]
        );
    }
}
