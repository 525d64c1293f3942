//! Faults of the real kube-proxy and CoreDNS.

use netvitals_lab::kube::{Cluster, KubeNode};
use netvitals_lab::{Cause, Check, State};

use crate::probe::Probe;
use crate::{Turn, fleet, shared, whole};

const CONDITION: &str = "ServicesFailed";

/// kube-proxy is held meanwhile, since any change among the nodes may make it restore the rules.
fn expect_lost_rules_to_taint(cluster: &Cluster, node: &KubeNode, flush: &str) {
    let probe = Probe::on(cluster, node);
    probe.wait_for_state(Check::Services, State::Ok);
    node.wait_until("DNS has two endpoints", || {
        probe.metric("netvitals_dns_endpoints") == 2.0
    });
    node.sh(format!("kill -STOP $(pidof kube-proxy); {flush}"));
    let probe = Probe::on(cluster, node);
    probe.wait_for_finding(Check::Services, Cause::ServiceRulesMissing, State::Failed);
    probe.expect_taint(CONDITION, "ServiceRulesMissing");
    node.sh("kill -CONT $(pidof kube-proxy)");
    let on_node = format!("--field-selector=spec.nodeName={}", node.name());
    cluster.kubectl(&[
        "delete",
        "pod",
        "--namespace=kube-system",
        "--selector=k8s-app=kube-proxy",
        &on_node,
    ]);
    probe.wait_for_state(Check::Services, State::Ok);
    probe.expect_no_taint(CONDITION);
}

#[test]
fn a_deleted_nftables_table_taints_its_node_until_kube_proxy_restarts() {
    let cluster = shared();
    expect_lost_rules_to_taint(cluster, &cluster.join(), "nft delete table ip kube-proxy");
}

/// The daemon is restarted, so that no connection to the `kubernetes` Service outlasts the rules.
#[test]
#[ignore = "runs in `cargo xtask release`"]
fn flushed_iptables_taint_their_node_until_kube_proxy_restarts() {
    let whole = whole(Turn::Services);
    expect_lost_rules_to_taint(
        &whole.cluster,
        &whole.workers[0],
        "iptables -t nat -F KUBE-SERVICES; pkill -KILL -f 'netvitals serv[e]'",
    );
}

#[test]
#[ignore = "runs in `cargo xtask release`"]
fn dns_that_is_scaled_to_zero_is_one_incident_and_taints_no_node() {
    let whole = whole(Turn::NoDns);
    let cluster = &whole.cluster;
    let probes = Vec::from_iter(whole.workers.iter().map(|it| Probe::on(cluster, it)));
    let scale = |replicas| {
        cluster.kubectl(&[
            "scale",
            "--namespace=kube-system",
            "deployment/coredns",
            replicas,
        ])
    };
    probes
        .iter()
        .for_each(|it| it.wait_for_state(Check::Services, State::Ok));
    scale("--replicas=0");
    for probe in &probes {
        probe.expect(Check::Services, Cause::DnsNoEndpoints, State::Degraded);
        assert!(!probe.is_tainted());
    }
    fleet::expect_shared(cluster, Cause::DnsNoEndpoints);
    scale("--replicas=2");
    probes
        .iter()
        .for_each(|it| it.wait_for_state(Check::Services, State::Ok));
}
