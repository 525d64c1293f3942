//! The files of a release, for every architecture, with their checksums.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{VERSION, deb, image, install, print_size, read};
use crate::architecture::Architecture;
use crate::shell::{Run, workspace};
use crate::tools;

pub const CHECKSUMS: &str = "SHA256SUMS";

pub fn folder() -> PathBuf {
    workspace().join("target/dist/release")
}

/// The first of `binaries` must be able to run on this machine.
pub fn pack(binaries: &[PathBuf]) -> Result<()> {
    let folder = folder();
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    for binary in binaries {
        let architecture = Architecture::of_program(binary)?.name();
        let copy = folder.join(format!("netvitals-linux-{architecture}"));
        install(&read(binary)?, &copy, 0o755)?;
        let package = folder.join(format!("netvitals_{VERSION}_{architecture}.deb"));
        deb::pack(binary, &binaries[0], &package)?;
        let archive = folder.join(format!("kubectl-netvitals-linux-{architecture}.tar"));
        pack_plugin(binary, &archive)?;
    }
    image::pack_for_several(binaries, &folder.join("netvitals-image.tar"))?;
    pack_chart(&folder)?;

    let mut names = fs::read_dir(&folder)?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<Result<Vec<_>>>()?;
    names.sort();
    let sums = Command::new("sha256sum")
        .args(&names)
        .current_dir(&folder)
        .read()?;
    fs::write(folder.join(CHECKSUMS), sums)?;
    names.push(CHECKSUMS.into());
    names
        .iter()
        .try_for_each(|name| print_size(&folder.join(name)))
}

/// Packs the binary under the name by which kubectl finds it. `.gz` is added to `archive`.
fn pack_plugin(binary: &Path, archive: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let root = scratch.path();
    install(&read(binary)?, &root.join("kubectl-netvitals"), 0o755)?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        install(
            &read(&workspace().join(licence))?,
            &root.join(licence),
            0o644,
        )?;
    }
    image::tar(root, archive)?;
    Command::new("gzip").arg("-9n").arg(archive).run()
}

fn pack_chart(folder: &Path) -> Result<()> {
    tools::kubernetes()?;
    let helm = tools::find("helm").context("the chart needs helm, or micromamba to install it")?;
    Command::new(helm)
        .arg("package")
        .arg(workspace().join("deploy/chart"))
        .arg("--destination")
        .arg(folder)
        .read()
        .map(drop)
}
