//! The `services` check: do pods here reach Services, cluster DNS and the outside, and if not, why?
//!
//! `collect` does all of the I/O; `state` and `rules` are pure. It may not import another check.

#[cfg(target_os = "linux")]
pub mod collect;
pub mod model;
pub mod rules;
pub mod state;
#[cfg(test)]
mod tests;

use self::state::Input;
use crate::engine::definition::Definition;
use crate::engine::recording::{RecordedCheck, latest_of_each_kind};

pub const DEFINITION: Definition = Definition {
    #[cfg(target_os = "linux")]
    start: |launcher| launcher.launch(collect::ServicesWatch::start),
    recorded: RecordedCheck::of::<state::Services>(|| latest_of_each_kind(is_lasting)),
};

/// False for an input that tells only of its own moment.
fn is_lasting(input: &Input) -> bool {
    !matches!(input, Input::Attempt(_) | Input::Sign(_))
}
