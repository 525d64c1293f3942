//! Faults on another node, as this one sees them.

use std::time::Duration;

use netvitals_lab::{Cause, Check, Lab, Overlay, State, Subject, packet, repeat};

use crate::layouts::on_layouts;

on_layouts!(dead_host_is_named_until_the_cluster_removes_it: FLANNEL;
    long: CALICO, IPV6, FLOW_BASED);
fn dead_host_is_named_until_the_cluster_removes_it(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = a.chatter(&[b, c]);
    lab.unplug(b);
    probe.expect_only(Cause::PeerUnreachable, b.address());
    probe.expect_state(Check::Routing, State::Degraded);
    a.forget(b);
    probe.expect_clear();
}

on_layouts!(routers_icmp_error_is_no_answer_from_the_host: FLANNEL, IPV6);
fn routers_icmp_error_is_no_answer_from_the_host(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let fault = lab
        .router()
        .add_route(format!("unreachable {}", b.address()));
    let probe = a.serve();
    probe.expect_only(Cause::PeerUnreachable, b.address());
    fault.repair();
    probe.expect_clear();
}

on_layouts!(peer_with_another_vni_is_named: FLANNEL, IPV6);
fn peer_with_another_vni_is_named(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    b.delete_device();
    b.create_device_as(
        Overlay {
            vni: 16_000_123,
            ..b.overlay()
        },
        "",
    );
    let _traffic = b.chatter(&[a]);
    probe
        .expect_only(Cause::VniMismatch, b.address())
        .expect_mention(16_000_123);
    b.delete_device();
    b.create_device();
    probe.expect_clear();
}

on_layouts!(peer_on_another_port_is_named: FLANNEL, IPV6; long: FLOW_BASED);
fn peer_on_another_port_is_named(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    b.delete_device();
    b.create_device_as(
        Overlay {
            port: 5123,
            ..b.overlay()
        },
        "",
    );
    let probe = a.serve();
    probe
        .expect_only(Cause::PeerPortClosed, b.address())
        .expect_mention(a.overlay().port);
    b.delete_device();
    b.create_device();
    probe.expect_clear();
}

#[test]
fn closed_port_is_heard_without_probes() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let probe = a.serve_with(&["--active", "off"]);
    let _traffic = a.chatter(&[b, c]);
    b.delete_device();
    probe.expect_only(Cause::PeerPortClosed, b.address());
    b.create_device();
    probe.expect_clear();
}

on_layouts!(bad_checksums_are_named_while_other_traffic_flows: FLANNEL, IPV6);
fn bad_checksums_are_named_while_other_traffic_flows(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = a.chatter(&[b, c]);
    let Overlay { vni, port, .. } = a.overlay();
    let corrupt = packet::udp(port, 0x1234, &packet::vxlan(vni, &[0; 200]));
    let (sender, target) = (b.clone(), a.address());
    let fault = repeat(Duration::from_millis(100), move || {
        sender.send_raw_udp(target, &corrupt)
    });
    probe.expect_only(Cause::ChecksumErrors, b.address());
    drop(fault);
    probe.expect_clear();
}

#[test]
fn firewall_on_the_peer_is_a_blocked_tunnel_here_and_named_there() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let (here, there) = (a.serve(), b.serve());
    b.firewall("input", format!("{} drop", b.tunnel_packets()));
    here.expect_only(Cause::TunnelBlocked, b.address());
    there.expect_only(Cause::LocalFirewall, Subject::Any);
}
