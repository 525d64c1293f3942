//! Debian's packages of another release or architecture. They are fetched through package lists of
//! their own, so this machine's apt never learns of them.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::debian;
use crate::architecture::Architecture;
use crate::shell::Run;

/// The release that this machine has.
pub const DEBIAN_12: &str = "bookworm";
pub const DEBIAN_11: &str = "bullseye";

pub struct PackageLists {
    folder: TempDir,
    architecture: Architecture,
}

impl PackageLists {
    /// Fetches the lists from the mirrors that this machine uses.
    pub fn fetch(release: &str, architecture: Architecture) -> Result<Self> {
        let own = debian::sources()?;
        let suites = [DEBIAN_12.to_owned(), format!("{DEBIAN_12}-security")];
        let mut sources = Vec::from_iter(own.lines().filter_map(|line| {
            let (mirror, suite) = line.split_once(' ')?;
            let is_wanted = suites.iter().any(|it| it == suite);
            is_wanted.then(|| format!("deb {mirror} {} main\n", suite.replace(DEBIAN_12, release)))
        }));
        sources.sort();
        sources.dedup();
        ensure!(!sources.is_empty(), "this needs Debian 12");

        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("sources.list"), sources.concat())?;
        fs::write(folder.path().join("status"), "")?;
        for name in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(folder.path().join(name))?;
        }
        let lists = Self {
            folder,
            architecture,
        };
        lists.apt("apt-get").arg("update").read()?;
        Ok(lists)
    }

    /// The package that `metapackage` stands for today.
    pub fn resolve(&self, metapackage: &str) -> Result<String> {
        debian::first_dependency(self.apt("apt-cache"), metapackage)
    }

    pub fn unpack(&self, package: &str, folder: &Path) -> Result<()> {
        self.download_and_unpack(&["download"], &[package], folder)
    }

    pub fn unpack_with_dependencies(&self, packages: &[&str], folder: &Path) -> Result<()> {
        let verb = [
            "install",
            "--download-only",
            "--yes",
            "--no-install-recommends",
        ];
        self.download_and_unpack(&verb, packages, folder)
    }

    fn download_and_unpack(&self, verb: &[&str], packages: &[&str], folder: &Path) -> Result<()> {
        eprintln!(
            "Unpacking into {}: {}",
            folder.display(),
            packages.join(" ")
        );
        let archives = self.folder.path().join("archives");
        self.apt("apt-get")
            .args(verb)
            .args(packages)
            .current_dir(&archives)
            .read()?;
        debian::extract_all(&archives, folder)
    }

    fn apt(&self, program: &str) -> Command {
        let (folder, architecture) = (self.folder.path().display(), self.architecture.name());
        let mut command = Command::new(program);
        command.args([
            format!("-oDir::Etc::SourceList={folder}/sources.list"),
            "-oDir::Etc::SourceParts=-".into(),
            format!("-oDir::Cache={folder}"),
            format!("-oDir::State={folder}"),
            format!("-oDir::State::status={folder}/status"),
            format!("-oAPT::Architecture={architecture}"),
            format!("-oAPT::Architectures={architecture}"),
            "-oAcquire::Languages=none".into(),
            "-oDebug::NoLocking=true".into(),
            // apt's own user cannot write to our folder.
            "-oAPT::Sandbox::User=root".into(),
        ]);
        command
    }
}
