//! Faults on this node.

use netvitals_lab::{Locus, Style};

use super::*;

on_layouts!(lost_route_to_a_living_peer_is_named_and_clears: HOST_GW;
    long: CALICO_BGP_V6, HOST_GW_V6, CALICO_BGP, DIRECT_ROUTING, CILIUM_NATIVE, CALICO_EBPF;
    guest: CALICO_IPIP, FLANNEL_WIREGUARD, FLANNEL_IPIP, KUBE_ROUTER, CALICO_WIREGUARD, GENEVE_ROUTED, GENEVE_FLOW_BASED, KUBE_ROUTER_TUNNELS);
fn lost_route_to_a_living_peer_is_named_and_clears(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let (probe, _traffic) = watch_busy(lab);
    a.remove_route(b);
    expect_cut_off(lab, b);
    probe
        .expect_only(Cause::RouteMissing, b.address())
        .expect_locus(Locus::Local);
    a.program(b);
    expect_recovery(&probe);
}

on_layouts!(route_that_takes_one_pod_of_a_peer_is_named:; long: CALICO_BGP, HOST_GW_V6;
    guest: CALICO_IPIP, KUBE_ROUTER_TUNNELS, FLANNEL_WIREGUARD);
fn route_that_takes_one_pod_of_a_peer_is_named(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let (probe, _traffic) = watch_busy(lab);
    let fault = a.add_route(format!("blackhole {}", b.pod_address()));
    expect_cut_off(lab, b);
    probe
        .expect_only(Cause::RouteDiverted, Subject::Any)
        .expect_mention(b.pod_address());
    fault.repair();
    expect_recovery(&probe);
}

on_layouts!(rule_that_sends_a_peers_pods_into_a_vpn_is_named:;
    long: HOST_GW;
    guest: CALICO_WIREGUARD);
fn rule_that_sends_a_peers_pods_into_a_vpn_is_named(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let (probe, _traffic) = watch_busy(lab);
    a.sh(
        "ip link add vpn0 up arp off type veth peer vpn1; ip link set vpn1 up
          ip rule add pref 40 lookup 240",
    );
    let block = b.vtep().blocks.pop().unwrap();
    let fault = a.add_route(format!("{block} dev vpn0 table 240"));
    expect_cut_off(lab, b);
    probe
        .expect_only(Cause::RouteDiverted, Subject::Any)
        .expect_mention("vpn0")
        .expect_mention("240");
    fault.repair();
    expect_recovery(&probe);
}

/// Strikes the whole node with `damage`, and requires `cause` alone until the repair.
#[track_caller]
fn expect_outage(lab: &Lab, cause: Cause, subject: Subject, damage: impl FnOnce(&Node) -> Fault) {
    let a = lab.node(1);
    let (probe, _traffic) = watch_busy(lab);
    let fault = damage(a);
    expect_isolated(lab);
    probe.expect_only(cause, subject).expect_locus(Locus::Local);
    probe.expect_state(Check::Routing, State::Failed);
    fault.repair();
    a.program_all();
    expect_recovery(&probe);
}

on_layouts!(disabled_forwarding_is_named:;
    long: CALICO_BGP, HOST_GW, HOST_GW_V6, CILIUM_NATIVE;
    guest: FLANNEL_WIREGUARD, CALICO_IPIP, KUBE_ROUTER);
fn disabled_forwarding_is_named(lab: &Lab) {
    expect_outage(
        lab,
        Cause::ForwardingDisabled,
        Subject::Any,
        Node::disable_forwarding,
    );
}

on_layouts!(forward_policy_of_drop_is_named:; long: HOST_GW, CALICO_BGP_V6; guest: CALICO_IPIP, KUBE_ROUTER_TUNNELS, FLANNEL_WIREGUARD, GENEVE_ROUTED);
fn forward_policy_of_drop_is_named(lab: &Lab) {
    expect_outage(lab, Cause::ForwardDropped, Subject::Any, |node| {
        node.firewall("forward", "policy drop")
    });
}

on_layouts!(own_firewall_against_the_tunnel_is_named:;
    long: CILIUM;
    guest: CALICO_IPIP, GENEVE_FLOW_BASED, KUBE_ROUTER_TUNNELS, FLANNEL_WIREGUARD);
fn own_firewall_against_the_tunnel_is_named(lab: &Lab) {
    expect_outage(lab, Cause::LocalFirewall, Subject::Any, |node| {
        node.firewall("input", format!("{} drop", node.tunnel_packets()))
    });
}

on_layouts!(device_that_goes_down_is_named:; long: CILIUM; guest: CALICO_IPIP, FLANNEL_WIREGUARD, CALICO_WIREGUARD, GENEVE_FLOW_BASED);
fn device_that_goes_down_is_named(lab: &Lab) {
    let device = lab.node(1).device();
    expect_outage(lab, Cause::DeviceDown, device.into(), |node| {
        take_down(node, device)
    });
}

on_layouts!(deleted_device_is_missed_and_its_successor_watched:;
    long: CALICO_EBPF;
    guest: FLANNEL_WIREGUARD, FLANNEL_IPIP, GENEVE_FLOW_BASED);
fn deleted_device_is_missed_and_its_successor_watched(lab: &Lab) {
    let a = lab.node(1);
    let (probe, _traffic) = watch_busy(lab);
    a.delete_device();
    expect_isolated(lab);
    probe.expect_only(Cause::DeviceMissing, a.device());
    a.create_device();
    probe.expect_clear();
    expect_peers_ok(&probe, 2);
}

on_layouts!(pod_that_loses_its_route_or_bridge_is_named:; long: CALICO_BGP, HOST_GW;
    guest: CALICO_IPIP, KUBE_ROUTER, FLANNEL_WIREGUARD);
fn pod_that_loses_its_route_or_bridge_is_named(lab: &Lab) {
    let a = lab.node(1);
    let (probe, _traffic) = watch_busy(lab);
    let link = a.pod_link();
    let fault = match a.overlay().style {
        Style::Calico => delete(a, "route", format!("{} dev {link}", a.pod_address())),
        Style::KubeRouter => detach(a, link, "kube-bridge"),
        _ => detach(a, link, "pods"),
    };
    expect_isolated(lab);
    probe
        .expect_only(Cause::PodLinkBroken, Subject::Any)
        .expect_mention(link);
    fault.repair();
    expect_recovery(&probe);
}

// `ifdown` and `ifup` bring back the default route, and not the agent's.
on_layouts!(uplink_that_bounced_and_lost_its_routes_is_named:; long: HOST_GW, KUBE_ROUTER_DIRECT);
fn uplink_that_bounced_and_lost_its_routes_is_named(lab: &Lab) {
    expect_outage(lab, Cause::RouteMissing, Subject::Any, |node| {
        let (link, gateway) = (node.device(), node.gateway());
        let bounce = format!(
            "ip link set {link} down; ip link set {link} up; ip route add default via {gateway}"
        );
        node.fault(bounce, "")
    });
}
