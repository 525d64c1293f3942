//! Packs a recording's lines into parts of bounded size.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::carried::Carried;
use super::{Header, Line, RecordedChecks, line_of};

/// The most that one part takes on disk.
const PART_BYTES: u64 = 16 << 20;
/// Bounds the time that a part takes to replay.
const UNPACKED_PART_BYTES: u64 = 256 << 20;
/// Kept free for the last line, and for what gzip adds to text that does not shrink.
const RESERVE_BYTES: u64 = 64 * 1024;

pub(super) struct Writer<W: Write> {
    header: Header,
    /// Counts the bytes before and after compression.
    file: Counted<GzEncoder<Counted<W>>>,
    carried: Carried,
}

impl<W: Write> Writer<W> {
    pub fn begin(file: W, header: Header, checks: &RecordedChecks) -> io::Result<Self> {
        Self::begin_with(file, header, Carried::new(checks))
    }

    fn begin_with(file: W, header: Header, carried: Carried) -> io::Result<Self> {
        let mut file = Counted::new(GzEncoder::new(Counted::new(file), Compression::new(4)));
        file.write_all(&line_of(&header)?)?;
        carried.write(&mut file)?;
        file.flush()?;
        Ok(Self {
            header,
            file,
            carried,
        })
    }

    pub fn has_room_for(&self, lines: &[u8]) -> bool {
        let needed = lines.len() as u64 + RESERVE_BYTES;
        self.file.inner.get_ref().bytes + needed <= PART_BYTES
            && self.file.bytes + needed <= UNPACKED_PART_BYTES
    }

    /// Flushes the lines, so that a process that is killed leaves a file that replays up to then.
    pub fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        self.file.write_all(lines)?;
        self.file.flush()?;
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            self.carried.note(line);
        }
        Ok(())
    }

    /// Closes this part's file before it opens the next part's.
    pub fn next_part(mut self, open: impl FnOnce() -> io::Result<W>) -> io::Result<Self> {
        self.file.write_all(&line_of(&Line::Continued)?)?;
        self.file.inner.finish()?.flush()?;
        self.header.part += 1;
        Self::begin_with(open()?, self.header, self.carried)
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.inner.finish()?.flush()
    }
}

struct Counted<W> {
    inner: W,
    bytes: u64,
}

impl<W> Counted<W> {
    fn new(inner: W) -> Self {
        Self { inner, bytes: 0 }
    }
}

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
