//! Whether the plugins that a network needs are installed and can run.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::host::processes;
use crate::host::root::{FileError, FileKind, HostRoot};
use crate::observe::setup::{Network, ProgramFault, UnusableProgram};

/// An ELF header up to the end of `e_machine`.
const HEADER: u64 = 20;

static OWN_HEADER: LazyLock<Vec<u8>> =
    LazyLock::new(|| processes::read(std::process::id(), "exe", HEADER).unwrap_or_default());

/// The programs of `network` that none of `folders` can supply.
pub fn unusable(root: &HostRoot, network: &Network, folders: &[PathBuf]) -> Vec<UnusableProgram> {
    let mut unusable: Vec<UnusableProgram> = Vec::new();
    for name in network.programs() {
        let faults = folders.iter().map(|folder| {
            let path = folder.join(name);
            fault(root, &path).map(|fault| (path, fault))
        });
        let Some(mut faults) = faults.collect::<Option<Vec<_>>>() else {
            continue;
        };
        // A file that is there but broken says more than the folders that lack one.
        faults.retain(|(_, fault)| *fault != ProgramFault::Absent);
        if unusable.iter().all(|known| known.name != *name) {
            unusable.push(UnusableProgram {
                name: name.clone(),
                broken: faults.into_iter().next(),
            });
        }
    }
    unusable
}

/// `None` also where we cannot look, since that proves nothing.
fn fault(root: &HostRoot, path: &Path) -> Option<ProgramFault> {
    match root.kind(path) {
        Ok(FileKind::File { size: 0, .. }) => Some(ProgramFault::Empty),
        Ok(FileKind::File {
            executable: false, ..
        }) => Some(ProgramFault::NotExecutable),
        Ok(FileKind::File { .. }) => {
            let header = root.read_start(path, HEADER).ok()?;
            is_foreign(&header, &OWN_HEADER).then_some(ProgramFault::OtherProcessor)
        }
        Ok(FileKind::Folder | FileKind::Special) => Some(ProgramFault::NotAFile),
        Err(FileError::Unreadable(_)) => None,
        Err(_) if root.link_target(path).is_some() => Some(ProgramFault::BrokenLink),
        Err(_) => Some(ProgramFault::Absent),
    }
}

/// Compares programs of one word size only, since a 64-bit kernel may run 32-bit ones.
fn is_foreign(header: &[u8], own: &[u8]) -> bool {
    let (magic_and_class, machine) = (..5, 18..20);
    header.len() == own.len()
        && header.get(magic_and_class) == own.get(magic_and_class)
        && header.get(machine.clone()) != own.get(machine)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn each_way_that_a_program_cannot_run_is_told_apart() {
        let host = tempfile::tempdir().unwrap();
        let install = |name: &str, contents: &[u8], mode| {
            fs::write(host.path().join(name), contents).unwrap();
            fs::set_permissions(host.path().join(name), Permissions::from_mode(mode)).unwrap();
        };
        let mut foreign = OWN_HEADER.clone();
        foreign[18] ^= 0xff;
        install("native", &OWN_HEADER, 0o755);
        install("script", b"#!/bin/sh\necho this is a plugin", 0o755);
        install("foreign", &foreign, 0o755);
        install("plain", &OWN_HEADER, 0o644);
        install("empty", b"", 0o755);
        symlink("/native", host.path().join("linked")).unwrap();
        symlink("/gone", host.path().join("dangling")).unwrap();

        let names = "native script linked foreign plain empty dangling gone gone";
        let network = Network {
            plugins: names.split(' ').map(String::from).collect(),
            ..Network::default()
        };
        let folders = ["/elsewhere", "/"].map(PathBuf::from);
        let found = unusable(&HostRoot::open(&host).unwrap(), &network, &folders);
        let faults: Vec<_> = found
            .iter()
            .map(|it| (it.name.as_str(), it.broken.as_ref().map(|broken| broken.1)))
            .collect();
        let expected = [
            ("foreign", Some(ProgramFault::OtherProcessor)),
            ("plain", Some(ProgramFault::NotExecutable)),
            ("empty", Some(ProgramFault::Empty)),
            ("dangling", Some(ProgramFault::BrokenLink)),
            ("gone", None),
        ];
        assert_eq!(faults, expected);
    }
}
