//! Sandboxes that are torn down as soon as they have their network.

use super::*;
use crate::contract::report::State::Unknown;

const PODS: [&str; 3] = ["kube-system/dns-0", "kube-system/dns-1", "shop/web-0"];

impl Node {
    fn keep_tearing_down(&mut self, pods: &[&str], pause: u32, rounds: u32) {
        for _ in 0..rounds {
            for pod in pods {
                self.start_pod(pod);
                self.succeed(Verb::Del, "net", pod);
            }
            self.wait(pause);
        }
    }

    fn with_a_running_pod() -> Self {
        let mut node = Self::new();
        node.start_pod("billing/api");
        node.wait(60);
        node
    }
}

#[test]
fn torn_down_sandboxes_leave_the_check_unknown_until_a_sandbox_lasts() {
    for (pause, rounds) in [(12, 2), (15, 2), (1, 62)] {
        let mut node = Node::with_a_running_pod();
        node.keep_tearing_down(&PODS, pause, rounds);
        for _ in 0..20 {
            node.expect_never_alarmed(Unknown);
            node.keep_tearing_down(&PODS, pause, 1);
        }
        let reason = "3 pods cannot start (kube-system/dns-0, kube-system/dns-1, shop/web-0): each ADD works";
        assert!(node.summary.starts_with(reason), "{}", node.summary);
        node.start_pod(PODS[0]);
        node.wait(11);
        node.expect_never_alarmed(State::Ok);
    }
}

#[test]
fn a_sandbox_that_lasts_a_few_seconds_is_no_start_either() {
    let mut node = Node::with_a_running_pod();
    for round in 0..5 {
        let calls = PODS.map(|pod| {
            node.start_pod(pod);
            (pod, node.sandbox)
        });
        node.wait(6);
        assert!(round < 2 || node.state == Unknown);
        for (pod, sandbox) in calls {
            node.sandbox = sandbox;
            node.succeed(Verb::Del, "net", pod);
        }
        node.wait(12);
    }
}

#[test]
fn deleting_stuck_pods_proves_nothing_but_a_new_pod_does() {
    let mut node = Node::with_a_running_pod();
    node.keep_tearing_down(&PODS, 12, 3);
    node.wait(600);
    node.expect_never_alarmed(Unknown);
    node.keep_tearing_down(&["jobs/1"], 2, 1);
    node.expect_never_alarmed(State::Ok);
}

#[test]
fn one_stuck_pod_is_at_fault_itself_unless_no_other_was_seen() {
    for (mut node, state) in [
        (Node::with_a_running_pod(), State::Ok),
        (Node::new(), Unknown),
    ] {
        node.keep_tearing_down(&PODS[..1], 12, 5);
        node.expect_never_alarmed(state);
        assert!(node.summary.contains(PODS[0]), "{}", node.summary);
    }
}

#[test]
fn stuck_pods_are_at_fault_themselves_once_another_has_started() {
    let mut node = Node::new();
    node.keep_tearing_down(&PODS, 12, 2);
    node.start_pod("billing/api");
    node.keep_tearing_down(&PODS, 12, 20);
    node.expect_never_alarmed(State::Ok);
}

#[test]
fn quick_churn_of_different_pods_is_healthy() {
    let mut node = Node::new();
    node.wait(60);
    for second in 0..200 {
        let jobs = Vec::from_iter((0..12).map(|job| format!("jobs/{second}-{job}")));
        node.keep_tearing_down(&Vec::from_iter(jobs.iter().map(String::as_str)), 1, 1);
        node.expect_never_alarmed(State::Ok);
    }
    node.keep_tearing_down(&PODS, 12, 3);
    node.expect_never_alarmed(Unknown);
}

#[test]
fn the_witnesss_own_start_proves_an_idle_node_until_other_sandboxes_do_not_last() {
    let mut node = Node::new();
    node.wait(30);
    node.expect_never_alarmed(Unknown);
    node.give(Input::WitnessStarted(node.now));
    node.wait(1);
    node.expect_never_alarmed(State::Ok);
    assert!(node.summary.starts_with("the witness's pod started"));
    node.keep_tearing_down(&PODS, 12, 3);
    node.expect_never_alarmed(Unknown);
}
