//! Weave Net. Its pods share a bridge, which a pair of links joins to the datapath.

use super::super::cloud::expect_local_fault;
use super::open_vswitch::expect_gateway_fault;
use super::*;

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn bridge_that_is_down_is_named() {
    let lab = Lab::new(Layout::WEAVE, 3);
    expect_gateway_fault(&lab, |node| take_down(node, "weave")).expect_mention("is down");
}

/// systemd-networkd takes every link that it manages off its bridge.
#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn bridge_that_loses_all_its_ports_is_one_finding() {
    let lab = Lab::new(Layout::WEAVE, 3);
    expect_local_fault(&lab, Cause::PodLinkBroken, |node| {
        let links = format!("{} vethwe-bridge", node.pod_link());
        let set = |master| format!("for link in {links}; do ip link set $link {master}; done");
        node.fault(set("nomaster"), set("master weave"))
    })
    .expect_mention("vethwe-bridge");
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn tunnel_blocked_before_the_start_is_named_with_the_roster() {
    let lab = Lab::new(Layout::WEAVE, 3);
    let [a, b, _] = lab.nodes();
    lab.block_tunnel_to(b);
    expect_cut_off(&lab, b);
    (a.serve_with_roster()).expect_only(Cause::TunnelBlocked, b.address());
}
