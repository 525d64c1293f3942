//! `cargo xtask vm`: the end-to-end tests on Debian's kernels, in QEMU without KVM or a network.
//!
//! It needs Debian 12 on x86-64, and root only for apt. The kernels are unpacked into
//! ~/.cache/netvitals, never installed. The matrix takes about 20 minutes on each kernel, and needs
//! a free core for each guest, or its tests time out.

mod arm64_tests;
mod guest;
mod initramfs;
mod kernel;
mod programs;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, ensure};

pub use self::guest::{Guest, is_in_short_form};
use self::kernel::{Kernel, Series};
use crate::architecture::Architecture;
use crate::test::{Counts, Programs};
use crate::tools::{self, debian};
use crate::{dist, shell};

/// QEMU runs a program much faster if it lies where it lay the last time, hence `norandmaps`.
const COMMAND_LINE: &str =
    "loglevel=3 panic=-1 mitigations=off norandmaps init_on_alloc=0 netvitals.guest";
/// What `init.sh` prints when every test passed.
const PASSED: &str = "guest: passed";
const TIME_LIMIT: &str = "2h";

#[derive(clap::Args)]
pub struct Options {
    /// Run only what CI runs
    #[arg(long, conflicts_with = "words")]
    short: bool,
    /// Boot only this kernel
    #[arg(long)]
    kernel: Option<Series>,
    /// Test this program rather than a fresh release build
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Run only the tests whose names match one of these extended regular expressions
    words: Vec<String>,
}

pub fn run(options: Options) -> Result<()> {
    let mut guests = match (options.short, options.words.is_empty()) {
        (true, _) => Guest::short_form(),
        (false, true) => Guest::matrix(),
        (false, false) => Guest::on_each_kernel(&options.words),
    };
    guests.retain(|guest| options.kernel.is_none_or(|only| only == guest.series));
    if let Some(binary) = &options.binary {
        let architecture = Architecture::of_program(binary)?;
        guests.retain(|guest| guest.series.architecture() == architecture);
    }
    ensure!(
        !guests.is_empty(),
        "no kernel fits both --kernel and --short or the architecture of --binary"
    );
    let binary_for = |architecture| match (&options.binary, architecture) {
        (Some(given), _) => Ok(given.clone()),
        (None, Architecture::Amd64) => shell::release_build(),
        (None, Architecture::Arm64) => dist::build_for_arm64(),
    };
    let mut counts = Counts::default();
    let outcome = prepare_and_test(&guests, binary_for, &mut counts);
    println!("total: {counts}");
    outcome
}

/// What the short form needs.
pub fn install() -> Result<()> {
    debian::install(&["busybox-static", "kmod", "qemu-system-x86"])?;
    tools::other_networks()?;
    guest::IN_CI
        .iter()
        .try_for_each(|series| Kernel::fetch(*series).map(drop))
}

fn install_ovn() -> Result<()> {
    debian::server("ovn-common", "ovn-nbctl")?;
    debian::server("ovn-central", "ovn-northd")?;
    debian::server("ovn-host", "ovn-controller")
}

/// Installs and builds what `guests` need, and runs them. `binary_for` gives the netvitals to test.
pub fn prepare_and_test(
    guests: &[Guest],
    binary_for: impl Fn(Architecture) -> Result<PathBuf>,
    counts: &mut Counts,
) -> Result<()> {
    tools::lab()?;
    install()?;
    if guests.iter().any(|guest| guest.has_servers) {
        install_ovn()?;
    }
    let mut outcomes = Vec::new();
    for alike in guests.chunk_by(|a, b| a.series.architecture() == b.series.architecture()) {
        let architecture = alike[0].series.architecture();
        let tests = match architecture {
            Architecture::Amd64 => Programs::build()?.end_to_end,
            Architecture::Arm64 => {
                debian::install(&["qemu-system-arm"])?;
                arm64_tests::build()?
            }
        };
        outcomes.push(test(alike, &binary_for(architecture)?, &tests, counts));
    }
    outcomes.into_iter().collect()
}

/// Boots `guests` side by side, as far as each has a core. `tests` is the end-to-end tests' program.
pub fn test(guests: &[Guest], binary: &Path, tests: &Path, counts: &mut Counts) -> Result<()> {
    let counts = &Mutex::new(counts);
    let test_on = |guest: &Guest| {
        let kernel = Kernel::fetch(guest.series)?;
        let image = initramfs::pack(&kernel, binary, tests, guest)?;
        boot(&kernel, image.path(), counts)
    };
    let mut outcomes = Vec::new();
    for together in guests.chunks(thread::available_parallelism()?.get()) {
        thread::scope(|scope| {
            let running = together.iter().map(|it| scope.spawn(move || test_on(it)));
            let ended = Vec::from_iter(running).into_iter().map(|it| it.join());
            outcomes.extend(ended.map(|it| it.expect("a guest's thread never panics")));
        });
    }
    outcomes.into_iter().collect()
}

fn boot(kernel: &Kernel, initramfs: &Path, counts: &Mutex<&mut Counts>) -> Result<()> {
    let (emulator, console): (&[&str], _) = match kernel.series.architecture() {
        Architecture::Amd64 => (&["qemu-system-x86_64"], "ttyS0"),
        // Newer processors sign their pointers, which is slow to emulate.
        Architecture::Arm64 => (
            &["qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a72"],
            "ttyAMA0",
        ),
    };
    let mut qemu = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT])
        .args(emulator)
        .args(["-accel", "tcg", "-m", "2G"])
        .args([
            "-nodefaults",
            "-nic",
            "none",
            "-display",
            "none",
            "-serial",
            "stdio",
            "-no-reboot",
        ])
        .args(["-append", &format!("console={console} {COMMAND_LINE}")])
        .arg("-kernel")
        .arg(kernel.image())
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start QEMU")?;
    let mut passed = false;
    let (console, prefix) = (
        qemu.stdout.take().expect("stdout is piped"),
        format!("[{}] ", kernel.series),
    );
    let ours = Counts::relay(console, &prefix, |line| passed |= line == PASSED)?;
    **counts.lock().expect("no panic holds this lock") += ours;
    let status = qemu.wait()?;
    ensure!(
        status.success(),
        "QEMU ended with {status} on Linux {}",
        kernel.release
    );
    ensure!(passed, "tests failed on Linux {}", kernel.release);
    Ok(())
}
