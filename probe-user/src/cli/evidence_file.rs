//! The files that `--record` and `--pcap` write. An existing file is renamed, not overwritten.
//!
//! `FILE` is the newest and `FILE.previous` the next. `FILE.1`, `FILE.2` and so on are the rest,
//! the oldest first. A process holds a lock on the file that it writes.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long to wait for the lock. A killed daemon holds it until its kernel programs are unloaded.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

pub struct EvidenceFile {
    pub file: File,
    /// The numbered file that is used if another process is writing the requested file.
    pub instead: Option<PathBuf>,
}

pub fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// The path with links resolved. `None` for a pipe, a device or stdout.
pub fn on_disk(path: &Path) -> Option<PathBuf> {
    if is_stdout(path) || path.metadata().is_ok_and(|it| !it.is_file()) {
        return None;
    }
    Some(path.canonicalize().unwrap_or_else(|_| path.into()))
}

/// `mode` gives the permissions of a new file.
pub fn create(path: &Path, mode: u32) -> io::Result<EvidenceFile> {
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(mode);
    let as_asked = |file| EvidenceFile {
        file,
        instead: None,
    };
    if is_stdout(path) {
        return Ok(as_asked(io::stdout().as_fd().try_clone_to_owned()?.into()));
    }
    let Some(path) = on_disk(path) else {
        return options.open(path).map(as_asked);
    };
    let is_empty = |file: &File| file.metadata().is_ok_and(|it| it.len() == 0);
    let (mut file, began) = (open_locked(&path, &options)?, Instant::now());
    while file.is_none() && began.elapsed() < LOCK_TIMEOUT {
        std::thread::sleep(Duration::from_millis(50));
        file = open_locked(&path, &options)?;
    }
    if file.as_ref().is_some_and(|it| !is_empty(it)) {
        let previous = path.with_added_extension("previous");
        if previous.is_file() {
            // The empty placeholder reserves the name against other processes until the rename.
            let (_placeholder, name) = create_numbered(&path, &options)?;
            fs::rename(&previous, name)?;
        }
        fs::rename(&path, previous)?;
        file = open_locked(&path, &options)?;
    }
    if let Some(file) = file.filter(is_empty) {
        return Ok(as_asked(file));
    }
    let (file, name) = create_numbered(&path, &options)?;
    Ok(EvidenceFile {
        file,
        instead: Some(name),
    })
}

/// The numbered files of `path` that no process is writing, the oldest first.
pub fn older(path: &Path) -> io::Result<Vec<PathBuf>> {
    let is_idle = |name: &PathBuf| {
        name.is_file() && File::open(name).is_ok_and(|file| !is_locked_elsewhere(&file))
    };
    let names = numbers(path)?.into_iter().map(|it| numbered(path, it));
    Ok(names.filter(is_idle).collect())
}

/// `None` if another process holds the lock.
fn open_locked(path: &Path, options: &OpenOptions) -> io::Result<Option<File>> {
    let file = options.open(path)?;
    let inode = file.metadata()?.ino();
    // The lock may be free only because its holder has just renamed the file.
    let is_ours = !is_locked_elsewhere(&file) && path.metadata().is_ok_and(|it| it.ino() == inode);
    Ok(is_ours.then_some(file))
}

/// Takes the lock if it is free. A file system that has no locks is still written to.
fn is_locked_elsewhere(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

fn create_numbered(path: &Path, options: &OpenOptions) -> io::Result<(File, PathBuf)> {
    let first = numbers(path)?.last().map_or(1, |it| it.saturating_add(1));
    for number in (first..=u64::MAX).take(100) {
        let name = numbered(path, number);
        match open_locked(&name, options.clone().create_new(true)) {
            Ok(Some(file)) => return Ok((file, name)),
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Err(io::Error::other("no numbered name beside it is free"))
}

fn numbered(path: &Path, number: u64) -> PathBuf {
    path.with_added_extension(number.to_string())
}

fn numbers(path: &Path) -> io::Result<Vec<u64>> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    let mut numbers = Vec::new();
    for entry in fs::read_dir(folder.unwrap_or(Path::new(".")))? {
        let name = PathBuf::from(entry?.file_name());
        let number = name.extension().and_then(|it| it.to_str()?.parse().ok());
        numbers.extend(number.filter(|&it| numbered(path, it).ends_with(&name)));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn written(path: &Path, text: &str) -> EvidenceFile {
        let mut created = create(path, 0o600).unwrap();
        created.file.write_all(text.as_bytes()).unwrap();
        created
    }

    #[test]
    fn every_earlier_file_is_moved_aside_and_an_empty_one_is_used() {
        let folder = tempfile::tempdir().unwrap();
        for text in ["a", "", "b", "c", "d"] {
            assert_eq!(written(&folder.path().join("n.rec"), text).instead, None);
        }
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        let names = ["n.rec.1", "n.rec.2", "n.rec.previous", "n.rec"];
        assert_eq!(names.map(read), ["a", "b", "c", "d"]);
    }

    #[test]
    fn a_file_that_is_being_written_stays_in_place_also_behind_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let (path, link) = (folder.path().join("n.rec"), folder.path().join("link"));
        std::os::unix::fs::symlink(&path, &link).unwrap();
        let _first = written(&path, "first");
        let second = written(&link, "second");
        assert_eq!(fs::read_to_string(&path).unwrap(), "first");
        let instead = second.instead.as_ref().unwrap();
        assert_eq!(fs::read_to_string(instead).unwrap(), "second");
        assert!(instead.ends_with("n.rec.1") && older(&path).unwrap().is_empty());
    }
}
