//! containerd itself: stopped, frozen, or unaware of its network.

use netvitals_lab::{Cause, Check, State};

use crate::probe::Probe;
use crate::setup::CONDITION;
use crate::shared;
use crate::workload::Deployment;

/// `kubectl exec` needs the runtime, so only its history can be read that way.
#[test]
fn a_runtime_that_has_ended_or_is_frozen_fails_the_node() {
    let cluster = shared();
    let node = &cluster.join();
    let probe = Probe::on(cluster, node);
    Deployment::start(cluster, node, "shop", 1).wait_until_running(1);
    probe.wait_for_state(Check::Setup, State::Ok);
    let signal = |name| node.sh(format!("kill -{name} $(cat /run/containerd.pid)"));

    // Asked while it is open, since its last words may be those of a runtime that is starting.
    let expect_down = |words| {
        probe.wait_for_finding(Check::Setup, Cause::RuntimeDown, State::Failed);
        let findings = probe.report().findings;
        let finding = findings.iter().find(|it| it.cause == Cause::RuntimeDown);
        finding.expect("it is open").expect_mention(words);
    };

    node.stop_service("containerd");
    expect_down("containerd cannot be reached");
    probe.expect_taint(CONDITION, "RuntimeDown");
    node.start_service("containerd");
    probe.wait_for_state(Check::Setup, State::Ok);

    signal("STOP");
    expect_down("containerd does not answer");
    signal("CONT");
    probe.wait_for_state(Check::Setup, State::Ok);
    probe.expect_no_taint(CONDITION);
    let history = probe.exec(&["history"]).stdout;
    let closed = history.matches("runtime_down  containerd, closed");
    assert_eq!(closed.count(), 2, "{history}");
}

#[test]
fn a_network_that_containerd_has_not_noticed_is_named_until_a_restart() {
    let cluster = shared();
    let node = &cluster.join_with(|node| drop(node.sh("mv /etc/cni/net.d/* /root")));
    let probe = Probe::on(cluster, node);
    node.sh("mv /root/*.conflist /etc/cni/net.d");
    probe
        .expect(Check::Setup, Cause::NetworkNotReady, State::Failed)
        .expect_mention("cni plugin not initialized")
        .expect_mention("restart containerd");
    probe.expect_taint(CONDITION, "NetworkNotReady");
    let ready = probe.condition("Ready").to_string();
    assert!(ready.contains("cni plugin not initialized"), "{ready}");

    node.stop_service("containerd");
    node.start_service("containerd");
    probe.wait_until_clear(Check::Setup);
    probe.expect_no_taint(CONDITION);
    Deployment::start(cluster, node, "shop", 1).wait_until_running(1);
}

#[test]
fn files_that_keep_containerd_from_a_working_network_are_named() {
    let cluster = shared();
    let node = &cluster.join();
    let probe = Probe::on(cluster, node);
    let first = "/etc/cni/net.d/05-first.conflist";
    let write = |plugin: &str| {
        node.write(
            first,
            format!(r#"{{"cniVersion": "1.0.0", "name": "first", "plugins": [{plugin}]}}"#),
        )
    };

    write(r#"{"type": "portmap", "capabilities": {"portMappings": "true"}}"#);
    probe
        .expect(Check::Setup, Cause::CniConfigMissing, State::Failed)
        .expect_mention("portMappings");

    write(
        r#"{"type": "bridge", "bridge": "sample0", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/16"}}"#,
    );
    let shop = Deployment::start(cluster, node, "shop", 1);
    probe
        .expect(Check::Setup, Cause::CniWrongNetwork, State::Failed)
        .expect_mention(first);
    node.sh(format!("rm {first}"));
    probe.wait_until_clear(Check::Setup);
    shop.wait_until_running(1);
}
