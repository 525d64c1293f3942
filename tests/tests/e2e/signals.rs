//! The four kernel signals, as the metrics count them.

use std::net::SocketAddr;
use std::time::Duration;

use netvitals_lab::{Cause, Check, Lab, Layout, Node, Process, State, Subject, repeat, wait_until};

use crate::layouts::on_layouts;

/// The kernel's own count on the VXLAN device, such as `tx_bytes`.
pub fn device_count(node: &Node, name: &str) -> f64 {
    let path = format!("/sys/class/net/{}/statistics/{name}", node.device());
    node.sh(format!("cat {path}")).trim().parse().unwrap()
}

/// Sends `count` datagrams from one node's pod to another's.
pub fn send_datagrams(from: &Node, to: &Node, count: u32) {
    let ((_sink, sink), socket) = (to.udp_sink(), from.pod().udp_socket(0));
    for _ in 0..count {
        socket.send_to(&[0; 200], sink).unwrap();
    }
}

#[test]
fn healthy_node_with_real_etcd_has_evidence_for_every_check() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    a.write_subnet_file();
    let network = a.install_flannel_cni();
    let etcd = b.start_etcd(2379);
    let probe = a.serve();
    let _watch = a.etcdctl(etcd.endpoint, &["watch", "/registry"]);
    assert!(a.cni(&network, "api-0").run("ADD").succeeded());

    for check in [Check::Routing, Check::Setup, Check::Etcd] {
        probe.expect_state(check, State::Ok);
    }
    probe.expect_metric(r#"netvitals_peers{state="ok"}"#, 2.0..=2.0);
    probe.expect_metric(
        r#"netvitals_cni_calls_total{plugin="flannel",result="ok"}"#,
        1.0..=1.0,
    );
    probe.expect_metric(
        r#"netvitals_etcd_connects_total{port="2379",result="ok"}"#,
        1.0..,
    );
    probe.stays_quiet();
    // A program that the verifier refuses may have a fallback, but never a silent one.
    assert!(!probe.log().contains("WARN"), "{}", probe.log());
    let report = probe.report();
    assert_eq!((report.schema, report.node), (1, a.name()));
    let series = probe.metrics().samples().count();
    assert!(series <= 300, "{series} series");
}

on_layouts!(traffic_is_counted_as_the_device_counts_it: FLANNEL, IPV6, FLOW_BASED);
fn traffic_is_counted_as_the_device_counts_it(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probes = [&[][..], &["--disable-hooks", "tcx"]]
        .map(|hooks| a.serve_with(&[&["--active", "off"], hooks].concat()));
    let before = [
        ("tx", "packets"),
        ("tx", "bytes"),
        ("rx", "packets"),
        ("rx", "bytes"),
    ]
    .map(|(way, unit)| (way, unit, device_count(a, &format!("{way}_{unit}"))));
    // Packets go in batches, with a round trip between them, in case a full backlog drops some that
    // we count and the device does not.
    let [(_at_a, to_a), (_at_b, to_b)] = [a, b].map(Node::udp_sink);
    let flows = [(a, to_b, 300), (b, to_a, 200), (c, to_b, 100)]
        .map(|(from, sink, count)| (from.pod().udp_socket(0), sink, count));
    for _ in 0..10 {
        for (socket, sink, count) in &flows {
            for _ in 0..*count {
                socket.send_to(&[0; 200], sink).unwrap();
            }
        }
        wait_until("the pods talk", || a.reaches(b));
    }

    for (way, unit, before) in before {
        let device = a.device();
        let series =
            format!(r#"netvitals_vxlan_{unit}_total{{device="{device}",direction="{way}"}}"#);
        for probe in &probes {
            // The margin is for the device's own IPv6 chatter.
            wait_until(&format!("{series} agrees with the device"), || {
                let counted = device_count(a, &format!("{way}_{unit}")) - before;
                (counted * 0.99..counted * 1.01).contains(&probe.metric(&series))
            });
        }
    }
}

on_layouts!(packet_socket_knows_a_packets_peer_by_its_tunnel_key: FLOW_BASED, CILIUM);
fn packet_socket_knows_a_packets_peer_by_its_tunnel_key(lab: &Lab) {
    let [a, b] = lab.nodes();
    let (_sink, address) = b.udp_sink();
    let _stream = a.pod().stream_udp(address);
    let mut peers = a.netvitals(&["peers", "-ojson", "--active=off", "--disable-hooks=tcx"]);
    let rows: Vec<serde_json::Value> = Process::spawn(peers.arg("--duration=4s")).wait().json();
    let with_traffic = rows
        .iter()
        .filter(|it| it["tx_packets"].as_u64() > Some(20));
    assert_eq!(
        Vec::from_iter(with_traffic.map(|it| &it["host"])),
        [&b.address().to_string()],
        "{rows:#?}"
    );
}

#[test]
fn device_made_after_the_start_is_watched() {
    let lab = Lab::without_overlay(Layout::FLANNEL, 3);
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    lab.start_overlay();
    let _traffic = a.chatter(&[b, c]);
    probe.expect_state(Check::Routing, State::Ok);
    probe.expect_metric(r#"netvitals_vxlan_packets_total{direction="rx"}"#, 20.0..);
}

#[test]
fn each_packet_without_an_fdb_entry_is_one_l2_miss() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve_with(&["--active", "off"]);
    a.remove_fdb_entry(b);
    send_datagrams(a, b, 500);
    probe.expect_metric(r#"netvitals_misses_total{layer="l2"}"#, 500.0..510.0);
    assert_eq!(probe.metric(r#"netvitals_misses_total{layer="l3"}"#), 0.0);
}

#[test]
fn only_drops_of_overlay_packets_are_counted() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve_with(&["--active", "off"]);
    a.firewall("prerouting", "udp dport { 9009, 5353 } drop");
    let between_hosts = b.udp_socket(0);
    for _ in 0..300 {
        between_hosts
            .send_to(b"not overlay", (a.address(), 5353))
            .unwrap();
    }
    send_datagrams(b, a, 200);
    let reason = match netvitals_lab::kernel_is_older_than([5, 18]) {
        true => "NOT_SPECIFIED",
        false => "NETFILTER_DROP",
    };
    let series = format!("netvitals_drops_total{{reason=\"{reason}\"}}");
    probe.expect_metric(&series, 200.0..=200.0);
}

#[test]
fn healthy_traffic_and_our_own_probes_are_no_drops() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    // The device's own IPv6 chatter has no FDB entry.
    a.sysctl(&format!("ipv6/conf/{}/disable_ipv6", a.device()), 1);
    let (probe, _peer) = (a.serve(), b.serve());
    let _traffic = (a.chatter(&[b, c]), b.chatter(&[a]));
    b.pod().sh(format!("ping -c20 -i0.05 {}", a.vtep().address));
    a.sh(format!("ping -c20 -i0.05 {}", b.pod_address()));
    probe.stays_quiet();
    assert_eq!(
        probe.metric("netvitals_drops_total"),
        0.0,
        "{}",
        probe.get("/metrics").body
    );
}

#[test]
fn refused_connects_to_etcd_are_counted_and_named() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let probe = a.serve();
    let (client, endpoint) = (a.clone(), SocketAddr::new(b.address(), 2379));
    let _dials = repeat(Duration::from_millis(200), move || client.connect(endpoint));
    probe.expect_only(Cause::EtcdRefused, endpoint);
    probe.expect_metric(
        r#"netvitals_etcd_connects_total{port="2379",result="refused"}"#,
        5.0..,
    );
    let _server = b.echo_server(2379);
    let _session = a.connect(endpoint).unwrap();
    probe.expect_clear();
}

#[test]
fn failing_cni_calls_are_counted_and_explained_by_their_syscall() {
    let lab = Lab::flannel(1);
    let a = lab.node(1);
    let pod = a.cni(&a.install_flannel_cni(), "api-0");
    let probe = a.serve();
    let retried = pod.clone();
    let kubelet = repeat(Duration::from_millis(500), move || retried.cycle());
    probe
        .expect_only(Cause::SubnetFileMissing, Subject::Any)
        .expect_mention("api-0");
    probe.expect_metric(
        r#"netvitals_cni_calls_total{command="ADD",result="error"}"#,
        2.0..,
    );
    probe.expect_metric(
        r#"netvitals_cni_syscall_errors_total{errno="ENOENT"}"#,
        1.0..,
    );
    drop(kubelet);
    a.write_subnet_file();
    wait_until("the pod starts", || pod.cycle());
    probe.expect_clear();
}
