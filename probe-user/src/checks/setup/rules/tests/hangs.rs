//! Calls that hang, and their look-alikes.

use super::*;
use crate::checks::setup::state::Owner;
use crate::contract::report::Cause::{CniStalled, IpamExhausted};
use crate::contract::report::State::{Degraded, Failed, Unknown};

fn lock() -> Obstacle {
    let holder = Some(Owner {
        pid: 77,
        name: "backup".into(),
        is_stopped: false,
    });
    Obstacle::Lock {
        path: "/ipam/lock".into(),
        holder,
    }
}

#[test]
fn a_hang_is_one_finding_through_kills_and_retries() {
    let mut node = Node::new();
    for _ in 0..3 {
        let call = node.add("net", "a");
        let delegate = node.run(call, "/cni/host-local");
        node.block(call, delegate, lock());
        node.wait(240);
        node.expect(
            CniStalled,
            Degraded,
            &["host-local waits for the lock /ipam/lock, held by backup (pid 77)"],
        );
        node.end(call, SIGKILL);
        node.wait(12);
    }
    node.expect(CniStalled, Degraded, &["is gone"]);
    node.start_pod("a");
    node.wait(3);
    assert_eq!(
        (node.history, node.state),
        (vec![None, Some(CniStalled), None], State::Ok)
    );
}

#[test]
fn a_plugin_that_times_out_by_itself_stays_stalled_between_attempts() {
    let mut node = Node::new();
    for _ in 0..3 {
        let calls = ["a", "b"].map(|pod| node.add("net", pod));
        node.wait(30);
        calls
            .into_iter()
            .for_each(|call| node.refuse(call, 999, "context deadline exceeded"));
        node.wait(14);
    }
    node.expect(CniStalled, Failed, &["context deadline exceeded"]);
    assert_eq!(node.history, [None, Some(CniStalled)]);
}

#[test]
fn a_slow_call_that_then_names_its_cause_leaves_no_gap() {
    let mut node = Node::new();
    let call = node.add("net", "a");
    node.wait(20);
    node.refuse_in(call, "host-local", NO_ADDRESS);
    node.wait(12);
    for _ in 0..2 {
        let call = node.add("net", "a");
        node.refuse_in(call, "host-local", NO_ADDRESS);
        node.wait(12);
    }
    assert_eq!(node.history, [None, Some(CniStalled), Some(IpamExhausted)]);
}

#[test]
fn a_hang_that_is_killed_and_not_retried_clears() {
    let mut node = Node::new();
    let call = node.add("net", "a");
    node.wait(20);
    node.end(call, SIGKILL);
    node.wait(15);
    assert_eq!(
        (node.history, node.state),
        (vec![None, Some(CniStalled), None], Unknown)
    );
}

#[test]
fn behind_multus_the_inner_hang_is_the_finding() {
    let mut node = Node::new();
    let shim = node.add("multus-shim", "a");
    let inner = node.call(Verb::Add, "calico", "a");
    node.block(
        shim,
        shim.pid(),
        Obstacle::Socket {
            address: "/run/multus.sock".into(),
            server: None,
        },
    );
    node.block(inner, inner.pid(), lock());
    node.wait(16);
    assert_eq!(
        node.expect(CniStalled, Degraded, &["/ipam/lock"]).subject,
        "calico"
    );
}

#[test]
fn two_plugins_behind_one_lock_are_one_finding() {
    let mut node = Node::new();
    for (plugin, pod) in [("bridge", "a"), ("ptp", "b")] {
        let call = node.add(plugin, pod);
        node.block(call, call.pid(), lock());
    }
    node.wait(16);
    node.expect(CniStalled, Failed, &["a, b"]);
}

#[test]
fn a_hung_del_never_fails_the_node() {
    let mut node = Node::new();
    for pod in ["a", "b"] {
        node.call(Verb::Del, "net", pod);
    }
    node.wait(16);
    node.expect(CniStalled, Degraded, &["DEL", "2 calls"]);
}

#[test]
fn a_daemon_that_a_plugin_leaves_behind_is_no_hang() {
    let mut node = Node::new();
    let call = node.add("net", "a");
    node.run(call, "/usr/sbin/dnsmasq");
    node.end(call, Exit::SUCCESS);
    node.wait(60);
    node.expect_never_alarmed(State::Ok);
}
