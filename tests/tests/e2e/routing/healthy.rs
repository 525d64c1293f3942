//! Situations that look like faults, and must raise no alarm.

use std::io::Write;
use std::time::Duration;

use netvitals_lab::{Check, Daemon, Host, Lab, Layout, Overlay, State, Table, packet, repeat};

use crate::layouts::on_layouts;

#[track_caller]
fn expect_healthy(probe: &Daemon) {
    probe.stays_quiet();
    probe.expect_state(Check::Routing, State::Ok);
}

on_layouts!(idle_then_busy_cluster: FLANNEL, CALICO, IPV6, FLOW_BASED;
    long: CROSS_SUBNET, DUAL_STACK, TWO_OVERLAYS, EARLY_FLANNEL);
fn idle_then_busy_cluster(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    probe.stays_quiet();
    let _traffic = (
        a.chatter(&[b, c]),
        b.chatter(&[a]),
        c.chatter_with(a, 100_000),
    );
    expect_healthy(&probe);
}

#[test]
fn node_without_an_overlay_or_without_peers_is_unknown() {
    let lab = Lab::without_overlay(Layout::FLANNEL, 1);
    let probe = lab.node(1).serve();
    probe.stays_quiet();
    assert!(
        probe
            .report()
            .checks
            .values()
            .all(|state| *state == State::Unknown)
    );
    lab.start_overlay();
    probe.stays_quiet();
    probe.expect_state(Check::Routing, State::Unknown);
}

#[test]
fn one_way_udp_without_probes() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve_with(&["--active", "off"]);
    let (_sink, sink) = b.udp_sink();
    let _stream = a.pod().stream_udp(sink);
    probe.stays_quiet();
    probe.expect_state(Check::Routing, State::Unknown);
}

on_layouts!(policy_that_denies_the_only_traffic: FLANNEL; long: CALICO, IPV6);
fn policy_that_denies_the_only_traffic(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    b.firewall("forward", "meta l4proto tcp drop");
    let (client, server, passive) = (a.serve(), b.serve(), a.serve_with(&["--active", "off"]));
    let _denied = a.chatter(&[b]);
    expect_healthy(&client);
    server.stays_quiet_for(Duration::ZERO);
    passive.stays_quiet_for(Duration::ZERO);
}

#[test]
fn own_policy_that_denies_both_directions_while_other_traffic_flows() {
    let lab = Lab::flannel(4);
    let [a, b, c, d] = lab.nodes();
    let allowed = d.pod_address();
    a.firewall(
        "forward",
        format!("ip saddr != {allowed} ip daddr != {allowed} drop"),
    );
    let probe = a.serve();
    let _traffic = (a.chatter(&[b, c, d]), b.chatter(&[a]), c.chatter(&[a]));
    expect_healthy(&probe);
}

on_layouts!(peer_whose_firewall_drops_probes: FLANNEL; long: IPV6);
fn peer_whose_firewall_drops_probes(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let needed = format!("{} accept; icmpv6 type 135-136 accept", b.tunnel_packets());
    b.firewall("input", format!("policy drop; {needed}"));
    let probe = a.serve();
    probe.stays_quiet();
    let _traffic = a.chatter(&[b]);
    expect_healthy(&probe);
}

on_layouts!(idle_node_that_admits_nothing_from_the_tunnel: FLANNEL; long: IPV6, FLOW_BASED);
fn idle_node_that_admits_nothing_from_the_tunnel(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    a.firewall("input", format!("iifname {} drop", a.device()));
    for probe in [a.serve(), b.serve()] {
        expect_healthy(&probe);
        probe.expect_metric(r#"netvitals_peers{state="ok"}"#, 2.0..=2.0);
    }
}

#[test]
fn policy_that_denies_new_connections_while_a_firewall_hides_our_tcp_probes() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    // One peer's resets are dropped here. The other sends none, but an old connection goes on.
    a.firewall(
        "input",
        format!("ip saddr {} meta l4proto tcp drop", b.vtep().address),
    );
    c.firewall("input", "meta l4proto tcp drop");
    let _server = c.pod().echo_server(7200);
    let session = a.pod().connect((c.pod_address(), 7200)).unwrap();
    let _talk = repeat(Duration::from_millis(100), move || (&session).write(b"."));
    for peer in [b, c] {
        peer.firewall("forward", "tcp flags syn drop");
    }
    let probe = a.serve();
    let _denied = a.chatter(&[b, c]);
    probe.stays_quiet();
    expect_healthy(&probe);
}

#[test]
fn own_firewall_that_admits_only_the_tunnel() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    a.firewall(
        "input",
        format!("policy drop; iif lo accept; {} accept", a.tunnel_packets()),
    );
    let probe = a.serve();
    let _traffic = a.chatter(&[b, c]);
    expect_healthy(&probe);
}

#[test]
fn connections_to_a_pod_that_is_gone() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    b.pod().sh("ip link del eth0");
    let probe = a.serve();
    let _unanswered = a.chatter(&[b]);
    expect_healthy(&probe);
}

#[test]
fn multicast_and_broadcast_are_not_misses() {
    let lab = Lab::flannel(3);
    let a = lab.node(1);
    let probe = a.serve();
    a.add_route(format!("224.0.0.0/4 dev {}", a.device()));
    let _mdns = a.stream_udp(([224, 0, 0, 251], 5353));
    let _all_nodes = a.spawn(&["ping", "-i0.2", &format!("ff02::1%{}", a.device())]);
    expect_healthy(&probe);
    assert_eq!(probe.metric("netvitals_misses_total"), 0.0);
}

on_layouts!(node_that_leaves_and_joins_table_by_table:; long: FLANNEL, CALICO);
fn node_that_leaves_and_joins_table_by_table(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    // Longer than the lab's hold: on a busy machine the three steps may take seconds.
    let probe = a.serve_with(&["--hold", "5s"]);
    let _traffic = a.chatter(&[b, c]);
    let moment = Duration::from_millis(200);
    for table in Table::ALL {
        a.remove_entries(b, &[table]);
        probe.stays_quiet_for(moment);
    }
    probe.stays_quiet();
    for table in Table::ALL.into_iter().rev() {
        a.add_entries(b, &[table]);
        probe.stays_quiet_for(moment);
    }
    expect_healthy(&probe);
}

#[test]
fn node_that_has_left_and_retransmits_on_an_old_connection() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let _server = a.pod().echo_server(7200);
    let mut old = b.pod().connect((a.pod_address(), 7200)).unwrap();
    let probe = a.serve();
    a.forget(b);
    old.write_all(b"is anyone there?").unwrap();
    probe.stays_quiet();
    expect_healthy(&probe);
}

#[test]
#[ignore = "a long test"]
fn path_that_loses_one_packet_in_ten() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    lab.drop_in_transit("numgen inc mod 10 == 0");
    let probe = a.serve();
    let _traffic = a.chatter(&[b, c]);
    expect_healthy(&probe);
}

#[test]
fn tunnel_packets_from_a_stranger() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    let Overlay { vni, port, .. } = a.overlay();
    let (stranger, target) = (lab.router().clone(), a.address());
    let _noise = repeat(Duration::from_millis(50), move || {
        for (vni, checksum) in [(vni + 1, 0), (vni, 0x1234)] {
            stranger.send_raw_udp(
                target,
                &packet::udp(port, checksum, &packet::vxlan(vni, &[0; 200])),
            );
        }
    });
    let _traffic = a.chatter(&[b]);
    probe.stays_quiet();
    a.firewall(
        "input",
        format!("ip saddr {} udp dport {port} drop", a.gateway()),
    );
    expect_healthy(&probe);
}

#[test]
fn fault_between_two_other_nodes_on_the_same_kernel() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = (a.chatter(&[b, c]), b.chatter(&[c]), c.chatter(&[b]));
    b.remove_neighbor(c);
    b.firewall("input", format!("{} drop", c.as_source()));
    expect_healthy(&probe);
    assert_eq!(probe.metric("netvitals_misses_total"), 0.0);
    assert_eq!(
        probe.metric(r#"netvitals_drops_total{reason="NETFILTER_DROP"}"#),
        0.0
    );
}

#[test]
fn vxlan_devices_of_other_software_that_come_and_go() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    a.sh(format!(
        "ip link add unused type vxlan id 801 dstport 4801 nolearning
         ip link add learner up type vxlan id 802 dstport 4802 remote {peer}
         ip address add 192.168.80.1/24 dev learner
         ip link add switch up type bridge
         ip link add bridged up master switch type vxlan id 803 dstport 4803 nolearning
         bridge fdb add 6e:00:00:00:08:03 dev bridged dst {peer} self permanent",
        peer = b.address()
    ));
    let _unanswered = a.stream_udp(([192, 168, 80, 2], 9));
    probe.stays_quiet();
    a.sh("ip link del unused; ip link del learner; ip link del bridged");
    expect_healthy(&probe);
}

#[test]
fn device_that_moves_to_another_namespace() {
    let lab = Lab::flannel(3);
    let a = lab.node(1);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let elsewhere = Host::sandbox();
    a.sh(format!(
        "ip link set {} netns {}",
        a.device(),
        elsewhere.pid()
    ));
    probe.stays_quiet();
}

#[test]
fn strict_reverse_path_filter_with_symmetric_routes() {
    let lab = Lab::new(Layout::CROSS_SUBNET, 3);
    let [a, b, c] = lab.nodes();
    for node in [a, b, c] {
        node.sysctl("ipv4/conf/all/rp_filter", 1);
    }
    let probe = a.serve();
    let _traffic = (b.chatter(&[a]), c.chatter(&[a]));
    expect_healthy(&probe);
}
