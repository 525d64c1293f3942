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

pub use self::digest::{Digest, Wanted};
pub use self::document::{Document, MAX_NODES, parse};
pub use self::member::{Fleet, Gathered, Silence, SilentNode};
pub use self::node_object::NodeObject;
pub use self::overview::{
    Incident, Kind, NodeRow, Overview, Severity, Side, Skipped, Standing, Trait,
};
pub use self::reach::{Cell, Reach};
pub use self::timeline::Timeline;
pub use self::wording::and_list;
