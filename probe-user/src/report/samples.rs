//! Reports for tests.

use serde_json::json;

use super::{Detail, PerCheck, Report, SCHEMA, State};

pub fn healthy() -> Report {
    let detail = |summary: &str| Detail {
        summary: summary.into(),
        ..Detail::default()
    };
    Report {
        schema: SCHEMA,
        node: "worker-7".into(),
        time: "2026-03-01T04:10:45Z".parse().unwrap(),
        checks: PerCheck {
            routing: State::Ok,
            setup: State::Ok,
            etcd: State::Unknown,
        },
        details: PerCheck {
            routing: detail("118 peers answer"),
            setup: detail("14 pods started"),
            etcd: detail("nothing here talks to etcd"),
        },
        findings: Vec::new(),
        omitted: [].into(),
    }
}

pub fn degraded() -> Report {
    let finding = json!({
        "check": "routing", "cause": "tunnel_blocked", "subject": "10.0.0.2", "locus": "path",
        "since": "2026-03-01T04:10:03Z",
        "summary": "the host 10.0.0.2 is up, but the tunnel to it is silent",
        "evidence": ["41 SYNs went unanswered", "its three table entries are right"],
        "next": "open UDP 8472 between the hosts",
    });
    let mut report = healthy();
    report.checks.routing = State::Degraded;
    report.details.routing.summary = "1 of 118 peers lost".into();
    report.findings = vec![serde_json::from_value(finding).unwrap()];
    report
}
