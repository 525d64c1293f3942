//! The `setup` check: can pods start on this node, and if not, why?
//!
//! `collect` does all of the I/O; `state` and `rules` are pure. It may not import another check.

#[cfg(target_os = "linux")]
pub mod collect;
pub mod model;
pub mod rules;
pub mod state;
