//! Pods that cannot start, for the node's fault or for their own.

use std::thread;

use netvitals_lab::{CNI_BIN, Cause, Check, KUBELET_PACE, SUBNET_FILE, State};

use crate::probe::Probe;
use crate::shared;
use crate::workload::Deployment;

pub const CONDITION: &str = "PodNetworkSetupFailed";
const LEASES: &str = "/var/lib/cni/networks/cbr0";

#[test]
fn a_new_node_without_a_subnet_file_is_kept_empty_through_a_restart_of_its_kubelet() {
    let cluster = shared();
    let node = &cluster.join_with(|node| node.write("/etc/flannel/no-lease", ""));
    let pods = Deployment::start(cluster, node, "shop", 2);
    let probe = Probe::on(cluster, node);
    let finding = probe.expect(Check::Setup, Cause::SubnetFileMissing, State::Failed);
    assert_eq!(finding.subject, SUBNET_FILE);
    // The witness is one of them.
    finding.expect_mention("3 pods cannot start");
    probe.expect_taint(CONDITION, "SubnetFileMissing");
    assert_eq!(probe.condition("Ready")["status"], "True");

    node.stop_service("kubelet");
    thread::sleep(KUBELET_PACE / 2);
    node.start_service("kubelet");
    thread::sleep(KUBELET_PACE / 2);
    assert_eq!(probe.report().findings[0].since, finding.since);
    assert_eq!(probe.state(Check::Setup), State::Failed);

    node.sh("rm /etc/flannel/no-lease");
    pods.wait_until_running(2);
    probe.wait_for_state(Check::Setup, State::Ok);
    probe.expect_no_taint(CONDITION);
}

#[test]
fn a_hung_plugin_is_named_with_the_holder_of_its_lock() {
    let cluster = shared();
    let node = &cluster.join();
    let probe = Probe::on(cluster, node);
    let lock = format!("{LEASES}/lock");
    node.write(&lock, "");
    let holder = node.spawn(&["flock", "--no-fork", &lock, "sleep", "600"]);
    let pods = Deployment::start(cluster, node, "shop", 2);
    probe
        .expect(Check::Setup, Cause::CniStalled, State::Failed)
        .expect_mention(format!(
            "host-local waits for the lock {lock}, held by sleep"
        ));
    probe.expect_taint(CONDITION, "CniStalled");

    drop(holder);
    pods.wait_until_running(2);
    probe.wait_for_state(Check::Setup, State::Ok);
    probe.expect_no_taint(CONDITION);
}

#[test]
fn a_pool_that_has_leaked_dry_keeps_its_taint_after_the_stuck_pods_are_deleted() {
    let cluster = shared();
    let node = &cluster.join();
    let probe = Probe::on(cluster, node);
    let pods = Deployment::start(cluster, node, "shop", 1);
    pods.wait_until_running(1);
    // What unclean reboots leave behind.
    node.sh(format!(
        r#"cd {LEASES}; own=$(cat last_reserved_ip.0)
        for n in $(seq 3 254); do printf '%064d\r\neth0' $n >${{own%.*}}.$n; done"#
    ));
    pods.scale(3);
    probe
        .expect(Check::Setup, Cause::IpamExhausted, State::Failed)
        .expect_mention(LEASES);
    probe.expect_taint(CONDITION, "IpamExhausted");

    pods.scale(1);
    node.wait_until("no pod is named as waiting", || {
        !probe.report().details[&Check::Setup]
            .summary
            .contains("waiting")
    });
    let report = probe.report();
    let finding = report.findings.iter().find(|it| it.check == Check::Setup);
    finding
        .unwrap()
        .expect_mention("251 of 253 leases have no pod");
    assert!(probe.is_tainted());

    node.sh(format!("grep -l ^00000000 {LEASES}/10.* | xargs rm"));
    probe.wait_until_clear(Check::Setup);
    assert_eq!(probe.metric("netvitals_ipam_free_addresses"), 252.0);
    probe.expect_no_taint(CONDITION);
}

#[test]
fn one_tenants_mistake_is_an_event_and_no_taint() {
    let cluster = shared();
    // As Multus does for a network that a pod's annotation names, and that does not exist.
    let node = &cluster.join_with(|node| {
        let refusal = r#"case $CNI_COMMAND$CNI_ARGS in ADD*NAMESPACE=typo-*)
            echo '{"code": 999, "msg": "no network named storag"}'; exit 1; esac"#;
        node.sh(format!("mv {CNI_BIN}/flannel /opt"));
        let script = format!("#!/bin/sh\n{refusal}\nexec /opt/flannel");
        node.write_executable(&format!("{CNI_BIN}/flannel"), script);
    });
    let probe = Probe::on(cluster, node);
    Deployment::start(cluster, node, "billing", 1).wait_until_running(1);
    let mistaken = Deployment::start(cluster, node, "typo", 2);
    probe
        .expect(Check::Setup, Cause::CniFailing, State::Degraded)
        .expect_mention("storag");
    probe.expect_event("PodNetworkSetupDegraded cni_failing: flannel cannot set up pods");
    assert_eq!(probe.condition(CONDITION)["status"], "False");
    Deployment::start(cluster, node, "shop", 1).wait_until_running(1);

    mistaken.scale(0);
    probe.expect_event("PodNetworkSetupRecovered");
    let events = probe.events().concat();
    assert!(!events.contains(CONDITION), "{events}");
}
