//! Keeps the history in a folder, so that it outlasts the daemon.
//!
//! The file is only ever replaced whole, by renaming, so neither a kill nor a full disk can leave
//! half of one. All of this runs on a thread of its own: a disk that hangs delays no verdict.

mod folder;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tracing::{info, warn};

use self::folder::Folder;
use crate::engine::board::Board;
use crate::sys::memory;

const PACE: Duration = Duration::from_secs(2);
/// While a finding is open the file is written this often, to record that it still was.
const REFRESH: Duration = Duration::from_secs(60);
/// And otherwise this often, to record that the daemon still watched.
const REFRESH_AT_REST: Duration = Duration::from_secs(600);

pub struct HistoryFile {
    stop: mpsc::Sender<()>,
    /// Disconnects when the thread ends.
    stopped: mpsc::Receiver<()>,
}

impl HistoryFile {
    pub fn start(folder: PathBuf, board: Arc<Board>) -> io::Result<Self> {
        let ((stop, stopping), (alive, stopped)) = (mpsc::channel(), mpsc::channel());
        std::thread::Builder::new()
            .name("history".into())
            .spawn(move || {
                keep(Folder::new(folder, board.node()), &board, &stopping);
                drop(alive);
            })?;
        Ok(Self { stop, stopped })
    }

    /// Waits a little for a last write.
    pub fn finish(self, patience: Duration) {
        drop(self.stop);
        let _ = self.stopped.recv_timeout(patience);
    }
}

fn keep(mut folder: Folder, board: &Board, stopping: &mpsc::Receiver<()>) {
    let path = folder.file();
    let earlier = folder.load();
    board.restore_backdrop(std::mem::take(&mut folder.backdrop));
    board.restore_history(earlier);
    // The first write shows at once whether the folder is of any use.
    let (mut written, mut is_failing, mut is_last) = (None, false, false);
    loop {
        let (changes, has_open) = board.history_changes();
        let is_due = |(saved, at): (u64, Instant)| {
            let refresh = if has_open { REFRESH } else { REFRESH_AT_REST };
            saved != changes || is_last || at.elapsed() >= refresh
        };
        if written.is_none_or(is_due) {
            let outcome = folder.save(&board.history(), board.backdrop(), Timestamp::now());
            // A write frees several copies of the history, which would stay resident for up to a minute.
            memory::release_freed();
            match (
                &outcome,
                std::mem::replace(&mut is_failing, outcome.is_err()),
            ) {
                (Err(error), false) => warn!(
                    "cannot write {}: {error:#}; new findings are kept only in memory until it works",
                    path.display()
                ),
                (Ok(()), true) => info!("{} is written again", path.display()),
                _ => {}
            }
            written = outcome.ok().map(|()| (changes, Instant::now()));
        }
        if is_last {
            return;
        }
        let pause = if is_failing { 5 * PACE } else { PACE };
        is_last = stopping.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
    }
}
