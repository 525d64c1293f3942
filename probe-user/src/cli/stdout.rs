//! Writes results to stdout. A reader that closes the pipe early, as `head` does, is not an error.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

/// Prints with colour only where that is wanted.
pub fn print(text: impl Display) -> Result<()> {
    write_with(|stdout| write!(stdout, "{text}"))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    write_with(|stdout| {
        let mut buffered = BufWriter::new(stdout);
        serde_json::to_writer_pretty(&mut buffered, value)?;
        writeln!(buffered).and_then(|()| buffered.flush())
    })
}

fn write_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Whether stdout is a pipe that nobody reads any more, or a terminal that has hung up.
pub fn reader_has_left() -> bool {
    let stdout = io::stdout();
    // `poll` always reports errors and hang-ups, so no flags are needed.
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
