//! The Service proxy, endpoints and the API server.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use netvitals_lab::services::API_PORT;
use netvitals_lab::{ECHO_PORT, Layout, Locus, repeat};

use super::*;

#[test]
fn flushed_rules_fail_the_node() {
    expect_rules_to_be_read(&ServiceLab::new(Backend::IptablesNft));
}

#[test]
fn flushed_legacy_rules_fail_the_node_in_ipv6() {
    expect_rules_to_be_read(&ServiceLab::on(Layout::IPV6, Backend::IptablesLegacy));
}

#[test]
fn deleted_nftables_table_fails_the_node() {
    expect_rules_to_be_read(&ServiceLab::new(Backend::NftablesMaps));
}

#[test]
fn rule_that_keeps_pods_from_the_proxys_rules_is_named() {
    let lab = ServiceLab::new(Backend::IptablesLegacy);
    let (probe, _errands) = busy(&lab, lab.client());
    let rule = format!(
        "-t nat PREROUTING -s {} -j ACCEPT",
        lab.client().overlay().pods()
    );
    let change = |verb| format!("iptables-legacy {}", rule.replace("nat ", verb));
    let fault = lab.client().fault(change("nat -I "), change("nat -D "));
    probe
        .expect_only(Cause::ServiceRulesMissing, "kube-proxy")
        .expect_mention("rule 1 of chain PREROUTING");
    fault.repair();
    probe.expect_clear();
}

/// `web` moves to an address that no pod has, on the client's node alone.
fn make_web_stale(lab: &ServiceLab, backend: Backend) -> SocketAddr {
    let gone = SocketAddr::new(
        lab.lab.node(1).vtep().blocks[0].hosts().nth(98).unwrap(),
        ECHO_PORT,
    );
    let mut web = lab.web.clone();
    web.endpoints = vec![gone];
    backend.write(lab.client(), &[&lab.api, &lab.dns, &web]);
    gone
}

#[test]
fn stopped_proxy_is_a_note_until_an_endpoint_is_stale() {
    let mut lab = ServiceLab::new(Backend::IptablesNft);
    let (probe, _errands) = busy(&lab, lab.client());
    lab.proxies[2] = None;
    probe.expect_metric("netvitals_service_proxy_up", 0.0..=0.0);
    assert_eq!(probe.report().causes(), []);
    let gone = make_web_stale(&lab, lab.backend);
    probe
        .expect_only(Cause::ServiceProxyStopped, "kube-proxy")
        .expect_mention(gone)
        .expect_mention("shop/web");
    lab.sync(lab.client());
    probe.expect_clear();
}

#[test]
fn proxy_that_cannot_write_its_rules_is_named() {
    let lab = ServiceLab::new(Backend::Nftables);
    let (probe, _errands) = busy(&lab, lab.client());
    let _metrics = lab
        .client()
        .listen(([127, 0, 0, 1], 10249).into(), |mut client| {
            let series = [
                "last_timestamp_seconds 100",
                "last_queued_timestamp_seconds 200",
                "nftables_sync_failures_total 7",
            ];
            let page = series
                .map(|it| format!("kubeproxy_sync_proxy_rules_{it}\n"))
                .concat();
            let _ = client.read(&mut [0; 1024])?;
            write!(
                client,
                "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{page}",
                page.len()
            )
        });
    let gone = make_web_stale(&lab, lab.backend);
    probe
        .expect_only(Cause::ServiceProxyFailing, "kube-proxy")
        .expect_mention(gone)
        .expect_mention("7 failed attempts");
}

#[test]
fn second_set_of_rules_that_wins_is_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (probe, _errands) = busy(&lab, lab.client());
    // Of two chains with one priority, the later runs first.
    let gone = make_web_stale(&lab, Backend::IptablesLegacy);
    probe
        .expect_only(Cause::ServiceRulesDuplicated, "kube-proxy")
        .expect_mention(gone)
        .expect_mention("iptables-legacy");
    Backend::IptablesLegacy.flush(lab.client());
    probe.expect_clear();
}

#[test]
fn one_silent_endpoint_of_two_is_named() {
    let lab = ServiceLab::new(Backend::Nftables);
    let (probe, _errands) = busy(&lab, lab.client());
    let fault = lab
        .lab
        .node(2)
        .pod()
        .firewall("input", format!("tcp dport {ECHO_PORT} drop"));
    probe
        .expect_only(Cause::ServiceEndpointDead, lab.web.endpoints[1].to_string())
        .expect_mention("shop/web")
        .expect_locus(Locus::Peer);
    fault.repair();
    probe.expect_clear();
}

#[test]
fn api_server_that_refuses_or_times_out_is_one_finding() {
    let mut lab = ServiceLab::new(Backend::IptablesNft);
    let (probe, _witnesses) = idle(&lab);
    lab.api_server = None;
    let address = lab.api.endpoints[0].to_string();
    probe
        .expect_only(Cause::ApiServerUnreachable, &*address)
        .expect_mention("refuses");
    let fault = lab
        .lab
        .router()
        .firewall("input", format!("tcp dport {API_PORT} drop"));
    probe.expect_report("a timeout", |it| {
        it.findings.iter().any(|it| it.summary.contains("time out"))
    });
    lab.api_server = Some(lab.lab.router().echo_server(API_PORT));
    fault.repair();
    probe.expect_clear();
}

#[test]
fn pod_that_cannot_reach_itself_is_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let node = lab.lab.node(2);
    let (probe, _errands) = busy(&lab, node);
    let fault = node.fault(
        "bridge link set dev pod0 hairpin off",
        "bridge link set dev pod0 hairpin on",
    );
    probe
        .expect_only(Cause::HairpinOff, "hairpin")
        .expect_mention(node.pod_address());
    fault.repair();
    probe.expect_clear();
}

#[test]
fn node_port_that_the_forward_policy_drops_is_named() {
    let mut lab = ServiceLab::new(Backend::IptablesNft);
    lab.web.node_port = Some(30480);
    lab.sync_all();
    let (node, outside) = (lab.client(), lab.outside.clone());
    let (probe, _errands) = busy(&lab, node);
    let address = (node.address(), 30480);
    assert!(outside.echoes(address, 16));
    let _client = repeat(Duration::from_millis(200), move || {
        outside.echoes(address, 16)
    });
    let pods = node.overlay().pods();
    let fault = node.fault(
        format!("iptables -A FORWARD -s {pods} -j ACCEPT; iptables -A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT; iptables -P FORWARD DROP"),
        "iptables -P FORWARD ACCEPT",
    );
    probe
        .expect_only(Cause::NodePortDropped, "NodePorts")
        .expect_mention(30480);
    fault.repair();
    probe.expect_clear();
}
