//! The fields decide, not the sentences, and the files of earlier releases give the same results.

use std::fs;
use std::path::Path;

use super::*;
use crate::contract::history::Episode;
use crate::contract::history::stored::Stored;
use crate::contract::reading::lenient;
use crate::contract::report::{Report, WaitingPods};

/// Every phrase that the migration looks for.
const DECOY: &str =
    "7 peers, own packets still arrive; then: x; 1 pod waiting for a network (a/b); ";

/// The reports of each file in tests/fleet, all of which earlier releases wrote.
fn old_fleets() -> Vec<Vec<Value>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fleet");
    let reports = |file: std::io::Result<fs::DirEntry>| {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        Vec::from_iter(text.lines().map(|it| serde_json::from_str(it).unwrap()))
    };
    let fleets = Vec::from_iter(fs::read_dir(folder).unwrap().map(reports));
    assert!(fleets.len() > 10);
    fleets
}

fn upgraded(report: &Value) -> Value {
    lenient::from_untrusted(report.clone()).unwrap()
}

fn result(reports: &[Value]) -> String {
    json!(overview(read(&json!(reports).to_string()))).to_string()
}

/// Changes every sentence in a way that a comparison can undo.
fn reword(report: &mut Value) {
    let sentence = |text: &mut Value| {
        if let Value::String(text) = text {
            *text = format!("{DECOY}{}", text.to_uppercase());
        }
    };
    for detail in report["details"].as_object_mut().unwrap().values_mut() {
        sentence(&mut detail["summary"]);
    }
    for finding in report["findings"].as_array_mut().unwrap() {
        for field in ["summary", "next", "next_per_peer"] {
            sentence(&mut finding[field]);
        }
        let evidence = finding["evidence"].as_array_mut().unwrap();
        evidence.iter_mut().for_each(sentence);
    }
}

#[test]
fn old_reports_give_the_same_result_as_their_upgraded_form() {
    for old in old_fleets() {
        let new = Vec::from_iter(old.iter().map(upgraded));
        assert_ne!(old, new);
        assert_eq!(result(&old), result(&new));
    }
}

#[test]
fn rewording_a_new_report_changes_no_result() {
    for old in old_fleets() {
        let mut reports = Vec::from_iter(old.iter().map(upgraded));
        let before = result(&reports).to_lowercase();
        reports.iter_mut().for_each(reword);
        assert_eq!(result(&reports).replace(DECOY, "").to_lowercase(), before);
    }
}

#[test]
fn a_new_report_is_not_migrated() {
    let mut report = upgraded(&old_fleets()[0][0]);
    reword(&mut report);
    report["details"]["etcd"]["summary"] = "starting".into();
    assert_eq!(upgraded(&report), report);
}

#[test]
fn old_summaries_give_peers_waiting_pods_and_the_start() {
    let released = include_str!("../../../tests/report-schema-1.json");
    let mut old: Value = serde_json::from_str(released).unwrap();
    let waiting = "5 pods waiting for a network (a/b, a/c, a/d and 2 more)";
    old["details"]["routing"]["summary"] = "1 of 118 peers lost, 2 not proven".into();
    old["details"]["setup"]["summary"] = format!("{waiting}; 1 pod started").into();
    old["details"]["etcd"]["summary"] = "starting".into();
    let details = lenient::from_untrusted::<Report>(old).unwrap().details;
    assert_eq!(details.routing.peers, Some(118));
    let pods = WaitingPods::of(["a/b", "a/c", "a/d", "a/e", "a/f"]);
    assert_eq!(details.setup.waiting_pods, pods);
    assert_eq!(pods.unwrap().to_string(), waiting);
    assert!(details.etcd.is_starting && !details.setup.is_starting);
}

#[test]
fn a_stored_history_of_format_1_opens_whole() {
    let text = include_str!("../../../tests/stored/history-format-1.json");
    let stored = json!(Stored::parse(text).unwrap().episodes);
    let episodes: Vec<Episode> = lenient::from_untrusted(stored.clone()).unwrap();
    let mut expected = stored;
    for (at, address) in ["198.18.2.2", "198.18.3.2"].into_iter().enumerate() {
        expected[at]["finding"]["address"] = address.into();
        expected[at]["finding"]["is_one_way"] = false.into();
    }
    assert_eq!(json!(episodes), expected);

    let history = &read(text).reports[0];
    assert_eq!((&*history.node, history.findings.len()), ("node-1", 2));
}

#[test]
fn a_saved_report_of_revision_1_opens_whole() {
    let text = include_str!("../../../tests/stored/report-revision-1.json");
    let saved: Value = serde_json::from_str(text).unwrap();
    let report: Report = lenient::from_untrusted(saved.clone()).unwrap();
    let mut expected = saved;
    expected["checks"]["services"] = "unknown".into();
    expected["details"]["services"] = json!(crate::contract::report::Detail::default());
    assert_eq!(json!(report), expected);
    let incidents = overview(read(text)).incidents;
    assert!(incidents[0].cause == report.findings[0].cause);
}
