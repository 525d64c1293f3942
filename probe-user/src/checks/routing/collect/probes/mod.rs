//! Sends probes to the peers, which need no agent to answer, and matches the replies.
//!
//! `wire` builds the packets, `sockets` sends and receives them, and `prober` paces them with one
//! token bucket. This folder does not choose whom to probe: `explain::schedule` does.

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
mod sockets;
pub mod wire;

pub use self::bucket::{Bucket, Pace};
pub use self::mtu::Search;
pub use self::ping::answers_ping;
pub use self::prober::{Outcome, Prober};
pub use self::rejections::Rejections;
