//! The ways to install from source. They take the last commit, and build every dependency again,
//! so only `cargo xtask release source` runs them.

use std::path::Path;
use std::process::Command;

use netvitals_lab::Lab;
use tempfile::TempDir;

use super::{expect_commands_work, in_repository};

#[test]
#[ignore = "builds every dependency again"]
fn installed_from_git_it_finds_a_fault() {
    let clone = clone();
    let url = format!("file://{}", clone.path().display());
    let root = tempfile::tempdir().unwrap();
    cargo(
        root.path(),
        &[
            "install",
            "--locked",
            "--root=.",
            "--git",
            &url,
            "netvitals",
        ],
    );
    drop(clone);
    expect_fault_found(&root.path().join("bin/netvitals"));
}

#[test]
#[ignore = "builds every dependency again"]
fn built_from_its_crates_it_finds_a_fault() {
    let clone = clone();
    // This unpacks each crate and builds it from that copy, as a user of the registry would.
    cargo(
        clone.path(),
        &["package", "--locked", "-pnetvitals-common", "-pnetvitals"],
    );
    expect_fault_found(&clone.path().join("target/debug/netvitals"));
}

fn clone() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new("git")
        .args(["clone", "--quiet"])
        .arg(in_repository(""))
        .arg(folder.path()));
    folder
}

/// Through rustup, as users run it: else a dependency's own toolchain file chooses its compiler.
fn cargo(folder: &Path, arguments: &[&str]) {
    run(Command::new("cargo")
        .current_dir(folder)
        .args(arguments)
        .env_remove("CARGO_TARGET_DIR"));
}

/// Without the lab's time limit.
#[track_caller]
fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} failed");
}

fn expect_fault_found(binary: &Path) {
    expect_commands_work(&Lab::flannel(3), binary.to_str().unwrap());
}
