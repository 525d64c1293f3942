//! Reads running CNI calls from /proc: which calls exist, and what a slow call waits for.
//!
//! It never signals or traces a process.

pub mod running;
pub mod waits;
