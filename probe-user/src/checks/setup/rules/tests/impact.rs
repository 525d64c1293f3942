//! Which failures are the node's, and which may be the pods' own.

use super::*;
use crate::contract::report::Cause::{CniFailing, CniStalled};
use crate::contract::report::State::{Degraded, Failed};

const SHOP: [&str; 2] = ["shop/web-0", "shop/web-1"];
const OLD_BRIDGE: &str = "\"cni0\" already has an IP address different from 10.244.1.1/24";

#[test]
fn one_namespace_only_degrades_a_node_where_another_has_started() {
    let mut node = Node::new();
    node.start_pod("billing/api");
    node.start_pod("shop/old");
    node.wait(3600);
    node.keep_failing(&SHOP, "no network named storag", 40);
    node.expect(CniFailing, Degraded, &["storag"]);
}

#[test]
fn one_namespace_alone_never_keeps_other_pods_away() {
    let mut node = Node::new();
    node.keep_failing(&SHOP, "no network named storag", 2);
    let impact = node.expect(CniFailing, Failed, &[]).impact;
    assert_eq!(impact, Impact::FailedUnproven);
}

#[test]
fn a_mistyped_annotation_is_the_pods_own_in_any_number_of_namespaces() {
    let mut node = Node::new();
    let message = "cannot find a network-attachment-definition (storag) in namespace (a)";
    node.keep_failing(&["a/1", "a/2", "b/1"], message, 3);
    node.expect(CniFailing, Degraded, &[]);
}

#[test]
fn the_taint_lifts_so_that_a_new_pod_can_test_the_node() {
    let impact = |node: &Node| node.expect(CniFailing, Failed, &[]).impact;
    let mut node = Node::new();
    node.keep_failing(&["a/1", "b/1"], "vague", 3);
    assert_eq!(impact(&node), Impact::Failed);
    node.keep_failing(&["a/1", "b/1"], "vague", 8);
    assert_eq!(impact(&node), Impact::FailedUnproven);

    node.keep_failing(&["a/1", "b/1", "c/1"], "vague", 1);
    assert_eq!(impact(&node), Impact::Failed);
    node.start_pod("d/1");
    node.keep_failing(&["a/1", "b/1", "c/1"], "vague", 3);
    node.expect(CniFailing, Degraded, &[]);
}

#[test]
fn one_failure_beside_bad_pods_does_not_fail_the_node() {
    let mut node = Node::new();
    node.keep_failing(&SHOP, "no such network", 1);
    node.start_pod("billing/api");
    node.keep_failing(&SHOP, "no such network", 3);
    node.fail_pod("jobs/1", "pod was deleted");
    node.wait(1);
    node.expect(CniFailing, Degraded, &[]);
}

#[test]
fn one_failure_in_another_namespace_does_not_confirm_a_bad_pod() {
    let mut node = Node::new();
    node.keep_failing(&SHOP[..1], "no such network", 3);
    node.fail_pod("jobs/1", "pod was deleted");
    node.wait(1);
    node.expect(CniFailing, Degraded, &[]);
}

#[test]
fn a_hang_is_not_excused_by_an_earlier_start() {
    let mut node = Node::new();
    node.start_pod("billing/api");
    for pod in SHOP {
        node.add("net", pod);
    }
    node.wait(16);
    let impact = node.expect(CniStalled, Failed, &[]).impact;
    assert_eq!(impact, Impact::FailedUnproven);
}

#[test]
fn deleted_pods_are_not_named_as_waiting() {
    let tenants = ["shop/web-0", "billing/web-1"];
    for (pods, message, findings) in [(&tenants, OLD_BRIDGE, 1), (&SHOP, "no such network", 0)] {
        let mut node = Node::new();
        node.keep_failing(pods, message, 3);
        assert!(node.summary.starts_with("2 pods waiting"));
        node.wait(14);
        assert_eq!(node.findings.len(), findings);
        let all = format!("{} {:?}", node.summary, node.findings);
        assert!(!all.contains("web-") && !all.contains("waiting"), "{all}");
    }
}

/// Starts 80 ADDs at once, and lets `count` of them through, one a second.
fn queue(count: usize) -> Node {
    let mut node = Node::new();
    let calls: Vec<_> = (0..80)
        .map(|n| node.add("net", &format!("{n}/a")))
        .collect();
    for call in calls.into_iter().take(count) {
        node.wait(1);
        node.end(call, Exit::SUCCESS);
    }
    node
}

#[test]
fn a_queue_that_moves_is_no_fault() {
    let node = queue(79);
    node.expect_never_alarmed(State::Ok);
    assert!(node.summary.contains("in a queue"), "{}", node.summary);
}

#[test]
fn a_queue_that_stops_is_a_hang() {
    let mut node = queue(40);
    node.wait(15);
    node.expect(CniStalled, Failed, &["40 pods"]);
}

#[test]
fn quick_starts_do_not_hide_a_call_that_hangs() {
    let mut node = Node::new();
    node.add("net", "a/stuck");
    for second in 0..16 {
        node.start_pod(&format!("b/{second}"));
        node.wait(1);
    }
    node.expect(CniStalled, Degraded, &["a/stuck"]);
}
