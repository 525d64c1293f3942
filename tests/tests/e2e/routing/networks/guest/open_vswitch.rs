//! What Antrea, OVN-Kubernetes and Weave have in common.

use netvitals_lab::{ECHO_PORT, Finding, Style};

use super::super::cloud::{self, expect_local_fault};
use super::*;

/// The host's own port in the pod network.
pub fn gateway(node: &Node) -> &'static str {
    match node.overlay().style {
        Style::Antrea => "antrea-gw0",
        Style::Ovn => "ovn-k8s-mp0",
        _ => "weave",
    }
}

pub fn host_reaches(node: &Node, peer: &Node) -> bool {
    node.echoes((peer.pod_address(), ECHO_PORT), 16)
}

/// A daemon on node 1, once the switches have their flows.
pub fn watch(lab: &Lab) -> Daemon {
    let [a, b, _] = lab.nodes();
    wait_until("the host reaches a peer's pod", || host_reaches(a, b));
    let probe = a.serve();
    probe.stays_quiet_for(HOLD);
    probe
}

/// One that has found both peers healthy.
pub fn watch_with_roster(lab: &Lab) -> Daemon {
    let [a, b, c] = lab.nodes();
    [b, c].into_iter().for_each(|peer| expect_reach(a, peer));
    let probe = a.serve_with_roster();
    expect_peers_ok(&probe, 2);
    probe
}

/// Cuts node 1 off from its own pod with `damage`. Returns the finding, once cleared.
#[track_caller]
pub fn expect_gateway_fault(lab: &Lab, damage: impl FnOnce(&Node) -> Fault) -> Finding {
    let (a, probe) = (lab.node(1), watch(lab));
    let fault = damage(a);
    assert!(!host_reaches(a, a), "the fault did not take");
    let finding = probe.expect_only(Cause::PodLinkBroken, gateway(a));
    fault.repair();
    a.program_all();
    expect_repair(a, &probe);
    finding
}

/// Without the roster, only Antrea has peers to prove.
#[track_caller]
fn expect_repair(node: &Node, probe: &Daemon) {
    probe.expect_clear();
    if node.overlay().style == Style::Antrea {
        probe.expect_state(Check::Routing, State::Ok);
    }
}

/// As systemd-networkd does when it restarts. Pods still talk, and the kubelet's probes fail.
fn strip_gateway(node: &Node) -> Fault {
    let link = gateway(node);
    let length = if link == "weave" { 16 } else { 24 };
    delete(
        node,
        "address",
        format!("{}/{length} dev {link}", node.vtep().address),
    )
}

on_layouts!(healthy_node_is_unknown_and_names_the_flag_that_would_help:; guest: OVN, WEAVE);
fn healthy_node_is_unknown_and_names_the_flag_that_would_help(lab: &Lab) {
    expect_reach(lab.node(1), lab.node(2));
    cloud::healthy_node_is_unknown_and_names_the_flag_that_would_help(lab);
}

on_layouts!(blocked_tunnel_never_reads_ok_without_the_roster:; guest: OVN, WEAVE);
fn blocked_tunnel_never_reads_ok_without_the_roster(lab: &Lab) {
    let (probe, _traffic) = (watch(lab), chatter(lab));
    lab.block_tunnel_to(lab.node(2));
    expect_cut_off(lab, lab.node(2));
    expect_never_ok(&probe);
}

on_layouts!(healthy_then_blocked_tunnel_is_named_with_the_roster:; guest: OVN, WEAVE);
fn healthy_then_blocked_tunnel_is_named_with_the_roster(lab: &Lab) {
    let (b, probe) = (lab.node(2), watch_with_roster(lab));
    let traffic = chatter(lab);
    expect_healthy(&probe);
    drop(traffic);
    let fault = lab.block_tunnel_to(b);
    expect_cut_off(lab, b);
    (probe.expect_only(Cause::TunnelBlocked, b.address())).expect_mention(b.overlay().port);
    fault.repair();
    expect_recovery(&probe);
}

on_layouts!(narrow_hop_is_measured_with_the_roster:; guest: ANTREA, OVN, WEAVE);
fn narrow_hop_is_measured_with_the_roster(lab: &Lab) {
    let ([a, b, _], probe) = (lab.nodes(), watch_with_roster(lab));
    let fault = lab.narrow_path_to(b, 1372);
    assert!(!a.reaches_with(b, 30_000), "the fault did not take");
    probe.expect_only(Cause::MtuBlackhole, b.address());
    probe.expect_report("the size that passes", |report| {
        report
            .findings
            .iter()
            .any(|it| it.summary.contains("at most 1372"))
    });
    fault.repair();
    expect_recovery(&probe);
}

on_layouts!(gateway_that_loses_its_address_and_routes_is_named:; guest: ANTREA, OVN, WEAVE);
fn gateway_that_loses_its_address_and_routes_is_named(lab: &Lab) {
    expect_gateway_fault(lab, strip_gateway).expect_mention(lab.node(1).vtep().address);
}

on_layouts!(gateway_without_an_address_since_before_the_start_is_named:; guest: ANTREA, OVN, WEAVE);
fn gateway_without_an_address_since_before_the_start_is_named(lab: &Lab) {
    let a = lab.node(1);
    strip_gateway(a);
    (a.serve().expect_only(Cause::PodLinkBroken, gateway(a))).expect_mention("no address");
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

on_layouts!(tunnel_device_that_is_down_is_named:; guest: ANTREA, OVN);
fn tunnel_device_that_is_down_is_named(lab: &Lab) {
    let (a, probe) = (lab.node(1), watch(lab));
    let fault = take_down(a, a.device());
    expect_isolated(lab);
    probe.expect_only(Cause::DeviceDown, a.device());
    fault.repair();
    expect_repair(a, &probe);
}
