//! Debian's packages: installed, or only unpacked.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::{cache, find};
use crate::root;
use crate::shell::Run;

/// Whether the package lists are fresh. The lock also keeps our threads from racing for dpkg's.
static UPDATED: Mutex<bool> = Mutex::new(false);

/// Installs those of `packages` that are missing.
pub fn install(packages: &[&str]) -> Result<()> {
    let installed = Command::new("dpkg-query")
        .args(["--show", "--showformat", "${db:Status-Status} ${Package}\n"])
        .read()
        .with_context(|| format!("this is not Debian; it needs: {}", packages.join(" ")))?;
    let is_missing = |package: &&str| {
        !installed
            .lines()
            .any(|line| line.strip_prefix("installed ") == Some(package))
    };
    let missing: Vec<_> = packages.iter().copied().filter(is_missing).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing with apt: {}", missing.join(" "));
    with_fresh_lists(|| {
        root::command("apt-get")
            .args(["install", "--yes", "--no-install-recommends"])
            .args(missing)
            .env("DEBIAN_FRONTEND", "noninteractive")
            .read()
            .map(drop)
    })
}

/// Provides `program` from a package that would start and enable a service if it were installed.
pub fn server(package: &str, program: &str) -> Result<()> {
    match find(program) {
        Some(_) => Ok(()),
        None => unpack(package, &cache("servers")),
    }
}

/// Puts the files of `package` under `folder`, and runs none of its scripts.
pub fn unpack(package: &str, folder: &Path) -> Result<()> {
    eprintln!("Unpacking Debian's {package} into {}", folder.display());
    let downloads = tempfile::tempdir()?;
    with_fresh_lists(|| {
        Command::new("apt-get")
            .args(["download", package])
            .current_dir(&downloads)
            .read()
    })?;
    extract_all(downloads.path(), folder)
}

pub(super) fn extract_all(downloads: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(downloads)? {
        let archive = entry?.path();
        if archive.extension().is_some_and(|it| it == "deb") {
            Command::new("dpkg-deb")
                .arg("--extract")
                .arg(archive)
                .arg(folder)
                .read()?;
        }
    }
    Ok(())
}

/// The package that `metapackage` stands for today.
pub fn resolve(metapackage: &str) -> Result<String> {
    with_fresh_lists(|| first_dependency(Command::new("apt-cache"), metapackage))
}

pub(super) fn first_dependency(mut apt_cache: Command, package: &str) -> Result<String> {
    let listing = apt_cache
        .args(["depends", package])
        .env("LC_ALL", "C")
        .read()?;
    let dependency = listing
        .lines()
        .find_map(|line| line.trim().strip_prefix("Depends: "));
    dependency
        .map(str::to_owned)
        .with_context(|| format!("{package} depends on nothing"))
}

/// This machine's apt sources, with a mirror and a suite on each line.
pub(super) fn sources() -> Result<String> {
    Command::new("apt-get")
        .args(["indextargets", "--no-release-info"])
        .args(["--format", "$(REPO_URI) $(RELEASE)", "Identifier: Packages"])
        .read()
}

fn with_fresh_lists<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut updated = UPDATED.lock().expect("no panic holds this lock");
    if !*updated {
        root::request("to use apt")?;
        // One unreachable third-party source fails the update, though Debian's lists arrived.
        if let Err(error) = root::command("apt-get").arg("update").read() {
            eprintln!("warning: {error:#}");
        }
        *updated = true;
    }
    action()
}
