//! Active probes: a few packets, to peers in the kernel's tables, that need no agent there.
//!
//! `schedule` says whom to probe and how, `wire` has the packets, `sockets` sends and receives
//! them, and `prober` ties these together under one token bucket.

mod bucket;
mod filter;
mod mtu;
mod other_instances;
mod prober;
mod rejections;
pub mod schedule;
mod sockets;
pub mod wire;

pub use prober::{Outcome, Prober};
pub use rejections::Rejections;
