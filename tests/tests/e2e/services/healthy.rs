//! What looks like a fault of Services, and is none.

use std::time::Duration;

use netvitals_lab::{ECHO_PORT, Lab};

use super::*;

/// Longer than any rule of the check waits.
const LONG_ENOUGH: Duration = Duration::from_secs(16);

#[test]
fn node_outside_a_cluster_is_unknown_and_sends_nothing() {
    let lab = Lab::flannel(2);
    let (_traffic, probe) = (lab.node(1).chatter(&[lab.node(2)]), lab.node(1).serve());
    probe.expect_state(Check::Routing, State::Ok);
    assert_eq!(probe.report().checks[&Check::Services], State::Unknown);
    assert_eq!(probe.metric("netvitals_service_probes_total"), 0.0);
}

#[test]
fn applications_own_faults_and_a_closed_network_raise_nothing() {
    let mut lab = ServiceLab::new(Backend::IptablesNft);
    let _closed = lab.lab.drop_in_transit("oifname outside");
    // No entry is left from the time when the lab tried its way out.
    (lab.lab.all_nodes().iter()).for_each(|it| drop(it.sh("conntrack -F")));
    lab.web.endpoints[0].set_port(ECHO_PORT + 1);
    lab.sync_all();
    let [(first, _errands), (third, _more)] = [1, 3].map(|it| busy(&lab, lab.lab.node(it)));
    third.stays_quiet_for(LONG_ENOUGH);
    lab.web.endpoints.clear();
    lab.sync_all();
    third.stays_quiet();
    assert_eq!(first.report().causes(), []);
    third.expect_state(Check::Services, State::Ok);
}

#[test]
fn policy_that_denies_the_witness_everything_is_unknown_and_no_finding() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (probe, _witnesses) = idle(&lab);
    let _policy = lab
        .client()
        .pod()
        .firewall("output", "th dport { 53, 443, 6443 } drop");
    probe.stays_quiet_for(LONG_ENOUGH);
    let report = probe.report();
    assert_eq!(report.checks[&Check::Services], State::Unknown);
    assert!(
        report.details[&Check::Services].summary.contains("policy"),
        "{report:#?}"
    );
}

#[test]
fn endpoints_behind_a_lost_peer_are_routings_evidence() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (probe, _errands) = busy(&lab, lab.client());
    let fault = lab.lab.unplug(lab.lab.node(2));
    probe.expect_only(Cause::PeerUnreachable, lab.lab.node(2));
    probe.stays_open(Cause::PeerUnreachable, LONG_ENOUGH);
    fault.repair();
    probe.expect_clear();
    probe.stays_quiet();
}

#[test]
fn probes_are_no_connections_to_the_api_server_nor_to_the_pods_metrics() {
    let mut lab = ServiceLab::new(Backend::IptablesNft);
    let (accepted, count) = std::sync::mpsc::channel();
    lab.api_server = None;
    lab.api_server = Some(lab.lab.router().listen(lab.api.endpoints[0], move |_| {
        accepted.send(()).map_err(std::io::Error::other)
    }));
    let (probe, _witnesses) = idle(&lab);
    for target in ["api_service", "api_server"] {
        probe.expect_metric(
            &format!(r#"netvitals_service_probes_total{{target="{target}",result="answered"}}"#),
            3.0..,
        );
    }
    // A daemon that gets no CPU for 40 ms is too late to hold the last ACK back.
    assert!(count.try_iter().count() <= 2);
    assert_eq!(probe.metric("netvitals_pod_connections_total"), 0.0);
}
