//! Each cause, in the forms that it takes.

use std::net::Ipv6Addr;

use netvitals_lab::{Cause, Check, Locus, State};
use rustix::net::sockopt;

use super::*;

#[test]
fn stopped_etcd_is_named_with_its_client_and_clears() {
    let lab = hosts(2);
    let [a, b] = lab.nodes();
    let etcd = b.start_etcd(CLIENT_PORT);
    let probe = a.serve();
    let _client = keep_running_etcdctl(a, endpoint(b));
    probe.expect_state(Check::Etcd, State::Ok);

    drop(etcd);
    probe
        .expect_only(Cause::EtcdRefused, endpoint(b))
        .expect_mention("etcdctl")
        .expect_locus(Locus::Peer);
    probe.expect_state(Check::Etcd, State::Failed);

    let _etcd = b.start_etcd(CLIENT_PORT);
    probe.expect_clear();
}

#[test]
fn connects_are_counted_exactly_even_in_a_storm() {
    let lab = hosts(2);
    let [a, b] = lab.nodes();
    let (probe, bystander) = (a.serve(), b.serve());
    a.within(|| {
        for port in [CLIENT_PORT, 2378] {
            for _ in 0..5000 {
                TcpStream::connect((b.address(), port)).expect_err("nothing listens");
            }
        }
    });
    let refused = r#"netvitals_etcd_connects_total{port="2379",result="refused"}"#;
    probe.expect_metric(refused, 5000.0..=5000.0);
    assert_eq!(probe.metric("netvitals_etcd_connects_total"), 5000.0);
    assert_eq!(bystander.metric("netvitals_etcd_connects_total"), 0.0);
}

#[test]
fn ipv6_and_mapped_addresses_are_written_as_people_know_them() {
    let lab = Lab::without_overlay(Layout::DUAL_STACK, 3);
    let [a, b, c] = lab.nodes();
    let IpAddr::V4(plain) = b.address() else {
        panic!("the first overlay is IPv4");
    };
    let over_ipv6 = endpoint(&c.on_overlay(1));
    let probe = a.serve();
    let _clients = [(plain.to_ipv6_mapped(), CLIENT_PORT).into(), over_ipv6]
        .map(|endpoint| keep_dialing(a, endpoint));
    probe.expect(Cause::EtcdRefused, endpoint(b));
    probe.expect(Cause::EtcdRefused, over_ipv6);
}

#[test]
fn missing_routes_are_named_in_both_families() {
    let lab = Lab::without_overlay(Layout::DUAL_STACK, 2);
    let [a, b] = lab.nodes();
    let (over_ipv4, over_ipv6) = (endpoint(b), endpoint(&b.on_overlay(1)));
    let _server = b.echo_server(CLIENT_PORT);
    let probe = a.serve();
    let _clients = [over_ipv4, over_ipv6].map(|endpoint| keep_dialing(a, endpoint));
    probe.expect_state(Check::Etcd, State::Ok);

    let routes = [
        a.add_route(format!("blackhole {}", over_ipv4.ip())),
        a.add_route(format!("unreachable {}", over_ipv6.ip())),
    ];
    for (endpoint, errno) in [(over_ipv4, "EINVAL"), (over_ipv6, "EHOSTUNREACH")] {
        probe
            .expect(Cause::EtcdUnroutable, endpoint)
            .expect_mention(errno)
            .expect_locus(Locus::Local);
    }
    routes.into_iter().for_each(|route| route.repair());
    probe.expect_clear();
}

#[test]
fn each_way_that_a_firewall_says_no_is_told_apart() {
    let lab = hosts(2);
    let [a, b] = lab.nodes();
    let _server = b.echo_server(CLIENT_PORT);
    b.sysctl("ipv4/icmp_ratemask", 0);
    let probe = a.serve();
    let _client = keep_dialing(a, endpoint(b));

    let mut began = None;
    let _rules = [
        ("drop", Cause::EtcdTimeout, "SYN"),
        ("reject", Cause::EtcdRefused, "ICMP port unreachable"),
        (
            "reject with icmp type admin-prohibited",
            Cause::EtcdUnroutable,
            "EHOSTUNREACH",
        ),
    ]
    .map(|(verdict, cause, words)| {
        // The chain that was added last runs first.
        let rule = b.firewall("input", format!("tcp dport {CLIENT_PORT} {verdict}"));
        let finding = probe.expect_only(cause, endpoint(b));
        finding.expect_mention(words);
        assert_eq!(finding.since, *began.get_or_insert(finding.since.clone()));
        rule
    });
}

#[test]
fn local_reject_that_arrives_inside_connect_is_no_cancelled_dial() {
    let lab = Lab::without_overlay(Layout::DUAL_STACK, 2);
    let [a, b] = lab.nodes();
    let endpoints = [endpoint(b), endpoint(&b.on_overlay(1))];
    a.firewall("output", format!("tcp dport {CLIENT_PORT} reject"));
    let probe = a.serve();
    let _clients = endpoints.map(|endpoint| keep_dialing(a, endpoint));
    for endpoint in endpoints {
        probe.expect(Cause::EtcdRefused, endpoint);
    }
}

#[test]
fn one_dial_that_hung_before_the_daemon_started_is_enough() {
    let lab = hosts(2);
    let [a, b] = lab.nodes();
    let _server = b.echo_server(CLIENT_PORT);
    let firewall = a.firewall("output", format!("tcp dport {CLIENT_PORT} drop"));
    let dial = format!("exec 3<>/dev/tcp/{}/{CLIENT_PORT}; read <&3", b.address());
    let client = a.spawn(&["bash", "-c", &dial]);
    let probe = a.serve();
    probe
        .expect_only(Cause::EtcdTimeout, endpoint(b))
        .expect_mention(format!("bash (pid {})", client.pid()));

    firewall.repair();
    assert!(a.echoes(endpoint(b), 16));
    probe.expect_clear();
}

#[test]
fn connection_older_than_the_daemon_stalls_and_recovers() {
    let lab = hosts(2);
    let [a, b] = lab.nodes();
    let _server = b.echo_server(CLIENT_PORT);
    let mut stream = a.connect(endpoint(b)).unwrap();
    let _writer = repeat(RETRY, move || stream.write_all(b"x"));
    let probe = a.serve();
    probe.expect_state(Check::Etcd, State::Ok);

    let outage = lab.unplug(b);
    probe
        .expect_only(Cause::EtcdConnectionStalled, endpoint(b))
        .expect_mention(format!("pid {}", std::process::id()));
    probe.expect_state(Check::Etcd, State::Failed);
    outage.repair();
    probe.expect_clear();
}

#[test]
fn idle_connection_whose_keepalives_go_unanswered_is_stalled() {
    let lab = hosts(2);
    let [a, b] = lab.nodes();
    let _server = b.echo_server(CLIENT_PORT);
    let probe = a.serve();
    let stream = a.connect(endpoint(b)).unwrap();
    let second = Duration::from_secs(1);
    sockopt::set_tcp_keepidle(&stream, second).unwrap();
    sockopt::set_tcp_keepintvl(&stream, second).unwrap();
    sockopt::set_tcp_keepcnt(&stream, 100).unwrap();
    sockopt::set_socket_keepalive(&stream, true).unwrap();
    lab.unplug(b);
    probe.expect_only(Cause::EtcdConnectionStalled, endpoint(b));
}

#[test]
fn frozen_etcd_that_reads_nothing_is_stalled() {
    let lab = hosts(2);
    let [a, b] = lab.nodes();
    let etcd = b.start_etcd(CLIENT_PORT);
    etcd.process.signal(rustix::process::Signal::STOP);
    let probe = a.serve();
    let mut stream = a.connect(endpoint(b)).unwrap();
    let _writer = repeat(RETRY, move || stream.write_all(&[0; 1 << 18]));
    probe
        .expect_only(Cause::EtcdConnectionStalled, endpoint(b))
        .expect_locus(Locus::Peer);
}

#[test]
fn expired_client_certificate_is_named_and_clears() {
    let lab = hosts(1);
    let node = lab.node(1);
    node.sh("mkdir /run/pki; cd /run/pki
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=etcd \
            -addext subjectAltName=IP:127.0.0.1 -keyout key -out valid
        touch index; echo 01 >serial
        printf '[ca]\ndatabase=index\nserial=serial\npolicy=any\n[any]\nCN=supplied\n' >config
        openssl req -new -key key -subj /CN=client -out request
        openssl ca -batch -config config -name ca -md sha256 -outdir . -cert valid -keyfile key \
            -startdate 200101000000Z -enddate 210101000000Z -in request -out expired");
    let url = format!("https://{LOCALHOST}:{CLIENT_PORT}");
    let _etcd = node.start_etcd_with(
        CLIENT_PORT,
        &[
            &format!("--listen-client-urls={url}"),
            "--cert-file=/run/pki/valid",
            "--key-file=/run/pki/key",
            "--trusted-ca-file=/run/pki/valid",
            "--client-cert-auth",
        ],
    );
    let etcdctl = move |node: &Host, certificate: &str| {
        let command = format!(
            "cd /run/pki; ETCDCTL_API=3 etcdctl --endpoints={url} --command-timeout=1500ms \
             --cacert=valid --key=key --cert={certificate} get key"
        );
        node.run(&["sh", "-c", &command]).succeeded()
    };
    netvitals_lab::wait_until("etcd answers", || etcdctl(node, "valid"));
    let keep_using = |certificate| {
        let (host, etcdctl) = (Host::clone(node), etcdctl.clone());
        repeat(RETRY, move || etcdctl(&host, certificate))
    };
    let probe = node.serve();

    let client = keep_using("expired");
    probe
        .expect_only(Cause::EtcdClosing, SocketAddr::new(LOCALHOST, CLIENT_PORT))
        .expect_mention("etcdctl")
        .expect_mention("network is fine");
    probe.expect_state(Check::Etcd, State::Failed);
    drop(client);
    let _client = keep_using("valid");
    probe.expect_clear();
}

#[test]
fn rejected_client_that_mostly_closes_first_is_still_named() {
    const HANDSHAKE: [u8; 800] = [0; 800];
    let lab = hosts(1);
    let node = lab.node(1);
    let address = SocketAddr::new(LOCALHOST, CLIENT_PORT);
    let _server = node.listen(address, |mut client| {
        let mut waits = [0];
        client.read_exact(&mut waits)?;
        client.write_all(&HANDSHAKE)?;
        match waits {
            [0] => client.read_to_end(&mut Vec::new()).map(drop),
            _ => Ok(()),
        }
    });
    let probe = node.serve();
    let host = Host::clone(node);
    let _client = repeat(RETRY, move || {
        for waits in [true, false, false, false] {
            let mut stream = host.connect(address)?;
            stream.write_all(&[waits.into()])?;
            let wanted = HANDSHAKE.len() as u64 + u64::from(waits);
            stream.take(wanted).read_to_end(&mut Vec::new())?;
        }
        io::Result::Ok(())
    });
    probe.expect_only(Cause::EtcdClosing, address);
}

#[test]
fn working_health_port_does_not_soften_a_dead_client_port() {
    let lab = hosts(1);
    let node = lab.node(1);
    let [clients, health] = [CLIENT_PORT, HEALTH_PORT].map(|port| SocketAddr::new(LOCALHOST, port));
    let _health = node.listen(health, answer_and_close);
    let probe = node.serve();
    let _clients = [keep_dialing(node, clients), keep_polling(node, health)];
    probe
        .expect_only(Cause::EtcdRefused, clients)
        .expect_locus(Locus::Local);
    probe.expect_state(Check::Etcd, State::Failed);
}

#[test]
fn etcd_that_never_started_is_one_finding_about_its_manifest() {
    let lab = hosts(1);
    let node = lab.node(1);
    node.sh(format!(
        "mkdir -p /etc/kubernetes/manifests; ln -s /opt/volume/etcd {MANIFEST}"
    ));
    let probe = node.serve();
    let clients = [LOCALHOST, Ipv6Addr::LOCALHOST.into(), node.address()]
        .map(|address| keep_dialing(node, SocketAddr::new(address, CLIENT_PORT)));
    probe
        .expect_only(Cause::EtcdNotStarted, MANIFEST)
        .expect_mention("/opt/volume/etcd");
    probe.expect_state(Check::Etcd, State::Failed);

    // The volume comes too late, and the API server sits out its own crash loop.
    node.write(
        "/opt/volume/etcd",
        "hostNetwork: true\n- --listen-client-urls=http://127.0.0.1:2379\n",
    );
    drop(clients);
    node.serve().expect_only(Cause::EtcdNotStarted, MANIFEST);

    let _etcd = node.start_etcd(CLIENT_PORT);
    probe.expect_clear();
}

#[test]
fn check_is_never_ok_without_one_of_its_hooks() {
    let lab = hosts(2);
    let [a, b] = lab.nodes();
    let _server = b.echo_server(CLIENT_PORT);
    let _lasting = a.connect(endpoint(b)).unwrap();
    a.serve().expect_state(Check::Etcd, State::Ok);
    for hook in [
        "inet_sock_set_state",
        "tcp_retransmit_skb",
        "tcp_destroy_sock",
    ] {
        let probe = a.serve_with(&["--disable-hooks", hook]);
        let attached = format!(r#"netvitals_hook_attached{{hook="{hook}"}}"#);
        assert_eq!(probe.metric(&attached), 0.0);
        assert_eq!(probe.report().checks[&Check::Etcd], State::Unknown);
    }
}

#[test]
fn check_is_never_ok_after_its_map_was_full() {
    let lab = hosts(1);
    let node = lab.node(1);
    let _server = node.echo_server(CLIENT_PORT);
    let _lasting = node.connect((LOCALHOST, CLIENT_PORT)).unwrap();
    let probe = node.serve();
    probe.expect_state(Check::Etcd, State::Ok);
    probe.while_stopped(|| {
        node.within(|| {
            for address in (0..1500).map(|n| Ipv4Addr::from_bits(0x7f01_0001 + n)) {
                TcpStream::connect((address, PEER_PORT)).expect_err("nothing listens");
            }
        });
    });
    let lost = r#"netvitals_events_lost_total{source="etcd_endpoints"}"#;
    probe.expect_metric(lost, 1.0..);
    probe.expect_state(Check::Etcd, State::Unknown);
}
