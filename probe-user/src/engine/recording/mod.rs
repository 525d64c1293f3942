//! Recordings: every input of each check, in a file from which the verdicts can be had again.
//!
//! A recording is gzip, and inside it one JSON value a line: a [`Header`], and then inputs and
//! [`Line`]s. A long recording comes in parts, each of which replays by itself. docs/recordings.md has
//! the format. This folder knows no check's inputs, and no earlier format: `contract::migration`
//! brings each old line up to date as it is read.

mod carried;
mod check;
mod joined;
mod lines;
mod own_verdicts;
mod recorder;
mod replay;
pub mod retention;
#[cfg(test)]
pub mod tests;
mod writer;

use std::io;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::carried::{LatestLines, latest_of_each_kind};
pub use self::check::{Carrier, RecordedCheck, RecordedChecks, read_input, write_input};
pub use self::joined::{join, replay_each};
pub use self::lines::NOT_A_RECORDING;
pub use self::recorder::{Recorder, Track};
pub use self::replay::{Gap, Replay};
use super::settings::Settings;
use crate::base::clock::Stamp;
use crate::contract::migration::recording::FORMAT;
use crate::contract::reading::merge_reports::DaemonReport;
use crate::contract::report::Check;

const MAX_LINE_BYTES: u64 = 8 << 20;
/// How gzip's data begins.
pub const GZIP: [u8; 3] = [0x1f, 0x8b, 8];

#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    /// The format's version, under a name that tells what the file is.
    netvitals_recording: u32,
    pub version: String,
    pub kernel: String,
    pub node: String,
    hold: Duration,
    short_hold: Option<Duration>,
    boot_grace: Duration,
    /// When the process began to record. A recording without this field holds no [`Line::Report`].
    started: Option<Timestamp>,
    /// How many parts came before this one.
    #[serde(default)]
    part: u32,
    /// The other settings, for a person who reads the file. A replay does not need them.
    settings: Box<RawValue>,
}

/// Tells one part of one recording from all others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartId {
    node: String,
    started: Option<Timestamp>,
    part: u32,
}

/// Any line after the header that is not a check's input.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    /// This check gave a verdict.
    Tick(Check, Stamp),
    /// The node's own report, each time that a check's state or its list of findings changes.
    Report(Box<RawValue>),
    /// What `doctor` says, for a person who reads the file.
    Doctor(Box<RawValue>),
    /// The process has finished. If it was `check`, this holds the report that it took from a daemon.
    End(Stamp, Option<Box<DaemonReport>>),
    /// This part is full, and the recording goes on in the next.
    Continued,
    /// Only in format 1: the recording stopped at its size limit, while the process went on.
    Full,
}

impl Header {
    pub fn new(settings: &Settings, kernel: String) -> serde_json::Result<Self> {
        Ok(Self {
            netvitals_recording: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            kernel,
            node: settings.node_name.clone(),
            hold: settings.hold,
            short_hold: settings.short_hold,
            boot_grace: settings.boot_grace,
            started: Some(Timestamp::now()),
            part: 0,
            settings: serde_json::value::to_raw_value(settings)?,
        })
    }

    pub fn part_id(&self) -> PartId {
        PartId {
            node: self.node.clone(),
            started: self.started,
            part: self.part,
        }
    }
}

impl PartId {
    fn neighbor(self, step: i32) -> Self {
        let part = self.part.wrapping_add_signed(step);
        Self { part, ..self }
    }
}

fn line_of(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}
