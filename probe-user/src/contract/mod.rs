//! What users' programs rely on: the JSON types, the table of causes, and the formats of stored files.
//!
//! Names here are promised to users: add, and do not rename. It imports only `base`, and does no I/O.

pub mod event;
pub mod history;
pub mod identity;
pub(crate) mod migration;
pub mod peers;
pub(crate) mod reading;
pub mod report;
pub mod why;
