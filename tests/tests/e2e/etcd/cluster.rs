//! Three real members, each watched by its own daemon.

use std::thread;

use netvitals_lab::{Cause, Check, Daemon, Etcd, State, wait_until};
use rustix::process::Signal;

use super::*;

fn peer_endpoint(node: &Node) -> SocketAddr {
    SocketAddr::new(node.address(), PEER_PORT)
}

fn start_member(lab: &Lab, node: &Node) -> Etcd {
    let url = |node| format!("http://{}", peer_endpoint(node));
    let member = |node: &Node| format!("{}=http://{}", node.name(), peer_endpoint(node));
    let members: Vec<_> = lab.all_nodes().iter().map(member).collect();
    node.start_etcd_with(
        CLIENT_PORT,
        &[
            &format!("--listen-peer-urls={}", url(node)),
            &format!("--initial-advertise-peer-urls={}", url(node)),
            &format!("--initial-cluster={}", members.join(",")),
        ],
    )
}

fn start_cluster(lab: &Lab) -> [Etcd; 3] {
    let members = lab.nodes().map(|node| start_member(lab, node));
    for node in lab.all_nodes() {
        wait_until("the member answers", || node.etcd_answers(endpoint(node)));
    }
    members
}

#[test]
#[ignore = "a long test"]
fn forming_and_rolling_a_cluster_is_silent() {
    let lab = hosts(3);
    let probes = lab
        .nodes::<3>()
        .map(|node| node.serve_with(&["--hold", "15s"]));
    let mut members = start_cluster(&lab);
    for (node, member) in lab.all_nodes().iter().zip(&mut members) {
        member.process.signal(Signal::TERM);
        member.process.wait();
        thread::sleep(Duration::from_secs(4));
        *member = start_member(&lab, node);
        wait_until("the member is back", || node.etcd_answers(endpoint(node)));
    }
    probes[0].stays_quiet();
    for probe in &probes {
        probe.expect_state(Check::Etcd, State::Ok);
        probe.expect_metric(r#"netvitals_etcd_connects_total{result="refused"}"#, 10.0..);
        assert!(
            !probe.log().contains("etcd_"),
            "false alarm: {}",
            probe.log()
        );
    }
}

#[test]
fn partitioned_member_is_named_from_both_sides() {
    let lab = hosts(3);
    let [a, b, c] = lab.nodes();
    let _members = start_cluster(&lab);
    let [majority, minority] = [a, c].map(Node::serve);
    majority.expect_state(Check::Etcd, State::Ok);

    let partition = lab.unplug(c);
    majority
        .expect_only(Cause::EtcdTimeout, peer_endpoint(c))
        .expect_mention("etcd (pid");
    majority.expect_state(Check::Etcd, State::Degraded);
    let finding = minority.expect_only(Cause::EtcdNoQuorum, "quorum");
    for lost in [a, b] {
        finding.expect_mention(format!("{} does not answer", peer_endpoint(lost)));
    }

    partition.repair();
    [majority, minority].iter().for_each(Daemon::expect_clear);
}
