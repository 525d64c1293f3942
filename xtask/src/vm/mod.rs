//! `cargo xtask vm`: the end-to-end tests on Debian's kernels, in QEMU without KVM or a network.

mod initramfs;
mod kernel;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;

use self::kernel::{Kernel, Series};
use crate::shell::{Run, cargo};
use crate::test::Counts;
use crate::tools::{self, debian};

/// A fault of each signal, the tests that need a kernel of their own, the BTF offsets, and each
/// kind of tunnel blocked and repaired.
const SHORT: &[&str] = &[
    "vm::",
    "trust::offsets",
    "networks::path::blocked_tunnel_is_named_and_clears::guest::CALICO_IPIP",
    "networks::path::blocked_tunnel_is_named_and_clears::guest::FLANNEL_WIREGUARD",
    "networks::path::blocked_tunnel_is_named_and_clears::guest::GENEVE_FLOW_BASED",
];
/// What depends most on the kernel's version. An emulated CPU would take hours for every layout.
const FULL: &[&str] = &[
    "vm::",
    "::FLANNEL",
    "guest::",
    "setup::overload::the_next_owner",
    "signals::",
    "trust::crash",
    "trust::offsets",
    "trust::packets",
];

/// QEMU runs a program much faster if it lies where it lay the last time, hence `norandmaps`.
const COMMAND_LINE: &str =
    "console=ttyS0 loglevel=3 panic=-1 mitigations=off norandmaps init_on_alloc=0 netvitals.guest";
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
    /// Run only the tests whose names hold one of these words
    words: Vec<String>,
}

impl Options {
    pub fn short() -> Self {
        Self {
            short: true,
            kernel: None,
            binary: None,
            words: vec![],
        }
    }

    fn filter(&self) -> String {
        match (self.short, self.words.is_empty()) {
            (true, _) => SHORT.join(" "),
            (false, true) => FULL.join(" "),
            (false, false) => self.words.join(" "),
        }
    }
}

pub fn run(options: Options) -> Result<()> {
    tools::lab()?;
    tools::test_build()?;
    install()?;
    if !options.short {
        install_ovn()?;
    }
    let binary = crate::shell::given_or_release_build(&options.binary)?;
    let mut counts = Counts::default();
    let outcome = test(&binary, &options, &mut counts);
    println!("total: {counts}");
    outcome
}

pub fn install() -> Result<()> {
    debian::install(&["busybox-static", "kmod", "qemu-system-x86"])?;
    tools::other_networks()?;
    Series::value_variants()
        .iter()
        .try_for_each(|series| Kernel::fetch(*series).map(drop))
}

fn install_ovn() -> Result<()> {
    debian::server("ovn-common", "ovn-nbctl")?;
    debian::server("ovn-central", "ovn-northd")?;
    debian::server("ovn-host", "ovn-controller")
}

/// Boots the kernels side by side.
pub fn test(binary: &Path, options: &Options, counts: &mut Counts) -> Result<()> {
    let tests = &test_program()?;
    let counts = &Mutex::new(counts);
    let chosen = options
        .kernel
        .as_ref()
        .map_or(Series::value_variants(), std::slice::from_ref);
    thread::scope(|scope| {
        let guests: Vec<_> = chosen
            .iter()
            .map(|series| {
                scope.spawn(move || {
                    let kernel = Kernel::fetch(*series)?;
                    let image = initramfs::pack(&kernel, binary, tests, options)?;
                    boot(&kernel, image.path(), counts)
                })
            })
            .collect();
        guests
            .into_iter()
            .try_for_each(|guest| guest.join().expect("a guest's thread never panics"))
    })
}

fn test_program() -> Result<PathBuf> {
    let messages = cargo()
        .args(["test", "--workspace", "--test", "e2e", "--no-run"])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "e2e")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no e2e test program")
}

fn boot(kernel: &Kernel, initramfs: &Path, counts: &Mutex<&mut Counts>) -> Result<()> {
    let mut qemu = Command::new("timeout")
        .args([
            "--foreground",
            TIME_LIMIT,
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-m",
            "2G",
        ])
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
        .args(["-append", COMMAND_LINE])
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
