//! Gives memory back to the kernel.

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

/// glibc holds on to freed memory. After the start that is most of the heap, mainly the parsed BTF.
pub fn release_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Call this before any thread starts. glibc would give each thread a heap of its own, whose end
/// [`release_freed`] never gives back. Our threads mostly sleep, so they do not compete for one.
pub fn use_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Unmaps the program's code and constants, most of which are needed only at the start or rarely.
/// They stay in the page cache, so the pages that are still in use come back cheaply.
pub fn release_code() {
    let maps = Process::myself().and_then(|it| it.smaps());
    for map in maps.into_iter().flatten().filter(is_unmodified_file) {
        let (start, end) = map.address;
        // SAFETY: the pages are a read-only view of a file, so they come back with the same bytes.
        unsafe {
            libc::madvise(
                start as *mut libc::c_void,
                (end - start) as usize,
                libc::MADV_DONTNEED,
            );
        }
    }
}

/// False for a table that the dynamic loader has relocated and then made read-only.
fn is_unmodified_file(map: &MemoryMap) -> bool {
    matches!(map.pathname, MMapPath::Path(_))
        && !(map.perms).intersects(MMPermissions::WRITE | MMPermissions::SHARED)
        && map.extension.map.get("Anonymous") == Some(&0)
}

#[cfg(test)]
mod tests {
    use procfs::FromRead;
    use procfs::process::MemoryMaps;

    use super::*;

    #[test]
    fn only_pages_that_a_file_can_give_back_may_be_unmapped() {
        let smaps = "1000-3000 r-xp 00001000 08:01 77 /bin/x\nAnonymous: 0 kB\n\
            3000-4000 r--p 00003000 08:01 77 /bin/x\nAnonymous: 0 kB\n\
            4000-5000 r--p 00004000 08:01 77 /bin/x\nAnonymous: 4 kB\n\
            5000-6000 rw-p 00005000 08:01 77 /bin/x\nAnonymous: 0 kB\n\
            6000-7000 r-xp 00000000 00:00 0 \nAnonymous: 0 kB\n";
        let maps = MemoryMaps::from_read(smaps.as_bytes()).unwrap();
        assert_eq!(
            Vec::from_iter(maps.iter().map(is_unmodified_file)),
            [true, true, false, false, false]
        );
    }
}
