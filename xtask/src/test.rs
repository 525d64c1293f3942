//! `cargo xtask test`: every lint and every test, as CI runs them.

use std::path::Path;
use std::thread::{self, ScopedJoinHandle};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::shell::{Run, cargo};
use crate::tools::{self, debian};
use crate::{ebpf, root, vm};

/// End-to-end tests spend most of their time waiting out a hold, so many share a core.
const TESTS_PER_CORE: usize = 6;

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names hold one of these words, and no lints or VMs
    words: Vec<String>,
}

pub fn run(Options { words }: Options) -> Result<()> {
    root::request("to make network namespaces and load kernel programs")?;
    let everything = words.is_empty();
    // Downloads wait on the network and compilers on the CPU, so they run side by side.
    let binary = thread::scope(|scope| {
        let from_debian = scope.spawn(|| {
            if everything {
                tools::bpf_linker()?;
            }
            Ok(())
        });
        let for_tests = scope.spawn(|| {
            install_for_tests()?;
            if everything { vm::install() } else { Ok(()) }
        });
        let from_conda =
            scope.spawn(|| tools::kubernetes().and_then(|()| tools::rust_src().map(drop)));
        let binary = step("release build", crate::shell::release_build);
        [from_debian, for_tests, from_conda]
            .into_iter()
            .try_for_each(finish)?;
        binary
    })?;

    if everything {
        step("lints", lint)?;
        step("kernel object", ebpf::check)?;
    }
    step("tests", || test(&binary, &words))?;
    if everything {
        step("other kernels", || vm::test(&binary, &vm::Options::short()))?;
    }
    Ok(())
}

fn install_for_tests() -> Result<()> {
    debian::install(&[
        "curl",
        "libelf-dev",
        "make",
        "man-db",
        "openssl",
        "pkg-config",
        "runc",
        "systemd",
        "tcpdump",
        "tmux",
        "umoci",
        "zlib1g-dev",
    ])?;
    debian::server("prometheus", "prometheus")?;
    tools::lab()
}

fn lint() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo()
        .args([
            "clippy",
            "--workspace",
            "--all-targets",
            "--locked",
            "--",
            "--deny",
            "warnings",
        ])
        .run()?;
    ebpf::lint()
}

fn test(binary: &Path, words: &[String]) -> Result<()> {
    let threads = TESTS_PER_CORE * thread::available_parallelism()?.get();
    cargo()
        .args([
            "test",
            "--workspace",
            "--locked",
            "--no-fail-fast",
            "--config",
        ])
        .arg(format!("target.'cfg(unix)'.runner = {:?}", root::prefix()))
        .args(["--", "--test-threads", &threads.min(32).to_string()])
        .args(words)
        .env("NETVITALS_BINARY", binary)
        .run()
}

fn step<T>(name: &str, action: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("== {name}");
    let started = Instant::now();
    let value = action().with_context(|| format!("{name} failed"))?;
    eprintln!("== {name}: done in {:.0?}", started.elapsed());
    Ok(value)
}

fn finish(installer: ScopedJoinHandle<Result<()>>) -> Result<()> {
    installer
        .join()
        .unwrap_or_else(|cause| std::panic::resume_unwind(cause))
}
