//! Reads the state of the host: netlink, /proc and files. Every read has a bound.

pub mod processes;
pub mod root;
pub mod subnet_file;
