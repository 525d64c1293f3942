//! What is Cilium's own. The faults that it shares with other networks are tested with those.

use netvitals_lab::{Layout, UPLINK};

use super::*;

on_layouts!(policy_drops_on_both_nodes_are_healthy:; long: CILIUM, CILIUM_NATIVE);
fn policy_drops_on_both_nodes_are_healthy(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let (probe, _traffic) = watch_busy(lab);
    b.deny_by_cilium_policy();
    expect_cut_off(lab, b);
    probe.stays_quiet();
    // The daemon's hooks must not let a denied packet by.
    a.deny_by_cilium_policy();
    expect_isolated(lab);
    expect_healthy(&probe);
}

on_layouts!(peers_without_health_endpoints_are_judged_by_their_routers:;
    long: CILIUM, CILIUM_NATIVE);
fn peers_without_health_endpoints_are_judged_by_their_routers(lab: &Lab) {
    for node in lab.all_nodes() {
        node.remove_health_endpoint(lab.all_nodes());
    }
    expect_reach(lab.node(1), lab.node(2));
    let probe = lab.node(1).serve();
    expect_peers_ok(&probe, 2);
    expect_healthy(&probe);
}

// Pods' packets for other nodes never meet that chain.
on_layouts!(forward_policy_of_drop_that_the_programs_bypass_is_healthy:; long: CILIUM);
fn forward_policy_of_drop_that_the_programs_bypass_is_healthy(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    a.firewall("forward", "policy drop");
    expect_reach(a, b);
    let (probe, _traffic) = watch_busy(lab);
    expect_healthy(&probe);
}

// The peer's lease ran out, and the agents have not heard of its new address.
on_layouts!(peer_whose_address_changed_is_named_by_the_old_one:; long: CILIUM, CILIUM_NATIVE);
fn peer_whose_address_changed_is_named_by_the_old_one(lab: &Lab) {
    let b = lab.node(2);
    let (probe, _traffic) = watch_busy(lab);
    let subnet = b.gateway().to_string();
    b.sh(format!(
        "ip -4 address flush dev {UPLINK}; ip address add {subnet}99/24 dev {UPLINK}
         ip route add default via {subnet}"
    ));
    expect_cut_off(lab, b);
    probe.expect_only(Cause::PeerUnreachable, b.address());
}

/// The peer still answers this host's own address.
#[test]
#[ignore = "a long test"]
fn native_peer_without_its_route_back_is_named() {
    let lab = Lab::new(Layout::CILIUM_NATIVE, 3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    expect_peers_ok(&probe, 2);
    b.remove_route(a);
    expect_cut_off(&lab, b);
    probe.expect_only(Cause::PodTrafficBlocked, b.address());
    b.program(a);
    expect_recovery(&probe);
}

/// Cilium has moved the rule for the local table, and systemd-networkd deletes it as foreign.
#[test]
#[ignore = "a long test"]
fn deleted_rule_for_the_local_table_is_named() {
    let lab = Lab::new(Layout::CILIUM, 3);
    let (probe, _traffic) = watch_busy(&lab);
    let fault = delete(lab.node(1), "rule", "pref 100 lookup local");
    expect_isolated(&lab);
    wait_until("the finding in the log", || {
        probe.log().contains("local_rule_missing")
    });
    fault.repair();
    expect_recovery(&probe);
}

/// With native routing, a node in another subnet is in the ipcache and gets no route.
#[test]
#[ignore = "a long test"]
fn node_in_the_ipcache_without_a_direct_route_is_named() {
    let lab = Lab::new(Layout::CILIUM_NATIVE, 3);
    let [a, b, _] = lab.nodes();
    a.remove_route(b);
    expect_cut_off(&lab, b);
    let probe = a.serve();
    probe.expect_only(Cause::RouteMissing, b.address());
    a.program(b);
    expect_recovery(&probe);
}

/// The cloud routes pods' ranges, so that a node needs only its default route.
#[test]
#[ignore = "a long test"]
fn native_routing_by_the_default_route_is_healthy() {
    let lab = Lab::new(Layout::CILIUM_NATIVE, 3);
    let [a, b, c] = lab.nodes();
    for peer in [b, c] {
        let route = format!("{} via {}", peer.vtep().blocks[0], peer.address());
        lab.router().add_route(route);
        a.remove_route(peer);
        expect_reach(a, peer);
    }
    let (probe, _traffic) = watch_busy(&lab);
    expect_healthy(&probe);
}

#[test]
#[ignore = "a long test"]
fn ipcache_of_an_unknown_layout_is_never_guessed_at() {
    let lab = Lab::new(Layout::CILIUM, 3);
    let [a, b, _] = lab.nodes();
    a.pin_unknown_ipcache();
    expect_reach(a, b);
    let probe = a.serve();
    probe.expect_report("a note on the ipcache", |report| {
        let detail = &report.details[&Check::Routing];
        let mut remarks = detail.notes.iter().chain(&detail.blind);
        remarks.any(|remark| remark.contains("ipcache"))
    });
    probe.stays_quiet();
    probe.expect_state(Check::Routing, State::Unknown);
    let _traffic = chatter(&lab);
    probe.expect_state(Check::Routing, State::Ok);
    assert_eq!(probe.metric("netvitals_peers"), 0.0);
    lab.block_tunnel_to(b);
    expect_cut_off(&lab, b);
    expect_never_ok(&probe);
}

#[test]
#[ignore = "a long test"]
fn ipcache_of_250_000_pods_costs_under_8_mib_and_hides_no_fault() {
    let lab = Lab::new(Layout::CILIUM, 3);
    let [a, b, c] = lab.nodes();
    let small = watch_busy(&lab).0.process().anonymous_kib();
    a.cache_pods_of(c, 250_000);
    let (probe, _traffic) = watch_busy(&lab);
    lab.block_tunnel_to(b);
    expect_cut_off(&lab, b);
    probe.expect_only(Cause::TunnelBlocked, b.address());
    let large = probe.process().anonymous_kib();
    assert!(large < small + 8 * 1024, "{small} KiB became {large} KiB");
}
