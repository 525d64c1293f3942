//! Writes a recording from a thread of its own, so that a slow or full disk stops nothing else.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use tracing::warn;

use super::own_verdicts::is_same_verdict;
use super::writer::Writer;
use super::{Header, Line, RecordedChecks, line_of, write_input};
use crate::base::clock::{Moment, Stamp};
use crate::contract::reading::merge_reports::DaemonReport;
use crate::contract::report::{Check, Report};

const CHUNK_BYTES: usize = 256 * 1024;
/// Room for a snapshot of 50,000 peers.
const CHUNKS: usize = 128;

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
    /// The latest report that this track has recorded.
    report: Option<Report>,
    is_stopped: bool,
}

impl Recorder {
    /// `open_next` gives the file for each part after the first.
    pub fn start<W: Write + Send + 'static>(
        first: W,
        open_next: impl FnMut() -> io::Result<W> + Send + 'static,
        header: Header,
        checks: RecordedChecks,
    ) -> io::Result<Self> {
        let (sender, chunks) = sync_channel(CHUNKS);
        let recorder = Self(Arc::new(Shared {
            chunks: Mutex::new(Some(sender)),
            progress: Mutex::default(),
            has_closed: Condvar::new(),
        }));
        let writer = recorder.clone();
        let write = move || {
            if let Err(error) = write_all(first, open_next, header, &checks, &chunks) {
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
            report: None,
            is_stopped: false,
        }
    }

    pub fn add_doctor(&self, examination: &impl Serialize) {
        match serde_json::value::to_raw_value(examination) {
            Ok(examination) => self.add(&Line::Doctor(examination)),
            Err(error) => self.fail(error),
        }
    }

    /// Ends the recording. No verdict is posted while `last` runs, so a report that `last` takes
    /// is the same as a replay gives.
    pub fn end<T>(&self, daemon: Option<DaemonReport>, last: impl FnOnce(Stamp) -> T) -> T {
        let mut chunks = self.0.chunks.lock();
        let stamp = Stamp::of(Moment::now());
        let end = Line::End(stamp, daemon.map(Box::new));
        self.send(&mut chunks, line_of(&end));
        *chunks = None;
        last(stamp)
    }

    /// Waits until the file is written, and gives the reason if the file is incomplete.
    pub fn wait(&self, timeout: Duration) -> Result<(), String> {
        let mut progress = self.0.progress.lock();
        (self.0.has_closed).wait_while_for(&mut progress, |it| !it.is_closed, timeout);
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
        let written = write_input(&mut self.lines, self.check, at, input);
        if written.is_err() || self.lines.len() >= CHUNK_BYTES {
            let lines = std::mem::take(&mut self.lines);
            let lines = written.map(|()| lines);
            let recorder = &self.recorder;
            self.is_stopped = !recorder.send(&mut recorder.0.chunks.lock(), lines);
        }
    }

    /// Records that the check gives a verdict. `post` publishes the verdict, and returns the report.
    pub fn tick(&mut self, stamp: Stamp, post: impl FnOnce() -> Report) {
        let recorder = self.recorder.clone();
        let mut chunks = recorder.0.chunks.lock();
        let lines = self.lines_up_to_verdict(stamp, post());
        self.is_stopped = !recorder.send(&mut chunks, lines);
    }

    fn lines_up_to_verdict(&mut self, stamp: Stamp, report: Report) -> io::Result<Vec<u8>> {
        let mut lines = std::mem::take(&mut self.lines);
        lines.extend(line_of(&Line::Tick(self.check, stamp))?);
        if !(self.report.as_ref()).is_some_and(|it| is_same_verdict(self.check, it, &report)) {
            let json = serde_json::value::to_raw_value(&report)?;
            lines.extend(line_of(&Line::Report(json))?);
            self.report = Some(report);
        }
        Ok(lines)
    }
}

fn write_all<W: Write>(
    first: W,
    mut open_next: impl FnMut() -> io::Result<W>,
    header: Header,
    checks: &RecordedChecks,
    chunks: &Receiver<Vec<u8>>,
) -> io::Result<()> {
    let mut writer = Writer::begin(first, header, checks)?;
    for chunk in chunks {
        if !writer.has_room_for(&chunk) {
            writer = writer.next_part(&mut open_next)?;
        }
        writer.write(&chunk)?;
    }
    writer.finish()
}
