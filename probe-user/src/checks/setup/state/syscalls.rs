//! Separates the failed syscalls that explain a failed call from those that healthy calls have too.

use std::collections::VecDeque;
use std::fmt;

use super::{Syscall, Target, file_name};
use crate::base::errno::Errno;
#[cfg(not(target_os = "linux"))]
use crate::base::errno::linux as libc;
use crate::contract::event::SyscallName;

const MAX_FAILED: usize = 12;
const MAX_OPEN_FILES: usize = 3;

/// Optional files that loaders, C libraries and the Go runtime look for.
const OPTIONAL: &[&str] = &[
    "/dev/tty",
    "/etc/ld.so.",
    "/etc/ld-musl",
    "/etc/localtime",
    "/etc/mdns.allow",
    "/etc/nsswitch.conf",
    "/etc/pki/",
    "/etc/selinux/",
    "/proc/sys/crypto/",
    "/run/nscd/",
    "/selinux",
    "/sys/fs/cgroup/",
    "/sys/fs/selinux",
    "/sys/kernel/mm/",
    "/usr/lib/locale/",
    "/usr/share/locale",
    "/usr/share/zoneinfo/",
    "/var/run/nscd/",
];

/// Files that Python looks for at startup, in folders near its own binary.
const PYTHON_STARTUP_FILES: &[&str] = &[
    "Setup.local",
    "os.py",
    "os.pyc",
    "pybuilddir.txt",
    "pyvenv.cfg",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FailedSyscall {
    pub name: SyscallName,
    pub target: String,
    pub errno: Errno,
}

/// What one call's syscalls have shown so far.
#[derive(Clone, Debug, Default)]
pub struct SyscallLog {
    /// Failed syscalls that no later success has cancelled, each with its pid, the latest last.
    failed: VecDeque<(u32, FailedSyscall)>,
    /// The folder where a library was last not found. The loader next checks if that folder exists.
    library_folder: Option<(u32, String)>,
    /// The latest opened files, by pid and descriptor, to name the file of a `flock` or a `setns`.
    opened: VecDeque<((u32, i32), String)>,
    last_connect: Option<String>,
}

impl SyscallLog {
    /// The path or address that a syscall of process `pid` acted on.
    pub fn name_of(&self, pid: u32, target: &Target) -> String {
        match target {
            Target::Named(name) => name.clone(),
            Target::Descriptor(number) => {
                let file = self.opened.iter().rfind(|(key, _)| *key == (pid, *number));
                file.map_or_else(|| format!("descriptor {number}"), |(_, path)| path.clone())
            }
        }
    }

    pub(super) fn note(&mut self, pid: u32, syscall: &Syscall) {
        let (name, target) = (syscall.name, self.name_of(pid, &syscall.target));
        if name == SyscallName::Connect && !is_optional(&target) {
            self.last_connect = Some(target.clone());
        }
        match syscall.result {
            Ok(descriptor) if name == SyscallName::Open => {
                self.found(name, &target);
                push_bounded(
                    &mut self.opened,
                    ((pid, descriptor), target),
                    MAX_OPEN_FILES,
                );
            }
            Ok(_) => self.found(name, &target),
            Err(errno) => {
                let failure = FailedSyscall {
                    name,
                    target,
                    errno,
                };
                let is_loader = self
                    .library_folder
                    .take_if(|(by, _)| *by == pid)
                    .is_some_and(|(_, folder)| folder == failure.target);
                if is_library(&failure.target) {
                    let folder = failure.target.rsplit_once('/');
                    self.library_folder = folder.map(|(folder, _)| (pid, folder.into()));
                }
                if !is_loader && !failure.is_routine() {
                    // A search through several folders counts as one failure.
                    self.failed
                        .retain(|(_, earlier)| !earlier.is_like(&failure));
                    push_bounded(&mut self.failed, (pid, failure), MAX_FAILED);
                }
            }
        }
    }

    /// A success cancels earlier failures on the same file name: the file was created, or found
    /// later in a search path. A successful open does not cancel a failed lock.
    pub(super) fn found(&mut self, name: SyscallName, target: &str) {
        self.failed.retain(|(_, failure)| {
            let was_sought = failure.errno == Errno(libc::ENOENT) || failure.name == name;
            !(was_sought && file_name(&failure.target) == file_name(target))
        });
    }

    /// Drops the failures of a process that has succeeded in spite of them.
    pub(super) fn forget_failures_of(&mut self, pid: u32) {
        self.failed.retain(|(by, _)| *by != pid);
    }

    /// The failed syscalls, the latest first.
    pub fn failed(&self) -> impl Iterator<Item = &FailedSyscall> {
        self.failed.iter().rev().map(|(_, failure)| failure)
    }

    pub fn last_connect(&self) -> Option<&str> {
        self.last_connect.as_deref()
    }
}

impl FailedSyscall {
    /// Whether healthy programs get this error all the time.
    pub fn is_routine(&self) -> bool {
        let is_runtime_part = ["-linux-gnu", "/python3"]
            .iter()
            .any(|part| self.target.contains(part));
        match self.errno.0 {
            libc::EEXIST | libc::EINPROGRESS | libc::EINTR => true,
            libc::EAGAIN if self.name == SyscallName::Write => true,
            libc::ENOENT if PYTHON_STARTUP_FILES.contains(&file_name(&self.target)) => true,
            // The loader tries a folder for each processor feature.
            libc::ENOENT if is_library(&self.target) || is_runtime_part => true,
            _ => self.target.is_empty() || is_optional(&self.target),
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        let is_same_search = self.name != SyscallName::Open
            && (self.name, self.errno) == (other.name, other.errno)
            && file_name(&self.target) == file_name(&other.target);
        is_same_search || (self.errno == other.errno && self.target == other.target)
    }
}

fn is_library(target: &str) -> bool {
    target.ends_with(".so") || target.contains(".so.")
}

fn is_optional(target: &str) -> bool {
    OPTIONAL.iter().any(|prefix| target.starts_with(prefix))
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    if queue.len() == limit {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl fmt::Display for FailedSyscall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.name, self.target, self.errno)
    }
}

#[cfg(test)]
mod tests {
    use libc::{EAGAIN, EEXIST, EINPROGRESS, ENOENT};

    use super::SyscallName::{Connect, Flock, Mkdir, Open, Stat};
    use super::*;

    /// A negative result is an errno; a target that is a number is a descriptor.
    fn log(syscalls: &[(SyscallName, &str, i32)]) -> SyscallLog {
        let mut log = SyscallLog::default();
        for &(name, target, result) in syscalls {
            let named = |_| Target::Named(target.into());
            let syscall = Syscall {
                name,
                target: target.parse().map_or_else(named, Target::Descriptor),
                result: if result < 0 {
                    Err(Errno(-result))
                } else {
                    Ok(result)
                },
                duration: None,
            };
            log.note(7, &syscall);
        }
        log
    }

    fn shown(log: &SyscallLog) -> Vec<String> {
        log.failed().map(ToString::to_string).collect()
    }

    #[test]
    fn routine_failures_are_not_kept() {
        let log = log(&[
            (Open, "/etc/ld.so.preload", -ENOENT),
            (Open, "/opt/lib/tls/libc.so.6", -ENOENT),
            (Stat, "/opt/lib/tls", -ENOENT),
            (Mkdir, "/var/lib/cni", -EEXIST),
            (Stat, "/usr/local/sbin/iptables", -ENOENT),
            (Stat, "/usr/sbin/iptables", 0),
            (Open, "/var/lib/cni/last_reserved_ip.0", -ENOENT),
            (Open, "/var/lib/cni/last_reserved_ip.0", 4),
            (Connect, "10.96.0.1:443", -EINPROGRESS),
            (Connect, "/var/run/nscd/socket", -ENOENT),
        ]);
        assert_eq!(shown(&log), [""; 0]);
        assert_eq!(log.last_connect(), Some("10.96.0.1:443"));
    }

    #[test]
    fn a_failed_search_is_one_failure_and_a_lock_has_its_path() {
        let log = log(&[
            (Stat, "/usr/sbin/iptables", -ENOENT),
            (Stat, "/sbin/iptables", -ENOENT),
            (Open, "/run/xtables.lock", 3),
            (Flock, "3", -EAGAIN),
            (Open, "/run/xtables.lock", 4),
        ]);
        let expected = [
            "flock /run/xtables.lock: EAGAIN",
            "stat /sbin/iptables: ENOENT",
        ];
        assert_eq!(shown(&log), expected);
    }
}
