//! The witness: a process without rights in an ordinary pod. It answers other nodes' questions, and
//! lends its node's daemon sockets that send from the pod's address.
//!
//! It judges nothing, and sends nothing of its own accord. `checks::routing` does the asking.

#[cfg(target_os = "linux")]
pub mod lending;
pub mod list;
#[cfg(target_os = "linux")]
pub mod server;
pub mod wire;
