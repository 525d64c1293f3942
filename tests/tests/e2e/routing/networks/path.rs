//! Faults on a peer, or in the network on the way to it.

use netvitals_lab::{Layout, Locus, SUBNET_FILE, Transport};

use super::*;

on_layouts!(dead_host_is_named_and_clears: HOST_GW;
    long: CALICO_BGP_V6, CILIUM, HOST_GW_V6, CALICO_BGP, DIRECT_ROUTING, CILIUM_NATIVE,
    CALICO_EBPF;
    guest: CALICO_IPIP, FLANNEL_WIREGUARD, KUBE_ROUTER_TUNNELS, CALICO_WIREGUARD, GENEVE_ROUTED,
    CILIUM_GENEVE);
fn dead_host_is_named_and_clears(lab: &Lab) {
    let b = lab.node(2);
    let (probe, _traffic) = watch_busy(lab);
    let fault = lab.unplug(b);
    expect_cut_off(lab, b);
    probe.expect_only(Cause::PeerUnreachable, b.address());
    probe.expect_state(Check::Routing, State::Degraded);
    fault.repair();
    expect_recovery(&probe);
}

on_layouts!(blocked_tunnel_is_named_and_clears: CALICO_EBPF;
    long: CILIUM;
    guest: CALICO_IPIP, KUBE_ROUTER, FLANNEL_WIREGUARD, CALICO_WIREGUARD, GENEVE_ROUTED,
    GENEVE_FLOW_BASED, FELIX_IPIP, IPIP_CROSS_SUBNET, FLANNEL_IPIP, WIREGUARD_OVER_DIRECT,
    CILIUM_GENEVE);
fn blocked_tunnel_is_named_and_clears(lab: &Lab) {
    let (probe, _traffic) = watch_busy(lab);
    let fault = lab.block_tunnel_to(lab.node(3));
    expect_blocked_tunnel(lab, &probe, fault);
}

on_layouts!(idle_tunnel_blocked_before_the_start_is_named: CILIUM_1_17;
    long: CALICO_EBPF;
    guest: CALICO_IPIP, KUBE_ROUTER, FLANNEL_WIREGUARD, CALICO_WIREGUARD, GENEVE_FLOW_BASED);
fn idle_tunnel_blocked_before_the_start_is_named(lab: &Lab) {
    let fault = lab.block_tunnel_to(lab.node(3));
    expect_blocked_tunnel(lab, &lab.node(1).serve(), fault);
}

#[track_caller]
fn expect_blocked_tunnel(lab: &Lab, probe: &Daemon, fault: Fault) {
    let (c, overlay) = (lab.node(3), lab.node(1).overlay());
    expect_cut_off(lab, c);
    let finding = probe.expect_only(Cause::TunnelBlocked, c.address());
    finding.expect_locus(Locus::Path);
    match overlay.transport {
        Transport::Ipip => finding.expect_mention("protocol 4"),
        Transport::WireGuard => finding
            .expect_mention(overlay.port)
            .expect_mention("handshake"),
        _ => finding.expect_mention(overlay.port),
    };
    fault.repair();
    expect_recovery(probe);
}

on_layouts!(source_check_on_a_peer_is_named_and_clears: CALICO_BGP;
    long: HOST_GW, HOST_GW_V6, CALICO_BGP_V6, DIRECT_ROUTING, CILIUM_NATIVE;
    guest: IPIP_CROSS_SUBNET, KUBE_ROUTER);
fn source_check_on_a_peer_is_named_and_clears(lab: &Lab) {
    expect_blocked_pods(lab, Lab::check_addresses_of);
}

on_layouts!(filter_on_a_peers_pod_ranges_is_named_and_clears: HOST_GW_V6;
    long: HOST_GW, KUBE_ROUTER_DIRECT, CILIUM_NATIVE);
fn filter_on_a_peers_pod_ranges_is_named_and_clears(lab: &Lab) {
    expect_blocked_pods(lab, Lab::block_pod_ranges_of);
}

on_layouts!(filter_on_a_peers_blocks_looks_like_a_peer_without_pods:; long: CALICO_BGP);
fn filter_on_a_peers_blocks_looks_like_a_peer_without_pods(lab: &Lab) {
    let (probe, _traffic) = watch_busy(lab);
    let fault = lab.block_pod_ranges_of(lab.node(2));
    expect_cut_off(lab, lab.node(2));
    probe.expect_state(Check::Routing, State::Unknown);
    probe.stays_quiet();
    fault.repair();
    expect_recovery(&probe);
}

#[track_caller]
fn expect_blocked_pods(lab: &Lab, block: fn(&Lab, &Node) -> Fault) {
    let b = lab.node(2);
    let (probe, _traffic) = watch_busy(lab);
    let fault = block(lab, b);
    expect_cut_off(lab, b);
    probe.expect_only(Cause::PodTrafficBlocked, b.address());
    probe.expect_state(Check::Routing, State::Degraded);
    fault.repair();
    expect_recovery(&probe);
}

on_layouts!(source_check_from_before_the_start_is_named_on_an_idle_node:;
    long: KUBE_ROUTER_DIRECT, HOST_GW, CALICO_BGP;
    guest: IPIP_CROSS_SUBNET);
fn source_check_from_before_the_start_is_named_on_an_idle_node(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    lab.check_addresses_of(b);
    expect_cut_off(lab, b);
    a.serve().expect_only(Cause::PodTrafficBlocked, b.address());
}

on_layouts!(narrow_hop_is_measured: HOST_GW;
    long: CILIUM, CALICO_BGP, CALICO_BGP_V6, CALICO_EBPF;
    guest: CALICO_IPIP, FLANNEL_WIREGUARD, KUBE_ROUTER_TUNNELS, GENEVE_FLOW_BASED, CILIUM_GENEVE);
fn narrow_hop_is_measured(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    // WireGuard pads to 16 bytes, and so can send a packet of this size and none just above it.
    let size = 1372;
    let fault = lab.narrow_path_to(b, size);
    expect_reach(a, b);
    assert!(!a.reaches_with(b, 30_000), "the fault did not take");
    let (probe, _traffic) = (a.serve(), chatter(lab));
    probe
        .expect_only(Cause::MtuBlackhole, b.address())
        .expect_mention(size);
    fault.repair();
    expect_recovery(&probe);
}

on_layouts!(random_loss_is_named_and_clears:;
    long: HOST_GW, CALICO_BGP, CILIUM;
    guest: CALICO_IPIP, FLANNEL_WIREGUARD);
fn random_loss_is_named_and_clears(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let (probe, _traffic) = watch_busy(lab);
    let packets = b.with_pods_as_destination();
    let fault = lab.drop_in_transit(format!("{packets} numgen random mod 3 == 0"));
    wait_until("an exchange fails", || !a.reaches(b));
    expect_reach(a, b);
    probe.expect_only(Cause::PacketLoss, b.address());
    fault.repair();
    expect_recovery(&probe);
}

on_layouts!(peer_whose_device_is_down_has_a_closed_port:;
    long: CILIUM;
    guest: CALICO_IPIP, FLANNEL_WIREGUARD, GENEVE_FLOW_BASED);
fn peer_whose_device_is_down_has_a_closed_port(lab: &Lab) {
    let b = lab.node(2);
    let (probe, _traffic) = watch_busy(lab);
    let fault = take_down(b, b.device());
    expect_cut_off(lab, b);
    probe.expect_only(Cause::PeerPortClosed, b.address());
    fault.repair();
    b.program_all();
    expect_recovery(&probe);
}

// The rule would give a probe from a pod's address the host's, which the network admits.
on_layouts!(source_check_is_named_though_pods_are_masqueraded:; long: HOST_GW, CALICO_BGP);
fn source_check_is_named_though_pods_are_masqueraded(lab: &Lab) {
    for node in lab.all_nodes() {
        let pods = node.overlay().pods();
        node.sh(format!(
            "iptables-nft -t nat -A POSTROUTING -s {pods} ! -d {pods} -j MASQUERADE"
        ));
    }
    expect_blocked_pods(lab, Lab::check_addresses_of);
}

#[test]
fn peers_are_still_watched_once_the_subnet_file_is_lost() {
    let lab = Lab::new(Layout::HOST_GW, 3);
    let [a, b, _] = lab.nodes();
    let (probe, _traffic) = watch_busy(&lab);
    a.sh(format!("rm {SUBNET_FILE}"));
    let has_noticed = || {
        !probe
            .get("/findings")
            .body
            .contains("flanneld is not running")
    };
    wait_until("the file is missed", has_noticed);
    lab.block_pod_ranges_of(b);
    probe.expect(Cause::PodTrafficBlocked, b.address());
}
