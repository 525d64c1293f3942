//! Waits for any of several descriptors, with epoll.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll;

/// The descriptors that wake one watch. Closing a descriptor removes it.
#[derive(Clone, Debug)]
pub struct Wakeups(Arc<OwnedFd>);

impl Wakeups {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?)))
    }

    /// Wakes the watch for as long as `source` has something to read.
    pub fn when_readable(&self, source: impl AsFd) -> io::Result<()> {
        self.add(source, epoll::EventFlags::IN)
    }

    /// Wakes the watch once, when `socket` has connected or failed to.
    pub fn when_connected(&self, socket: impl AsFd) -> io::Result<()> {
        self.add(socket, epoll::EventFlags::OUT | epoll::EventFlags::ONESHOT)
    }

    /// For a descriptor that stays open.
    pub fn forget(&self, source: impl AsFd) -> io::Result<()> {
        Ok(epoll::delete(&self.0, source)?)
    }

    fn add(&self, source: impl AsFd, flags: epoll::EventFlags) -> io::Result<()> {
        Ok(epoll::add(
            &self.0,
            source,
            epoll::EventData::new_u64(0),
            flags,
        )?)
    }

    pub fn wait(&self, at_most: Duration) -> io::Result<()> {
        let mut ready = [MaybeUninit::uninit(); 16];
        match epoll::wait(&self.0, &mut ready, at_most.try_into().ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
