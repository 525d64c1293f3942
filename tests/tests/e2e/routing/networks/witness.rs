//! Idle clusters, where only the witnesses can tell whether pods would get through.

use std::io::ErrorKind;
use std::time::Duration;

use netvitals_lab::{ECHO_PORT, Layout, Process};

use super::*;

/// A witness and a daemon on each node.
struct Witnessed {
    witnesses: Vec<Process>,
    probes: Vec<Daemon>,
}

/// Returns when node 1 has proved each other node.
#[track_caller]
fn witness(lab: &Lab) -> Witnessed {
    let witnesses = lab.start_witnesses();
    let probes = Vec::from_iter(lab.all_nodes().iter().map(Node::serve_with_witnesses));
    probes[0].expect_metric(r#"netvitals_witnesses{state="ok"}"#, 2.0..);
    probes[0].expect_state(Check::Routing, State::Ok);
    Witnessed { witnesses, probes }
}

/// Requires findings that name `node`, and none that names `spared`.
#[track_caller]
pub fn expect_blame(probe: &Daemon, node: &Node, spared: &Node) {
    let report = probe.expect_report("a finding about the node", |report| {
        (report.findings.iter()).any(|it| it.text().contains(&node.name()))
    });
    let spared = (Subject::from(spared), spared.name());
    for finding in &report.findings {
        let subject = &finding.subject;
        assert!(
            !spared.0.matches(subject) && *subject != spared.1,
            "{finding:#?}"
        );
    }
}

on_layouts!(pods_that_are_cut_off_behind_a_sound_way_are_named: FLANNEL;
    long: IPV6, CALICO, HOST_GW, CALICO_BGP, CILIUM, AWS, AZURE, GKE;
    guest: CALICO_IPIP, KUBE_ROUTER, FLANNEL_WIREGUARD, CALICO_WIREGUARD, ANTREA, WEAVE);
fn pods_that_are_cut_off_behind_a_sound_way_are_named(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let cluster = witness(lab);
    let probe = &cluster.probes[0];
    // Neither the witnesses' connections nor the host's are those of pods.
    assert!(a.echoes((b.pod_address(), ECHO_PORT), 16));
    expect_healthy(probe);
    assert_eq!(probe.metric("netvitals_pod_connections_total"), 0.0);
    // As a filter on the pod's link would: the peer's host and tunnel answer as before.
    let fault = b.pod().fault(
        "tc qdisc add dev eth0 root pfifo limit 0",
        "tc qdisc del dev eth0 root",
    );
    expect_cut_off(lab, b);
    expect_blame(probe, b, c);
    expect_never_ok(probe);
    fault.repair();
    expect_recovery(probe);
}

/// All pods share one Ethernet segment, made of bridges and a VXLAN device that floods and learns.
/// No host has an address in it, a route to it, or a table of peers.
fn one_segment() -> Lab {
    let lab = Lab::without_overlay(Layout::FLANNEL, 3);
    for node in lab.all_nodes() {
        let local = node.address();
        node.sh(format!(
            "ip address flush dev pods
             ip link add span0 up mtu 1450 master pods type vxlan id 77 local {local} dstport 4711"
        ));
        for peer in lab.all_nodes().iter().filter(|it| it.address() != local) {
            let remote = peer.address();
            node.sh(format!(
                "bridge fdb append 00:00:00:00:00:00 dev span0 dst {remote}"
            ));
        }
        node.pod().sh("ip route replace default dev eth0");
    }
    lab
}

#[test]
fn network_that_no_code_knows_is_judged() {
    let lab = one_segment();
    let [a, b, c] = lab.nodes();
    expect_reach(a, b);
    let cluster = witness(&lab);
    let probe = &cluster.probes[0];
    expect_healthy(probe);

    let fault = lab.drop_in_transit(format!("{} udp dport 4711", b.as_destination()));
    expect_cut_off(&lab, b);
    expect_blame(probe, b, c);
    fault.repair();
    expect_recovery(probe);

    lab.narrow_path_to(b, 1400);
    assert!(!a.reaches_with(b, 30_000), "the fault did not take");
    probe
        .expect_only(Cause::MtuBlackhole, b)
        .expect_mention(b.name())
        .expect_mention("1350");
}

#[test]
fn witness_that_dies_and_returns_is_no_fault() {
    let lab = Lab::flannel(3);
    let mut cluster = witness(&lab);
    // The peer's witness, then our own.
    for number in [2, 1] {
        let index = usize::from(number - 1);
        drop(cluster.witnesses.remove(index));
        cluster.probes[0].stays_quiet_for(Duration::from_secs(10));
        let up = cluster.probes[index].metric("netvitals_witness_up");
        assert_eq!(up, 0.0);
        let again = lab.node(number).start_witness();
        cluster.witnesses.insert(index, again);
        cluster.probes[index].expect_metric("netvitals_witness_up", 1.0..);
    }
    cluster.probes.iter().for_each(expect_healthy);
}

#[test]
fn witness_stays_within_four_mebibytes() {
    let lab = Lab::flannel(3);
    let cluster = witness(&lab);
    let b = lab.node(2);
    let idle =
        Vec::from_iter((0..500).map(|_| lab.node(1).pod().connect((b.pod_address(), 19481))));
    // The witness closes each at once, which may be before `connect` has returned.
    for error in idle.iter().filter_map(|it| it.as_ref().err()) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    expect_healthy(&cluster.probes[0]);
    // The binary's pages are shared with the daemon, and their number depends on the build.
    let own = cluster.witnesses[1].anonymous_kib();
    assert!(own <= 4096, "{own} KiB");
}
