//! Incidents that users of other projects have reported.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use netvitals_lab::services::DnsServer;

use super::*;

/// kubernetes 125467: kube-proxy misses the end of a DNS pod, and a client keeps its source port.
#[test]
fn client_that_keeps_its_port_is_stuck_on_a_dns_pod_that_is_gone() {
    let mut lab = ServiceLab::new(Backend::IptablesNft);
    let successor = lab.dns.endpoints.pop().unwrap();
    lab.sync_all();
    let (probe, _errands) = busy(&lab, lab.client());
    let _client = lab.lookups_from_one_port(lab.client());
    sleep(Duration::from_secs(1));
    let gone = std::mem::replace(&mut lab.dns.endpoints[0], successor);
    lab.sync_all();
    lab.dns_servers.remove(0);
    let finding = probe.expect_only(Cause::UdpFlowStuck, Subject::Any);
    lab.client().sh(finding
        .expect_mention(gone)
        .next
        .split_once(": ")
        .unwrap()
        .1);
    probe.expect_clear();
}

/// kubernetes 113080: the node's cache cannot reach CoreDNS, and answers SERVFAIL.
#[test]
#[ignore = "a long test"]
fn cache_that_cannot_reach_cluster_dns_fails_the_clusters_names() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (node, address) = (lab.client(), IpAddr::from([169, 254, 25, 10]));
    node.sh(format!("ip address add {address} dev lo"));
    lab.set_cluster_dns(node, address);
    let cache = DnsServer::start_on(node, address, lab.api.address.ip(), None);
    let (probe, _witnesses) = idle(&lab);
    cache.fail(true);
    probe.expect_only(Cause::DnsClusterNamesFail, format!("{address}:53"));
}

/// coreos-kubernetes 707: questions to DNS are translated, and no answer comes back unless all is masqueraded.
#[test]
#[ignore = "a long test"]
fn answers_that_come_back_untranslated_are_never_ok() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let node = lab.client();
    node.sh("iptables -t raw -A PREROUTING -p udp --sport 53 -j CT --notrack");
    assert!(!lab.resolves(node, false));
    let (_errands, probe) = (lab.errands(node), node.serve());
    sleep(Duration::from_secs(18));
    let report = probe.report();
    assert_ne!(report.checks[&Check::Services], State::Ok, "{report:#?}");
}

/// kubernetes 110659: a host without a default route cannot send to a Service, though its pods can.
#[test]
#[ignore = "a long test"]
fn host_without_a_route_to_services_is_noted() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let node = lab.client();
    node.sh(format!(
        "ip route add 172.16.0.0/12 via {}; ip route del default",
        node.gateway()
    ));
    let (probe, _errands) = busy(&lab, node);
    probe.expect_report("a note", |it| {
        it.details[&Check::Services]
            .notes
            .concat()
            .contains("no route to")
    });
    probe.stays_quiet();
}

/// kubernetes 129617: for a few seconds after a DNS pod has gone, queries still go to it.
#[test]
#[ignore = "a long test"]
fn dns_pod_that_goes_before_its_rule_raises_nothing() {
    let mut lab = ServiceLab::new(Backend::IptablesNft);
    let (_errands, probe) = (
        lab.errands(lab.client()),
        lab.client().serve_with_default_hold(),
    );
    probe.expect_state(Check::Services, State::Ok);
    let _gone = lab.lab.node(2).pod().firewall("input", "udp dport 53 drop");
    probe.stays_quiet_for(Duration::from_secs(8));
    lab.dns.endpoints.pop();
    lab.sync_all();
    probe.stays_quiet_for(Duration::from_secs(25));
    probe.expect_state(Check::Services, State::Ok);
}
