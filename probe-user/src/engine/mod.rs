//! What every check runs on: its loop, the tracker of findings, the board and recordings.
//!
//! It knows no single check, and may not import `checks`.

pub mod assessment;
pub mod board;
pub mod definition;
pub mod history;
#[cfg(target_os = "linux")]
pub mod losses;
pub mod recording;
pub mod settings;
pub mod step;
pub mod tracker;
pub mod tries;
#[cfg(target_os = "linux")]
pub mod watch;
