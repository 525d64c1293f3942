//! `cargo xtask vm`: the end-to-end tests on Debian's kernels, in QEMU without KVM or a network.

mod initramfs;
mod kernel;
mod programs;
mod test_program;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::kernel::{Kernel, Series};
use crate::architecture::Architecture;
use crate::dist;
use crate::test::Counts;
use crate::tools::{self, debian};

/// The kernels of the short form.
const IN_CI: [Series; 2] = [Series::V5_10, Series::V6_12];
/// A fault of each signal, the two full tables, and the BTF offsets.
const SHORT: &[&str] = &["vm::a_fault_of_each", "vm::full_", "trust::offsets"];
/// What is different on an old kernel.
const SHORT_ON_OLD: &[&str] = &[
    "forward_policy_of_drop_is_named::FLANNEL",
    "old_kernels::sockets_that_close",
    "old_kernels::the_charts_capabilities",
    "old_kernels::tunnel_address",
];
/// Lockdown, and each kind of tunnel blocked and repaired.
const SHORT_ON_NEW: &[&str] = &[
    "lockdown::confidentiality",
    "networks::path::blocked_tunnel_is_named_and_clears::guest::CALICO_IPIP",
    "networks::path::blocked_tunnel_is_named_and_clears::guest::FLANNEL_WIREGUARD",
    "networks::path::blocked_tunnel_is_named_and_clears::guest::GENEVE_FLOW_BASED",
];
/// What depends most on the kernel's version. docs/kernels.md says what that covers.
const MATRIX: &[&str] = &[
    "^vm::",
    "^signals::",
    "^trust::(crash|offsets|packets|without_programs)",
    "::FLANNEL$",
    "^etcd::faults::(each_way_that_a_firewall|connection_older|missing_routes)",
    "^setup::(failures::a_plugin_that_crashes|hangs::each_kind_of_wait|overload::the_next_owner)",
    "syscalls_of_a_plugin",
    "networks::healthy::idle_then_busy_cluster::.*(CALICO_IPIP|L_WIREGUARD|_FLOW_BASED|CALICO_BGP)$",
    "networks::path::blocked_tunnel_is_named.*(CALICO_IPIP|_WIREGUARD|_FLOW_BASED|KUBE_ROUTER)$",
    "networks::path::narrow_hop.*(CALICO_IPIP|CILIUM_GENEVE)$",
    "networks::path::source_check_on_a_peer.*HOST_GW$",
    "networks::node::forward_policy_of_drop.*(CALICO_IPIP|L_WIREGUARD|HOST_GW)$",
    "networks::node::own_firewall.*(CALICO_IPIP|L_WIREGUARD|_FLOW_BASED)$",
    "networks::commands::trace_shows.*(CALICO_IPIP|L_WIREGUARD|_FLOW_BASED)$",
    "networks::cloud::forward_policy_of_drop.*WEAVE$",
    "antrea::blocked_tunnel",
    "open_vswitch::healthy_then_blocked",
];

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

impl Options {
    pub fn short() -> Self {
        Self {
            short: true,
            kernel: None,
            binary: None,
            words: vec![],
        }
    }

    fn filter(&self, series: Series) -> String {
        match (self.short, self.words.is_empty()) {
            (true, _) if series == Series::V5_10 => [SHORT, SHORT_ON_OLD].concat().join("\n"),
            (true, _) => [SHORT, SHORT_ON_NEW].concat().join("\n"),
            (false, true) => MATRIX.join("\n"),
            (false, false) => self.words.join("\n"),
        }
    }

    fn kernels(&self, architecture: Architecture) -> Vec<Series> {
        let chosen = match &self.kernel {
            Some(kernel) => std::slice::from_ref(kernel),
            None if self.short => &IN_CI,
            None => Series::value_variants(),
        };
        let fits = |series: &Series| series.architecture() == architecture;
        chosen.iter().copied().filter(fits).collect()
    }
}

pub fn run(options: Options) -> Result<()> {
    tools::lab()?;
    tools::test_build()?;
    install()?;
    if !options.short {
        install_ovn()?;
    }
    let mut binaries = Vec::from_iter(options.binary.clone());
    if binaries.is_empty() {
        if !options.kernels(Architecture::Amd64).is_empty() {
            binaries.push(crate::shell::release_build()?);
        }
        if !options.kernels(Architecture::Arm64).is_empty() {
            binaries.push(dist::build_for_arm64()?);
        }
    }
    let mut counts = Counts::default();
    let outcomes = Vec::from_iter(binaries.iter().map(|it| test(it, &options, &mut counts)));
    println!("total: {counts}");
    outcomes.into_iter().collect()
}

/// What the short form needs.
pub fn install() -> Result<()> {
    debian::install(&["busybox-static", "kmod", "qemu-system-x86"])?;
    tools::other_networks()?;
    IN_CI
        .iter()
        .try_for_each(|series| Kernel::fetch(*series).map(drop))
}

fn install_ovn() -> Result<()> {
    debian::server("ovn-common", "ovn-nbctl")?;
    debian::server("ovn-central", "ovn-northd")?;
    debian::server("ovn-host", "ovn-controller")
}

/// Boots the kernels that `binary` runs on, side by side as far as each has a core.
pub fn test(binary: &Path, options: &Options, counts: &mut Counts) -> Result<()> {
    let architecture = Architecture::of_program(binary)?;
    let kernels = options.kernels(architecture);
    ensure!(
        !kernels.is_empty(),
        "{} is for {}, and that kernel is not",
        binary.display(),
        architecture.name()
    );
    if architecture == Architecture::Arm64 {
        debian::install(&["qemu-system-arm"])?;
    }
    let tests = &test_program::build(architecture)?;
    let counts = &Mutex::new(counts);
    let test_on = |series| {
        let kernel = Kernel::fetch(series)?;
        let image = initramfs::pack(&kernel, binary, tests, options)?;
        boot(&kernel, image.path(), counts)
    };
    let mut outcomes = Vec::new();
    for together in kernels.chunks(thread::available_parallelism()?.get()) {
        thread::scope(|scope| {
            let guests =
                Vec::from_iter(together.iter().map(|&it| scope.spawn(move || test_on(it))));
            let ended = guests.into_iter().map(|guest| guest.join());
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
