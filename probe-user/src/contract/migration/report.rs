//! Gives the reports and histories of earlier releases the fields that they lack.
//!
//! Those releases put some facts only into sentences. Their wording is frozen here, so that today's
//! sentences are free to change. An old report has no `revision`, and an old finding has no
//! `is_one_way`. Later releases always write both, so their text is never searched.

use std::net::SocketAddr;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::contract::report::{Check, Detail, Facts, REVISION, Subject, WaitingPods};

/// In a line of evidence about a peer that is lost in one direction only.
const STILL_HEARD: &str = "own packets still arrive";
/// In `next`, between the advice for this node and the advice for one of its peers.
const THEN: &str = "; then: ";
/// The whole summary of a check that has no verdict yet.
const STARTING: &str = "starting";
/// In a summary such as `5 pods waiting for a network (a/b, a/c, a/d and 2 more); 1 pod started`.
const WAITING: &str = " waiting for a network";
/// After the number of peers, in a summary such as `1 of 118 peers lost`.
const PEER: &str = " peer";

/// Brings a report, an episode or a list of episodes up to date. What is malformed is left for the
/// reader to refuse.
pub(crate) fn upgrade(document: &mut Value) {
    match document {
        Value::Array(episodes) => episodes.iter_mut().for_each(upgrade_episode),
        report if report.get("details").is_some() => upgrade_report(report),
        episode => upgrade_episode(episode),
    }
}

/// Fills in a detail of a report that has no `revision`. `check` is `None` for an unknown check.
pub(crate) fn upgrade_detail(check: Option<Check>, detail: &mut Detail) {
    detail.is_starting |= detail.summary == STARTING;
    if check == Some(Check::Routing) {
        detail.peers = detail.peers.or_else(|| peers_in(&detail.summary));
    }
    if detail.waiting_pods.is_none() {
        detail.waiting_pods = detail.summary.split("; ").find_map(waiting_pods_in);
    }
}

/// The subject of a finding that has no `is_one_way`.
pub(crate) fn subject(text: &str) -> Subject {
    (text.parse().map(Subject::Host))
        .or_else(|_| text.parse::<SocketAddr>().map(Subject::Endpoint))
        .or_else(|_| text.parse().map(Subject::Range))
        .unwrap_or_else(|_| text.into())
}

/// The `is_one_way` of a finding that has none, from the JSON of its evidence.
pub(crate) fn is_one_way(evidence: &str) -> bool {
    evidence.contains(STILL_HEARD)
}

/// The `next_per_peer` of a finding that has no `is_one_way`.
pub(crate) fn next_per_peer(next: &str) -> Option<String> {
    Some(next.split_once(THEN)?.1.into())
}

fn upgrade_report(report: &mut Value) {
    if report["revision"].is_null() {
        report["revision"] = REVISION.into();
        for (check, json) in report["details"].as_object_mut().into_iter().flatten() {
            if let Ok(mut detail) = Detail::deserialize(&*json) {
                upgrade_detail(check.parse().ok(), &mut detail);
                add_fields(json, json!(detail));
            }
        }
    }
    let findings = report.get_mut("findings").and_then(Value::as_array_mut);
    findings.into_iter().flatten().for_each(upgrade_finding);
}

fn upgrade_episode(episode: &mut Value) {
    for field in ["finding", "before_restart"] {
        if let Some(finding) = episode.get_mut(field) {
            upgrade_finding(finding);
        }
    }
}

fn upgrade_finding(finding: &mut Value) {
    if !finding["is_one_way"].is_null() {
        return;
    }
    let text = |field| finding.get(field).and_then(Value::as_str).unwrap_or("");
    let facts = Facts {
        is_one_way: is_one_way(&finding["evidence"].to_string()),
        next_per_peer: next_per_peer(text("next")),
        ..Facts::about(&subject(text("subject")))
    };
    add_fields(finding, json!(facts));
}

fn add_fields(object: &mut Value, fields: Value) {
    if let (Value::Object(object), Value::Object(fields)) = (object, fields) {
        object.extend(fields);
    }
}

fn peers_in(summary: &str) -> Option<usize> {
    let (before, _) = summary.split_once(PEER)?;
    before.rsplit(' ').next()?.parse().ok()
}

fn waiting_pods_in(part: &str) -> Option<WaitingPods> {
    let (pods, list) = part.split_once(WAITING)?;
    let list = list.trim_start_matches(" (").trim_end_matches(')');
    let named = list.split(" and ").next()?.split_terminator(", ");
    Some(WaitingPods {
        count: pods.split(' ').next()?.parse().ok()?,
        examples: named.map(String::from).collect(),
    })
}
