//! `cargo xtask dist`: a static binary, an OCI image and a Debian package, in target/dist.

mod deb;
pub mod image;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{Run, cargo, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Options {
    /// Pack this statically linked binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    match options.binary {
        Some(binary) => pack(&binary),
        None => build(),
    }
    .map(drop)
}

/// Builds and packs everything, and returns the path of the binary.
pub fn build() -> Result<PathBuf> {
    // Only the last crate needs the flag, so dependencies are shared with other release builds.
    cargo()
        .args(["rustc", "--locked", "--release", "--target-dir=target"])
        .args(["--package=netvitals", "--bin=netvitals"])
        .args(["--", "-Ctarget-feature=+crt-static"])
        .run()?;
    pack(&workspace().join("target/release/netvitals"))
}

/// Packs a statically linked binary, and returns the path of its copy.
pub fn pack(built: &Path) -> Result<PathBuf> {
    let segments = Command::new("readelf")
        .arg("--segments")
        .arg(built)
        .read()?;
    ensure!(
        !segments.contains("INTERP"),
        "{} needs shared libraries, which the image will not have; leave out --binary",
        built.display()
    );
    let dist = workspace().join("target/dist");
    let [binary, image, deb] =
        ["netvitals", "netvitals-image.tar", "netvitals.deb"].map(|name| dist.join(name));
    install(&read(built)?, &binary, 0o755)?;
    image::pack(&binary, &image)?;
    deb::pack(&binary, &deb)?;
    for artifact in [&binary, &image, &deb] {
        let megabytes = fs::metadata(artifact)?.len() as f64 / 1e6;
        println!("{megabytes:5.1} MB  {}", artifact.display());
    }
    Ok(binary)
}

/// This machine's architecture, which OCI and Debian spell alike.
fn architecture() -> Result<&'static str> {
    match std::env::consts::ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => bail!("cannot pack for {other}; use `cargo install` there"),
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a file and the folders above it. Replaces by renaming, since the old one may be running.
fn install(contents: &[u8], path: &Path, mode: u32) -> Result<()> {
    let write = || {
        let draft = path.with_added_extension("new");
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(&draft, contents)?;
        fs::set_permissions(&draft, Permissions::from_mode(mode))?;
        fs::rename(draft, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
