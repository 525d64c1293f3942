//! Cluster DNS.

use std::net::IpAddr;
use std::time::Duration;

use netvitals_lab::services::DnsServer;

use super::*;

#[test]
fn dns_without_endpoints_is_named_on_an_idle_node() {
    expect_no_endpoints_to_be_named(&mut ServiceLab::new(Backend::Nftables));
}

#[test]
fn replica_that_refuses_is_named_and_then_both() {
    let mut lab = ServiceLab::new(Backend::IptablesNft);
    let (probe, _errands) = busy(&lab, lab.client());
    lab.dns_servers.pop();
    probe
        .expect_only(Cause::DnsServerFailing, lab.dns.endpoints[1].to_string())
        .expect_mention("refuses");
    probe.expect_metric(r#"netvitals_service_answers{service="dns"}"#, 1.0..=1.0);
    lab.dns_servers.pop();
    probe.expect_only(Cause::DnsServerFailing, lab.dns.address.to_string());
    probe.expect_metric(r#"netvitals_service_answers{service="dns"}"#, 0.0..=0.0);
}

#[test]
fn replica_that_hangs_is_named_from_ciliums_maps() {
    let lab = ServiceLab::new(Backend::Cilium);
    let (probe, _witnesses) = idle(&lab);
    let fault = lab.lab.node(1).pod().firewall("input", "udp dport 53 drop");
    probe.expect_only(Cause::DnsServerFailing, lab.dns.endpoints[0].to_string());
    fault.repair();
    probe.expect_clear();
}

#[test]
fn replica_that_loses_a_third_of_its_queries_is_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (probe, _witnesses) = idle(&lab);
    let _fault = lab
        .lab
        .node(1)
        .pod()
        .firewall("input", "udp dport 53 numgen inc mod 5 { 0, 2 } drop");
    probe
        .expect_only(Cause::DnsServerFailing, lab.dns.endpoints[0].to_string())
        .expect_mention("% of queries");
}

#[test]
fn servfail_for_the_clusters_names_is_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (probe, _errands) = busy(&lab, lab.client());
    lab.dns_servers.iter().for_each(|it| it.fail(true));
    probe
        .expect_only(Cause::DnsClusterNamesFail, lab.dns.address.to_string())
        .expect_mention("SERVFAIL");
    lab.dns_servers.iter().for_each(|it| it.fail(false));
    probe.expect_clear();
}

#[test]
fn silent_upstream_is_named_where_dns_runs() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (_errands, probe) = (lab.errands(lab.client()), lab.lab.node(1).serve());
    std::thread::sleep(Duration::from_secs(3));
    let fault = lab.outside.firewall("input", "udp dport 53 drop");
    probe.expect_only(
        Cause::DnsUpstreamFailing,
        format!("{}:53", lab.outside_address),
    );
    fault.repair();
    probe.expect_clear();
}

#[test]
fn silent_upstream_that_is_asked_from_one_port_is_named_among_many_flows() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let node = lab.lab.node(1);
    let (_errands, probe) = (lab.errands(lab.client()), node.serve());
    let _more = [(); 8].map(|()| lab.lookups(lab.client(), lab.dns.address, true));
    std::thread::sleep(Duration::from_secs(3));
    // Three times as many as the daemon samples.
    node.fill_conntrack(3000);

    let _fault = lab.outside.firewall("input", "udp dport 53 drop");
    lab.dns_servers.iter().for_each(DnsServer::keep_port);
    probe.expect_only(
        Cause::DnsUpstreamFailing,
        format!("{}:53", lab.outside_address),
    );
}

#[test]
fn with_an_outside_target_an_idle_node_sees_the_upstream_fail_and_stores_no_name() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (_fault, _witnesses) = (
        lab.outside.firewall("input", "udp dport 53 drop"),
        lab.lab.start_witnesses(),
    );
    let node = lab.client();
    let probe = node.serve_with(&[
        "--witness-file=/run/witnesses",
        "--outside-target=https://hidden.example.test",
        "--record=/run/all.rec",
    ]);
    probe.expect_only(Cause::DnsUpstreamFailing, "DNS upstream");
    let recorded = node.sh("zcat /run/all.rec || :");
    assert!(recorded.contains("outside_name"));
    for text in [
        recorded,
        probe.log(),
        probe.metrics().0,
        probe.get("/findings").body,
    ] {
        assert!(
            !text.contains("hidden") && !text.contains("cluster.local"),
            "{text}"
        );
    }
}

#[test]
fn kubelets_dns_address_that_is_no_service_is_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (node, wrong) = (lab.client(), IpAddr::from([10, 96, 0, 10]));
    lab.set_cluster_dns(node, wrong);
    let (_lookups, probe) = (lab.lookups(node, (wrong, 53).into(), false), node.serve());
    probe
        .expect_only(Cause::DnsAddressWrong, "10.96.0.10:53")
        .expect_mention("/var/lib/kubelet/config.yaml");
    probe.expect_state(Check::Services, State::Degraded);
}

#[test]
fn nodes_cache_that_has_ended_is_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (node, address) = (lab.client(), lab.dns.address.ip());
    node.sh(format!(
        "ip address add {address} dev lo
         iptables -t raw -A PREROUTING -d {address} -p udp --dport 53 -j CT --notrack
         iptables -t raw -A OUTPUT -d {address} -p udp --dport 53 -j CT --notrack
         iptables -t raw -A OUTPUT -s {address} -p udp --sport 53 -j CT --notrack"
    ));
    let start = || DnsServer::start_on(node, address, lab.api.address.ip(), None);
    let (cache, (probe, _witnesses)) = (start(), idle(&lab));
    drop(cache);
    probe.expect_only(Cause::DnsCacheDown, lab.dns.address.to_string());
    let _cache = start();
    probe.expect_clear();
}
