//! Counts the addresses in the pools that pods take theirs from, and finds out who holds them.
//!
//! It never frees a lease, and never contacts a network agent or its datastore.

pub mod agent_pool;
pub mod host_local;
pub mod leases;
