//! What the host shows of pod setup: its files, and the processes of running calls.

pub mod config;
mod descriptors;
mod folders;
mod installation;
mod programs;
pub mod running;
mod runtime;
mod sockets;
pub mod toml;
mod waits;

pub use installation::Surveyor;
pub use waits::Inspection;
