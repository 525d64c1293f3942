//! Giving memory back to the kernel.

/// glibc keeps freed memory, such as the parsed BTF, which was most of ours.
pub fn release_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
