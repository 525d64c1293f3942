//! Waiting for a condition, and repeating an action in the background.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long to wait for something that should happen. Only a failing test waits it out, so it is
/// generous enough for a loaded machine and for an emulated CPU.
pub const PATIENCE: Duration = Duration::from_secs(45);

/// How long a kubelet waits before it tries a failed pod again.
pub const KUBELET_PACE: Duration = Duration::from_secs(13);

const LONGEST_PAUSE: Duration = Duration::from_millis(300);

/// Whether `condition` comes true `within` the given time.
pub fn eventually(within: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + within;
    let mut pause = Duration::from_millis(5);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    true
}

/// Panics unless `condition` comes true within [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(
        eventually(PATIENCE, condition),
        "gave up waiting until {what}"
    );
}

/// An action that is repeated until this is dropped.
#[must_use = "the action stops when this is dropped"]
pub struct Repeat {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

/// Runs `action` now, and again after each `pause`. Its result is ignored.
pub fn repeat<T>(pause: Duration, mut action: impl FnMut() -> T + Send + 'static) -> Repeat {
    let (stop, stopped) = mpsc::channel();
    let thread = thread::spawn(move || {
        loop {
            action();
            if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
    });
    Repeat {
        stop,
        thread: Some(thread),
    }
}

impl Drop for Repeat {
    fn drop(&mut self) {
        // The receiver is gone only if the action panicked, which the join reports.
        let _ = self.stop.send(());
        let failed = self
            .thread
            .take()
            .is_some_and(|thread| thread.join().is_err());
        assert!(
            !failed || thread::panicking(),
            "a background action panicked"
        );
    }
}
