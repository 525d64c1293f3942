//! What the host shows of pod setup: its files, and the processes of running calls.

pub mod config;
pub(crate) mod cri;
mod descriptors;
mod endpoint;
mod folders;
mod installation;
pub(crate) mod leases;
mod pools;
mod programs;
pub mod running;
pub(crate) mod runtime;
mod sockets;
pub(crate) mod streams;
pub mod toml;
mod waits;

pub use installation::Surveyor;
pub use waits::Inspection;
