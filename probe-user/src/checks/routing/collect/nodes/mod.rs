//! Reads Nodes from the API server. When to read is decided in `roster`.

#[cfg(feature = "kubernetes")]
mod node;
#[cfg_attr(not(feature = "kubernetes"), path = "no_reader.rs")]
mod reader;
#[cfg(feature = "kubernetes")]
mod table;

pub use self::reader::NodeReader;
