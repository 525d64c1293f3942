//! Real Prometheus scrapes three daemons, with the shipped rules and the dashboard's queries.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use netvitals_lab::services::{Backend, ServiceLab};
use netvitals_lab::{
    Daemon, Host, Lab, Node, PATIENCE, Prometheus, eventually, repeat, wait_until,
};
use serde_json::{Value, json};

use super::{PORT, RULES, documents, items, string, text};

#[test]
fn one_broken_node_is_one_alert_and_every_panel_has_data() {
    let lab = Lab::flannel(3);
    let [first, second, third] = lab.nodes();
    let listen = format!("0.0.0.0:{PORT}");
    let probes = lab
        .nodes::<3>()
        .map(|node| node.serve_with(&["--listen", &listen]));
    let prometheus = Prometheus::start(&lab, PORT, "1s", &hurried_rules());
    wait_until("three nodes read ok", || {
        prometheus
            .query(r#"node_check_state:netvitals_status:current{check="routing",state="ok"}"#)
            .len()
            == 3
    });
    wait_until("no alert is even pending", || {
        prometheus.alerts().is_empty()
    });

    let mut empty = dashboard_queries(first);
    empty.retain(|it| !is_about_services(it));
    let mut look = || empty.retain(|query| prometheus.query(query).is_empty());

    let fault = lab.block_tunnel_to(first);
    let alert = expect_only(&prometheus, "NetvitalsNodeFailed", first);
    let description = format!(
        "tunnel_blocked ({}): docs/runbook.md#tunnel_blocked\n",
        first.device()
    );
    assert_eq!(alert["annotations"]["description"], description);
    look();
    fault.repair();
    wait_until("the alert ends", || prometheus.alerts().is_empty());

    // Something for each of the other panels: an etcd client, a failing plugin, a lost entry.
    let _etcd = first.echo_server(2379);
    let (node, call) = (
        first.clone(),
        first.cni(&first.install_flannel_cni(), "web-0"),
    );
    let activity = repeat(Duration::from_millis(500), move || {
        (node.echoes((Ipv4Addr::LOCALHOST, 2379), 1), call.cycle())
    });
    first.remove_fdb_entry(second);
    wait_until("the first node has used every signal", || {
        look();
        !prometheus
            .query("rate(netvitals_cni_syscall_errors_total[10s]) > 0")
            .is_empty()
            && !prometheus
                .query(r#"netvitals_finding{cause="fdb_missing"}"#)
                .is_empty()
    });
    expect_clean_metrics(first, &probes[0]);
    first.write_subnet_file();
    wait_until("pods start again", || {
        look();
        !prometheus
            .query("node_subject:netvitals_finding:unexplained")
            .is_empty()
    });
    look();
    drop(activity);
    first.program(second);

    let _fault = third.firewall("input", "drop");
    expect_only(&prometheus, "NetvitalsNodeUnreachable", third);
    look();
    assert!(empty.is_empty(), "never had data: {empty:#?}");
}

#[test]
fn every_panel_of_services_has_data() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (node, _witnesses) = (lab.client(), lab.lab.start_witnesses());
    let probe = node.serve_with_witnesses_and(&["--listen", &format!("0.0.0.0:{PORT}")]);
    let prometheus = Prometheus::start(&lab.lab, PORT, "1s", &hurried_rules());
    let mut empty = dashboard_queries(node);
    empty.retain(|it| is_about_services(it));
    assert!(!empty.is_empty());
    eventually(PATIENCE, || {
        empty.retain(|query| prometheus.query(query).is_empty());
        empty.is_empty()
    });
    assert!(empty.is_empty(), "never had data: {empty:#?}");
    expect_clean_metrics(node, &probe);
}

fn is_about_services(query: &str) -> bool {
    query.contains("netvitals_service_") || query.contains("netvitals_dns_")
}

fn expect_clean_metrics(host: &Host, probe: &Daemon) {
    let complaints = host.feed("promtool check metrics 2>&1", probe.metrics().0.as_bytes());
    assert_eq!(complaints, "");
}

/// The dashboard's queries, as Grafana sends them with `node` selected.
fn dashboard_queries(node: &Node) -> Vec<String> {
    let dashboard: Value =
        serde_json::from_str(&text("deploy/chart/files/dashboard.json")).unwrap();
    let panels = items(&dashboard["panels"])
        .flat_map(|panel| items(&panel["targets"]))
        .map(|target| string(&target["expr"]).to_owned());
    let variables = items(&dashboard["templating"]["list"]).filter_map(|variable| {
        let call = string(&variable["query"]).strip_prefix("label_values(")?;
        let (series, label) = call.trim_end_matches(')').rsplit_once(", ")?;
        Some(format!(
            r#"label_replace({series}, "value", "$1", "{label}", "(.+)")"#
        ))
    });
    let instance = SocketAddr::new(node.address(), PORT).to_string();
    let queries: Vec<_> = panels
        .chain(variables)
        .map(|query| {
            query
                .replace("$node", &node.name())
                .replace("$instance", &instance)
        })
        .map(|query| query.replace("$__rate_interval", "1m"))
        .collect();
    assert!(!queries.is_empty());
    queries
}

/// The shipped rules, with their waits cut from minutes to seconds.
fn hurried_rules() -> String {
    let mut rules = documents(&text(RULES)).remove(0);
    let group = &mut rules["groups"][0];
    group["interval"] = json!("1s");
    for rule in group["rules"].as_array_mut().unwrap() {
        for wait in ["for", "keep_firing_for"] {
            if let Some(minutes) = rule[wait].as_str() {
                rule[wait] = json!(minutes.replace('m', "s"));
            }
        }
    }
    rules.to_string()
}

/// Waits until one alert fires about `node`, and no other is even pending.
#[track_caller]
fn expect_only(prometheus: &Prometheus, name: &str, node: &Node) -> Value {
    let labels = json!({"alertname": name, "node": node.name(), "severity": "critical"});
    let mut alerts = vec![];
    let alone = eventually(PATIENCE, || {
        alerts = prometheus.alerts();
        matches!(&alerts[..], [alert] if alert["labels"] == labels && alert["state"] == "firing")
    });
    assert!(alone, "expected only {labels}, not {alerts:#?}");
    alerts.remove(0)
}
