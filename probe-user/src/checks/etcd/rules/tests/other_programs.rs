//! Servers and programs that only share etcd's ports.

use super::*;

const REGISTRY: &str = "10.0.0.9:4001";
const SCAN: [&str; 4] = [B, "10.0.0.2:2380", "10.0.0.2:2381", "10.0.0.2:4001"];

#[test]
fn another_server_on_a_shared_port_proves_neither_a_fault_nor_health() {
    for registry in [
        REGISTRY,
        "127.0.0.1:4001",
        "[fd00::9]:4003",
        "10.0.0.9:2381",
    ] {
        let mut node = Node::new();
        node.by("containerd").with(&[(registry, FLOWING)]);
        node.hold(&[(registry, OK)]).is(State::Unknown, &[]);
        node.with(&[]).hold(&[(registry, REFUSED)]);
        node.hold(&[(registry, TIMEOUT)]).was_silent();
    }
    let mut node = Node::new();
    node.by("containerd")
        .with(&[(REGISTRY, FLOWING)])
        .run(1, &[(REGISTRY, OK)]);
    node.by("kube-apiserver").hold(&[(B, REFUSED)]);
    node.is(State::Failed, &[(Cause::EtcdRefused, B)]);
}

#[test]
fn a_shared_port_counts_with_a_client_of_etcd_or_a_manifest() {
    let flannels = "10.0.0.9:4003";
    Node::new()
        .by("flanneld")
        .hold(&[(flannels, REFUSED)])
        .is(State::Failed, &[(Cause::EtcdRefused, flannels)]);
    let own = "127.0.0.1:4001";
    Node::new()
        .by("anything")
        .manifest("etcd.yaml", &[4001], false)
        .listening("10.0.0.1:4001")
        .hold(&[(own, REFUSED)])
        .is(State::Failed, &[(Cause::EtcdRefused, own)]);
}

#[test]
fn a_shared_port_counts_if_the_user_has_picked_it() {
    let defaults = [2379, 2380, 2381, 2382, 4001, 4002, 4003];
    for (ports, findings) in [(&defaults[..], 0), (&[2379, 4001], 1)] {
        let mut node = Node::new();
        node.step
            .apply(node.now, Input::Ports(ports.iter().copied().collect()));
        node.by("anything").hold(&[(REGISTRY, REFUSED)]);
        assert_eq!(node.findings.len(), findings);
    }
}

#[test]
fn any_program_that_keeps_to_etcds_own_port_counts() {
    for program in ["anything", "containerd", "nmap"] {
        for endpoint in [B, "10.0.0.2:2380", "10.0.0.2:12379"] {
            Node::new()
                .by(program)
                .hold(&[(endpoint, REFUSED)])
                .is(State::Failed, &[(Cause::EtcdRefused, endpoint)]);
        }
    }
}

#[test]
fn a_port_scan_is_silent_under_any_name_until_it_is_forgotten() {
    for (program, ports) in [("scan", &SCAN[..2]), ("scan", &SCAN), ("etcd", &SCAN)] {
        for failure in [REFUSED, TIMEOUT] {
            let mut node = Node::new();
            for port in ports.iter().cycle().take(40) {
                node.by(program).run(1, &[(port, failure)]).run(1, &[]);
            }
            node.run(400, &[]).was_silent().is(State::Unknown, &[]);
        }
    }
}

#[test]
fn a_repeated_scan_of_one_port_over_many_hosts_is_silent() {
    let hosts = Vec::from_iter((1..40).map(|host| format!("10.9.0.{host}:2379")));
    let round = Vec::from_iter(hosts.iter().map(|it| (it.as_str(), REFUSED)));
    Node::new().by("scan").run(60, &round).was_silent();
}

#[test]
fn a_scan_hides_no_real_fault() {
    let round = SCAN.map(|it| (it, REFUSED));
    let lost = [(Cause::EtcdRefused, B)];
    let mut beside_a_client = Node::new();
    for _ in 0..HOLD {
        beside_a_client.by("scan").run(1, &round);
        beside_a_client.by("client").run(1, &[(B, REFUSED)]);
    }
    beside_a_client.is(State::Failed, &lost);

    let mut by_the_same_name = Node::new();
    by_the_same_name.by("python3").hold(&round).was_silent();
    by_the_same_name
        .hold(&[(B, REFUSED)])
        .is(State::Failed, &lost);

    let mut of_one_that_worked = Node::new();
    of_one_that_worked.by("scan").run(1, &[(B, OK)]);
    of_one_that_worked
        .run(2, &[])
        .hold(&round)
        .is(State::Failed, &lost);
}
