//! Interface indexes are reused, and names change. The daemon is stopped during each swap, so that
//! it cannot count on seeing the steps one by one.

use netvitals_lab::{Cause, Check, Host, Lab, Layout, State};

use crate::signals::send_datagrams;

#[test]
fn device_made_again_with_its_old_index_is_watched_again() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let index = a.device_index();
    probe.while_stopped(|| {
        a.delete_device();
        a.create_device_as(a.overlay(), &format!("index {index}"));
    });
    assert_eq!(a.device_index(), index);

    let _traffic = a.chatter_with(b, 16);
    let sent = r#"netvitals_vxlan_packets_total{direction="tx"}"#;
    probe.expect_metric(sent, probe.metric(sent) + 100.0..);
    lab.block_tunnel_to(b);
    probe.expect_only(Cause::TunnelBlocked, b.address());
}

#[test]
fn other_device_that_inherits_the_index_is_not_counted() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let probe = a.serve_with(&["--active", "off", "--disable-hooks", "tcx"]);
    let index = a.device_index();
    probe.while_stopped(|| {
        a.delete_device();
        a.sh(format!(
            "ip link add heir index {index} up arp off type veth peer twin; ip link set twin up
             ip route add {} dev heir",
            b.pod_address()
        ));
    });
    probe.expect_only(Cause::DeviceMissing, a.device());
    send_datagrams(a, b, 1000);
    a.sh(format!("ip route del {} dev heir", b.pod_address()));
    a.create_device();
    probe.expect_clear();
    let counted = probe.metric("netvitals_vxlan_packets_total");
    assert!(counted < 100.0, "{counted} packets");
}

#[test]
fn renamed_device_is_not_missing() {
    let lab = Lab::new(Layout::CALICO, 2);
    let a = lab.node(1);
    let probe = a.serve();
    let device = a.device();
    probe.while_stopped(|| {
        a.sh(format!(
            "ip link set {device} down; ip link set {device} name renamed up"
        ));
    });
    probe.expect_only(Cause::RouteMissing, "renamed");
    probe.expect_metric(r#"netvitals_peers{device="renamed"}"#, 1.0..=1.0);
}

#[test]
fn device_that_comes_back_from_another_namespace_still_has_its_fdb() {
    let lab = Lab::flannel(3);
    let (a, elsewhere) = (lab.node(1), Host::sandbox());
    let (device, address) = (a.device(), a.vtep().address);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    a.sh(format!("ip link set {device} netns {}", elsewhere.pid()));
    elsewhere.sh(format!("ip link set {device} netns {}", a.pid()));
    a.sh(format!(
        "ip address add {address} dev {device}; ip link set {device} up"
    ));
    a.program_all();
    probe.stays_quiet();
    probe.expect_state(Check::Routing, State::Ok);
}
