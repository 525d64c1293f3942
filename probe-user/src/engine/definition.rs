//! What a check gives the engine, so that it can be run, recorded and replayed.

use super::recording::RecordedCheck;
#[cfg(target_os = "linux")]
use super::watch::{Launcher, Running};

pub struct Definition {
    #[cfg(target_os = "linux")]
    pub start: fn(Launcher<'_>) -> anyhow::Result<Running>,
    pub recorded: RecordedCheck,
}
