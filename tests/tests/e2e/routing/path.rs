//! Faults in the network between two hosts.

use std::time::Duration;

use netvitals_lab::{Cause, Check, ECHO_PORT, Finding, Lab, Layout, Locus, State, repeat};

use crate::layouts::on_layouts;

on_layouts!(blocked_tunnel_is_named_and_clears: FLANNEL, IPV6, FLOW_BASED;
    long: CALICO, EARLY_FLANNEL);
fn blocked_tunnel_is_named_and_clears(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = a.chatter(&[b, c]);
    probe.expect_state(Check::Routing, State::Ok);
    let fault = lab.block_tunnel_to(b);
    probe
        .expect_only(Cause::TunnelBlocked, b.address())
        .expect_mention(a.overlay().port)
        .expect_locus(Locus::Path);
    probe.expect_state(Check::Routing, State::Degraded);
    probe.expect_metric(r#"netvitals_peers{state="lost"}"#, 1.0..=1.0);
    fault.repair();
    probe.expect_clear();
    probe.expect_state(Check::Routing, State::Ok);
}

/// A kubelet listens on the port of our TCP probes, and repeats each SYN-ACK that is lost.
#[test]
fn late_answers_to_earlier_probes_do_not_hide_a_block_the_other_way() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let _kubelet = b.echo_server(10250);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let way_back = lab.block_tunnel_to(a);
    probe.expect_only(Cause::TunnelBlocked, b.address());
    lab.block_tunnel_to(b);
    way_back.repair();
    probe.stays_open(Cause::TunnelBlocked, Duration::from_secs(20));
}

on_layouts!(idle_tunnel_blocked_before_the_start_is_named: CROSS_SUBNET; long: IPV6, FLOW_BASED);
fn idle_tunnel_blocked_before_the_start_is_named(lab: &Lab) {
    let [a, _, far] = lab.nodes();
    let fault = lab.block_tunnel_to(far);
    let probe = a.serve();
    probe.expect_only(Cause::TunnelBlocked, far.address());
    fault.repair();
    probe.expect_clear();
}

on_layouts!(fault_in_one_overlay_spares_the_other: TWO_OVERLAYS; long: DUAL_STACK);
fn fault_in_one_overlay_spares_the_other(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    let _traffic = a.chatter(&[b]);
    let second = b.on_overlay(1);
    let fault = lab.block_tunnel_to(&second);
    probe
        .expect_only(Cause::TunnelBlocked, second.address())
        .expect_mention(second.device());
    let healthy = format!(r#"netvitals_peers{{device="{}",state="ok"}}"#, a.device());
    probe.expect_metric(&healthy, 2.0..=2.0);
    fault.repair();
    probe.expect_clear();
}

#[test]
fn packets_that_still_arrive_do_not_hide_a_one_way_block() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    let (_sink, sink) = a.udp_sink();
    let _inbound = (b.pod().stream_udp(sink), b.chatter(&[a]));
    lab.block_tunnel_to(b);
    probe.expect_only(Cause::TunnelBlocked, b.address());
}

#[test]
fn repeated_syn_ack_does_not_hide_a_one_way_block() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    // The cut falls inside a handshake, which the server then tries to finish for minutes.
    b.pod().sysctl("ipv4/tcp_synack_retries", 10);
    b.pod().firewall("input", "tcp flags == ack drop");
    let _half_open = a.pod().connect((b.pod_address(), ECHO_PORT)).unwrap();
    lab.block_tunnel_to(b);
    probe.expect_only(Cause::TunnelBlocked, b.address());
    probe.stays_open(Cause::TunnelBlocked, Duration::from_secs(15));
}

#[test]
fn blocked_tunnel_is_no_l3_miss_where_arp_goes_through_it() {
    let lab = Lab::new(Layout::FLOW_BASED, 3);
    let [a, b, c] = lab.nodes();
    a.remove_neighbor(b);
    lab.block_tunnel_to(b);
    let _traffic = a.chatter(&[b, c]);
    a.serve().expect_only(Cause::TunnelBlocked, b.address());
}

#[test]
fn host_that_ignores_ping_is_not_taken_for_dead() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    lab.drop_in_transit("meta l4proto icmp");
    lab.block_tunnel_to(b);
    a.serve().expect_only(Cause::TunnelBlocked, b.address());
}

on_layouts!(tunnel_that_drops_only_tcp_is_named: FLANNEL, IPV6; long: FLOW_BASED);
fn tunnel_that_drops_only_tcp_is_named(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = a.chatter(&[b, c]);
    probe.expect_state(Check::Routing, State::Ok);
    let fault = lab.block_tunnelled_tcp_to(b);
    a.pod().sh(format!("ping -c1 -W30 {}", b.pod_address()));
    probe.expect_only(Cause::TunnelTcpBlocked, b.address());
    fault.repair();
    probe.expect_clear();
}

on_layouts!(narrow_hop_is_measured_to_the_byte: FLANNEL, IPV6; long: FLOW_BASED);
fn narrow_hop_is_measured_to_the_byte(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _small_packets_still_pass = a.chatter(&[b, c]);
    let fault = lab.narrow_path_to(b, 1387);
    assert!(!a.reaches_with(b, 30_000));
    probe
        .expect_only(Cause::MtuBlackhole, b.address())
        .expect_mention(1387);
    fault.repair();
    probe.expect_clear();
}

#[test]
#[ignore = "a long test"]
fn late_answers_do_not_make_a_narrow_hop_look_narrower() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    // Bursts fill a queue on the way back, which then delays an answer by up to 0.3 s.
    (lab.router()).sh("tc qdisc add dev node1 root tbf rate 1mbit burst 2k latency 1s");
    let (socket, to) = (c.udp_socket(0), (a.address(), 9));
    let _sink = a.udp_socket(9);
    let _bursts = repeat(Duration::from_millis(600), move || {
        (0..26).try_for_each(|_| socket.send_to(&[0; 1400], to).map(drop))
    });
    lab.narrow_path_to(b, 1387);
    let has_size = |it: &Finding| it.summary.contains("at most");
    let report = probe.expect_report("a size", |it| it.findings.iter().any(has_size));
    report.findings[0].expect_mention(1387);
}

#[test]
fn narrow_hop_is_measured_whether_the_peer_ignores_ping_or_arp() {
    let lab = Lab::flannel(4);
    let [a, b, c] = lab.nodes();
    b.firewall("input", format!("iifname {} drop", b.device()));
    c.sysctl(&format!("ipv4/conf/{}/arp_ignore", c.device()), 8);
    let probe = a.serve();
    probe.stays_quiet();
    for (peer, mtu) in [(b, 1411), (c, 1300)] {
        lab.narrow_path_to(peer, mtu);
        probe.expect(Cause::MtuBlackhole, peer.address());
        probe.expect_report("the size", |report| {
            report
                .findings
                .iter()
                .any(|finding| finding.summary.contains(&format!("{mtu} bytes")))
        });
    }
}

#[test]
fn hop_one_byte_too_narrow_is_found_on_an_idle_link() {
    let lab = Lab::new(Layout::CALICO, 3);
    let [a, b, _] = lab.nodes();
    lab.narrow_path_to(b, 1499);
    a.serve()
        .expect_only(Cause::MtuBlackhole, b.address())
        .expect_mention(1499);
}

on_layouts!(two_processes_both_see_a_narrow_hop_to_a_peer_that_ignores_ping: FLANNEL; long: IPV6);
fn two_processes_both_see_a_narrow_hop_to_a_peer_that_ignores_ping(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    b.firewall(
        "input",
        "icmp type echo-request drop; icmpv6 type echo-request drop",
    );
    lab.narrow_path_to(b, 1400);
    let probes = [a.serve(), a.serve()];
    for probe in &probes {
        probe.expect(Cause::MtuBlackhole, b.address());
    }
    let path = a.run_netvitals(&["peers", &b.address().to_string()]);
    assert_eq!(path.code(), Some(1), "{path:#?}");
    assert!(path.stdout.contains("mtu_blackhole"), "{path:#?}");
    for probe in &probes {
        probe.stays_open(Cause::MtuBlackhole, Duration::from_secs(5));
        assert!(!probe.log().contains("closed: "), "{}", probe.log());
    }
}
