//! `cargo xtask release`: the third tier. Every test that CI leaves out, and the files of a release.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::architecture::Architecture;
use crate::dist::{self, image};
use crate::shell::{Run, cargo, workspace};
use crate::test::{self, Counts, Programs, Suite, conclude, step};
use crate::vm::{self, Guest};
use crate::{cluster, root};

const LAST_RELEASE: &str = "587f2a5";

#[derive(clap::Args)]
pub struct Options {
    /// Run only these
    parts: Vec<Part>,
    /// Run only the tests whose names hold this word; may be repeated
    #[arg(long, value_name = "WORD", requires = "parts")]
    only: Vec<String>,
    /// Test this statically linked program rather than a fresh release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Leave out the parts that have passed whole on this commit
    #[arg(long, conflicts_with_all = ["only", "binary"])]
    resume: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Make the files of a release, and verify their checksums
    Files,
    /// The long tests in the lab: other pod networks, and more variants of CI's tests
    Lab,
    /// With real kubelets: the chart's switches and restarts, and the move to a static pod
    Cluster,
    /// Upgrade a cluster with real kubelets from the last release
    Upgrade,
    /// An hour of faults, two at a time, on a busy cluster with real kubelets. SOAK_MINUTES shortens it
    Soak,
    /// Install the last commit with `cargo install --git`, and from its packaged crates
    Source,
    /// What 5,000 Nodes and a large ipcache cost the daemon
    Measurements,
    /// In QEMU: the tests that need a kernel of their own, IPIP, WireGuard, Geneve or Open vSwitch
    Guests,
    /// In QEMU: what depends on the kernel's version, again on each of four kernels
    Kernels,
}

pub fn run(options: Options) -> Result<()> {
    let parts = match options.parts.is_empty() {
        true => Part::value_variants(),
        false => &options.parts,
    };
    let (started, mut counts) = (Instant::now(), Counts::default());
    let passed = options.folder_of_passed_parts()?;
    let outcomes = Vec::from_iter(parts.iter().map(|part| {
        let name = part.to_possible_value().expect("no part is hidden");
        let (name, mark) = (
            name.get_name(),
            passed.as_ref().map(|it| it.join(name.get_name())),
        );
        if options.resume && mark.as_ref().is_some_and(|it| it.exists()) {
            eprintln!("== {name}: passed earlier");
            return Ok(());
        }
        step(name, || options.run_part(*part, &mut counts))?;
        Ok(mark.map_or(Ok(()), |it| fs::write(it, ""))?)
    }));
    conclude(started, &counts, outcomes)?;
    ensure!(
        options.only.is_empty() || counts.passed > 0,
        "no test of these parts has such a name; see `cargo xtask test --list`"
    );
    Ok(())
}

impl Options {
    /// `None` unless this run tests a commit as it is, with nothing left out.
    fn folder_of_passed_parts(&self) -> Result<Option<PathBuf>> {
        let git = |words: &[&str]| {
            Command::new("git")
                .args(words)
                .current_dir(workspace())
                .read()
        };
        let is_whole =
            self.only.is_empty() && self.binary.is_none() && env::var_os("SOAK_MINUTES").is_none();
        if !is_whole || !git(&["status", "--porcelain"])?.is_empty() {
            ensure!(
                !self.resume,
                "--resume needs a tree with no uncommitted change, and no SOAK_MINUTES"
            );
            return Ok(None);
        }
        let folder = (workspace().join("target/passed")).join(git(&["rev-parse", "HEAD"])?.trim());
        fs::create_dir_all(&folder)?;
        Ok(Some(folder))
    }

    fn run_part(&self, part: Part, counts: &mut Counts) -> Result<()> {
        match part {
            Part::Files => check_files(),
            Part::Lab => self.test_here(Suite::LongLab, counts),
            Part::Source => self.test_here(Suite::Source, counts),
            Part::Cluster => {
                cluster::prepare()?;
                self.test_here(Suite::LongKubelets, counts)
            }
            Part::Upgrade => {
                cluster::prepare()?;
                pack_last_release()?;
                self.test_here(Suite::Upgrade, counts)
            }
            Part::Soak => {
                cluster::prepare()?;
                self.test_here(Suite::Soak, counts)
            }
            Part::Measurements => {
                cluster::prepare()?;
                self.test_here(Suite::Measurements, counts)
            }
            Part::Guests => {
                let names = Programs::build()?.select(Suite::LongGuests, &self.only)?;
                let cores = thread::available_parallelism()?.get();
                self.test_in(&Guest::sharing(&names, cores), counts)
            }
            Part::Kernels if self.only.is_empty() => self.test_in(&Guest::matrix(), counts),
            Part::Kernels => self.test_in(&Guest::on_each_kernel(&self.only), counts),
        }
    }

    fn test_here(&self, suite: Suite, counts: &mut Counts) -> Result<()> {
        root::request("to make network namespaces and load kernel programs")?;
        test::install_for_lab()?;
        let programs = Programs::build()?;
        let names = programs.select(suite, &self.only)?;
        programs.run(suite, &names, &self.binary()?, counts)
    }

    fn test_in(&self, guests: &[Guest], counts: &mut Counts) -> Result<()> {
        let binary_for = |architecture| match architecture {
            Architecture::Amd64 => self.binary(),
            Architecture::Arm64 => dist::build_for_arm64(),
        };
        vm::prepare_and_test(guests, binary_for, counts)
    }

    /// Packs the program under test into target/dist, and returns its path there.
    fn binary(&self) -> Result<PathBuf> {
        self.binary.as_deref().map_or_else(dist::build, dist::pack)
    }
}

fn check_files() -> Result<()> {
    dist::build_release()?;
    Command::new("sha256sum")
        .args(["--check", dist::release::CHECKSUMS])
        .current_dir(dist::release::folder())
        .run()
}

/// Puts its tree in target/released, with its image as `image.tar`.
fn pack_last_release() -> Result<()> {
    let folder = workspace().join("target/released");
    let archive = format!("{LAST_RELEASE}.tar");
    // Files keep their commit's time, so cargo would take an earlier release's build for fresh.
    if folder.exists() && !folder.join(&archive).exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    Command::new("git")
        .args(["archive", LAST_RELEASE, "--output"])
        .arg(folder.join(&archive))
        .current_dir(workspace())
        .run()?;
    Command::new("tar")
        .args(["-xf", &archive])
        .current_dir(&folder)
        .run()?;
    cargo()
        .args(["rustc", "--locked", "--release", "--target-dir=target"])
        .args(dist::STATIC_BINARY)
        .current_dir(&folder)
        .run()?;
    let binary = folder.join("target/release/netvitals");
    image::pack(&binary, "released", &folder.join("image.tar"))
}
