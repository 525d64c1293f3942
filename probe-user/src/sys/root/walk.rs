//! Resolves a path inside a root one name at a time, where there is no `openat2`, as before Linux 5.6.
//! The kernel is never left to follow a link or a `..`.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// Each folder on the way holds a descriptor.
const MAX_DEPTH: usize = 64;

pub fn open(root: &OwnedFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let to_pass = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut left = Vec::from_iter(names_backwards(path.as_os_str().as_bytes()));
    let (mut entered, mut links) = (Vec::new(), 0);
    while let Some(name) = left.pop() {
        if name == b".." {
            entered.pop();
            continue;
        }
        let (folder, is_last) = (entered.last().unwrap_or(root), left.is_empty());
        let may_follow = !(is_last && flags.contains(OFlags::NOFOLLOW));
        match readlinkat(folder, &name[..], Vec::new()) {
            Ok(_) if may_follow && links == MAX_LINKS => return Err(Errno::LOOP),
            Ok(target) if may_follow => {
                links += 1;
                if target.as_bytes().starts_with(b"/") {
                    entered.clear();
                }
                left.extend(names_backwards(target.as_bytes()));
            }
            _ if is_last => {
                return openat(folder, &name[..], flags | OFlags::NOFOLLOW, Mode::empty());
            }
            _ if entered.len() == MAX_DEPTH => return Err(Errno::NAMETOOLONG),
            _ => entered.push(openat(folder, &name[..], to_pass, Mode::empty())?),
        }
    }
    openat(entered.last().unwrap_or(root), ".", flags, Mode::empty())
}

fn names_backwards(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    path.rsplit(|byte| *byte == b'/')
        .filter(|name| !matches!(*name, b"" | b"."))
        .map(Vec::from)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use rustix::fs::{ResolveFlags, fstat, openat2};

    use super::*;

    #[test]
    fn every_short_path_leads_where_the_kernel_would_take_it() {
        let folder = tempfile::tempdir().unwrap();
        let inside = |name: &str| folder.path().join(name);
        fs::create_dir_all(inside("etc/etc")).unwrap();
        fs::write(inside("etc/file"), "").unwrap();
        for (link, target) in [
            ("etc/absolute", "/etc/etc"),
            ("etc/up", "../../.."),
            ("absolute", "/proc"),
            ("file", "etc/file"),
            ("up", "up"),
        ] {
            symlink(target, inside(link)).unwrap();
        }
        let root = rustix::fs::open(folder.path(), OFlags::PATH, Mode::empty()).unwrap();
        let inode = |file: Result<OwnedFd, Errno>| Ok(fstat(file?)?.st_ino);
        let names = ["etc", "file", "absolute", "up", "..", "missing"];
        let mut paths = vec![String::new()];
        for _ in 0..4 {
            paths = (paths.iter())
                .flat_map(|path| names.map(|name| format!("{path}/{name}")))
                .collect();
            for path in &paths {
                for flags in [OFlags::PATH, OFlags::PATH | OFlags::NOFOLLOW] {
                    let ask = || openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
                    let answer =
                        std::iter::repeat_with(ask).find(|it| !matches!(it, Err(Errno::AGAIN)));
                    let expected: Result<_, Errno> = inode(answer.unwrap());
                    assert_eq!(
                        inode(open(&root, Path::new(path), flags)),
                        expected,
                        "{path}"
                    );
                }
            }
        }
    }
}
