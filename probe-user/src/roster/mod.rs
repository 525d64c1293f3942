//! The cluster's Nodes and their witnesses: what is kept of each, and how that reaches every daemon.
//!
//! ```text
//! Nodes, witness pods ─> one watcher ─> ConfigMap NAME          the whole list ─> a daemon that starts
//!                                    └> ConfigMap NAME-changes  the latest step ─> every daemon
//! ```
//!
//! It judges nothing. Only `live` reaches the API server.

#[cfg(all(target_os = "linux", feature = "kubernetes"))]
pub mod live;
#[cfg(all(target_os = "linux", not(feature = "kubernetes")))]
#[path = "no_live.rs"]
pub mod live;
mod news;
mod node;
#[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
mod pace;
mod place;
#[cfg(all(target_os = "linux", any(feature = "kubernetes", feature = "fuzz")))]
#[cfg_attr(not(feature = "kubernetes"), allow(dead_code, unused_imports))]
pub mod publishing;

pub use self::news::{Changes, Freshness, News};
pub use self::node::{Leaving, MAX_NODES, Node, Plugin};
pub use self::place::Place;
