//! The series that a made-up fleet exports, played to the rules by `promtool test rules`.

use std::collections::BTreeSet;
use std::fs;
use std::ops::{Range, RangeInclusive};
use std::process::Command;

use serde_json::{Value, json};

use super::{RULES, agreement, in_repository, stdout};

/// Minutes on the test's clock.
pub type Span = Range<u32>;
pub type Nodes = RangeInclusive<u32>;

const END: u32 = 50;
/// The fault begins at minute 5, and has outlasted every rule's memory by the end.
pub const FAULT: Span = 5..END;
/// A probe names no more subjects than this for one cause.
const SUBJECT_CAP: usize = 20;

pub struct Fleet {
    probes: Vec<Probe>,
}

#[derive(Default)]
pub struct Probe {
    pub address: String,
    /// When Prometheus has it as a target, but cannot scrape it.
    pub down: Span,
    /// When it is not a target.
    pub absent: Span,
    /// When it has just started, and has not found its faults again.
    pub starting: Span,
    pub blind: Span,
    pub stuck: Span,
    number: u32,
    findings: Vec<Finding>,
}

struct Finding {
    check: &'static str,
    state: &'static str,
    cause: &'static str,
    subject: String,
    span: Span,
}

pub fn address(node: u32) -> String {
    format!("192.0.2.{node}")
}

impl Fleet {
    /// Healthy nodes from `node-1` on, of which the first three talk to etcd.
    pub fn of(size: u32) -> Self {
        let probe = |number| Probe {
            number,
            address: address(number),
            ..Probe::default()
        };
        Self {
            probes: (1..=size).map(probe).collect(),
        }
    }

    pub fn each(&mut self, nodes: Nodes, change: impl Fn(&mut Probe)) -> &mut Self {
        nodes.for_each(|node| change(&mut self.probes[node as usize - 1]));
        self
    }

    /// Each of `nodes` reports each of `peers`, but for itself.
    pub fn lose(
        &mut self,
        nodes: Nodes,
        peers: Nodes,
        cause: &'static str,
        span: Span,
    ) -> &mut Self {
        let peers: Vec<_> = peers
            .map(|peer| self.probes[peer as usize - 1].address.clone())
            .collect();
        self.each(nodes, |probe| {
            let own = probe.address.clone();
            for peer in peers.iter().filter(|peer| **peer != own).take(SUBJECT_CAP) {
                probe.report("routing", "degraded", cause, peer, span.clone());
            }
        })
    }

    pub fn fail(
        &mut self,
        nodes: Nodes,
        check: &'static str,
        cause: &'static str,
        subject: &str,
    ) -> &mut Self {
        self.each(nodes, |probe| {
            probe.report(check, "failed", cause, subject, FAULT)
        })
    }

    /// Requires that these alerts, given by their labels, fire once and until the end, and that no
    /// other ever does. `netvitals fleet` must agree at the end.
    #[track_caller]
    pub fn expect_only(&self, alerts: &[&str]) {
        let expect = |series: &str, alerts: &[&str]| {
            let samples: Vec<_> = alerts
                .iter()
                .map(|labels| json!({"labels": format!("{{{labels}}}"), "value": 1}))
                .collect();
            json!({
                "expr": format!("group by (alertname, node, cause) ({series})"),
                "eval_time": format!("{}m", END - 1),
                "exp_samples": samples,
            })
        };
        let firing = r#"ALERTS{alertstate="firing"}"#;
        let ended = format!("max_over_time(({firing} offset 1m unless {firing})[{END}m:1m])");
        self.play(
            "promql_expr_test",
            json!([expect(firing, alerts), expect(&ended, &[])]),
        );
        let present = || {
            self.probes
                .iter()
                .filter(|it| !it.absent.contains(&(END - 1)))
        };
        let reports = present().filter_map(|it| it.report_at(END - 1)).collect();
        agreement::expect(alerts, reports, present().map(Probe::node).collect());
    }

    /// Requires that an alert called `name` first fires in this minute.
    #[track_caller]
    pub fn expect_first(&self, name: &str, minute: u32) -> &Self {
        let fired = |minute, samples| {
            json!({
                "expr": format!(r#"group(last_over_time(ALERTS{{alertname="{name}",alertstate="firing"}}[1h]))"#),
                "eval_time": format!("{minute}m"),
                "exp_samples": samples,
            })
        };
        let (before, then) = (json!([]), json!([{"labels": "{}", "value": 1}]));
        self.play(
            "promql_expr_test",
            json!([fired(minute - 1, before), fired(minute, then)]),
        );
        self
    }

    /// Requires that one alert called `name` fires at the end, and reads like this.
    #[track_caller]
    pub fn expect_text(&self, name: &str, labels: Value, annotations: Value) {
        let alert = json!({"exp_labels": labels, "exp_annotations": annotations});
        let at = format!("{}m", END - 1);
        self.play(
            "alert_rule_test",
            json!([{"eval_time": at, "alertname": name, "exp_alerts": [alert]}]),
        );
    }

    #[track_caller]
    fn play(&self, kind: &str, expectations: Value) {
        let series: Vec<_> = self.probes.iter().flat_map(Probe::series).collect();
        let test = json!({
            "rule_files": [in_repository(RULES)],
            "evaluation_interval": "1m",
            "tests": [{"interval": "1m", "input_series": series, kind: expectations}],
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, test.to_string()).unwrap();
        stdout(
            Command::new("promtool")
                .args(["test", "rules"])
                .arg(file.path()),
        );
    }
}

impl Probe {
    pub fn report(
        &mut self,
        check: &'static str,
        state: &'static str,
        cause: &'static str,
        subject: &str,
        span: Span,
    ) {
        let subject = subject.into();
        self.findings.push(Finding {
            check,
            state,
            cause,
            subject,
            span,
        });
    }

    fn state(&self, check: &str, minute: u32) -> &'static str {
        let mut open = self
            .findings
            .iter()
            .filter(|finding| finding.span.contains(&minute));
        match open.find(|finding| finding.check == check) {
            _ if self.starting.contains(&minute) => "unknown",
            Some(finding) => finding.state,
            None if check == "etcd" && self.number > 3 => "unknown",
            None => "ok",
        }
    }

    fn node(&self) -> Value {
        let name = format!("node-{}", self.number);
        json!({"metadata": {"name": name}, "status": {"addresses": [{"address": self.address}]}})
    }

    /// Its /findings, unless it is down.
    fn report_at(&self, minute: u32) -> Option<Value> {
        let time = |minute: u32| format!("2026-03-01T04:{minute:02}:00Z");
        let finding = |it: &Finding| {
            json!({
                "check": it.check, "cause": it.cause, "subject": it.subject, "since": time(it.span.start),
                "locus": if it.state == "failed" { "local" } else { "path" },
                "summary": "", "evidence": [], "next": "",
            })
        };
        let open = self.findings.iter().filter(|it| it.span.contains(&minute));
        let is_blind = self.blind.contains(&minute) || self.stuck.contains(&minute);
        let blind = Vec::from_iter(is_blind.then_some("it cannot see"));
        let states =
            ["routing", "setup", "etcd", "services"].map(|it| (it, self.state(it, minute)));
        let report = json!({
            "schema": 1, "node": format!("node-{}", self.number), "time": time(minute),
            "checks": Value::from_iter(states),
            "details": {"routing": {"summary": "", "seen_working": true, "notes": [], "blind": blind, "in_boot_grace": false}},
            "findings": Value::from_iter(open.map(finding)), "omitted": {},
            "host": {"addresses": [self.address]},
        });
        (!self.down.contains(&minute)).then_some(report)
    }

    fn series(&self) -> Vec<Value> {
        let target = format!(r#"job="netvitals",instance="{}:19480""#, self.address);
        let series = |name: &str, labels: &str, value: &dyn Fn(u32) -> Option<u32>| {
            let mut present = false;
            let values: Vec<_> = (0..END)
                .map(|minute| {
                    let scraped = name == "up" || !self.down.contains(&minute);
                    let value = value(minute).filter(|_| scraped && !self.absent.contains(&minute));
                    match (value, std::mem::replace(&mut present, value.is_some())) {
                        (Some(value), _) => value.to_string(),
                        (None, true) => "stale".into(),
                        (None, false) => "_".into(),
                    }
                })
                .collect();
            let node = self.number;
            let series = format!(r#"{name}{{{target},node="node-{node}",{labels}}}"#);
            json!({"series": series, "values": values.join(" ")})
        };

        let unless = |span: &Span, minute| Some(u32::from(!span.contains(&minute)));
        let evaluated = |minute| {
            Some(
                60 * if self.stuck.contains(&minute) {
                    self.stuck.start
                } else {
                    minute
                },
            )
        };
        let address = format!(r#"address="{}""#, self.address);
        let mut all = vec![
            series("up", "", &|minute| unless(&self.down, minute)),
            series("netvitals_node_info", "", &|_| Some(1)),
            series("netvitals_node_address_info", &address, &|_| Some(1)),
            series(
                "netvitals_hook_attached",
                r#"hook="kfree_skb""#,
                &|minute| unless(&self.blind, minute),
            ),
            series(
                "netvitals_last_evaluation_timestamp_seconds",
                "",
                &evaluated,
            ),
        ];
        for check in ["routing", "setup", "etcd", "services"] {
            if !self.starting.is_empty() {
                let labels = format!(r#"check="{check}""#);
                let starting = |minute| Some(u32::from(self.starting.contains(&minute)));
                all.push(series("netvitals_check_starting", &labels, &starting));
            }
            // A state that the check never takes would only slow the test.
            for state in BTreeSet::from_iter((0..END).map(|minute| self.state(check, minute))) {
                let labels = format!(r#"check="{check}",state="{state}""#);
                let current = |minute| Some(u32::from(self.state(check, minute) == state));
                all.push(series("netvitals_status", &labels, &current));
            }
        }
        for Finding {
            check,
            cause,
            subject,
            span,
            ..
        } in &self.findings
        {
            let labels =
                format!(r#"check="{check}",cause="{cause}",subject="{subject}",locus="path""#);
            all.push(series("netvitals_finding", &labels, &|minute| {
                (span.contains(&minute) && !self.starting.contains(&minute)).then_some(1)
            }));
        }
        all
    }
}
