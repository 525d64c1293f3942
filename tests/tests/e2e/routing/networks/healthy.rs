//! Situations that look like faults, and must raise no alarm.

use std::time::Duration;

use netvitals_lab::{Style, Transport, UPLINK, repeat};

use super::*;

on_layouts!(idle_then_busy_cluster: HOST_GW, CALICO_BGP_V6, CILIUM;
    long: KUBE_ROUTER_DIRECT, DIRECT_ROUTING, CALICO_EBPF, HOST_GW_V6, CALICO_BGP, CILIUM_1_17,
    CILIUM_NATIVE;
    guest: CALICO_IPIP, FELIX_IPIP, IPIP_CROSS_SUBNET, FLANNEL_IPIP, KUBE_ROUTER,
    FLANNEL_WIREGUARD, CALICO_WIREGUARD, WIREGUARD_OVER_DIRECT, GENEVE_ROUTED, GENEVE_FLOW_BASED,
    CILIUM_GENEVE);
fn idle_then_busy_cluster(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    probe.stays_quiet();
    let _traffic = (chatter(lab), c.chatter_with(a, 100_000));
    expect_peers_ok(&probe, 2);
    expect_healthy(&probe);

    probe.expect_metric("netvitals_peers", 2.0..=2.0);
    let near = a.device_to(b) == UPLINK;
    for (device, least) in [(a.device(), 1.0), (UPLINK, f64::from(u8::from(near)))] {
        let peers = format!(r#"netvitals_peers{{device="{device}",state="ok"}}"#);
        probe.expect_metric(&peers, least..);
    }
    let metrics = probe.metrics();
    for (series, _) in metrics.select("netvitals_vxlan_packets_total") {
        let is_vxlan = a.overlay().transport == Transport::Vxlan && series.contains(a.device());
        assert!(is_vxlan, "{series} is not about VXLAN");
    }
}

/// The routes of an office, one through a gateway that is off, and one through a peer that has a
/// second network behind it.
pub fn add_static_routes(node: &Node, peer: &Node) {
    node.add_route("192.168.30.0/24 via 172.20.1.251 proto static");
    node.add_route("192.168.31.0/24 via 172.20.1.252");
    node.add_route(format!("192.168.32.0/24 via {}", node.gateway()));
    if node.gateway() == peer.gateway() {
        node.add_route(format!(
            "192.168.33.0/24 via {} proto static",
            peer.address()
        ));
    }
}

on_layouts!(static_routes_beside_the_pod_network: HOST_GW; long: CALICO_BGP, KUBE_ROUTER_DIRECT);
fn static_routes_beside_the_pod_network(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    add_static_routes(a, b);
    let _unanswered = a.pod().stream_udp(([192, 168, 31, 7], 53));
    let (probe, _traffic) = watch_busy(lab);
    expect_healthy(&probe);
    assert_eq!(probe.metric("netvitals_peers"), 2.0);
}

/// A VPN whose server is gone, and an IPIP tunnel to another site, which is gone too.
pub fn add_foreign_tunnels(node: &Node) {
    node.add_wireguard_vpn(([172, 20, 99, 1], 51_820).into());
    node.sh(format!(
        "ip link add site up type ipip local {} remote 172.20.99.2
         ip route add 192.168.150.0/24 dev site; ip link set tunl0 up",
        node.address()
    ));
}

on_layouts!(vpn_and_idle_tunl0_beside_the_pod_network:; guest: HOST_GW, FLANNEL_WIREGUARD, CALICO_IPIP);
fn vpn_and_idle_tunl0_beside_the_pod_network(lab: &Lab) {
    let a = lab.node(1);
    add_foreign_tunnels(a);
    let _unanswered = a.stream_udp(([192, 168, 141, 7], 53));
    let (probe, _traffic) = watch_busy(lab);
    expect_healthy(&probe);
    assert_eq!(probe.metric("netvitals_peers"), 2.0);
}

/// Node 3 is drained and deleted. Returns the daemon, which saw it work, and the other traffic.
fn remove_third_node(lab: &Lab, first: impl FnOnce(&Node)) -> (Daemon, Vec<Repeat>) {
    let [a, b, c] = lab.nodes();
    let (probe, traffic) = watch_busy(lab);
    drop(traffic);
    let traffic = a.chatter(&[b]);
    first(c);
    a.forget(c);
    (probe, traffic)
}

on_layouts!(node_that_leaves_and_is_powered_off: CALICO_BGP;
    long: HOST_GW, CILIUM;
    guest: FLANNEL_WIREGUARD, CALICO_IPIP, KUBE_ROUTER);
fn node_that_leaves_and_is_powered_off(lab: &Lab) {
    let (probe, _traffic) = remove_third_node(lab, |leaver| drop(lab.unplug(leaver)));
    expect_healthy(&probe);
    expect_peers_ok(&probe, 1);
    expect_cut_off(lab, lab.node(3));
}

on_layouts!(node_that_leaves_and_stays_on:; long: HOST_GW, CALICO_BGP, CILIUM, CALICO_EBPF;
    guest: CALICO_IPIP, CALICO_WIREGUARD, GENEVE_ROUTED);
fn node_that_leaves_and_stays_on(lab: &Lab) {
    let (probe, _traffic) = remove_third_node(lab, |leaver| drop(remove_pod(leaver)));
    expect_healthy(&probe);
    expect_peers_ok(&probe, 1);
}

fn remove_pod(node: &Node) -> String {
    node.sh(format!("ip link del {}", node.pod_link()))
}

on_layouts!(peer_that_has_never_had_a_pod:; long: HOST_GW, HOST_GW_V6, CALICO_BGP;
    guest: CALICO_IPIP, FLANNEL_WIREGUARD);
fn peer_that_has_never_had_a_pod(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    remove_pod(b);
    // The bridge, and with it the first address of the subnet, comes with the first pod.
    if a.overlay().style == Style::Flannel {
        b.sh("ip link del pods");
    }
    expect_cut_off(lab, b);
    let _traffic = a.chatter(&[c]);
    expect_healthy(&a.serve());
}

on_layouts!(peer_whose_last_pod_goes_while_clients_still_call:;
    long: HOST_GW, KUBE_ROUTER_DIRECT, CILIUM_NATIVE;
    guest: CALICO_IPIP, CALICO_WIREGUARD);
fn peer_whose_last_pod_goes_while_clients_still_call(lab: &Lab) {
    let (probe, _traffic) = watch_busy(lab);
    remove_pod(lab.node(2));
    expect_cut_off(lab, lab.node(2));
    probe.stays_quiet();
    expect_healthy(&probe);
}

on_layouts!(hosts_whose_firewalls_drop_ping:; long: HOST_GW, CALICO_BGP, CALICO_BGP_V6, CILIUM;
    guest: CALICO_IPIP, KUBE_ROUTER, FLANNEL_WIREGUARD);
fn hosts_whose_firewalls_drop_ping(lab: &Lab) {
    for node in lab.all_nodes() {
        node.firewall(
            "input",
            "icmp type echo-request drop; icmpv6 type echo-request drop",
        );
    }
    let probe = lab.node(1).serve();
    probe.stays_quiet();
    let _traffic = chatter(lab);
    expect_reach(lab.node(1), lab.node(2));
    expect_healthy(&probe);
}

on_layouts!(strict_reverse_path_filter_on_every_node:;
    long: CALICO_BGP, HOST_GW;
    guest: CALICO_IPIP, IPIP_CROSS_SUBNET, FLANNEL_IPIP, KUBE_ROUTER, FLANNEL_WIREGUARD, CALICO_WIREGUARD, GENEVE_ROUTED);
fn strict_reverse_path_filter_on_every_node(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    for node in [a, b, c] {
        node.sysctl("ipv4/conf/all/rp_filter", 1);
    }
    let probe = a.serve();
    probe.stays_quiet();
    let _traffic = chatter(lab);
    expect_reach(a, b);
    expect_reach(a, c);
    expect_healthy(&probe);
}

on_layouts!(policy_that_denies_the_only_traffic: CALICO_BGP; long: HOST_GW;
    guest: CALICO_IPIP, KUBE_ROUTER, CALICO_WIREGUARD);
fn policy_that_denies_the_only_traffic(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let (client, server) = (a.serve(), b.serve());
    let _traffic = (a.chatter(&[b, c]), c.chatter(&[b]));
    expect_peers_ok(&client, 2);
    b.sh(format!(
        "nft 'table ip filter {{
             chain cali-tw-{} {{ drop; }}
             chain FORWARD {{ type filter hook forward priority filter; ip daddr {} jump cali-tw-{0}; }}
         }}'",
        b.pod_link(),
        b.pod_address()
    ));
    expect_cut_off(lab, b);
    client.stays_quiet();
    expect_healthy(&client);
    assert_eq!(server.report().causes(), []);
}

on_layouts!(hosts_that_admit_only_answers_and_the_pod_networks_own_packets:;
    long: HOST_GW, CALICO_BGP, CALICO_BGP_V6, CILIUM;
    guest: CALICO_IPIP, FLANNEL_WIREGUARD);
fn hosts_that_admit_only_answers_and_the_pod_networks_own_packets(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let own = match a.overlay().transport {
        Transport::Direct => "tcp dport 179".into(),
        _ => a.tunnel_packets(),
    };
    for node in lab.all_nodes() {
        node.firewall("forward", "ct state invalid drop");
        node.firewall(
            "input",
            format!(
                "policy drop; iif lo accept; ct state established, related accept; \
                 icmpv6 type 135-136 accept; {own} accept"
            ),
        );
    }
    let probe = a.serve();
    probe.stays_quiet();
    let _traffic = chatter(lab);
    expect_reach(a, b);
    expect_healthy(&probe);
}

on_layouts!(pod_that_calls_a_dead_server_outside_the_cluster:;
    long: HOST_GW, CALICO_BGP, CILIUM_NATIVE);
fn pod_that_calls_a_dead_server_outside_the_cluster(lab: &Lab) {
    let (probe, _traffic) = watch_busy(lab);
    let (pod, server) = (lab.node(1).pod().clone(), ([10, 7, 7, 7], 5432));
    assert!(pod.connect(server).is_err());
    let _calls = repeat(Duration::ZERO, move || pod.connect(server));
    probe.stays_quiet();
    expect_healthy(&probe);
}
