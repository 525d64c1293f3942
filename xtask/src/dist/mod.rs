//! `cargo xtask dist`: a static binary, an OCI image and a Debian package for this machine in
//! target/dist, and the files of a release in target/dist/release.

mod deb;
pub mod image;
pub mod release;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::architecture::Architecture;
use crate::shell::{Run, cargo, workspace};
use crate::tools::arm64;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Arguments of `cargo rustc`. Only the final crate gets the flag, so that dependencies are shared
/// with other release builds.
pub const STATIC_BINARY: [&str; 4] = [
    "--package=netvitals",
    "--bin=netvitals",
    "--",
    "-Ctarget-feature=+crt-static",
];

#[derive(clap::Args)]
pub struct Options {
    /// Pack this statically linked binary instead of building one, and make no release
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Build only for this machine, and make no release
    #[arg(long, conflicts_with = "binary")]
    native: bool,
}

pub fn run(options: Options) -> Result<()> {
    match options.binary {
        Some(binary) => pack(&binary).map(drop),
        None if options.native => build().map(drop),
        None => build_release().map(drop),
    }
}

/// Builds and packs for this machine, and returns the path of the binary.
pub fn build() -> Result<PathBuf> {
    cargo()
        .args(["rustc", "--locked", "--release", "--target-dir=target"])
        .args(STATIC_BINARY)
        .run()?;
    pack(&workspace().join("target/release/netvitals"))
}

pub fn build_for_arm64() -> Result<PathBuf> {
    arm64::cargo("rustc")?.args(STATIC_BINARY).run()?;
    Ok(arm64::built("netvitals"))
}

/// Returns the path of the binary for this machine.
pub fn build_release() -> Result<PathBuf> {
    let mut binaries = vec![build()?];
    match Architecture::of_this_machine()? {
        Architecture::Amd64 => binaries.push(build_for_arm64()?),
        Architecture::Arm64 => eprintln!("SKIPPED: the files for amd64, which are built on x86-64"),
    }
    release::pack(&binaries)?;
    Ok(binaries.swap_remove(0))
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
    image::pack(&binary, VERSION, &image)?;
    deb::pack(&binary, &binary, &deb)?;
    for artifact in [&binary, &image, &deb] {
        print_size(artifact)?;
    }
    Ok(binary)
}

fn print_size(artifact: &Path) -> Result<()> {
    let megabytes = fs::metadata(artifact)?.len() as f64 / 1e6;
    println!("{megabytes:5.1} MB  {}", artifact.display());
    Ok(())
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
