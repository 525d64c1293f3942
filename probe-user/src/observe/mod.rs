//! What is known about the node, as plain data. It changes only by each check's `Input`, and diagnosis reads it.

pub mod etcd;
pub mod routing;
pub mod setup;
