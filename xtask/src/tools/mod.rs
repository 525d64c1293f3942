//! Installing what a task needs and the machine lacks. Each step says so before it starts.
//!
//! Whatever is not an ordinary Debian package goes under ~/.cache/netvitals.

pub mod arm64;
pub mod debian;
pub mod foreign;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{Run, cargo};

/// The linker decides the bytes of the committed object, so everyone needs the same one.
const BPF_LINKER_VERSION: &str = "0.13.0";
pub const LLVM_BIN: &str = "/usr/lib/llvm-22/bin";
/// What the tests need of Kubernetes, none of which is in Debian.
pub const KUBERNETES_PROGRAMS: [&str; 9] = [
    "coredns",
    "helm",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
    "kubeadm",
    "kubectl",
    "kubelet",
];

/// What the lab needs to make hosts, faults, pods and etcd.
pub fn lab() -> Result<()> {
    debian::install(&[
        "conntrack",
        "containernetworking-plugins",
        "etcd-client",
        "ethtool",
        "iproute2",
        "iptables",
        "iputils-ping",
        "ipvsadm",
        "nftables",
    ])?;
    debian::server("etcd-server", "etcd")
}

/// What the lab needs for pod networks other than VXLAN: BGP, WireGuard and Open vSwitch.
pub fn other_networks() -> Result<()> {
    // An unpacked package brings no libraries.
    debian::install(&[
        "libbpf1",
        "libcap-ng0",
        "libnuma1",
        "libreadline8",
        "libssh-gcrypt-4",
        "libunbound8",
        "libxdp1",
    ])?;
    debian::server("bird2", "bird")?;
    debian::server("wireguard-tools", "wg")?;
    debian::server("openvswitch-common", "ovsdb-tool")?;
    debian::server("openvswitch-switch", "ovs-vswitchd")
}

/// What the nodes of `cargo xtask cluster` need from Debian.
pub fn cluster_nodes() -> Result<()> {
    lab()?;
    debian::install(&["busybox-static", "jq", "runc"])?;
    debian::server("containerd", "containerd-shim-runc-v2")
}

/// What is needed to build libbpf, against which the tests check the product's BTF offsets.
pub fn test_build() -> Result<()> {
    debian::install(&["libelf-dev", "make", "pkg-config", "zlib1g-dev"])
}

pub fn cache(folder: &str) -> PathBuf {
    env::home_dir()
        .unwrap_or_else(env::temp_dir)
        .join(".cache/netvitals")
        .join(folder)
}

/// `PATH`, followed by the programs that were installed into the cache.
pub fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_default();
    for folder in [
        cache("servers/usr/bin"),
        cache("servers/usr/sbin"),
        // Debian links ovs-vswitchd from here when the package is installed.
        cache("servers/usr/lib/openvswitch-switch"),
        cache("kubernetes/bin"),
        cache("cargo-fuzz/bin"),
        "/usr/sbin".into(),
        "/sbin".into(),
    ] {
        path.push(":");
        path.push(folder);
    }
    path
}

pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&search_path())
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

pub fn bpf_linker_packages() -> Result<()> {
    debian::install(&[
        "libpolly-22-dev",
        "libzstd-dev",
        "llvm-22-dev",
        "zlib1g-dev",
    ])
}

/// The path of bpf-linker, which is built against Debian's LLVM on first use.
pub fn bpf_linker() -> Result<PathBuf> {
    let root = cache("bpf-linker");
    let linker = root.join("bin/bpf-linker");
    let version = Command::new(&linker).arg("--version").read();
    if !version.is_ok_and(|version| version.contains(BPF_LINKER_VERSION)) {
        bpf_linker_packages()?;
        eprintln!(
            "Building bpf-linker {BPF_LINKER_VERSION} into {}",
            root.display()
        );
        // LLVM does the linker's work, so optimising the wrapper around it would only cost time.
        cargo()
            .args([
                "install",
                "bpf-linker",
                "--version",
                BPF_LINKER_VERSION,
                "--locked",
                "--debug",
            ])
            .args(["--no-default-features", "--features", "llvm-22", "--root"])
            .arg(&root)
            .env("PATH", format!("{LLVM_BIN}:{}", search_path().display()))
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .read()?;
    }
    Ok(linker)
}

pub fn cargo_fuzz() -> Result<()> {
    if find("cargo-fuzz").is_none() {
        let root = cache("cargo-fuzz");
        eprintln!("Building cargo-fuzz into {}", root.display());
        cargo()
            .args(["install", "cargo-fuzz", "--locked", "--debug", "--root"])
            .arg(root)
            .run()?;
    }
    Ok(())
}

/// The `library` folder of the standard library's source, from which `core` is built for BPF.
pub fn rust_src() -> Result<PathBuf> {
    let library = |root: &Path| root.join("lib/rustlib/src/rust/library");
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let version = Command::new("rustc").arg("--version").read()?;
    let package = format!(
        "rust-src={}",
        version.split(' ').nth(1).context("rustc has no version")?
    );

    let (toolchain, cached) = (library(Path::new(sysroot.trim())), cache("rust-src"));
    if let Some(found) = [&toolchain, &library(&cached)]
        .into_iter()
        .find(|path| path.exists())
    {
        return Ok(found.clone());
    }
    eprintln!("Adding rust-src with rustup");
    if Command::new("rustup")
        .args(["component", "add", "rust-src"])
        .read()
        .is_ok()
    {
        return Ok(toolchain);
    }
    conda_forge(&cached, &[&package]).context("rustup could not add rust-src either")?;
    Ok(library(&cached))
}

pub fn has_kubernetes() -> bool {
    KUBERNETES_PROGRAMS
        .iter()
        .all(|program| find(program).is_some())
}

/// Installs [`KUBERNETES_PROGRAMS`]. Without micromamba, does nothing.
pub fn kubernetes() -> Result<()> {
    if has_kubernetes() || find("micromamba").is_none() {
        return Ok(());
    }
    conda_forge(
        &cache("kubernetes"),
        &[
            "coredns",
            "kubernetes-server",
            "kubernetes-node",
            "kubernetes-client",
            "kubernetes-helm",
        ],
    )
}

fn conda_forge(prefix: &Path, packages: &[&str]) -> Result<()> {
    let list = packages.join(" ");
    let micromamba = find("micromamba")
        .with_context(|| format!("micromamba is needed to install {list}, and is not on PATH"))?;
    eprintln!(
        "Installing from conda-forge into {}: {list}",
        prefix.display()
    );
    let mut command = Command::new(micromamba);
    command.args([
        "create",
        "--yes",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    command.arg(prefix).args(packages).read().map(drop)
}
