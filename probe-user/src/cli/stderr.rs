//! Remarks and progress for the person who runs a command. Write errors are ignored, since with
//! stderr closed there is nobody to tell.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::thread;
use std::time::{Duration, Instant};

const REDRAW: Duration = Duration::from_millis(250);
/// Returns to the first column, and erases the line.
const ERASE: &str = "\r\x1b[K";

pub fn remark(text: impl Display) {
    let _ = writeln!(stderr(), "{text}");
}

/// Prints a result when stdout carries other data. Uses colour only where that is wanted.
pub fn print(text: impl Display) {
    let _ = write!(anstream::stderr(), "{text}");
}

pub fn shows_progress() -> bool {
    stderr().is_terminal() && std::env::var("TERM").as_deref() != Ok("dumb")
}

/// Waits for `duration`, or until `progress` gives `None`. A terminal shows that text meanwhile.
pub fn wait(duration: Duration, mut progress: impl FnMut() -> Option<String>) {
    let (began, mut line) = (Instant::now(), Progress::new());
    while let Some(left) = duration.checked_sub(began.elapsed())
        && let Some(text) = progress()
    {
        line.show(|| format!("{:.0} s left: {text}", left.as_secs_f64()));
        thread::sleep(left.min(REDRAW));
    }
}

/// A progress line on a terminal. It is redrawn in place, and erased on drop.
pub struct Progress {
    is_shown: bool,
    drawn: Option<Instant>,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            is_shown: shows_progress(),
            drawn: None,
        }
    }

    pub fn show(&mut self, text: impl FnOnce() -> String) {
        if !self.is_shown || self.drawn.is_some_and(|at| at.elapsed() < REDRAW / 2) {
            return;
        }
        // A line that wraps could not be erased.
        let size = rustix::termios::tcgetwinsize(stderr());
        let columns = size.ok().map(|size| size.ws_col).filter(|&width| width > 0);
        let width = usize::from(columns.unwrap_or(80) - 1);
        let _ = write!(stderr(), "{ERASE}{:.width$}", text());
        self.drawn = Some(Instant::now());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn.is_some() {
            let _ = write!(stderr(), "{ERASE}");
        }
    }
}
