//! The rules alone, on what a daemon recorded in these labs. This needs no root and no tunnel module.
//!
//! A file of `tests/recordings` is called `NETWORK.CAUSE.SUBJECT.rec`, or `NETWORK.healthy.rec`, with
//! each colon, slash and space of the subject written as `_`. A `+` joins findings that follow
//! each other.

use std::fs;
use std::path::Path;
use std::process::Command;

use netvitals_lab::{Finding, Process, Report, binary};
use serde::Deserialize;

use super::*;

#[derive(Deserialize)]
struct Episode {
    finding: Finding,
    closed: Option<String>,
}

fn replay(file: &Path, flags: &[&str]) -> netvitals_lab::Outcome {
    let mut command = Command::new(binary());
    Process::spawn(
        command
            .args(["replay", "--output=json"])
            .args(flags)
            .arg(file),
    )
    .wait()
}

#[test]
fn each_recording_replays_to_its_one_finding_and_the_repair() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings");
    let files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    assert!(!files.is_empty());
    for file in files {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let (network, expected) = name.split_once('.').unwrap();
        let mut timeline: Vec<Episode> = replay(&file, &["--timeline"]).json();
        timeline.retain(|it| it.finding.check == Check::Routing);
        let describe = |Episode { finding, .. }: &Episode| {
            format!(
                "{}.{}",
                finding.cause,
                finding.subject.replace([':', '/', ' '], "_")
            )
        };
        let found = Vec::from_iter(timeline.iter().map(describe));
        match expected {
            "healthy" => assert!(found.is_empty(), "{name}: {found:?}"),
            _ => assert_eq!(found.join("+"), expected, "{name}"),
        }
        assert!(
            timeline.iter().all(|it| it.closed.is_some()),
            "{name} stays open"
        );
        // Without the roster, these list no peer that could prove the node healthy.
        let end = match network {
            "aws" | "azure" | "gke" | "ovn" | "weave" => State::Unknown,
            _ => State::Ok,
        };
        let report: Report = replay(&file, &[]).json();
        assert_eq!(report.checks[&Check::Routing], end, "{name}");
    }
}
