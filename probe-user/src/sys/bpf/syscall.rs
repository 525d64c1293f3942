//! The `bpf` system call, for the commands that aya does not offer.

use std::io;

/// # Safety
///
/// `request` must be a prefix of `bpf_attr`, whose pointers are valid for what `command` does.
pub(super) unsafe fn bpf<T>(command: libc::c_long, request: &mut T) -> io::Result<libc::c_long> {
    let request = std::ptr::from_mut(request);
    // SAFETY: the request outlives the call, and the caller vouches for its contents.
    match unsafe { libc::syscall(libc::SYS_bpf, command, request, size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        outcome => Ok(outcome),
    }
}
