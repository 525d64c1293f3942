//! The `routing` check: do pods' packets get to the other nodes, and if not, why?
//!
//! `collect` does all of the I/O. The rest is pure, and each folder may import only those before it:
//! `delivery`, `topology`, `state`, `explain`. It may not import another check.

mod carried;
#[cfg(target_os = "linux")]
pub mod collect;
pub mod delivery;
pub mod explain;
pub mod model;
pub mod state;
#[cfg(test)]
mod tests;
pub mod topology;

use crate::engine::definition::Definition;
use crate::engine::recording::RecordedCheck;

pub const DEFINITION: Definition = Definition {
    #[cfg(target_os = "linux")]
    start: |launcher| launcher.launch(collect::RoutingWatch::start),
    recorded: RecordedCheck::of::<model::Routing>(|| Box::<carried::CarriedInputs>::default()),
};
