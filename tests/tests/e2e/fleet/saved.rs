//! `--from` with files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use netvitals_lab::{Host, MadeUpFleet, Process, binary};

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
        "tunnel_blocked between 28 and 110 nodes",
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
