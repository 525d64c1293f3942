//! The log, on stderr. A log collector that stops reading must not block a check or the exit. So a
//! separate thread writes the lines, and lines are counted and dropped when its queue is full.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Past this much unread log, lines are dropped, and the next line says how many.
const MAX_WAITING_BYTES: usize = 512 * 1024;
/// How long the last lines may hold up the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    lines: VecDeque::new(),
    unwritten_bytes: 0,
    dropped: 0,
});
static CHANGED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// The bytes in `lines`, plus the line that is being written.
    unwritten_bytes: usize,
    /// Lines dropped since the last line that was queued.
    dropped: u64,
}

pub fn start(level: LevelFilter) -> io::Result<()> {
    // Bypass `Stderr`: a blocked write would hold its lock, and so block a panic's message.
    let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    std::thread::Builder::new()
        .name("log".into())
        .spawn(|| write_lines(stderr))?;
    // The Kubernetes client logs failed requests without their cause. We log them with the cause.
    let sources = Targets::new()
        .with_default(LevelFilter::TRACE)
        .with_target("aya_obj", LevelFilter::INFO)
        .with_target("kube_client", LevelFilter::OFF);
    tracing_subscriber::fmt()
        .with_writer(|| Enqueue)
        .with_target(false)
        .with_max_level(level)
        .finish()
        .with(sources)
        .init();
    Ok(())
}

/// Waits a little for the lines so far to be written.
pub fn flush() {
    CHANGED.wait_while_for(
        &mut QUEUE.lock(),
        |it| it.unwritten_bytes > 0,
        FLUSH_TIMEOUT,
    );
}

fn write_lines(mut stderr: File) {
    let mut queue = QUEUE.lock();
    loop {
        let Some(line) = queue.lines.pop_front() else {
            CHANGED.wait(&mut queue);
            continue;
        };
        // If stderr is closed there is nobody to tell.
        let _ = MutexGuard::unlocked(&mut queue, || stderr.write_all(&line));
        queue.unwritten_bytes -= line.len();
        CHANGED.notify_all();
    }
}

/// The log's writer. Each write is one whole line.
struct Enqueue;

impl Write for Enqueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        QUEUE.lock().push(line);
        CHANGED.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Queue {
    fn push(&mut self, line: &[u8]) {
        if self.unwritten_bytes >= MAX_WAITING_BYTES {
            self.dropped += 1;
            return;
        }
        let gap = match std::mem::take(&mut self.dropped) {
            0 => String::new(),
            count => format!("lines lost while nobody read this log: {count}\n"),
        };
        let text = [gap.as_bytes(), line].concat();
        self.unwritten_bytes += text.len();
        self.lines.push_back(text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_lines_and_says_how_many() {
        let mut queue = Queue {
            lines: VecDeque::new(),
            unwritten_bytes: 0,
            dropped: 0,
        };
        (0..7).for_each(|_| queue.push(&[b'x'; MAX_WAITING_BYTES / 4]));
        assert_eq!(queue.lines.len(), 4);
        queue.unwritten_bytes = 0;
        queue.push(b"next\n");
        let expected = b"lines lost while nobody read this log: 3\nnext\n";
        assert_eq!(queue.lines[4], expected);
    }
}
