//! Recordings: every input of each check, in a file from which the verdicts can be had again.
//!
//! A recording is gzip, and inside it one JSON value a line: a [`Header`], and then [`Line`]s. Users
//! keep these files, so every later release must read them. docs/recordings.md has the format.

mod recorder;
mod replay;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) use self::recorder::{Recorder, Track};
pub(crate) use self::replay::Replay;
pub use self::replay::replay;
use crate::clock::{Moment, Stamp};
use crate::observe::{etcd, routing, setup};
use crate::report::Check;
use crate::report::merge::DaemonReport;
use crate::settings::Settings;

/// Raised whenever a release writes something that an earlier one cannot read.
const FORMAT: u32 = 1;
/// A recorder stops before either of these, and `replay` refuses more.
pub(crate) const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
const MAX_LINE_BYTES: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    /// The format's version, under a name that tells what the file is.
    netvitals_recording: u32,
    pub version: String,
    pub kernel: String,
    pub node: String,
    hold: Duration,
    #[serde(default)]
    short_hold: Option<Duration>,
    boot_grace: Duration,
    /// The rest of the settings, for people. A replay does not need them.
    settings: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Routing(Moment, routing::Input),
    Setup(Moment, setup::Input),
    Etcd(Moment, etcd::Input),
    /// This check gave a verdict.
    Tick(Check, Stamp),
    /// What `doctor` says, for people.
    Doctor(Box<RawValue>),
    /// The process has finished. `check` notes what it took from a daemon.
    End(Stamp, Option<Box<DaemonReport>>),
    /// The recording has reached its limit, while the process went on.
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
            settings: serde_json::value::to_raw_value(settings)?,
        })
    }
}
