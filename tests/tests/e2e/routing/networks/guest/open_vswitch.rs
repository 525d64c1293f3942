//! Antrea, OVN-Kubernetes and Weave, on the kernel's Open vSwitch datapath.
//!
//! Only Antrea's routes list the peers, and not their hosts. On the other two a node has nothing to
//! probe without the API server.

use netvitals_lab::{Layout, Style};

use super::cloud::{self, expect_local_fault};
use super::*;

on_layouts!(healthy_node_is_unknown_and_names_the_flag_that_would_help:; guest: OVN, WEAVE);
fn healthy_node_is_unknown_and_names_the_flag_that_would_help(lab: &Lab) {
    cloud::healthy_node_is_unknown_and_names_the_flag_that_would_help(lab);
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn antrea_is_healthy_when_idle_and_when_busy() {
    let lab = Lab::new(Layout::ANTREA, 3);
    let probe = lab.node(1).serve();
    expect_peers_ok(&probe, 2);
    let _traffic = chatter(&lab);
    expect_healthy(&probe);
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn antreas_blocked_tunnel_is_named_though_the_switch_answers_arp() {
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
fn antreas_narrow_hop_is_named() {
    let lab = Lab::new(Layout::ANTREA, 3);
    let [a, b, _] = lab.nodes();
    lab.narrow_path_to(b, 1372);
    expect_reach(a, b);
    assert!(!a.reaches_with(b, 30_000), "the fault did not take");
    a.serve().expect_only(Cause::MtuBlackhole, b);
}

on_layouts!(blocked_tunnel_never_reads_ok:; guest: OVN, WEAVE);
fn blocked_tunnel_never_reads_ok(lab: &Lab) {
    let (probe, _traffic) = (lab.node(1).serve(), chatter(lab));
    lab.block_tunnel_to(lab.node(2));
    expect_cut_off(lab, lab.node(2));
    expect_never_ok(&probe);
}

/// The host's own port in the pod network.
fn gateway(node: &Node) -> &'static str {
    match node.overlay().style {
        Style::Antrea => "antrea-gw0",
        Style::Ovn => "ovn-k8s-mp0",
        _ => "weave",
    }
}

fn host_reaches(node: &Node, peer: &Node) -> bool {
    node.echoes((peer.pod_address(), netvitals_lab::ECHO_PORT), 16)
}

// As systemd-networkd does when it restarts. Pods still talk, and the kubelet's probes fail.
on_layouts!(gateway_that_loses_its_address_and_routes_is_named:; guest: ANTREA, OVN, WEAVE);
fn gateway_that_loses_its_address_and_routes_is_named(lab: &Lab) {
    let a = lab.node(1);
    let (probe, link) = (a.serve(), gateway(a));
    wait_until("the host reaches its pod", || host_reaches(a, a));
    probe.stays_quiet_for(HOLD);
    let length = if link == "weave" { 16 } else { 24 };
    let fault = delete(
        a,
        "address",
        format!("{}/{length} dev {link}", a.vtep().address),
    );
    assert!(!host_reaches(a, a), "the fault did not take");
    probe
        .expect_only(Cause::PodLinkBroken, Subject::Any)
        .expect_mention(link);
    fault.repair();
    a.program_all();
    probe.expect_clear();
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn ovns_lost_route_to_all_pods_is_named() {
    let lab = Lab::new(Layout::OVN, 3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    wait_until("the host reaches a peer's pod", || host_reaches(a, b));
    probe.stays_quiet_for(HOLD);
    a.sh(format!("ip route del {}", a.overlay().pods()));
    assert!(!host_reaches(a, b), "the fault did not take");
    probe
        .expect_only(Cause::RouteMissing, Subject::Any)
        .expect_mention(gateway(a));
    a.program_all();
    probe.expect_clear();
}

on_layouts!(pod_link_that_leaves_its_bridge_is_named:; guest: ANTREA, OVN, WEAVE);
fn pod_link_that_leaves_its_bridge_is_named(lab: &Lab) {
    let link = lab.node(1).pod_link();
    expect_local_fault(lab, Cause::PodLinkBroken, |node| {
        let settings = match node.overlay().style {
            Style::Antrea => "ofport_request=3",
            Style::Ovn => "external_ids:iface-id=pod1",
            _ => return detach(node, link, "weave"),
        };
        // A flow that names a port outlives it, and works again when the port is back.
        node.fault(
            format!("ovs-vsctl del-port {link}"),
            format!("ovs-vsctl add-port br-int {link} -- set Interface {link} {settings}"),
        )
    })
    .expect_mention(link);
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn weaves_bridge_that_is_down_or_cut_from_the_datapath_is_named() {
    let lab = Lab::new(Layout::WEAVE, 3);
    expect_local_fault(&lab, Cause::PodLinkBroken, |node| take_down(node, "weave"));
    expect_local_fault(&lab, Cause::PodLinkBroken, |node| {
        detach(node, "vethwe-bridge", "weave")
    })
    .expect_mention("vethwe-bridge");
}
