//! `netvitals fleet` must blame whom the alert rules blame.

use std::fs;

use netvitals_lab::{Host, Process};
use serde_json::{Value, json};

use super::{items, string};

/// Requires of these reports and Nodes one incident for each of `alerts`.
#[track_caller]
pub fn expect(alerts: &[&str], reports: Vec<Value>, nodes: Vec<Value>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let documents = reports
        .into_iter()
        .chain([json!({"kind": "List", "items": nodes})]);
    fs::write(&file, Value::from_iter(documents).to_string()).unwrap();
    let mut command = Host::sandbox().netvitals(&["fleet", "--output=json", "--from"]);
    let outcome = Process::spawn(command.arg(file.path())).wait();
    if alerts.iter().any(|it| it.contains("Absent")) {
        return assert_eq!(outcome.code(), Some(2));
    }
    let overview: Value = outcome.json();
    let (of_probes, of_faults): (Vec<&str>, Vec<_>) =
        alerts.iter().partition(|it| it.contains("Probe"));
    for alert in of_probes {
        let node = items(&overview["nodes"]).find(|it| it["name"] == label(alert, "node"));
        assert!(
            node.unwrap()["reason"].is_string() && outcome.code() == Some(2),
            "{alert}: {overview:#}"
        );
    }
    let incidents = &overview["incidents"];
    assert_eq!(items(incidents).count(), of_faults.len(), "{incidents:#}");
    for alert in of_faults {
        assert!(
            items(incidents).any(|it| agrees(it, alert)),
            "{alert}: {incidents:#}"
        );
    }
}

fn label<'a>(alert: &'a str, name: &str) -> &'a str {
    let value = alert
        .split(',')
        .find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_default().trim_matches('"')
}

fn agrees(incident: &Value, alert: &str) -> bool {
    let (has_failed, nodes) = (incident["severity"] == "failed", &incident["nodes"]);
    let are_many = items(nodes).count() > 1;
    match label(alert, "alertname") {
        "NetvitalsNodeFailed" | "NetvitalsNodeUnreachable" => {
            has_failed && *nodes == json!([label(alert, "node")])
        }
        "NetvitalsClusterSplit" => {
            has_failed && are_many && ["split", "unreachable"].contains(&string(&incident["kind"]))
        }
        "NetvitalsClusterFailed" => has_failed && are_many,
        "NetvitalsClusterServiceDown" => incident["kind"] == "shared",
        "NetvitalsDegraded" => !has_failed && incident["cause"] == label(alert, "cause"),
        other => panic!("say what `fleet` makes of {other}"),
    }
}
