//! Giving memory back to the kernel.

use std::ops::Range;

/// glibc keeps freed memory, such as the parsed BTF, which was most of ours.
pub fn release_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Unmaps the program's code, most of which runs only at the start or for a rare request. It stays
/// in the page cache, from which what is in use comes back.
pub fn release_code() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    if let Some(code) = maps
        .lines()
        .filter_map(code_from_a_file)
        .find(|it| it.contains(&(release_code as *const () as usize)))
    {
        // SAFETY: the pages are a read-only view of a file, so they come back with the same bytes.
        unsafe {
            libc::madvise(
                code.start as *mut libc::c_void,
                code.len(),
                libc::MADV_DONTNEED,
            );
        }
    }
}

/// From a line of /proc/self/maps.
fn code_from_a_file(line: &str) -> Option<Range<usize>> {
    let [range, "r-xp", _, _, inode, ..] = Vec::from_iter(line.split_whitespace())[..] else {
        return None;
    };
    let (start, end) = range.split_once('-').filter(|_| inode != "0")?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_that_a_file_backs_may_be_unmapped() {
        let lines = [
            "1000-3000 r-xp 00001000 08:01 77 /bin/x",
            "1000-3000 r-xp 00000000 00:00 0",
            "1000-3000 r--p 00001000 08:01 77 /bin/x",
        ];
        assert_eq!(
            lines.map(code_from_a_file),
            [Some(0x1000..0x3000), None, None]
        );
    }
}
