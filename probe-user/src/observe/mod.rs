//! What is known about the node, as plain data. The watches write it; diagnosis reads it.

pub mod etcd;
pub mod routing;
pub mod setup;
