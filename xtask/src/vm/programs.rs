//! Where a guest's programs come from: this machine, or Debian's packages for arm64.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::architecture::Architecture;
use crate::root_folder::RootFolder;
use crate::shell::Run;
use crate::tools::{self, arm64};

const PROGRAM_FOLDERS: [&str; 5] = [
    "usr/bin",
    "usr/sbin",
    "bin",
    "sbin",
    "usr/lib/openvswitch-switch",
];
const LIBRARY_FOLDERS: [&str; 2] = ["lib/aarch64-linux-gnu", "usr/lib/aarch64-linux-gnu"];
const LOADER: &str = "lib/ld-linux-aarch64.so.1";

pub enum Programs {
    Installed,
    Unpacked(PathBuf),
}

impl Programs {
    pub fn of(architecture: Architecture) -> Result<Self> {
        Ok(match architecture {
            Architecture::Amd64 => Self::Installed,
            Architecture::Arm64 => Self::Unpacked(arm64::system()?),
        })
    }

    pub fn root(&self) -> &Path {
        match self {
            Self::Installed => Path::new("/"),
            Self::Unpacked(root) => root,
        }
    }

    pub fn find(&self, name: &str) -> Result<PathBuf> {
        match self {
            Self::Installed => tools::find(name),
            Self::Unpacked(root) => find_in(root, &PROGRAM_FOLDERS, name),
        }
        .with_context(|| format!("{name} is not installed"))
    }

    /// Copies a program with the libraries that it needs.
    pub fn copy(&self, program: &Path, guest: &RootFolder<'_>, place: &str) -> Result<()> {
        let Self::Unpacked(root) = self else {
            return guest.add_program(program, place);
        };
        guest.add(&root.join(LOADER), Path::new(LOADER))?;
        guest.add(program, Path::new(place))?;
        // ldd would have to run it.
        let section = Command::new("readelf")
            .arg("--dynamic")
            .arg(program)
            .read()?;
        let needed = section
            .lines()
            .filter(|line| line.contains("(NEEDED)"))
            .filter_map(|line| line.split_once('[')?.1.strip_suffix(']'));
        for name in needed {
            let place = format!("{}/{name}", LIBRARY_FOLDERS[0]);
            if !guest.0.join(&place).exists() {
                let library = find_in(root, &LIBRARY_FOLDERS, name)
                    .with_context(|| format!("{} needs {name}", program.display()))?;
                self.copy(&library, guest, &place)?;
            }
        }
        Ok(())
    }
}

fn find_in(root: &Path, folders: &[&str], name: &str) -> Option<PathBuf> {
    let inside = |path: PathBuf| match path.read_link() {
        // An absolute link would lead to this machine's own file.
        Ok(target) => target.strip_prefix("/").map_or(path, |it| root.join(it)),
        Err(_) => path,
    };
    folders
        .iter()
        .map(|folder| inside(root.join(folder).join(name)))
        .find(|path| path.is_file())
}
