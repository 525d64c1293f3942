//! host-local's pool: exhausted by leaks, full of pods, or belonging to another network.

use std::net::Ipv4Addr;

use super::*;
use crate::checks::setup::state::{AddressRange, Lease, LeaseFolder, PoolConfig};
use crate::contract::report::Cause::IpamExhausted;
use crate::contract::report::State::{Degraded, Failed, Unknown};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 2);
const SHOP: [&str; 2] = ["shop/web-0", "shop/web-1"];

impl Node {
    /// The pool has one address.
    fn set_free_addresses(&mut self, free: usize) {
        let config = PoolConfig {
            network: "pods".into(),
            folder: "/leases/pods".into(),
            range_sets: vec![Vec::from_iter(AddressRange::in_message(NO_ADDRESS))],
            ..PoolConfig::default()
        };
        let leases = LeaseFolder {
            config,
            node_subnets: Vec::new(),
            leased: vec![ADDRESS.into(); 1 - free],
            bridge_addresses: Vec::new(),
        };
        self.change(|it| it.leases = Some(leases));
    }

    fn with_full_pool() -> Self {
        let mut node = Self::with(|_| {});
        node.set_free_addresses(0);
        node
    }

    /// Reports one lease, and lets five seconds pass.
    fn read_lease(&mut self, sandbox: &str, has_pod: bool) {
        let lease = Lease {
            address: ADDRESS.into(),
            sandbox: sandbox.into(),
            has_pod,
        };
        let pool = self.step.model().installation.pools[0].clone();
        self.give(Input::Leases(pool, vec![lease]));
        self.wait(5);
    }
}

#[test]
fn a_pool_exhausted_by_leaks_fails_the_node_until_it_is_repaired() {
    let mut node = Node::with_full_pool();
    node.keep_failing(&SHOP, NO_ADDRESS, 1);
    (0..100).for_each(|_| node.read_lease("gone", false));
    let mentions = ["1 of 1 lease has no pod", "/leases/pods", "10.1.0.2"];
    let impact = node.expect(IpamExhausted, Failed, &mentions).impact;
    assert_eq!(impact, Impact::Failed);
    node.set_free_addresses(1);
    node.wait(1);
    assert_eq!(node.history, [None, Some(IpamExhausted), None]);
}

#[test]
fn a_pool_that_is_full_of_pods_is_no_fault_until_another_pod_fails_on_it() {
    let mut node = Node::with_full_pool();
    (0..10).for_each(|_| node.read_lease("running", true));
    node.expect_never_alarmed(Unknown);
    node.keep_failing(&SHOP, NO_ADDRESS, 2);
    node.expect(IpamExhausted, Failed, &["none has leaked", "maxPods"]);
}

#[test]
fn leases_of_pods_that_come_and_go_are_no_leak() {
    let mut node = Node::with_full_pool();
    (0..10).for_each(|pod| node.read_lease(&pod.to_string(), false));
    node.expect_never_alarmed(Unknown);
}

#[test]
fn a_repair_clears_the_pods_that_failed_without_waiting_for_their_retry() {
    let mut node = Node::with_full_pool();
    node.keep_failing(&SHOP, NO_ADDRESS, 3);
    node.set_free_addresses(1);
    node.wait(1);
    assert_eq!(node.history, [None, Some(IpamExhausted), None]);
}

#[test]
fn calls_overrule_a_folder_that_seems_to_have_room() {
    let mut node = Node::with(|_| {});
    for _ in 0..3 {
        node.keep_failing(&SHOP, NO_ADDRESS, 1);
        node.set_free_addresses(1);
    }
    node.wait(1);
    node.expect(IpamExhausted, Failed, &[]);
}

#[test]
fn a_full_folder_that_new_pods_do_not_use_is_a_leftover() {
    let mut node = Node::with_full_pool();
    node.read_lease("gone", false);
    node.start_pod("a");
    (0..10).for_each(|_| node.read_lease("gone", false));
    node.expect_never_alarmed(State::Ok);
}

#[test]
fn a_pool_stays_exhausted_after_one_address_was_freed_and_taken() {
    let mut node = Node::with_full_pool();
    node.keep_failing(&["a", "b"], NO_ADDRESS, 1);
    node.start_pod("c");
    for pod in ["a", "b", "a", "b"] {
        let call = node.add("net", pod);
        for (program, status) in [("/cni/host-local", 1), ("/usr/sbin/iptables", 1)] {
            let pid = node.run(call, program);
            node.record(call, pid, Action::Exit(Exit::Status(status)));
        }
        node.refuse(call, 999, NO_ADDRESS);
        node.wait(7);
    }
    node.expect(IpamExhausted, Failed, &["host-local has no address"]);
}

#[test]
fn one_tenants_empty_pool_only_degrades() {
    let mut node = Node::with(|_| {});
    node.set_free_addresses(1);
    node.keep_failing(&SHOP, &NO_ADDRESS.replace("10.1.", "10.89."), 3);
    node.expect(IpamExhausted, Degraded, &["10.89.0.1"]);
}
