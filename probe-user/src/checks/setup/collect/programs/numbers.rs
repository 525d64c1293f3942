//! The watched syscalls, with their numbers on the architecture of this build.

use libc::c_long;
use netvitals_common::cni::SYSCALL_NUMBERS;
use netvitals_common::cni::shape::{
    ADDRESS, DESCRIPTOR, PATH_FIRST, PATH_SECOND, WRITE, WRITE_VECTOR,
};

use crate::contract::event::SyscallName::{
    self, Access, Connect, Exec, Flock, Mkdir, Mount, Open, Rename, Setns, Stat, Write,
};

const WATCHED: &[(c_long, SyscallName, u8)] = &[
    (libc::SYS_openat, Open, PATH_SECOND),
    (libc::SYS_openat2, Open, PATH_SECOND),
    (libc::SYS_newfstatat, Stat, PATH_SECOND),
    (libc::SYS_statx, Stat, PATH_SECOND),
    (libc::SYS_statfs, Stat, PATH_FIRST),
    (libc::SYS_faccessat, Access, PATH_SECOND),
    (libc::SYS_faccessat2, Access, PATH_SECOND),
    (libc::SYS_execve, Exec, PATH_FIRST),
    (libc::SYS_execveat, Exec, PATH_SECOND),
    (libc::SYS_mkdirat, Mkdir, PATH_SECOND),
    (libc::SYS_renameat2, Rename, PATH_SECOND),
    (libc::SYS_mount, Mount, PATH_SECOND),
    (libc::SYS_flock, Flock, DESCRIPTOR),
    (libc::SYS_setns, Setns, DESCRIPTOR),
    (libc::SYS_connect, Connect, ADDRESS),
    (libc::SYS_write, Write, WRITE),
    (libc::SYS_writev, Write, WRITE_VECTOR),
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    (libc::SYS_renameat, Rename, PATH_SECOND),
    // Newer architectures have only the `*at` forms of these syscalls.
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Open, PATH_FIRST),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_stat, Stat, PATH_FIRST),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lstat, Stat, PATH_FIRST),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, Access, PATH_FIRST),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mkdir, Mkdir, PATH_FIRST),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, Rename, PATH_FIRST),
];

/// For each syscall number, where its path or descriptor is. The kernel programs read this table.
pub fn argument_shapes() -> [u8; SYSCALL_NUMBERS] {
    std::array::from_fn(|number| find(number as u16).map_or(0, |(_, shape)| shape))
}

pub fn find(number: u16) -> Option<(SyscallName, u8)> {
    let &(_, name, shape) = WATCHED
        .iter()
        .find(|(known, ..)| *known == c_long::from(number))?;
    Some((name, shape))
}
