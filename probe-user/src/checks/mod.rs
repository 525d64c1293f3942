//! The checks, one folder each, and the list of them.
//!
//! In each, `collect` does all of the I/O and turns what it reads into inputs. The rest is pure: the
//! state changes only by an input, and the rules only read the state. No check imports another.

pub mod etcd;
pub mod routing;
pub mod services;
pub mod setup;
#[cfg(test)]
mod tests;

use crate::contract::report::PerCheck;
use crate::engine::definition::Definition;
use crate::engine::recording::{self, RecordedChecks, Replay};

pub const ALL: PerCheck<Definition> = PerCheck {
    routing: routing::DEFINITION,
    setup: setup::DEFINITION,
    etcd: etcd::DEFINITION,
    services: services::DEFINITION,
};

pub fn recorded() -> RecordedChecks {
    PerCheck::from_fn(|check| ALL[check].recorded)
}

/// Replays what one node recorded, in any number of parts.
pub fn replay(bytes: &[u8]) -> anyhow::Result<Replay> {
    recording::join(recording::replay_each(bytes, &recorded()))
}
