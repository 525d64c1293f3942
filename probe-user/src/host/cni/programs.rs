//! Whether the plugins that a network needs are installed and can run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::host::processes;
use crate::host::root::{FileError, FileKind, HostRoot};
use crate::observe::setup::{ProgramFault, UnusableProgram};

/// As much of a program as the kernel reads to tell how to run it.
const HEADER: u64 = 256;

static OWN_HEADER: LazyLock<Vec<u8>> =
    LazyLock::new(|| processes::read(std::process::id(), "exe", HEADER).unwrap_or_default());

/// Those of the programs that none of `folders` can supply.
pub fn unusable<'a>(
    root: &HostRoot,
    names: impl Iterator<Item = &'a str>,
    folders: &[PathBuf],
) -> Vec<UnusableProgram> {
    let mut unusable: Vec<UnusableProgram> = Vec::new();
    for name in names {
        let faults = folders.iter().map(|folder| {
            let path = folder.join(name);
            fault(root, &path).map(|fault| (path, fault))
        });
        let Some(mut faults) = faults.collect::<Option<Vec<_>>>() else {
            continue;
        };
        // A file that is there but broken says more than the folders that lack one.
        faults.retain(|(_, fault)| *fault != ProgramFault::Absent);
        if unusable.iter().all(|known| known.name != name) {
            unusable.push(UnusableProgram {
                name: name.into(),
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
            let foreign = is_foreign(&header, &OWN_HEADER).then_some(ProgramFault::OtherProcessor);
            foreign
                .or_else(|| lacks_interpreter(root, &header).then_some(ProgramFault::NoInterpreter))
        }
        Ok(FileKind::Folder | FileKind::Special) => Some(ProgramFault::NotAFile),
        Err(FileError::Unreadable(_)) => None,
        Err(_) if root.link_target(path).is_some() => Some(ProgramFault::BrokenLink),
        Err(_) => Some(ProgramFault::Absent),
    }
}

/// A carriage return counts as part of the name, as it does for the kernel. A root without a shell
/// may be a partial mount of the host, and proves nothing.
fn lacks_interpreter(root: &HostRoot, header: &[u8]) -> bool {
    let Some(line) = header.strip_prefix(b"#!") else {
        return false;
    };
    let name = line
        .split(|byte| b" \t\n".contains(byte))
        .find(|word| !word.is_empty());
    let is_missing = |name| root.kind(OsStr::from_bytes(name)) == Err(FileError::Missing);
    name.is_some_and(is_missing) && root.kind("/bin/sh").is_ok()
}

/// Compares programs of one word size only, since a 64-bit kernel may run 32-bit ones.
fn is_foreign(header: &[u8], own: &[u8]) -> bool {
    let (magic_and_class, machine) = (..5, 18..20);
    header.get(magic_and_class) == own.get(magic_and_class)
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
        install("crlf", b"#!/bin/sh\r\n", 0o755);
        fs::create_dir(host.path().join("bin")).unwrap();
        install("bin/sh", &OWN_HEADER, 0o755);
        install("foreign", &foreign, 0o755);
        install("plain", &OWN_HEADER, 0o644);
        install("empty", b"", 0o755);
        symlink("/native", host.path().join("linked")).unwrap();
        symlink("/gone", host.path().join("dangling")).unwrap();

        let names = "native script linked crlf foreign plain empty dangling gone gone";
        let folders = ["/elsewhere", "/"].map(PathBuf::from);
        let found = unusable(&HostRoot::open(&host).unwrap(), names.split(' '), &folders);
        let faults: Vec<_> = found
            .iter()
            .map(|it| (it.name.as_str(), it.broken.as_ref().map(|broken| broken.1)))
            .collect();
        let expected = [
            ("crlf", Some(ProgramFault::NoInterpreter)),
            ("foreign", Some(ProgramFault::OtherProcessor)),
            ("plain", Some(ProgramFault::NotExecutable)),
            ("empty", Some(ProgramFault::Empty)),
            ("dangling", Some(ProgramFault::BrokenLink)),
            ("gone", None),
        ];
        assert_eq!(faults, expected);
    }
}
