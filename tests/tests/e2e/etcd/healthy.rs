//! Healthy things that look like a fault.

use std::net::Ipv6Addr;

use netvitals_lab::{Check, State};

use super::*;

#[test]
fn everyday_control_plane_is_ok() {
    let lab = hosts(1);
    let node = lab.node(1);
    let etcd = node.start_etcd_with(
        CLIENT_PORT,
        &["--listen-metrics-urls=http://127.0.0.1:2381"],
    );
    let local = SocketAddr::new(LOCALHOST, CLIENT_PORT);
    netvitals_lab::wait_until("etcd answers", || node.etcd_answers(etcd.endpoint));
    node.write(
        "/etc/kubernetes/manifests/etcd.yaml",
        "hostNetwork: true\n- --listen-client-urls=http://127.0.0.1:2379\n",
    );
    let _watch = node.etcdctl(local, &["watch", "key"]);
    let probe = node.serve();

    let host = Host::clone(node);
    let _clients = [
        keep_polling(node, local),
        keep_polling(node, SocketAddr::new(LOCALHOST, HEALTH_PORT)),
        repeat(RETRY, move || {
            host.connect((Ipv6Addr::LOCALHOST, CLIENT_PORT))
                .or_else(|_| host.connect(local))
        }),
    ];
    probe.stays_quiet();
    probe.expect_state(Check::Etcd, State::Ok);
}

#[test]
fn cancelled_dials_are_counted_and_silent() {
    let lab = hosts(2);
    let [a, b] = lab.nodes();
    let _server = b.echo_server(CLIENT_PORT);
    let _lasting = a.connect(endpoint(b)).unwrap();
    // A veth completes a handshake inside connect(), which leaves no time to cancel.
    lab.drop_in_transit("tcp flags == syn");
    let probe = a.serve();
    let (host, target) = (Host::clone(a), endpoint(b));
    let _client = repeat(RETRY, move || {
        host.within(|| TcpStream::connect_timeout(&target, Duration::from_millis(5)))
    });
    probe.stays_quiet();
    probe.expect_state(Check::Etcd, State::Ok);
    probe.expect_metric(
        r#"netvitals_etcd_connects_total{result="cancelled"}"#,
        5.0..,
    );
}

#[test]
fn a_pod_with_its_own_etcd_and_one_stray_connect_are_no_news() {
    let lab = hosts(2);
    let [a, b] = lab.nodes();
    let probe = a.serve();
    let _application = keep_dialing(a.pod(), SocketAddr::new(LOCALHOST, CLIENT_PORT));
    a.connect(endpoint(b)).expect_err("nothing listens");
    probe.stays_quiet();
    probe.expect_state(Check::Etcd, State::Unknown);
    assert_eq!(probe.metric("netvitals_etcd_connects_total"), 1.0);
}
