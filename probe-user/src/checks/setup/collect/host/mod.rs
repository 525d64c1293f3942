//! What the host shows of pod setup: its files, and the processes of running calls.

pub mod agent_pool;
pub mod config;
mod containerd;
pub mod cri;
mod endpoint;
mod folders;
mod installation;
mod kubelets;
pub mod leases;
pub mod pools;
mod programs;
pub mod running;
pub mod runtime;
mod shadowed;
mod sockets;
pub mod streams;
pub mod toml;
mod waits;

pub use self::installation::Surveyor;
pub use self::waits::Inspection;
pub use crate::sys::kubelets::{KUBELETS, may_embed_api_server};
