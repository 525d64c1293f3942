//! Reads the pod network's files: the CNI configuration, and the plugins that it names.
//!
//! It never runs a plugin, and never quotes a file, which may hold credentials.

pub mod config;
pub mod plugins;
pub mod shadowed;
