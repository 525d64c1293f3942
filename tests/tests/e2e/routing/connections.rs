//! The pods' own connections, as the socket tracepoints and conntrack show them.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use netvitals_lab::{
    Cause, Check, Daemon, ECHO_PORT, Fault, Lab, Layout, Node, Repeat, State, Subject, Table,
    repeat,
};

const SERVICE: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 7);

fn counted(outcome: &str) -> String {
    format!(r#"netvitals_pod_connections_total{{outcome="{outcome}"}}"#)
}

#[track_caller]
fn expect_count(probe: &Daemon, outcome: &str, count: f64) {
    probe.expect_metric(&counted(outcome), count..=count);
}

/// An address in the range of `node` that no pod has.
fn unused_address(node: &Node) -> IpAddr {
    node.vtep().blocks[0].hosts().nth(40).unwrap()
}

fn keep_dialling(node: &Node, address: IpAddr) -> Repeat {
    let pod = node.pod().clone();
    repeat(Duration::from_millis(100), move || {
        pod.connect((address, ECHO_PORT))
    })
}

fn add_service(node: &Node, protocol: &str, endpoint: IpAddr) {
    node.sh(format!(
        "nft 'table ip services {{ chain portals {{ type nat hook prerouting priority dstnat;
             ip daddr {SERVICE} meta l4proto {protocol} dnat to {endpoint}; }}; }}'"
    ));
}

/// All the lab's nodes share one kernel, in which the tracepoints fire for every namespace.
#[test]
fn each_connection_of_our_own_pods_is_counted_once() {
    for layout in [Layout::FLANNEL, Layout::IPV6] {
        let lab = Lab::new(layout, 3);
        let [a, b, c] = lab.nodes();
        let probe = a.serve();
        assert!(b.reaches(c) && a.connect((b.pod_address(), ECHO_PORT)).is_ok());
        assert!(a.reaches(b) && a.reaches(c) && b.reaches(a));
        assert!(a.pod().connect((b.pod_address(), 1)).is_err());
        assert!(a.pod().connect((unused_address(b), ECHO_PORT)).is_err());
        for (outcome, count) in [
            ("unanswered", 1.0),
            ("refused", 1.0),
            ("connected", 2.0),
            ("accepted", 1.0),
        ] {
            expect_count(&probe, outcome, count);
        }
    }
}

#[test]
fn node_that_no_table_ever_had_is_named_by_the_service_that_leads_there() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    a.remove_entries(b, &Table::ALL);
    add_service(a, "tcp", b.pod_address());
    let _stale = keep_dialling(a, unused_address(b));
    let probe = a.serve();
    probe.stays_quiet();

    let _client = keep_dialling(a, SERVICE.into());
    let finding = probe.expect_only(Cause::PodConnectionsFail, Subject::Any);
    assert_eq!(finding.subject, b.vtep().blocks[0].to_string());
    finding.expect_mention(format!(
        "{SERVICE}:{ECHO_PORT} leads to {}",
        b.pod_address()
    ));
    a.add_entries(b, &Table::ALL);
    probe.expect_clear();
    probe.expect_state(Check::Routing, State::Ok);
}

/// flanneld has its lease, and then loses the API server before it has learned of any node.
#[test]
fn node_that_has_learned_of_no_other_is_named_by_where_dns_leads() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    a.write_subnet_file();
    a.remove_entries(b, &Table::ALL);
    add_service(a, "udp", b.pod_address());
    let _queries = a.pod().stream_udp((SERVICE, 53));
    let _clients = [b.pod_address(), unused_address(b)].map(|it| keep_dialling(a, it));
    let finding = a
        .serve()
        .expect_only(Cause::PodConnectionsFail, Subject::Any);
    finding.expect_mention(format!("{SERVICE}:53 leads to {}", b.pod_address()));
}

/// The queries die in the bridge's neighbor lookup, before conntrack lists them.
#[test]
fn range_that_other_nodes_use_too_is_named_by_where_dns_leads() {
    let lab = Lab::flannel(2);
    let a = lab.node(1);
    let [first, second, dns] = [40, 41, 42].map(|it| a.vtep().blocks[0].hosts().nth(it).unwrap());
    let _clients = [first, second].map(|it| keep_dialling(a, it));
    let probe = a.serve();
    probe.stays_quiet();

    add_service(a, "udp", dns);
    let _queries = a.pod().stream_udp((SERVICE, 53));
    let finding = probe.expect_only(Cause::PodConnectionsFail, Subject::Any);
    finding.expect_mention(format!("{SERVICE}:53 leads to {dns}"));
}

#[test]
fn tcp_that_dies_under_a_lasting_connection_is_named() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let connection = a.pod().connect((b.pod_address(), ECHO_PORT)).unwrap();
    let _writes = repeat(Duration::from_millis(100), move || {
        (&connection).write(b"x")
    });
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let fault = lab.block_tunnelled_tcp_to(b);
    let finding = probe.expect_only(Cause::TunnelTcpBlocked, b.address());
    finding.expect_mention("open connections");
    fault.repair();
    probe.expect_clear();
}

#[test]
fn peer_that_stops_forwarding_is_named_and_a_policy_there_is_not() {
    for layout in [Layout::FLANNEL, Layout::CALICO, Layout::IPV6] {
        let lab = Lab::new(layout, 3);
        let [a, b, c] = lab.nodes();
        let _traffic = a.chatter(&[b, c]);
        let probe = a.serve();
        probe.expect_state(Check::Routing, State::Ok);
        let policy = b.firewall("forward", "policy drop");
        probe.stays_quiet();
        probe.expect_state(Check::Routing, State::Ok);
        policy.repair();

        let fault = b.disable_forwarding();
        let finding = probe.expect_only(Cause::PodTrafficBlocked, b.address());
        finding.expect_mention("forwards nothing");
        fault.repair();
        probe.expect_clear();
    }
}

#[test]
fn sysctl_that_closes_a_pods_link_is_named() {
    let lab = Lab::new(Layout::CALICO, 2);
    let [a, b] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let sysctl = format!("ipv4/conf/{}/forwarding", a.pod_link());
    let fault = a.sysctl(&sysctl, 0);
    assert!(!a.reaches(b));
    let finding = probe.expect_only(Cause::PodLinkBroken, Subject::Any);
    finding.expect_mention(sysctl.replace('/', "."));
    fault.repair();
    probe.expect_clear();
}

/// The peer's entries are half gone, and the network carries the pods' packets without a tunnel.
#[test]
fn pods_that_talk_outvote_a_missing_route_until_they_stop() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let _traffic = a.chatter(&[b]);
    let probe = a.serve_with_default_hold();
    probe.expect_state(Check::Routing, State::Ok);
    let routes = [a, b].map(|it| {
        (lab.router()).add_route(format!("{} via {}", it.vtep().blocks[0], it.address()))
    });
    a.remove_route(b);
    b.remove_route(a);
    assert!(a.reaches(b));
    probe.stays_quiet_for(Duration::from_secs(20));
    probe.expect_state(Check::Routing, State::Ok);

    routes.into_iter().for_each(Fault::repair);
    probe.expect_only(Cause::RouteMissing, b.address());
}
