//! Faults that cut off this whole node.

use std::net::IpAddr;

use netvitals_lab::{Cause, Check, Lab, Layout, Locus, State, Subject};

use crate::layouts::on_layouts;

on_layouts!(deleted_device_is_missed_and_its_successor_watched: FLANNEL; long: CALICO, IPV6);
fn deleted_device_is_missed_and_its_successor_watched(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    a.delete_device();
    probe
        .expect_only(Cause::DeviceMissing, a.device())
        .expect_locus(Locus::Local);
    probe.expect_state(Check::Routing, State::Failed);
    a.create_device();
    probe.expect_clear();
    lab.block_tunnel_to(b);
    probe.expect_only(Cause::TunnelBlocked, b.address());
}

#[test]
fn device_lost_before_the_start_is_missed_while_flanneld_runs() {
    let lab = Lab::flannel(3);
    let a = lab.node(1);
    a.write_subnet_file();
    let _agent = a.impersonate("flanneld");
    a.delete_device();
    let probe = a.serve();
    probe.expect_only(Cause::DeviceMissing, Subject::Any);
    a.create_device();
    probe.expect_clear();
}

on_layouts!(device_that_goes_down_is_named: FLANNEL, FLOW_BASED; long: DUAL_STACK);
fn device_that_goes_down_is_named(lab: &Lab) {
    let a = lab.node(1);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    a.sh(format!("ip link set {} down", a.device()));
    probe.expect_only(Cause::DeviceDown, a.device());
    probe.expect_state(Check::Routing, State::Failed);
    a.sh(format!("ip link set {} up", a.device()));
    a.program_all();
    probe.expect_clear();
}

#[test]
fn device_that_was_down_before_the_start_is_named() {
    let lab = Lab::new(Layout::CALICO, 3);
    let a = lab.node(1);
    a.sh(format!("ip link set {} down", a.device()));
    a.serve().expect_only(Cause::DeviceDown, a.device());
}

/// The kernel drops IPv4 routes with the link, and sends no notification of that.
#[test]
fn device_that_bounced_and_lost_its_routes_is_not_healthy() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    a.sh(format!(
        "ip link set {0} down; ip link set {0} up",
        a.device()
    ));
    assert!(!a.reaches(b));
    probe.expect_only(Cause::RouteMissing, a.device());
    a.program_all();
    probe.expect_clear();
}

on_layouts!(disabled_forwarding_is_named: FLANNEL, IPV6);
fn disabled_forwarding_is_named(lab: &Lab) {
    let a = lab.node(1);
    let probe = a.serve();
    let fault = a.disable_forwarding();
    probe
        .expect_only(Cause::ForwardingDisabled, Subject::Any)
        .expect_mention("forward");
    probe.expect_state(Check::Routing, State::Failed);
    fault.repair();
    probe.expect_clear();
}

#[test]
fn forwarding_disabled_on_the_device_alone_is_named() {
    let lab = Lab::new(Layout::CALICO, 3);
    let [a, b, _] = lab.nodes();
    a.sysctl(&format!("ipv4/conf/{}/forwarding", a.device()), 0);
    assert!(!b.reaches(a));
    a.serve()
        .expect_only(Cause::ForwardingDisabled, Subject::Any)
        .expect_mention(a.device());
}

#[test]
fn forwarding_disabled_on_the_pods_bridge_alone_is_named() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    a.sysctl("ipv4/conf/pods/forwarding", 0);
    assert!(!a.reaches(b));
    a.serve()
        .expect_only(Cause::ForwardingDisabled, "net.ipv4.conf.pods.forwarding");
}

on_layouts!(own_firewall_is_named: FLANNEL, IPV6, FLOW_BASED; long: DUAL_STACK);
fn own_firewall_is_named(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    let _traffic = b.chatter(&[a]);
    let fault = a.firewall("input", format!("{} drop", a.tunnel_packets()));
    probe
        .expect_only(Cause::LocalFirewall, Subject::Any)
        .expect_mention(a.overlay().port)
        .expect_locus(Locus::Local);
    probe.expect_state(Check::Routing, State::Failed);
    probe.expect_metric(r#"netvitals_drops_total{reason="NETFILTER_DROP"}"#, 1.0..);
    fault.repair();
    probe.expect_clear();
}

#[test]
fn own_firewall_is_named_at_any_hook_on_an_idle_node() {
    let lab = Lab::flannel(3);
    let a = lab.node(1);
    let probe = a.serve();
    for (hook, verdict) in [
        ("output", "drop"),
        ("prerouting", "drop"),
        ("input", "reject"),
    ] {
        let fault = a.firewall(hook, format!("{} {verdict}", a.tunnel_packets()));
        probe.expect_only(Cause::LocalFirewall, Subject::Any);
        fault.repair();
        probe.expect_clear();
    }
}

on_layouts!(mac_that_changed_after_it_was_published_is_named: FLANNEL, IPV6);
fn mac_that_changed_after_it_was_published_is_named(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let set_mac = |mac: &str| {
        a.sh(format!("ip link set {} address {mac}", a.device()));
        a.program_all();
    };
    let (published, actual) = (a.vtep().mac.to_string(), "3e:d1:9c:04:77:b2");
    set_mac(actual);
    let probe = a.serve();
    let _traffic = b.chatter(&[a]);
    probe
        .expect_only(Cause::VtepMacMismatch, Subject::Any)
        .expect_mention(&published)
        .expect_mention(actual);
    probe.expect_state(Check::Routing, State::Failed);
    set_mac(&published);
    probe.expect_clear();
}

on_layouts!(forward_policy_of_drop_is_named: FLANNEL, IPV6; long: CALICO);
fn forward_policy_of_drop_is_named(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = (a.chatter(&[b, c]), b.chatter(&[a]), c.chatter(&[a]));
    let fault = a.firewall("forward", "policy drop");
    probe
        .expect_only(Cause::ForwardDropped, Subject::Any)
        .expect_mention("policy");
    fault.repair();
    probe.expect_clear();
}

#[test]
fn device_whose_source_address_is_gone_is_named() {
    let lab = Lab::flannel(3);
    let a = lab.node(1);
    let probe = a.serve();
    let (old, gateway) = (a.address(), a.gateway());
    let lease = |address| {
        a.sh(format!(
            "ip -4 address flush dev ens5
             ip address add {address}/24 dev ens5
             ip route add default via {gateway}"
        ))
    };
    lease(IpAddr::from([172, 20, 1, 99]));
    probe
        .expect_only(Cause::VtepAddressWrong, Subject::Any)
        .expect_mention(old);
    probe.expect_state(Check::Routing, State::Failed);
    lease(old);
    probe.expect_clear();
}
