//! A report made of a daemon's metrics. They are open to every client, which its findings are not.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::base::samples::{self, Sample};
use crate::contract::report::SCHEMA;

/// It has the states, causes and subjects, but no evidence.
pub fn report_from_metrics(metrics: &str, now: Timestamp) -> Result<String> {
    let samples = samples::with_prefix(metrics, "netvitals_");
    let all = |name| (samples.iter()).filter(move |it| it.name == name);
    let set = |name| all(name).filter(|it| it.value == 1.0);
    let label = |name, label| set(name).find_map(|it| it.labels.get(label));
    let node = label("node_info", "node").context("its metrics name no node")?;
    let time = all("last_evaluation_timestamp_seconds").find_map(time_of);

    let lost_hook = all("hook_attached").find(|it| it.value == 0.0);
    let (mut checks, mut details) = (json!({}), json!({}));
    for status in set("status") {
        let (check, state) = (status.label("check"), status.label("state"));
        let blind = (lost_hook.filter(|_| state == "unknown"))
            .map(|it| format!("the hook {} is missing", it.label("hook")));
        let why = "its metrics do not say why";
        checks[check] = state.into();
        details[check] = json!({
            "summary": why, "seen_working": state == "ok", "notes": [], "in_boot_grace": false,
            "blind": Vec::from_iter(blind),
            "is_starting": set("check_starting").any(|it| it.label("check") == check),
            "suspicion": (check == "routing" && state == "unknown").then_some(why),
            "stopped_agent": label("agent_stopped", "agent"),
        });
    }
    let finding = |it: &Sample<'_>| {
        let (cause, subject) = (it.label("cause"), it.label("subject"));
        let start = all("finding_start_timestamp_seconds").find(|it| it.label("cause") == cause);
        json!({
            "check": it.label("check"), "cause": cause, "subject": subject, "locus": it.label("locus"),
            "since": start.and_then(time_of).or(time).unwrap_or(now),
            "summary": format!("{cause} ({subject})"), "evidence": [],
            "next": "for the evidence, run there: netvitals check --from localhost",
        })
    };
    let omitted = all("findings_omitted").filter(|it| it.value > 0.0);
    let addresses = set("node_address_info").map(|it| it.label("address"));
    let of_build = |name| label("build_info", name).map_or("", |it| it);
    let report = json!({
        "schema": SCHEMA, "node": node, "time": time.unwrap_or(now), "checks": checks, "details": details,
        "findings": Value::from_iter(set("finding").map(finding)),
        "omitted": Value::from_iter(omitted.map(|it| (it.label("cause"), it.value as usize))),
        "host": {
            "addresses": Vec::from_iter(addresses),
            "kernel": of_build("kernel"), "version": of_build("version"),
        },
    });
    Ok(report.to_string())
}

fn time_of(sample: &Sample<'_>) -> Option<Timestamp> {
    (Timestamp::from_second(sample.value as i64).ok()).filter(|it| it.as_second() > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_programs_metrics_are_refused() {
        let error = report_from_metrics("up 1\n<html>", Timestamp::UNIX_EPOCH).unwrap_err();
        assert_eq!(error.to_string(), "its metrics name no node");
    }
}
