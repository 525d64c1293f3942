//! The merging, on made-up fleets and on reports that real daemons gave.

mod files;
mod migration;
mod past;
mod reach;
mod rules;
mod saved;

use std::ops::RangeInclusive;

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::*;

type Nodes = RangeInclusive<usize>;

/// As a daemon's.
const LISTED: usize = 100;

fn at(second: i64) -> Timestamp {
    "2026-03-01T04:00:00Z".parse::<Timestamp>().unwrap() + second.seconds()
}

fn address(node: usize) -> String {
    format!("10.0.{}.{}", node / 256, node % 256)
}

fn finding(check: &str, cause: &str, subject: &str, locus: &str, since: i64) -> Value {
    json!({
        "check": check, "cause": cause, "subject": subject, "locus": locus, "since": at(since),
        "summary": format!("{cause} at {subject}"), "evidence": ["seen"], "next": "mend it",
    })
}

/// Nodes from n1 on, all healthy at first.
struct Scene {
    reports: Vec<Value>,
    objects: Option<Vec<Value>>,
    silent: Vec<usize>,
    /// When the faults that are added next began.
    onset: i64,
}

impl Scene {
    fn of(size: usize) -> Self {
        let detail = json!({"summary": "", "seen_working": true, "notes": [], "blind": [], "in_boot_grace": false});
        let report = |node| {
            json!({
                "schema": 1, "node": format!("n{node}"), "time": at(3600),
                "checks": {"routing": "ok", "setup": "ok", "etcd": "unknown"},
                "details": {"routing": detail, "setup": detail, "etcd": detail},
                "findings": [], "omitted": {},
                "host": {"addresses": [address(node)], "kernel": "6.1", "version": "1"},
            })
        };
        Self {
            reports: (1..=size).map(report).collect(),
            objects: None,
            silent: Vec::new(),
            onset: 0,
        }
    }

    fn later(mut self) -> Self {
        self.onset += 600;
        self
    }

    fn edit(mut self, nodes: Nodes, change: impl Fn(&mut Value)) -> Self {
        nodes.for_each(|node| change(&mut self.reports[node - 1]));
        self
    }

    fn add(&mut self, node: usize, state: &str, finding: Value) {
        let report = &mut self.reports[node - 1];
        let check = &mut report["checks"][finding["check"].as_str().unwrap()];
        if check != "failed" {
            *check = state.into();
        }
        let findings = report["findings"].as_array_mut().unwrap();
        if findings.len() < LISTED {
            findings.push(finding);
        } else {
            report["omitted"][finding["cause"].as_str().unwrap()] = 1.into();
        }
    }

    fn says(
        mut self,
        nodes: Nodes,
        state: &str,
        [check, cause, subject, locus]: [&str; 4],
    ) -> Self {
        nodes.for_each(|node| {
            self.add(
                node,
                state,
                finding(check, cause, subject, locus, self.onset),
            )
        });
        self
    }

    fn fails(self, nodes: Nodes, check: &str, cause: &str) -> Self {
        self.says(nodes, "failed", [check, cause, "thing", "local"])
    }

    fn loses_all(self, nodes: Nodes, cause: &str) -> Self {
        self.says(nodes, "failed", ["routing", cause, "flannel.1", "path"])
    }

    fn loses_at(mut self, nodes: Nodes, peers: Nodes, cause: &str, locus: &str) -> Self {
        for node in nodes {
            for peer in peers.clone().filter(|peer| *peer != node).take(LISTED + 1) {
                self.add(
                    node,
                    "degraded",
                    finding("routing", cause, &address(peer), locus, self.onset),
                );
            }
        }
        self
    }

    fn loses(self, nodes: Nodes, peers: Nodes, cause: &str) -> Self {
        self.loses_at(nodes, peers, cause, "path")
    }

    fn apart(self, these: Nodes, those: Nodes, cause: &str) -> Self {
        self.loses(these.clone(), those.clone(), cause)
            .loses(those, these, cause)
    }

    /// Each of `nodes` still hears the peers that it has lost.
    fn hears(self, nodes: Nodes) -> Self {
        self.edit(nodes, |report| {
            for finding in report["findings"].as_array_mut().unwrap() {
                finding["is_one_way"] = true.into();
                finding["address"] = json!(
                    finding["subject"]
                        .as_str()
                        .filter(|it| it.starts_with("10."))
                );
            }
        })
    }

    fn silent(mut self, nodes: Nodes) -> Self {
        self.silent.extend(nodes);
        self
    }

    fn dead(self, nodes: Nodes) -> Self {
        let all = 1..=self.reports.len();
        self.loses(all, nodes.clone(), "peer_unreachable")
            .silent(nodes)
    }

    fn label(mut self, nodes: Nodes, label: &str, value: &str) -> Self {
        let object = |node| json!({"metadata": {"name": format!("n{node}")}, "status": {"addresses": [{"address": address(node)}]}});
        let all = 1..=self.reports.len();
        let objects = self
            .objects
            .get_or_insert_with(|| all.map(object).collect());
        nodes.for_each(|node| objects[node - 1]["metadata"]["labels"][label] = value.into());
        self
    }

    fn gathered(&self) -> Gathered {
        let mut gathered = Gathered {
            nodes: serde_json::from_value(json!(self.objects)).unwrap(),
            ..Gathered::default()
        };
        for (node, report) in (1..).zip(&self.reports) {
            if self.silent.contains(&node) {
                gathered.silent.push(SilentNode {
                    name: format!("n{node}"),
                    address: address(node).parse().ok(),
                    silence: Silence::NoAnswer("it gave no answer".into()),
                });
            } else {
                gathered
                    .reports
                    .push(Digest::of_report(&report.to_string(), &Wanted::default()).unwrap());
            }
        }
        gathered
    }

    fn overview(&self) -> Overview {
        overview(self.gathered())
    }

    /// Requires just these incidents, in whichever order the reports arrive.
    #[track_caller]
    fn expect(&self, incidents: &[&str]) -> Overview {
        let (found, mut reversed) = (self.overview(), self.gathered());
        assert_eq!(brief(&found.incidents), incidents, "{:#?}", found.incidents);
        reversed.reports.reverse();
        assert_eq!(json!(overview(reversed)), json!(found));
        found
    }
}

fn overview(gathered: Gathered) -> Overview {
    Fleet::new(gathered, at(3600)).overview(None).unwrap()
}

/// As `Split tunnel_blocked n5 n6`, or with `n1..n40` for more than three.
fn brief<'a>(incidents: impl IntoIterator<Item = &'a Incident>) -> Vec<String> {
    let line = |it: &Incident| {
        let nodes = match &it.nodes[..] {
            [first, _, _, .., last] => format!("{first}..{last}"),
            few => few.join(" "),
        };
        format!("{:?} {} {nodes}", it.kind, it.cause)
    };
    incidents.into_iter().map(line).collect()
}

fn shared(traits: &[Trait]) -> Vec<String> {
    traits
        .iter()
        .map(|it| format!("{} {}", it.name, it.value))
        .collect()
}

/// Every document of a saved file.
fn read(text: &str) -> Gathered {
    let mut gathered = Gathered::default();
    for document in parse(text, &Wanted::default()) {
        match document {
            Ok(Document::Report(report) | Document::History(report)) => {
                gathered.reports.push(report)
            }
            Ok(Document::Nodes(nodes)) => gathered.nodes = Some(nodes),
            Err(error) => gathered.skipped.push(Skipped::new("file", &error)),
        }
    }
    gathered
}
