//! Bare `bpf` system calls, so that the chores need no BPF library.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

// From include/uapi/linux/bpf.h.
pub const PROG_LOAD: u32 = 5;
pub const PROG_GET_FD_BY_ID: u32 = 13;
pub const MAP_GET_FD_BY_ID: u32 = 14;
pub const RAW_TRACEPOINT_OPEN: u32 = 17;
pub const TASK_FD_QUERY: u32 = 20;
pub const ENABLE_STATS: u32 = 32;

/// `fields` is the start of a `union bpf_attr`; the kernel takes the rest as zeros.
///
/// # Safety
///
/// Each pointer in `fields` must be valid for what the command does with it.
pub unsafe fn call(command: u32, fields: &mut [u8]) -> io::Result<i32> {
    // SAFETY: `fields` is valid for its length, and the caller vouches for what it points to.
    match unsafe { libc::syscall(libc::SYS_bpf, command, fields.as_mut_ptr(), fields.len()) } {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value as i32),
    }
}

/// For a command that returns a descriptor, and only reads what `fields` points to.
pub fn open(command: u32, fields: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel checks the pointers that it reads, and the descriptor is a new one.
    unsafe { call(command, &mut fields.to_vec()).map(|it| OwnedFd::from_raw_fd(it)) }
}

pub fn address<T>(pointer: *const T) -> [u8; 8] {
    (pointer.expose_provenance() as u64).to_ne_bytes()
}
