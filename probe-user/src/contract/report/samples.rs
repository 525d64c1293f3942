//! Reports and peers for tests.

use serde_json::json;

use super::{Detail, PerCheck, REVISION, Report, SCHEMA, State};
use crate::contract::peers::PeerRow;

pub fn healthy() -> Report {
    let detail = |summary: &str| Detail {
        summary: summary.into(),
        ..Detail::default()
    };
    Report {
        schema: SCHEMA,
        revision: Some(REVISION),
        node: "worker-7".into(),
        time: "2026-03-01T04:10:45Z".parse().unwrap(),
        checks: PerCheck {
            routing: State::Ok,
            setup: State::Ok,
            etcd: State::Unknown,
            services: State::Ok,
        },
        details: PerCheck {
            routing: detail("118 peers answer"),
            setup: detail("14 pods started"),
            etcd: detail("nothing here talks to etcd"),
            services: detail("DNS and 3 other Services answer"),
        },
        findings: Vec::new(),
        omitted: [].into(),
    }
}

pub fn degraded() -> Report {
    let finding = json!({
        "check": "routing", "cause": "tunnel_blocked", "subject": "10.0.0.2", "locus": "path",
        "since": "2026-03-01T04:10:03Z", "address": "10.0.0.2",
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

/// The first is the one that [`degraded`] has lost.
pub fn peers(count: u16) -> Vec<PeerRow> {
    let row = |index: u16| {
        let ([high, low], is_lost) = ((index + 2).to_be_bytes(), index == 0);
        let row = json!({
            "device": "flannel.1", "host": format!("10.0.{high}.{low}"),
            "ranges": [format!("100.{}.{low}.0/24", 64 + high)],
            "mac": format!("0a:58:00:00:{high:02x}:{low:02x}"),
            "route": "ok", "neighbor": "ok", "fdb": "ok",
            "tx_packets": 41, "tx_bytes": 3034,
            "rx_packets": if is_lost { 0 } else { 9000 },
            "rx_bytes": if is_lost { 0 } else { 12_400_000 },
            "rtt_seconds": (!is_lost).then_some(0.0004),
            "verdict": if is_lost { "lost" } else { "ok" },
            "cause": is_lost.then_some("tunnel_blocked"),
        });
        serde_json::from_value(row).unwrap()
    };
    (0..count).map(row).collect()
}
