//! OVN-Kubernetes. One route serves for all peers, which only the roster lists.

use super::open_vswitch::{gateway, host_reaches, watch, watch_with_roster};
use super::*;

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn lost_route_to_all_pods_is_named() {
    let lab = Lab::new(Layout::OVN, 3);
    let ([a, b, _], probe) = (lab.nodes(), watch(&lab));
    a.sh(format!("ip route del {}", a.overlay().pods()));
    assert!(!host_reaches(a, b), "the fault did not take");
    probe.expect_only(Cause::RouteMissing, gateway(a));
    a.program_all();
    probe.expect_clear();
}

/// A node whose ovn-controller has no address for its tunnels makes none.
#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn switch_without_a_tunnel_since_before_the_start_is_named_with_the_roster() {
    let lab = Lab::new(Layout::OVN, 3);
    let [a, b, _] = lab.nodes();
    expect_reach(a, b);
    let fault = a.fault(
        "ovs-vsctl remove Open_vSwitch . external_ids ovn-encap-ip
         for port in $(ovs-vsctl --bare --columns=name find Interface type=geneve); do
             ovs-vsctl del-port $port
         done",
        format!(
            "ovs-vsctl set Open_vSwitch . external_ids:ovn-encap-ip={}",
            a.address()
        ),
    );
    wait_until("the kernel's cached flows are gone", || !a.reaches(b));
    expect_isolated(&lab);
    let probe = a.serve_with_roster();
    probe.expect_only(Cause::DeviceMissing, Subject::Any);
    fault.repair();
    expect_recovery(&probe);
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn dead_host_is_named_with_the_roster() {
    let lab = Lab::new(Layout::OVN, 3);
    let (c, probe) = (lab.node(3), watch_with_roster(&lab));
    let fault = lab.unplug(c);
    expect_cut_off(&lab, c);
    probe.expect_only(Cause::PeerUnreachable, c.address());
    fault.repair();
    expect_recovery(&probe);
}
