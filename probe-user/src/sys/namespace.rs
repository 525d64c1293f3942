//! Works inside another process's network namespace.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::{io, panic, thread};

use rustix::thread::{CapabilitySet, LinkNameSpaceType, capabilities, move_into_link_name_space};

/// Keeps the namespace, even if the process ends and its pid is reused.
pub struct NetworkNamespace {
    file: File,
    pub inode: u64,
}

impl NetworkNamespace {
    pub fn of_process(pid: u32) -> io::Result<Self> {
        let file = File::open(format!("/proc/{pid}/ns/net"))?;
        let inode = file.metadata()?.ino();
        Ok(Self { file, inode })
    }

    /// Runs `action` on a thread inside the namespace, where the sockets that it opens stay. Without
    /// `CAP_SYS_ADMIN` the error is `PermissionDenied`.
    pub fn run<T: Send>(&self, action: impl FnOnce() -> T + Send) -> io::Result<T> {
        // A service's filter of system calls may end the process for trying.
        if !capabilities(None)?
            .effective
            .contains(CapabilitySet::SYS_ADMIN)
        {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        thread::scope(|scope| {
            let inside = thread::Builder::new().spawn_scoped(scope, || {
                move_into_link_name_space(self.file.as_fd(), Some(LinkNameSpaceType::Network))?;
                Ok(action())
            })?;
            (inside.join()).unwrap_or_else(|cause| panic::resume_unwind(cause))
        })
    }
}
