//! An eBPF network health probe for Kubernetes nodes.
//!
//! This library is the `netvitals` command: [`cli::main`] runs it, and [`contract`] has the types of
//! its JSON outputs. Nothing else is public.
//!
//! On other systems than Linux it has only the commands that need no node.

// What only the other commands use is left in place there.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod base;
mod checks;
pub mod cli;
pub mod contract;
mod engine;
mod fleet;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod output;
mod roster;
mod sys;
mod why;
mod witness;
