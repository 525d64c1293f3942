//! What crosses the boundary between the kernel programs and the daemon.
//!
//! Every record is `#[repr(C)]` and [`bytemuck::Pod`], so the compiler rejects padding.
#![no_std]

mod address;
pub mod cni;
pub mod etcd;
pub mod follow;
pub mod layout;
pub mod outcomes;
pub mod overlay;
pub mod stage;

pub use address::Address;

/// Witnesses answer on it by TCP and UDP, and daemons by UDP on the hosts' network.
pub const WITNESS_PORT: u16 = 19481;
