//! Output for people. Everything here displays with colour: write it through `anstream`, which
//! strips that where it is not wanted. This folder only formats, and does no I/O.

mod call_tree;
mod event;
mod history;
mod peers;
mod report;
mod runbook;
mod why;

use std::time::Duration;

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;

pub use self::call_tree::CallTrees;
pub use self::event::EventLine;
pub use self::history::{AnyHistoryText, BackdropText, HistoryText};
pub use self::peers::{PathText, PeerTable, PeerWords, peer_totals};
pub use self::report::{AnyReportText, FindingText, ReportText, state_word, style_of};
pub use self::runbook::{CauseList, RunbookEntry};
pub use self::why::ExplanationText;

pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();

fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Zero if the wall clock was set back in between.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// A duration from JSON, which may hold any number.
fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

/// `912 B`, `3.2 kB`, `1.5 GB`.
pub fn size(bytes: u64) -> String {
    let bytes = bytes as f64;
    match bytes {
        ..1e3 => format!("{bytes} B"),
        ..1e6 => format!("{:.1} kB", bytes / 1e3),
        ..1e9 => format!("{:.1} MB", bytes / 1e6),
        ..1e12 => format!("{:.1} GB", bytes / 1e9),
        _ => format!("{:.1} TB", bytes / 1e12),
    }
}

#[cfg(test)]
mod tests;
