//! Building for arm64 on x86-64, and Debian's programs for it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::foreign::{DEBIAN_12, PackageLists};
use super::{cache, debian, rust_src};
use crate::architecture::Architecture;
use crate::shell::{self, Run, workspace};

const TARGET: &str = "aarch64-unknown-linux-gnu";
/// Cargo locks a whole folder, so in the usual one a cross build would hold up every other.
const TARGET_FOLDER: &str = "target/arm64";

/// What a guest runs, and what the tests link with.
const PACKAGES: &[&str] = &[
    "bash",
    "bird2",
    "busybox-static",
    "containernetworking-plugins",
    "dash",
    "etcd-client",
    "etcd-server",
    "ethtool",
    "iproute2",
    "iputils-ping",
    "ipvsadm",
    "kmod",
    "libelf-dev",
    "mount",
    "nftables",
    "openvswitch-switch",
    "ovn-central",
    "ovn-host",
    "util-linux",
    "wireguard-tools",
];

/// A cargo command that builds for arm64, in the release profile.
pub fn cargo(subcommand: &str) -> Result<Command> {
    debian::install(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    let mut command = shell::cargo();
    command
        .args([subcommand, "--locked", "--release", "--target", TARGET])
        .args(["--target-dir", TARGET_FOLDER])
        .env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
            "aarch64-linux-gnu-gcc",
        );
    if !has_standard_library()? {
        eprintln!("Rust's library for {TARGET} is not installed, so it is built from its source");
        command
            .arg("-Zbuild-std")
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", rust_src()?);
    }
    Ok(command)
}

/// Where [`cargo`] puts a program that it has built.
pub fn built(program: &str) -> PathBuf {
    workspace().join(format!("{TARGET_FOLDER}/{TARGET}/release/{program}"))
}

fn has_standard_library() -> Result<bool> {
    let folder = Command::new("rustc")
        .args(["--print", "target-libdir", "--target", TARGET])
        .read()?;
    Ok(fs::exists(folder.trim())?)
}

/// A folder with the files of Debian's packages for arm64.
pub fn system() -> Result<PathBuf> {
    let root = cache("arm64");
    // Written last, so that an interrupted download is done again.
    let (marker, list) = (root.join("packages"), PACKAGES.join("\n"));
    if fs::read_to_string(&marker).ok().as_ref() != Some(&list) {
        PackageLists::fetch(DEBIAN_12, Architecture::Arm64)?
            .unpack_with_dependencies(PACKAGES, &root)?;
        fs::write(marker, list)?;
    }
    Ok(root)
}
