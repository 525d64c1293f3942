//! Builds the end-to-end tests for a guest.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::architecture::Architecture;
use crate::shell::{Run, cargo};
use crate::tools::arm64;

pub fn build(architecture: Architecture) -> Result<PathBuf> {
    let mut command = match architecture {
        Architecture::Amd64 => {
            let mut command = cargo();
            command.args(["test", "--workspace"]);
            command
        }
        Architecture::Arm64 => for_arm64()?,
    };
    let messages = command
        .args(["--test", "e2e", "--no-run"])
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

/// The tests compile libbpf, which needs arm64's libelf and zlib.
fn for_arm64() -> Result<Command> {
    let system = arm64::system()?;
    // In their own folder the linker would also find a libc.so that names this machine's paths.
    let libraries = system.join("linked");
    fs::create_dir_all(&libraries)?;
    for (name, file) in [
        ("libelf.so", "usr/lib/aarch64-linux-gnu/libelf.so.1"),
        ("libz.so", "lib/aarch64-linux-gnu/libz.so.1"),
    ] {
        fs::copy(system.join(file), libraries.join(name))?;
    }
    let mut command = arm64::cargo("test")?;
    command
        .arg("--package=netvitals-lab")
        .arg("--config=profile.release.package.netvitals-lab.opt-level=0")
        .env(
            "LIBBPF_SYS_EXTRA_CFLAGS",
            format!("-idirafter {}/usr/include", system.display()),
        )
        .env("LIBBPF_SYS_LIBRARY_PATH", libraries);
    Ok(command)
}
