//! `cargo xtask test`: every lint and every test, as CI runs them.

mod counts;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

pub use self::counts::Counts;
use crate::shell::{Run, cargo, workspace};
use crate::tools::{self, debian};
use crate::{cluster, dist, ebpf, root, vm};

/// End-to-end tests spend most of their time waiting out a hold, so many share a core.
const TESTS_PER_CORE: usize = 6;
const MAX_TESTS_AT_ONCE: usize = 32;
/// The end-to-end tests that need kube-apiserver, kubectl or helm.
const KUBERNETES_TESTS: &str = "deploy::cluster::";
/// The tests with real kubelets. They are a program of their own, which `cargo test` leaves out.
pub const CLUSTER_TESTS: &str = "--test=cluster";

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names hold one of these words, and no lints, kubelets or VMs
    words: Vec<String>,
}

pub fn run(Options { words }: Options) -> Result<()> {
    let started = Instant::now();
    let everything = words.is_empty();
    eprintln!(
        "This installs what the tests need and the machine lacks, from Debian, conda-forge and \
         crates.io.\nWhat is not an ordinary Debian package goes under {}.",
        tools::cache("").display()
    );
    root::request("to make network namespaces and load kernel programs")?;
    let binary = step("installs and release build", || prepare(everything))?;
    let has_kubernetes = tools::has_kubernetes();
    let skipped = (!has_kubernetes).then(|| format!("--skip={KUBERNETES_TESTS}"));
    let filter: Vec<_> = words.iter().cloned().chain(skipped).collect();
    let mut counts = Counts::default();

    // One step's failure does not stop the next, so that one run shows them all.
    let outcomes = thread::scope(|scope| {
        let lints = everything.then(|| scope.spawn(lint_in_idle_time));
        let mut outcomes = vec![step("tests", || test(&binary, None, &filter, &mut counts))];
        if let Some(lints) = lints {
            if has_kubernetes {
                outcomes.push(step("tests with real kubelets", || {
                    cluster::install()?;
                    test(&binary, Some(CLUSTER_TESTS), &[], &mut counts)
                }));
            }
            let on_others = || vm::test(&binary, &vm::Options::short(), &mut counts);
            outcomes.push(step("tests on other kernels", on_others));
            outcomes.extend(lints.join().expect("a lint returns its errors"));
        }
        outcomes
    });

    if !has_kubernetes {
        eprintln!(
            "SKIPPED: {KUBERNETES_TESTS}* and `cargo xtask cluster test`; put micromamba on PATH, or else these: {}",
            tools::KUBERNETES_PROGRAMS.join(" ")
        );
    }
    eprintln!("== all of it took {:.0?}", started.elapsed());
    println!("total: {counts}");
    let failures: Vec<_> = outcomes
        .into_iter()
        .filter_map(Result::err)
        .map(|error| format!("{error:#}"))
        .collect();
    ensure!(failures.is_empty(), failures.join("\nerror: "));
    ensure!(counts.passed > 0, "no test has such a name");
    Ok(())
}

/// `cargo xtask cluster test`.
pub fn run_on_cluster(binary: &Path, words: &[String]) -> Result<()> {
    tools::test_build()?;
    let mut counts = Counts::default();
    test(binary, Some(CLUSTER_TESTS), words, &mut counts)?;
    ensure!(counts.passed > 0, "no test has such a name");
    Ok(())
}

/// Runs those ignored tests of `program` whose names hold `word`. Each brings its own netvitals.
pub fn run_ignored(program: &str, word: &str) -> Result<()> {
    root::request("to make network namespaces and load kernel programs")?;
    tools::test_build()?;
    let (binary, mut counts) = (workspace().join("target/dist/netvitals"), Counts::default());
    let filter = ["--ignored", word].map(String::from);
    test(&binary, Some(program), &filter, &mut counts)?;
    ensure!(counts.passed > 0, "no test has such a name");
    Ok(())
}

/// Installers wait on the network and the disk, and the compiler on the CPU, so they overlap.
fn prepare(everything: bool) -> Result<PathBuf> {
    let from_debian = || {
        if everything {
            tools::bpf_linker_packages()?;
            vm::install()?;
        }
        install_for_tests()
    };
    let from_elsewhere = || {
        tools::kubernetes()?;
        if everything {
            tools::rust_src().map(drop)
        } else {
            Ok(())
        }
    };
    thread::scope(|scope| {
        let installers = [scope.spawn(from_debian), scope.spawn(from_elsewhere)];
        let binary = dist::build();
        for installer in installers {
            installer.join().expect("an installer returns its errors")?;
        }
        binary
    })
}

fn install_for_tests() -> Result<()> {
    tools::test_build()?;
    debian::install(&[
        "chromium-headless-shell",
        "curl",
        "fonts-dejavu-core",
        "man-db",
        "openssl",
        "python3-jsonschema",
        "runc",
        "systemd",
        "tcpdump",
        "tmux",
        "umoci",
    ])?;
    debian::server("prometheus", "prometheus")?;
    tools::other_networks()?;
    tools::lab()
}

/// The tests leave the CPU idle while they wait, and the lints take only that time.
fn lint_in_idle_time() -> [Result<()>; 4] {
    // On Linux this is the priority of one thread, and of the programs that it starts.
    let _ = rustix::process::nice(19);
    [
        step("formatting", || {
            cargo().args(["fmt", "--all", "--check"]).run()
        }),
        step("lints of the kernel programs", ebpf::lint),
        step("freshness of the kernel objects", ebpf::check),
        // Last, as it shares cargo's lock with the build of the tests.
        step("clippy", || {
            cargo()
                .args([
                    "clippy",
                    "--quiet",
                    "--workspace",
                    "--all-targets",
                    CLUSTER_TESTS,
                    "--locked",
                ])
                .args(["--", "--deny", "warnings"])
                .run()
        }),
    ]
}

/// Runs the tests of one `program`, or else the usual ones. `filter` is for the test harness.
fn test(
    binary: &Path,
    program: Option<&str>,
    filter: &[String],
    counts: &mut Counts,
) -> Result<()> {
    let threads = TESTS_PER_CORE * thread::available_parallelism()?.get();
    let mut tests = cargo()
        .args(["test", "--workspace", "--locked", "--no-fail-fast"])
        .args(program)
        .arg(format!(
            "--config=target.'cfg(unix)'.runner = {:?}",
            root::prefix()
        ))
        .arg("--")
        .arg(format!("--test-threads={}", threads.min(MAX_TESTS_AT_ONCE)))
        .args(filter)
        .env("NETVITALS_BINARY", binary)
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start cargo")?;
    *counts += Counts::relay(tests.stdout.take().expect("stdout is piped"), "", |_| ())?;
    let status = tests.wait()?;
    ensure!(status.success(), "cargo test ended with {status}");
    Ok(())
}

fn step<T>(name: &str, action: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("== {name}");
    let started = Instant::now();
    let outcome = action();
    let verb = if outcome.is_ok() { "done" } else { "FAILED" };
    eprintln!("== {name}: {verb} in {:.0?}", started.elapsed());
    outcome.context(name.to_owned())
}
