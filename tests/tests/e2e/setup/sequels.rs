//! Faults whose plainest sign is not their cause.

use std::net::SocketAddr;

use netvitals_lab::{Cause, Check, State, Subject};

use super::*;

fn install_failing_del(node: &Node, condition: &str) -> Value {
    let script = format!(
        r#"#!/bin/sh
        [ "$CNI_COMMAND" = DEL ] && {condition} || exit 0
        echo '{{"code": 999, "msg": "cannot get ClusterInformation: Unauthorized"}}'; exit 1"#
    );
    node.write_executable(&format!("{CNI_BIN}/agent"), script);
    node.install_cni("agent", RANGE)
}

fn keep_deleting(pods: [CniCall; 2]) -> Repeat {
    repeat(Duration::from_millis(500), move || {
        pods.each_ref().map(|pod| pod.run("DEL"))
    })
}

#[test]
fn plugin_whose_every_del_fails_is_named() {
    let lab = one_node();
    let node = lab.node(1);
    let pods = two_pods(node, &install_failing_del(node, "[ -e /run/broken ]"));
    let probe = node.serve();
    assert!(pods.iter().all(|pod| pod.run("ADD").succeeded()));
    probe.expect_state(Check::Setup, State::Ok);
    let fault = node.fault("touch /run/broken", "rm /run/broken");
    let _kubelet = keep_deleting(pods);
    probe
        .expect_only(Cause::CniFailing, "agent")
        .expect_mention("every DEL")
        .expect_mention("Unauthorized");
    fault.repair();
    probe.expect_clear();
}

#[test]
fn error_that_leaked_the_pool_dry_is_named_with_it() {
    let lab = one_node();
    let node = lab.node(1);
    let script = r#"#!/bin/sh
        [ "$CNI_COMMAND" = ADD ] || exit 0
        said=$(CNI_CONTAINERID=$$ "$CNI_PATH/host-local") || { echo "$said"; exit 1; }
        echo '{"code": 999, "msg": "iptables: no chain by that name"}'; exit 1"#;
    node.write_executable(&format!("{CNI_BIN}/leaky"), script);
    let network = node.install_cni("leaky", "192.168.77.0/29");
    let probe = node.serve();
    let _kubelet = keep_trying(two_pods(node, &network));
    probe
        .expect_only(Cause::IpamExhausted, Subject::Any)
        .expect_mention("no chain by that name");
}

#[test]
fn proxy_is_said_to_be_one_without_its_credentials() {
    let lab = one_node();
    let node = lab.node(1);
    let proxy = SocketAddr::new(node.gateway(), 3128);
    let _proxy = lab.router().echo_server(proxy.port());
    let script = format!(
        "bash -c 'exec 3<>/dev/tcp/{}/{}'; echo 'Service Unavailable'; exit 1",
        proxy.ip(),
        proxy.port()
    );
    let mut pods = two_pods(node, &install_script(node, "agent", &script));
    for pod in &mut pods {
        pod.environment = vec![("HTTPS_PROXY".into(), format!("http://ops:hunter2@{proxy}"))];
    }
    let probe = node.serve();
    let _kubelet = keep_trying(pods);
    let words = format!("the proxy {proxy}");
    probe.expect_report(&words, |report| {
        report.findings.iter().any(|it| it.text().contains(&words))
    });
    assert!(!probe.get("/findings").body.contains("hunter2"));
}
