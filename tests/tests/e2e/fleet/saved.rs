//! `--from` with files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use netvitals_lab::{Host, MadeUpFleet, Process, binary};
use serde_json::{Value, json};

use super::*;

pub fn fleet(folder: &Path, words: &[&str]) -> Outcome {
    let host = Host::sandbox();
    Process::spawn(
        host.netvitals(&["fleet"])
            .args(words)
            .arg("--from")
            .arg(folder),
    )
    .wait()
}

#[test]
fn the_first_screen_names_every_fault_of_a_large_fleet() {
    let folder = tempfile::tempdir().unwrap();
    MadeUpFleet::with_four_faults(140).save(folder.path());
    let outcome = fleet(folder.path(), &[]);
    assert_eq!(outcome.code(), Some(1), "{outcome:#?}");
    let screen = Vec::from_iter(outcome.stdout.lines().take(24)).join("\n");
    for words in [
        "140 nodes: 4 incidents",
        "tunnel_blocked between groups of 28 and 110 nodes",
        "subnet_file_missing on 7 nodes",
        "local_firewall on worker-12",
        "peer_unreachable on worker-7",
        "zone eu-west-1c",
    ] {
        assert!(screen.contains(words), "no {words:?} in:\n{screen}");
    }
    let only_setup = fleet(folder.path(), &["-ojson", "--only=setup"]);
    assert_eq!(incidents(&only_setup).len(), 1);
}

#[test]
fn a_report_may_be_saved_by_powershell_and_a_malformed_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    MadeUpFleet::healthy(3).save(folder.path());
    let path = |name| folder.path().join(name);
    let report = fs::read_to_string(path("worker-1.json")).unwrap();
    let utf16 = Vec::from_iter(
        format!("\u{feff}{report}\r\n")
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    fs::write(path("worker-1.json"), utf16).unwrap();
    fs::write(path(".DS_Store"), [0, 1]).unwrap();
    let clean = fleet(folder.path(), &[]);
    assert!(
        clean.succeeded() && clean.stdout.contains("3 healthy"),
        "{clean:#?}"
    );

    fs::write(path("worker-2.json"), &report[..99]).unwrap();
    let damaged = fleet(folder.path(), &[]);
    assert_eq!(damaged.code(), Some(2));
    assert!(
        damaged.stdout.contains("worker-2.json: it was cut short")
            && damaged.stdout.contains("2 healthy"),
        "{damaged:#?}"
    );
}

fn recording(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../probe-user/recordings");
    fs::read(folder.join(name)).unwrap()
}

fn run(words: &[&str], file: &Path) -> Outcome {
    Process::spawn(Host::sandbox().netvitals(words).arg(file)).wait()
}

#[test]
fn every_account_of_a_nodes_past_is_read_and_no_finding_counts_twice() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let (fdb, tunnel) = (
        recording("fdb_missing.rec"),
        recording("tunnel_blocked.rec"),
    );
    fs::write(path("node.rec.previous"), &fdb).unwrap();
    fs::write(path("node.rec"), &tunnel).unwrap();
    let past = || fleet(folder.path(), &["history", "-ojson"]);
    let both = past();
    assert!(both.succeeded() && incidents(&both).len() == 2, "{both:#?}");

    let of_fdb =
        |flag| run(&["replay", "-ojson", flag], &path("node.rec.previous")).json::<Value>();
    let (report, episodes) = (of_fdb("--"), of_fdb("--timeline"));
    let stored = json!({"netvitals_history": 1, "node": report["node"], "saved": report["time"], "episodes": episodes});
    fs::create_dir(path("state")).unwrap();
    fs::write(
        path("state/history.json"),
        format!("\u{feff}{stored}\u{feff}{stored:#}"),
    )
    .unwrap();
    assert_eq!(past().stdout, both.stdout);
    fs::remove_file(path("node.rec.previous")).unwrap();
    assert_eq!(past().stdout, both.stdout);

    let shown = run(&["history", "-ojson", "--from"], &path("state"));
    assert_eq!((shown.code(), shown.json::<Value>()), (Some(0), episodes));
    for words in [&["replay"][..], &["fleet", "--from"]] {
        let refused = run(words, &path("state/history.json"));
        assert!(refused.stderr.contains("`fleet history"), "{refused:#?}");
    }

    fs::write(
        path("node.rec"),
        [&tunnel[..tunnel.len() - 9], &fdb].concat(),
    )
    .unwrap();
    let cut = past();
    assert_eq!((cut.code(), incidents(&cut).len()), (Some(2), 2));
    assert!(cut.stdout.contains("was cut short"), "{cut:#?}");
}

#[test]
fn what_follows_a_healthy_recording_is_never_passed_over() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let healthy = recording("../../tests/recordings/gke.healthy.rec");
    fs::write(
        &file,
        [&healthy[..], b"error: connection reset by peer"].concat(),
    )
    .unwrap();
    for words in [
        &["replay"][..],
        &["fleet", "--from"],
        &["fleet", "history", "--from"],
    ] {
        let outcome = run(words, file.path());
        assert_eq!(outcome.code(), Some(2), "{outcome:#?}");
        assert!((outcome.stdout + &outcome.stderr).contains("is damaged"));
    }
}

#[test]
fn joined_reports_may_each_have_a_byte_order_mark() {
    let (folder, file) = (
        tempfile::tempdir().unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    MadeUpFleet::healthy(3).save(folder.path());
    let report = |it| fs::read_to_string(folder.path().join(format!("worker-{it}.json"))).unwrap();
    let marked = (1..=3).map(|it| format!("\u{feff}{}\r\n", report(it)));
    fs::write(&file, String::from_iter(marked)).unwrap();
    let joined = fleet(file.path(), &[]);
    assert!(
        joined.succeeded() && joined.stdout.contains("3 healthy"),
        "{joined:#?}"
    );
}

#[test]
fn under_the_plugins_name_it_needs_no_command() {
    let folder = tempfile::tempdir().unwrap();
    let (plugin, reports) = (
        folder.path().join("kubectl-netvitals"),
        tempfile::tempdir().unwrap(),
    );
    symlink(binary(), &plugin).unwrap();
    MadeUpFleet::healthy(2).save(reports.path());
    let output = Process::spawn(
        Host::sandbox()
            .command(&plugin)
            .arg("--from")
            .arg(reports.path()),
    )
    .output();
    assert!(output.contains("2 nodes: no fault found"), "{output}");
}
