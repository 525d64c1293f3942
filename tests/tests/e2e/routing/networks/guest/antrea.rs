//! Antrea, on Open vSwitch. Its routes list the peers, and not their hosts.

use super::*;

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn idle_then_busy_cluster_is_healthy() {
    let lab = Lab::new(Layout::ANTREA, 3);
    let probe = lab.node(1).serve();
    expect_peers_ok(&probe, 2);
    let _traffic = chatter(&lab);
    expect_healthy(&probe);
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn blocked_tunnel_is_named_though_the_switch_answers_arp() {
    let lab = Lab::new(Layout::ANTREA, 3);
    let [a, b, _] = lab.nodes();
    let fault = lab.block_tunnel_to(b);
    expect_cut_off(&lab, b);
    let gateway = b.vtep().address;
    a.run(&["ping", "-c1", "-W1", &gateway.to_string()]);
    let neighbor = a.sh(format!("ip neigh show {gateway}"));
    assert!(neighbor.contains("aa:bb:cc:dd:ee:ff"), "{neighbor}");
    let probe = a.serve();
    probe.expect_only(Cause::TunnelBlocked, b);
    fault.repair();
    expect_recovery(&probe);
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn narrow_hop_is_named() {
    let lab = Lab::new(Layout::ANTREA, 3);
    let [a, b, _] = lab.nodes();
    lab.narrow_path_to(b, 1372);
    expect_reach(a, b);
    assert!(!a.reaches_with(b, 30_000), "the fault did not take");
    a.serve().expect_only(Cause::MtuBlackhole, b);
}

/// Open vSwitch has restarted, and the agent has not written its flows again.
#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn switch_that_has_lost_its_flows_is_named() {
    let lab = Lab::new(Layout::ANTREA, 3);
    let a = lab.node(1);
    let probe = a.serve();
    expect_peers_ok(&probe, 2);
    let fault = a.fault(
        "ovs-ofctl --no-stats dump-flows br-int >/run/flows; ovs-ofctl del-flows br-int",
        "ovs-ofctl add-flows br-int /run/flows",
    );
    expect_isolated(&lab);
    (probe.expect_only(Cause::TunnelBlocked, "antrea-gw0")).expect_mention("dump-flows");
    fault.repair();
    expect_recovery(&probe);
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn switch_that_has_lost_its_tunnel_is_named() {
    let lab = Lab::new(Layout::ANTREA, 3);
    let a = lab.node(1);
    let probe = a.serve();
    expect_peers_ok(&probe, 2);
    let fault = a.fault(
        "ovs-vsctl del-port antrea-tun0",
        "ovs-vsctl add-port br-int antrea-tun0 -- set Interface antrea-tun0 type=geneve \
         ofport_request=1 options:remote_ip=flow options:key=flow",
    );
    expect_isolated(&lab);
    probe.expect_only(Cause::DeviceMissing, Subject::Any);
    fault.repair();
    expect_recovery(&probe);
}
