//! What the watcher publishes and when, and what a daemon makes of it. This folder sends nothing.

pub mod documents;
mod publisher;
#[cfg(test)]
mod tests;

pub use self::publisher::{Nodes, Publisher};
