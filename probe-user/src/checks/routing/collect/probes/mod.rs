//! Active probes: a few packets, to peers in the kernel's tables, that need no agent there.
//!
//! `schedule` says whom to probe and `visit` how, `wire` has the packets, `sockets` sends and
//! receives them, and `prober` ties these together under one token bucket.

mod beyond_host;
mod bridge_macs;
mod bucket;
mod expiring;
mod filter;
mod flows;
mod mtu;
mod other_instances;
mod ping;
mod prober;
mod rejections;
pub mod schedule;
mod sockets;
mod visit;
pub mod wire;

pub use self::ping::answers_ping;
pub use self::prober::{Outcome, Prober};
pub use self::rejections::Rejections;
