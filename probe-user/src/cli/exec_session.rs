//! Commands that `kubectl exec` runs in the daemon's container, under the daemon's memory limit.

use std::time::{Duration, Instant};
use std::{env, thread};

use signal_hook::consts::SIGTERM;
use signal_hook::low_level::raise;

use super::local_daemon::LocalDaemon;
use crate::sys::exec_streams::Stream;
use crate::sys::processes;

/// The time limit of a session, in case the client's disconnect cannot be seen.
pub const LONGEST_SESSION: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_secs(1);
/// How long the command gets to finish its output, which nobody may be reading.
const TIME_TO_FINISH: Duration = Duration::from_secs(3);

pub struct ExecSession {
    /// The runtime's open streams when the command began. One of them is this session's.
    streams: Vec<Stream>,
}

impl ExecSession {
    pub fn find() -> Option<Self> {
        env::var_os("KUBERNETES_SERVICE_HOST")?;
        let mut daemons = LocalDaemon::all().into_iter();
        daemons.find(|daemon| processes::shares_our_mounts(daemon.pid))?;
        Some(Self {
            streams: Stream::all(),
        })
    }

    /// Ends this process once its client has left, or else after `limit`.
    pub fn end_with_client(mut self, limit: Option<Duration>) -> std::io::Result<()> {
        let (began, has_streams) = (Instant::now(), !self.streams.is_empty());
        let watch = move || {
            while limit.is_none_or(|limit| began.elapsed() < limit) {
                self.streams.retain(Stream::is_open);
                if has_streams && self.streams.is_empty() {
                    break;
                }
                thread::sleep(POLL);
            }
            // The first signal lets the command finish, and the second ends it.
            for _ in 0..2 {
                let _ = raise(SIGTERM);
                thread::sleep(TIME_TO_FINISH);
            }
        };
        thread::Builder::new().spawn(watch).map(drop)
    }
}
