//! Writes a recording from a thread of its own, so that a slow or full disk stops nothing else.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use parking_lot::{Condvar, Mutex};
use serde::{Serialize, Serializer};
use tracing::warn;

use super::{Header, Line, MAX_FILE_BYTES, MAX_UNPACKED_BYTES};
use crate::clock::{Moment, Stamp};
use crate::report::Check;
use crate::report::merge::DaemonReport;

const CHUNK_BYTES: usize = 256 * 1024;
/// Room for a snapshot of 50,000 peers.
const CHUNKS: usize = 128;
/// Kept free for the last line, and for what gzip adds to text that does not shrink.
const RESERVE_BYTES: u64 = 64 * 1024;

#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
    /// Each chunk is whole lines. `None` once the recording has stopped.
    chunks: Mutex<Option<SyncSender<Vec<u8>>>>,
    progress: Mutex<Progress>,
    has_closed: Condvar,
}

#[derive(Default)]
struct Progress {
    is_closed: bool,
    /// Why the recording stopped early.
    failure: Option<String>,
}

/// One check's part of a recording.
pub struct Track {
    recorder: Recorder,
    check: Check,
    lines: Vec<u8>,
    is_stopped: bool,
}

impl Recorder {
    pub fn start(file: impl Write + Send + 'static, header: &Header) -> io::Result<Self> {
        let (sender, chunks) = sync_channel(CHUNKS);
        let recorder = Self(Arc::new(Shared {
            chunks: Mutex::new(Some(sender)),
            progress: Mutex::default(),
            has_closed: Condvar::new(),
        }));
        recorder.add(header);
        let writer = recorder.clone();
        let write = move || {
            if let Err(error) = write_all(file, &chunks) {
                writer.fail(error);
            }
            writer.0.progress.lock().is_closed = true;
            writer.0.has_closed.notify_all();
        };
        std::thread::Builder::new()
            .name("recorder".into())
            .spawn(write)?;
        Ok(recorder)
    }

    pub fn track(&self, check: Check) -> Track {
        Track {
            recorder: self.clone(),
            check,
            lines: Vec::new(),
            is_stopped: false,
        }
    }

    pub fn add_doctor(&self, examination: &impl Serialize) {
        match serde_json::value::to_raw_value(examination) {
            Ok(examination) => self.add(&Line::Doctor(examination)),
            Err(error) => self.fail(error),
        }
    }

    /// Ends the recording. No verdict is posted while `last` runs, so a report that it takes is the
    /// one that a replay gives.
    pub fn end<T>(&self, daemon: Option<DaemonReport>, last: impl FnOnce(Stamp) -> T) -> T {
        let mut chunks = self.0.chunks.lock();
        let stamp = Stamp::of(Moment::now());
        let end = Line::End(stamp, daemon.map(Box::new));
        self.send(&mut chunks, line_of(&end));
        *chunks = None;
        last(stamp)
    }

    /// Waits until the file is written, and says why if it is not whole.
    pub fn wait(&self, patience: Duration) -> Result<(), String> {
        let mut progress = self.0.progress.lock();
        (self.0.has_closed).wait_while_for(&mut progress, |it| !it.is_closed, patience);
        match &progress.failure {
            Some(failure) => Err(failure.clone()),
            None if progress.is_closed => Ok(()),
            None => Err("its file takes no more data".into()),
        }
    }

    fn add(&self, line: &impl Serialize) {
        self.send(&mut self.0.chunks.lock(), line_of(line));
    }

    /// A recording with a gap would replay wrongly, so it stops at the first line that is lost.
    fn send(&self, chunks: &mut Option<SyncSender<Vec<u8>>>, lines: io::Result<Vec<u8>>) -> bool {
        let Some(sender) = chunks else {
            return false;
        };
        match lines.map(|lines| sender.try_send(lines)) {
            Ok(Ok(())) => return true,
            Ok(Err(_)) => self.fail("its file is written too slowly"),
            Err(error) => self.fail(error),
        }
        *chunks = None;
        false
    }

    fn fail(&self, reason: impl ToString) {
        let failure = &mut self.0.progress.lock().failure;
        if failure.is_none() {
            let reason = failure.insert(reason.to_string());
            warn!("the recording has stopped, and the checks go on: {reason}");
        }
    }
}

impl Track {
    pub fn input(&mut self, at: Moment, input: &impl Serialize) {
        if self.is_stopped {
            return;
        }
        // As a `Line`, without a copy of the input.
        let mut json = serde_json::Serializer::new(&mut self.lines);
        let written = json.collect_map([(self.check, (at, input))]);
        self.lines.push(b'\n');
        if written.is_err() || self.lines.len() >= CHUNK_BYTES {
            let lines = std::mem::take(&mut self.lines);
            let lines = written.map(|()| lines).map_err(io::Error::from);
            let recorder = &self.recorder;
            self.is_stopped = !recorder.send(&mut recorder.0.chunks.lock(), lines);
        }
    }

    /// Records that the check gives a verdict, which `post` makes known.
    pub fn tick(&mut self, stamp: Stamp, post: impl FnOnce()) {
        let inputs = std::mem::take(&mut self.lines);
        let lines = line_of(&Line::Tick(self.check, stamp)).map(|tick| [inputs, tick].concat());
        let mut chunks = self.recorder.0.chunks.lock();
        self.is_stopped = !self.recorder.send(&mut chunks, lines);
        post();
    }
}

fn line_of(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

/// Flushes each chunk, so that a process that is killed leaves a file that replays up to then.
fn write_all(file: impl Write, chunks: &Receiver<Vec<u8>>) -> io::Result<()> {
    let counted = Counted { file, bytes: 0 };
    let (mut gzip, mut unpacked) = (GzEncoder::new(counted, Compression::new(4)), 0);
    for chunk in chunks {
        let needed = chunk.len() as u64 + RESERVE_BYTES;
        if gzip.get_ref().bytes + needed > MAX_FILE_BYTES || unpacked + needed > MAX_UNPACKED_BYTES
        {
            gzip.write_all(&line_of(&Line::Full)?)?;
            gzip.finish()?;
            return Err(io::Error::other(format!(
                "it has reached its limit of {} MiB, or {} MiB unpacked",
                MAX_FILE_BYTES >> 20,
                MAX_UNPACKED_BYTES >> 20
            )));
        }
        unpacked += chunk.len() as u64;
        gzip.write_all(&chunk)?;
        gzip.flush()?;
    }
    gzip.finish()?.flush()
}

struct Counted<W> {
    file: W,
    bytes: u64,
}

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
