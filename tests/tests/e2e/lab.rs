//! The lab itself: a test of netvitals means little unless these hold.

use std::path::Path;

use netvitals_lab::{ECHO_PORT, Host, Lab, Layout, wait_until};

#[test]
fn every_layout_carries_traffic_through_its_tunnel() {
    for layout in [
        Layout::EARLY_FLANNEL,
        Layout::IPV6,
        Layout::DUAL_STACK,
        Layout::TWO_OVERLAYS,
        Layout::CROSS_SUBNET,
        Layout::FLOW_BASED,
    ] {
        let lab = Lab::new(layout, 3);
        let [a, b, c] = lab.nodes();
        lab.block_tunnel_to(c);
        assert!(!a.reaches(c), "{layout:?}");
        wait_until("the other peer answers", || a.reaches(b));
    }
}

#[test]
fn synthetic_peers_answer_like_real_ones() {
    let lab = Lab::flannel(1);
    let node = lab.node(1);
    let crowd = lab.crowd(node, 5000);
    let last = crowd.peers().last().unwrap();
    node.sh(format!(
        "ping -c1 -W30 {}; ping -c1 -W30 {}",
        last.underlay, last.address
    ));
    wait_until("a SYN is answered with a reset", || {
        let attempt = node.pod().connect((last.pod, ECHO_PORT));
        attempt.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
    });
}

#[test]
fn real_plugins_and_real_etcd_run_on_a_node() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let pod = a.cni(&a.install_flannel_cni(), "api-0");
    assert!(!pod.cycle());
    a.write_subnet_file();
    assert!(pod.cycle());
    assert!(!b.path(netvitals_lab::SUBNET_FILE).exists());

    let etcd = b.start_etcd(2379);
    wait_until("etcd answers another node", || {
        a.etcd_answers(etcd.endpoint)
    });
}

#[test]
fn a_host_takes_its_orphans_with_it() {
    let host = Host::sandbox();
    let orphan = host.sh("sleep 600 & echo $!");
    let namespace = format!("/proc/{}/ns/net", orphan.trim());
    assert!(Path::new(&namespace).exists());
    drop(host);
    wait_until("the orphan is gone", || !Path::new(&namespace).exists());
}
