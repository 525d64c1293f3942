//! Words for the person who runs a command, apart from its results. If stderr is closed there is
//! nobody to tell, so nothing here fails.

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

/// For a result whose stdout is taken. Prints with colour only where that is wanted.
pub fn print(text: impl Display) {
    let _ = write!(anstream::stderr(), "{text}");
}

pub fn shows_progress() -> bool {
    stderr().is_terminal() && std::env::var("TERM").as_deref() != Ok("dumb")
}

/// Waits for `duration`, or until `progress` gives `None`. A terminal shows that text meanwhile.
pub fn wait(duration: Duration, mut progress: impl FnMut() -> Option<String>) {
    let is_shown = shows_progress();
    let began = Instant::now();
    while let Some(left) = duration.checked_sub(began.elapsed())
        && let Some(text) = progress()
    {
        if is_shown {
            let line = format!("{:.0} s left: {text}", left.as_secs_f64());
            // A line that wraps could not be erased.
            let size = rustix::termios::tcgetwinsize(stderr());
            let columns = size.ok().map(|size| size.ws_col).filter(|&width| width > 0);
            let width = usize::from(columns.unwrap_or(80) - 1);
            let _ = write!(stderr(), "{ERASE}{line:.width$}");
        }
        thread::sleep(left.min(REDRAW));
    }
    if is_shown {
        let _ = write!(stderr(), "{ERASE}");
    }
}
