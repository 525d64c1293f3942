//! The checks, one folder each.

pub mod etcd;
pub mod routing;
pub mod setup;
