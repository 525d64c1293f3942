//! Puts the reports of many nodes together: one incident for each fault. Everything here is pure.
//!
//! Each report becomes a [`Digest`], and those a [`Fleet`] of members. A finding, with its subject
//! resolved to a member, is a claim. `blame` sorts the claims into faults, and `wording` turns each
//! into an [`Incident`].

mod blame;
mod claim;
mod digest;
mod document;
mod effect;
mod elimination;
mod graph;
mod grouping;
mod member;
mod node_object;
mod overview;
mod reach;
mod services;
#[cfg(test)]
mod tests;
mod timeline;
mod traits;
mod wording;

pub use digest::{Digest, Wanted};
pub use document::{Document, MAX_NODES, parse};
pub use member::{Fleet, Gathered, Silence, SilentNode};
pub use node_object::NodeObject;
pub use overview::{Incident, Kind, NodeRow, Overview, Severity, Side, Skipped, Standing, Trait};
pub use reach::{Cell, Reach};
pub use timeline::Timeline;
pub use wording::and_list;
