//! Whether the plugins that a network needs are installed and can run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use object::Endianness;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use rustix::fs::StatVfsMountFlags;

use crate::checks::setup::collect::runtime::folders::USUAL_PROGRAMS;
use crate::checks::setup::state::{ProgramFault, UnusableProgram};
use crate::sys::processes;
use crate::sys::root::{FileError, FileKind, HostRoot};

/// The first page of a program holds the ELF header or the `#!` line.
const HEADER: u64 = 4096;
const SHELL: &str = "/bin/sh";

static OWN_HEADER: LazyLock<Vec<u8>> =
    LazyLock::new(|| processes::read(std::process::id(), "exe", HEADER).unwrap_or_default());

/// The programs among `names` that are missing from `folders` or cannot run.
///
/// If the folders are exactly the runtime's (`are_exact`), only the first file of a name counts.
/// Otherwise a good file in any folder is enough.
pub fn unusable<'a>(
    root: &HostRoot,
    names: impl Iterator<Item = &'a str>,
    folders: &[PathBuf],
    are_exact: bool,
) -> Vec<UnusableProgram> {
    use ProgramFault::{Absent, BrokenLink, NotAFile};
    let mut unusable: Vec<UnusableProgram> = Vec::new();
    'names: for name in names {
        if unusable.iter().any(|known| known.name == name) {
            continue;
        }
        let mut broken = None;
        for path in folders.iter().map(|folder| folder.join(name)) {
            match fault(root, &path) {
                None => continue 'names,
                Some(Absent) => {}
                Some(fault) if are_exact && !matches!(fault, BrokenLink | NotAFile) => {
                    broken = Some((path, fault));
                    break;
                }
                Some(fault) => _ = broken.get_or_insert((path, fault)),
            }
        }
        let has_it =
            |folder: &PathBuf| matches!(root.kind(folder.join(name)), Ok(FileKind::File { .. }));
        let usual = USUAL_PROGRAMS.into_iter().map(PathBuf::from);
        unusable.push(UnusableProgram {
            name: name.into(),
            elsewhere: usual.filter(|_| broken.is_none()).find(has_it),
            broken,
        });
    }
    unusable
}

/// Also `None` if we cannot read the file, since that proves no fault.
fn fault(root: &HostRoot, path: &Path) -> Option<ProgramFault> {
    match root.kind(path) {
        Ok(FileKind::File { size: 0, .. }) => Some(ProgramFault::Empty),
        Ok(FileKind::File {
            executable: false, ..
        }) => Some(ProgramFault::NotExecutable),
        Ok(FileKind::File { .. }) if is_on_noexec_mount(root, path) => {
            Some(ProgramFault::OnNoexecMount)
        }
        Ok(FileKind::File { size, .. }) => {
            fault_of_contents(root, &root.read_start(path, HEADER).ok()?, size)
        }
        Ok(FileKind::Folder | FileKind::Special) => Some(ProgramFault::NotAFile),
        Err(FileError::Unreadable(_)) => None,
        Err(_) if root.link_target(path).is_some() => Some(ProgramFault::BrokenLink),
        Err(_) => Some(ProgramFault::Absent),
    }
}

/// If the shell is on a noexec mount too, the flag comes from how the host's files were mounted for
/// us, and does not count.
fn is_on_noexec_mount(root: &HostRoot, path: &Path) -> bool {
    let is_noexec = |path: &Path| {
        let mount = rustix::fs::fstatvfs(root.locate(path).ok()?).ok()?;
        Some(mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
    };
    is_noexec(path) == Some(true) && is_noexec(SHELL.as_ref()) == Some(false)
}

fn fault_of_contents(root: &HostRoot, header: &[u8], size: u64) -> Option<ProgramFault> {
    if let Some(line) = header.strip_prefix(b"#!") {
        // The kernel takes a carriage return as part of the interpreter's name.
        let mut words = line.split(|byte| b" \t\n".contains(byte));
        let name = words.find(|word| !word.is_empty())?;
        return cannot_run(root, name).then_some(ProgramFault::NoInterpreter);
    }
    if !header.starts_with(&object::elf::ELFMAG) {
        return Some(ProgramFault::NotAProgram);
    }
    if is_for_other_processor(header, &OWN_HEADER) {
        return Some(ProgramFault::OtherProcessor);
    }
    let elf = FileHeader64::<Endianness>::parse(header).ok()?;
    let endian = elf.endian().ok()?;
    let Ok(segments) = elf.program_headers(endian, header) else {
        return (size < HEADER).then_some(ProgramFault::CutShort);
    };
    let loaded = segments.iter().filter(|it| it.p_type(endian) == PT_LOAD);
    let mut ranges = loaded.map(|it| it.file_range(endian));
    if ranges.any(|(start, length)| length > 0 && start.saturating_add(length) > size) {
        return Some(ProgramFault::CutShort);
    }
    let loader = segments
        .iter()
        .find_map(|it| it.interpreter(endian, header).ok()?)?;
    cannot_run(root, loader).then_some(ProgramFault::NoLoader)
}

/// Whether the interpreter or loader at `path` is unusable. False if the root has no shell either,
/// since only part of the host may be mounted.
fn cannot_run(root: &HostRoot, path: &[u8]) -> bool {
    let is_unusable = matches!(
        root.kind(OsStr::from_bytes(path)),
        Err(FileError::Missing)
            | Ok(FileKind::Folder
                | FileKind::File {
                    executable: false,
                    ..
                })
    );
    is_unusable && root.kind(SHELL).is_ok()
}

/// Compares only programs of the same word size, since a 64-bit kernel may run 32-bit programs.
fn is_for_other_processor(header: &[u8], own: &[u8]) -> bool {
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
        let own = fs::read("/bin/true").unwrap();
        install("native", &own, 0o755);
        install("short", &own[..own.len() / 2], 0o755);
        install("page", b"<html>404 Not Found</html>", 0o755);
        install("script", b"#!/bin/sh\necho this is a plugin", 0o755);
        install("crlf", b"#!/bin/sh\r\n", 0o755);
        fs::create_dir(host.path().join("bin")).unwrap();
        install("bin/sh", &OWN_HEADER, 0o755);
        install("foreign", &foreign, 0o755);
        install("plain", &OWN_HEADER, 0o644);
        install("empty", b"", 0o755);
        symlink("/native", host.path().join("linked")).unwrap();
        symlink("/gone", host.path().join("dangling")).unwrap();

        let root = HostRoot::open(&host).unwrap();
        assert_eq!(
            fault(&root, "/native".as_ref()),
            Some(ProgramFault::NoLoader)
        );
        for folder in ["lib", "lib64"] {
            fs::create_dir(host.path().join(folder)).unwrap();
        }
        for loader in ["lib64/ld-linux-x86-64.so.2", "lib/ld-linux-aarch64.so.1"] {
            install(loader, &own, 0o755);
        }

        let names = "native script linked short page crlf foreign plain empty dangling gone gone";
        let folders = ["/elsewhere", "/"].map(PathBuf::from);
        let found = unusable(&root, names.split(' '), &folders, true);
        let faults: Vec<_> = found
            .iter()
            .map(|it| (it.name.as_str(), it.broken.as_ref().map(|broken| broken.1)))
            .collect();
        let expected = [
            ("short", Some(ProgramFault::CutShort)),
            ("page", Some(ProgramFault::NotAProgram)),
            ("crlf", Some(ProgramFault::NoInterpreter)),
            ("foreign", Some(ProgramFault::OtherProcessor)),
            ("plain", Some(ProgramFault::NotExecutable)),
            ("empty", Some(ProgramFault::Empty)),
            ("dangling", Some(ProgramFault::BrokenLink)),
            ("gone", None),
        ];
        assert_eq!(faults, expected);
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_program_with_a_damaged_header_is_still_a_program(at in 4..OWN_HEADER.len() / 4, byte: u8) {
            let mut header = OWN_HEADER.clone();
            header[at] = byte;
            let fault = fault_of_contents(&HostRoot::open("/").unwrap(), &header, u64::MAX);
            proptest::prop_assert_ne!(fault, Some(ProgramFault::NotAProgram));
        }
    }
}
