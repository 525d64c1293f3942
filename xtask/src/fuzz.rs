//! `cargo xtask fuzz`: libFuzzer on the parsers that we wrote, with stable Rust.
//!
//! It is not part of CI, where seeded property tests cover the same parsers.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, cargo, workspace};
use crate::tools;

#[derive(clap::Args)]
pub struct Options {
    /// Run only these, from fuzz/fuzz_targets
    targets: Vec<String>,
    /// How long each target runs
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(
    Options {
        mut targets,
        seconds,
    }: Options,
) -> Result<()> {
    tools::cargo_fuzz()?;
    let fuzzer = || {
        let mut command = cargo();
        command
            .arg("fuzz")
            .env("PATH", tools::search_path())
            .env("RUSTC_BOOTSTRAP", "1");
        command
    };
    if targets.is_empty() {
        targets.extend(fuzzer().arg("list").read()?.lines().map(String::from));
    }
    targets.iter().try_for_each(|target| {
        eprintln!("== {target}");
        match target.as_str() {
            "recording" => seed(target, &["recordings", "tests/stored"])?,
            "fleet_files" => seed(target, &["tests/stored"])?,
            _ => {}
        }
        // The parsers are safe Rust, so a sanitizer would only slow them. Overflow checks stay on.
        fuzzer()
            .args([
                "run",
                "--sanitizer=none",
                "--codegen-units=16",
                "--debug-assertions",
                target,
            ])
            .args([
                "--",
                "-dict=fuzz/words.dict",
                "-max_len=40000",
                "-timeout=5",
                "-rss_limit_mb=512",
            ])
            .args([
                "-verbosity=0",
                "-print_funcs=0",
                "-print_final_stats=1",
                &format!("-max_total_time={seconds}"),
            ])
            .env("CARGO_PROFILE_RELEASE_LTO", "off")
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")
            .env("CARGO_PROFILE_RELEASE_STRIP", "false")
            .run()
    })
}

/// Random bytes would never get past the first line, so the corpus gets the files of these folders.
fn seed(target: &str, folders: &[&str]) -> Result<()> {
    let corpus = workspace().join("fuzz/corpus").join(target);
    fs::create_dir_all(&corpus)?;
    for folder in folders {
        for entry in fs::read_dir(workspace().join("probe-user").join(folder))? {
            let entry = entry?;
            let text = Command::new("zcat")
                .arg("--force")
                .arg(entry.path())
                .read()?;
            fs::write(corpus.join(entry.file_name()), text)?;
        }
    }
    Ok(())
}
