//! The open files of other processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::processes;

/// A search of the whole host gives up after this many descriptors.
const MAX_SEARCHED: usize = 300_000;

pub struct Descriptor {
    pub pid: u32,
    pub number: u64,
    /// A path, or a name such as `socket:[7]`.
    pub target: PathBuf,
}

impl Descriptor {
    pub fn of(pid: u32, number: u64) -> Option<Self> {
        let target = fs::read_link(format!("/proc/{pid}/fd/{number}")).ok()?;
        Some(Self {
            pid,
            number,
            target,
        })
    }

    /// The descriptors of one process, in the order of their numbers.
    pub fn all_of(pid: u32) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten()
            .flatten();
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        numbers
            .take(MAX_SEARCHED)
            .filter_map(move |number| Self::of(pid, number))
    }

    /// The descriptors of every process. This is slow on a busy host.
    pub fn all() -> impl Iterator<Item = Self> {
        let processes = processes::list().into_iter().flatten();
        processes.flat_map(Self::all_of).take(MAX_SEARCHED)
    }

    /// A path that leads to the open file itself.
    pub fn link(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", self.pid, self.number).into()
    }

    pub fn socket_inode(&self) -> Option<u32> {
        self.target
            .to_str()?
            .strip_prefix("socket:[")?
            .strip_suffix(']')?
            .parse()
            .ok()
    }

    pub fn is_pipe(&self) -> bool {
        self.target
            .to_str()
            .is_some_and(|name| name.starts_with("pipe:["))
    }

    /// Whether a lock of any kind is held through it. /proc/locks would tell too, but with
    /// thousands of waiters it takes megabytes, and holds up every lock on the host meanwhile.
    pub fn holds_lock(&self) -> bool {
        let info = processes::read(self.pid, &format!("fdinfo/{}", self.number), 1024);
        let info = info.unwrap_or_default();
        info.split(|&byte| byte == b'\n')
            .any(|line| line.starts_with(b"lock:"))
    }
}

/// A file's device and inode, which are the same under whatever path a container sees it.
pub fn identity(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}
