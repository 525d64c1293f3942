//! The host's files, wherever they are mounted.
//!
//! Every path is a host path. Links resolve inside the root as they would on the host, every read
//! has a bound, and only regular files are opened, so no file can block or exhaust the reader.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

/// The most names that [`HostRoot::list`] returns.
pub const MAX_ENTRIES: usize = 4096;

/// `openat2` gives up when a rename anywhere on the host races with a `..` in the path.
const RESOLVE_ATTEMPTS: usize = 8;

/// The folder given as `--host-root`. Clones share one descriptor.
#[derive(Clone, Debug)]
pub struct HostRoot {
    folder: Arc<OwnedFd>,
    /// Our own root needs no confinement, and so no `openat2`.
    is_own_root: bool,
    /// The error with which the kernel or a seccomp filter refuses `openat2`.
    refusal: Option<Errno>,
}

/// What lies at a path, once links are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    File {
        executable: bool,
        size: u64,
    },
    Folder,
    /// A FIFO, a socket or a device.
    Special,
}

/// Why a host file cannot be read. Displays as the rest of a sentence that starts with the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileError {
    /// Nothing is there, or a link on the way dangles.
    Missing,
    LinkLoop,
    NotAFile,
    TooLarge {
        limit: u64,
    },
    /// The folder has more than [`MAX_ENTRIES`], so we did not look.
    TooManyEntries,
    /// Says nothing about the file: we could not look.
    Unreadable(Errno),
}

impl HostRoot {
    /// Succeeds even where `openat2` is refused; see [`Self::blindness`].
    pub fn open(folder: impl AsRef<Path>) -> io::Result<Self> {
        let is_own_root = folder.as_ref() == Path::new("/");
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = Arc::new(rustix::fs::open(folder.as_ref(), flags, Mode::empty())?);
        let refusal = match open_inside(&folder, Path::new("/"), flags) {
            Ok(_) => None,
            Err(errno @ (Errno::NOSYS | Errno::PERM)) => Some(errno),
            Err(errno) => return Err(errno.into()),
        };
        Ok(Self {
            folder,
            is_own_root,
            refusal,
        })
    }

    /// The files as that process sees them.
    pub fn of_process(pid: u32) -> io::Result<Self> {
        let root = Self::open(format!("/proc/{pid}/root"))?;
        root.blindness()
            .map_or(Ok(root), |why| Err(io::Error::other(why)))
    }

    /// Why no file under this root can be read. Each read then gives [`FileError::Unreadable`].
    pub fn blindness(&self) -> Option<String> {
        self.blindness_to_processes().filter(|_| !self.is_own_root)
    }

    /// Why [`Self::of_process`] fails for every process, whatever this root is.
    pub fn blindness_to_processes(&self) -> Option<String> {
        let cause = match self.refusal? {
            Errno::NOSYS => "it needs Linux 5.6, and systemd's RestrictSUIDSGID= must be off",
            _ => "allow it in the seccomp profile, or in systemd's SystemCallFilter=",
        };
        Some(format!(
            "cannot read the host's files, because openat2 is refused; {cause}"
        ))
    }

    /// Whether this is the same folder as `other`, whatever is mounted below each.
    pub fn is_same_folder(&self, other: &Self) -> bool {
        let identity =
            |root: &Self| rustix::fs::fstat(&root.folder).map(|it| (it.st_dev, it.st_ino));
        identity(self).is_ok_and(|ours| identity(other) == Ok(ours))
    }

    /// Whether it has neither /etc nor /run, and so cannot be the root of a host.
    pub fn is_bare(&self) -> bool {
        ["/etc", "/run"]
            .iter()
            .all(|folder| self.kind(folder) == Err(FileError::Missing))
    }

    pub fn kind(&self, path: impl AsRef<Path>) -> Result<FileKind, FileError> {
        Ok(FileKind::of(&rustix::fs::fstat(self.locate(path)?)?))
    }

    /// An `O_PATH` descriptor, which names the file under /proc/self/fd without opening it.
    pub fn locate(&self, path: impl AsRef<Path>) -> Result<OwnedFd, FileError> {
        Ok(self.resolve(path.as_ref(), OFlags::PATH)?)
    }

    /// Reads a regular file of at most `limit` bytes.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> Result<Vec<u8>, FileError> {
        if self.kind(&path)?.size()? > limit {
            return Err(FileError::TooLarge { limit });
        }
        self.read_start(path, limit)
    }

    /// Reads up to `length` bytes from the start of a regular file.
    pub fn read_start(&self, path: impl AsRef<Path>, length: u64) -> Result<Vec<u8>, FileError> {
        // Opening a device can have side effects, so check the kind first. Check it again after
        // opening, in case the file was replaced.
        self.kind(&path)?.size()?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(self.resolve(path.as_ref(), flags)?);
        let size = FileKind::of(&rustix::fs::fstat(&file)?).size()?;
        // Stopping at the stated size leaves endless files such as /proc/kmsg unread.
        let mut bytes = Vec::new();
        file.take(size.min(length))
            .read_to_end(&mut bytes)
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        Ok(bytes)
    }

    /// The paths of a folder's entries, sorted bytewise.
    pub fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>, FileError> {
        let folder = folder.as_ref();
        let handle = self.resolve(folder, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut paths = Vec::new();
        for entry in Dir::new(handle)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                _ if paths.len() == MAX_ENTRIES => {
                    return Err(FileError::TooManyEntries);
                }
                name => paths.push(folder.join(OsStr::from_bytes(name))),
            }
        }
        paths.sort();
        Ok(paths)
    }

    /// Where the link at `path` points, dangling or not. `None` if it is not a link.
    pub fn link_target(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let link = self.resolve(path.as_ref(), OFlags::PATH | OFlags::NOFOLLOW);
        let target = rustix::fs::readlinkat(link.ok()?, "", Vec::new()).ok()?;
        Some(OsString::from_vec(target.into_bytes()).into())
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::CLOEXEC;
        if self.is_own_root {
            return rustix::fs::openat(&self.folder, path, flags, Mode::empty());
        }
        open_inside(&self.folder, path, flags)
    }
}

/// Opens `path` as if `root` were `/`.
fn open_inside(root: &OwnedFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    (0..RESOLVE_ATTEMPTS)
        .map(|_| rustix::fs::openat2(root, path, flags, Mode::empty(), inside))
        .find(|opened| !matches!(opened, Err(Errno::AGAIN)))
        .unwrap_or(Err(Errno::AGAIN))
}

impl FileKind {
    fn of(stat: &Stat) -> Self {
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Self::File {
                executable: stat.st_mode & 0o111 != 0,
                size: stat.st_size.try_into().unwrap_or(0),
            },
            FileType::Directory => Self::Folder,
            _ => Self::Special,
        }
    }

    fn size(self) -> Result<u64, FileError> {
        match self {
            Self::File { size, .. } => Ok(size),
            Self::Folder | Self::Special => Err(FileError::NotAFile),
        }
    }
}

impl From<Errno> for FileError {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG => Self::Missing,
            Errno::LOOP => Self::LinkLoop,
            other => Self::Unreadable(other),
        }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("does not exist"),
            Self::LinkLoop => f.write_str("is a loop of links"),
            Self::NotAFile => f.write_str("is not a regular file"),
            Self::TooLarge { limit } => write!(f, "is larger than {limit} bytes"),
            Self::TooManyEntries => write!(f, "has more than {MAX_ENTRIES} entries"),
            Self::Unreadable(errno) => write!(f, "cannot be read: {errno}"),
        }
    }
}

impl std::error::Error for FileError {}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    fn host() -> (TempDir, HostRoot) {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("etc")).unwrap();
        fs::write(folder.path().join("etc/a"), "inside").unwrap();
        let root = HostRoot::open(&folder).unwrap();
        (folder, root)
    }

    #[test]
    fn links_resolve_inside_the_root() {
        let (folder, root) = host();
        let outside = tempfile::NamedTempFile::new().unwrap();
        symlink("/etc/a", folder.path().join("absolute")).unwrap();
        symlink("../../../etc/a", folder.path().join("climbing")).unwrap();
        symlink(outside.path(), folder.path().join("leaving")).unwrap();
        assert_eq!(root.read("/absolute", 10).unwrap(), b"inside");
        assert_eq!(root.read("/climbing", 10).unwrap(), b"inside");
        assert_eq!(root.read("/leaving", 10), Err(FileError::Missing));
        assert_eq!(root.link_target("/leaving").unwrap(), outside.path());
        assert_eq!(root.link_target("/etc/a"), None);
    }

    #[test]
    fn odd_files_get_an_answer_at_once() {
        let (folder, root) = host();
        rustix::fs::mkfifoat(rustix::fs::CWD, folder.path().join("fifo"), Mode::RUSR).unwrap();
        symlink("loop", folder.path().join("loop")).unwrap();
        assert_eq!(root.read("/fifo", 10), Err(FileError::NotAFile));
        assert_eq!(root.list("/fifo"), Err(FileError::Missing));
        assert_eq!(root.read("/etc", 10), Err(FileError::NotAFile));
        assert_eq!(root.read("/loop", 10), Err(FileError::LinkLoop));
        let too_large = FileError::TooLarge { limit: 5 };
        assert_eq!(root.read("/etc/a", 5), Err(too_large));
    }

    #[test]
    fn a_listing_is_sorted_and_holds_host_paths() {
        let (folder, root) = host();
        fs::write(folder.path().join("etc/B"), "").unwrap();
        let expected = ["/etc/B", "/etc/a"].map(PathBuf::from);
        assert_eq!(root.list("/etc").unwrap(), expected);
    }
}
