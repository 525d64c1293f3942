//! `cargo xtask test`: the lints, and the first two tiers of tests. CI runs this.
//!
//! The tests in the lab mostly wait, so whatever they do not need is compiled meanwhile. The
//! kubelets and the guests need the processors, and have them to themselves.

mod counts;
mod programs;
mod steps;
mod tiers;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

pub use self::counts::Counts;
use self::programs::TOOLING;
pub use self::programs::{Programs, build_programs};
pub use self::steps::{conclude, step};
pub use self::tiers::Suite;
use crate::shell::{Run, cargo, workspace};
use crate::tools::{self, debian};
use crate::vm::Guest;
use crate::{cluster, dist, ebpf, root, vm};

/// The end-to-end tests that need kube-apiserver, kubectl or helm.
const KUBERNETES_TESTS: &str = "deploy::cluster::";
/// The arguments of each `cargo test` that needs no root. The first is tier one.
const UNIT_TESTS: [&[&str]; 3] = [
    &["--profile=tested"],
    &[TOOLING[0], TOOLING[1], "--lib", "--bins"],
    &[TOOLING[0], TOOLING[1], "--doc"],
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names hold one of these words, and no lints, kubelets or VMs
    words: Vec<String>,
    /// Run nothing; list each test that needs root, after the command that runs it
    #[arg(long, conflicts_with = "words")]
    list: bool,
}

pub fn run(Options { words, list }: Options) -> Result<()> {
    if list {
        return print_list();
    }
    let started = Instant::now();
    let everything = words.is_empty();
    eprintln!(
        "This installs what the tests need and the machine lacks, from Debian, conda-forge and \
         crates.io.\nWhat is not an ordinary Debian package goes under {}.",
        tools::cache("").display()
    );
    root::request("to make network namespaces and load kernel programs")?;
    let (binary, programs) = step("installs and builds", || prepare(everything))?;
    let has_kubernetes = tools::has_kubernetes();
    let mut counts = Counts::default();

    let mut outcomes = thread::scope(|scope| {
        let background = everything.then(|| scope.spawn(compile_and_lint_in_idle_time));
        let mut outcomes = vec![step("tests in the lab", || {
            let mut names = programs.select(Suite::Lab, &words)?;
            names.retain(|name| has_kubernetes || !name.starts_with(KUBERNETES_TESTS));
            programs.run(Suite::Lab, &names, &binary, &mut counts)
        })];
        if let Some(background) = background {
            if has_kubernetes {
                outcomes.push(step("tests with real kubelets", || {
                    cluster::install()?;
                    test_with_kubelets(&programs, &[], &binary, &mut counts)
                }));
            }
            outcomes.extend(background.join().expect("a step returns its errors"));
        }
        outcomes
    });
    outcomes.push(step("unit tests", || test_units(&words, &mut counts)));
    if everything {
        outcomes.push(step("every test has a tier", || check_tiers(&programs)));
        outcomes.push(step("tests on other kernels", || {
            let guests = Guest::short_form();
            vm::test(&guests, &binary, &programs.end_to_end, &mut counts)
        }));
    }

    if !has_kubernetes {
        eprintln!(
            "SKIPPED: {KUBERNETES_TESTS}* and `cargo xtask cluster test`; put micromamba on PATH, or else these: {}",
            tools::KUBERNETES_PROGRAMS.join(" ")
        );
    }
    conclude(started, &counts, outcomes)?;
    ensure!(
        counts.passed > 0,
        "no test of this tier has such a name; see --list"
    );
    Ok(())
}

/// `cargo xtask cluster test`.
pub fn run_on_cluster(words: &[String]) -> Result<()> {
    cluster::prepare()?;
    let mut counts = Counts::default();
    test_with_kubelets(&Programs::build()?, words, &build_binary()?, &mut counts)?;
    ensure!(counts.passed > 0, "no test has such a name");
    Ok(())
}

fn print_list() -> Result<()> {
    let mut tests = Programs::build()?.tests()?;
    tests.sort();
    for (suite, name) in tests {
        println!("{:<22}{name}", suite.command());
    }
    Ok(())
}

/// Installers wait on the network and the disk, and the compiler on the CPU, so they overlap.
fn prepare(everything: bool) -> Result<(PathBuf, Programs)> {
    let from_debian = || {
        if everything {
            tools::bpf_linker_packages()?;
            vm::install()?;
        }
        install_for_lab()?;
        Programs::build()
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
        let (programs, installer) = (scope.spawn(from_debian), scope.spawn(from_elsewhere));
        let binary = build_binary();
        installer.join().expect("an installer returns its errors")?;
        let programs = programs.join().expect("an installer returns its errors")?;
        Ok((binary?, programs))
    })
}

/// Builds netvitals with little optimisation, packs it as `dist` does, and returns its path.
fn build_binary() -> Result<PathBuf> {
    cargo()
        .args(["rustc", "--locked", "--profile=tested"])
        .arg("--target-dir=target")
        .args(dist::STATIC_BINARY)
        .run()?;
    dist::pack(&workspace().join("target/tested/netvitals"))
}

/// What the end-to-end tests need from Debian.
pub fn install_for_lab() -> Result<()> {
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

fn compile_and_lint_in_idle_time() -> [Result<()>; 5] {
    // On Linux this is the priority of one thread, and of the programs that it starts.
    let _ = rustix::process::nice(19);
    [
        step("formatting", || {
            cargo().args(["fmt", "--all", "--check"]).run()
        }),
        step("build of the unit tests", || {
            UNIT_TESTS.into_iter().try_for_each(|which| {
                // Unlike --no-run, cargo takes this for the examples in comments too.
                cargo_test(which).arg("--list").read().map(drop)
            })
        }),
        step("lints of the kernel programs", ebpf::lint),
        step("freshness of the kernel objects", ebpf::check),
        step("clippy", || {
            cargo()
                .args(["clippy", "--quiet", "--locked", "--workspace"])
                // This profile has the macros and build scripts compiled already.
                .args(["--profile=tested", "--all-targets", "--test=cluster"])
                .args(["--", "--deny", "warnings"])
                .run()
        }),
    ]
}

fn test_with_kubelets(
    programs: &Programs,
    words: &[String],
    binary: &Path,
    counts: &mut Counts,
) -> Result<()> {
    let names = programs.select(Suite::Kubelets, words)?;
    programs.run(Suite::Kubelets, &names, binary, counts)
}

fn test_units(words: &[String], counts: &mut Counts) -> Result<()> {
    let outcomes = UNIT_TESTS.map(|which| counts.run(cargo_test(which).args(words)));
    outcomes.into_iter().collect()
}

fn check_tiers(programs: &Programs) -> Result<()> {
    let mut names = Vec::from_iter(programs.tests()?.into_iter().map(|(_, name)| name));
    for which in UNIT_TESTS {
        let tests = programs::list(|| cargo_test(which))?.into_iter();
        names.extend(tests.filter(|test| !test.is_ignored).map(|test| test.name));
    }
    tiers::check_that_none_is_left_out(&names)
}

/// Further arguments go to the test harness.
fn cargo_test(which: &[&str]) -> Command {
    let mut command = cargo();
    command.args(["test", "--locked", "--no-fail-fast"]);
    command.args(which).arg("--");
    command
}
