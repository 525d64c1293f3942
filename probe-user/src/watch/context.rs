//! What a watch is given to work with.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use rustix::event::epoll;
use tracing::warn;

use crate::board::Board;
use crate::clock::Moment;
use crate::event::{Event, What};
use crate::kernel::Hooks;
use crate::settings::Settings;

#[derive(Clone)]
pub struct Context {
    pub settings: Arc<Settings>,
    pub hooks: Hooks,
    pub losses: Losses,
    pub events: Events,
    pub wakeups: Wakeups,
}

/// Counts what did not fit in a map, a queue or a table: `netvitals_events_lost_total`.
#[derive(Clone, Debug, Default)]
pub struct Losses {
    pub(crate) by_source: Family<[(&'static str, &'static str); 1], Counter>,
    total: Counter,
}

impl Losses {
    /// Adding 0 makes the source's series appear. The log hears of a source's first loss, and
    /// then of each tenfold.
    pub fn add(&self, source: &'static str, count: u64) {
        let before = self
            .by_source
            .get_or_create(&[("source", source)])
            .inc_by(count);
        self.total.inc_by(count);
        let after = before.saturating_add(count);
        if after.checked_ilog10() != before.checked_ilog10() {
            warn!("{source} is past its limit: {after} lost so far");
        }
    }

    pub fn total(&self) -> u64 {
        self.total.get()
    }
}

/// Takes events to the history, and to `trace` if it runs.
#[derive(Clone)]
pub struct Events {
    pub(crate) board: Arc<Board>,
    pub(crate) stream: Option<SyncSender<Event>>,
    pub(crate) losses: Losses,
}

impl Events {
    pub fn emit(&self, at: Moment, what: What) {
        let event = Event {
            time: at.wall_time(),
            what,
        };
        match &self.stream {
            None => self.board.remember(event),
            Some(stream) => {
                if stream.try_send(event).is_err() {
                    self.losses.add("trace_output", 1);
                }
            }
        }
    }
}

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

    pub fn remove(&self, source: impl AsFd) -> io::Result<()> {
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

    pub(super) fn wait(&self, at_most: Duration) -> io::Result<()> {
        let mut ready = [MaybeUninit::uninit(); 16];
        match epoll::wait(&self.0, &mut ready, at_most.try_into().ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
