//! Merges the reports of many nodes into one incident for each fault.
//!
//! Each report is reduced to a [`Digest`], and the digests become the members of a [`Fleet`]. A
//! claim is a finding whose subject has been matched to a member. `blame` sorts the claims into
//! faults, and `wording` turns each fault into an [`Incident`].
//!
//! It does no I/O, and imports nothing from a check. It quotes a report's sentences, but decides only
//! by its fields and by the table of causes.

mod blame;
mod claim;
mod digest;
mod document;
mod elimination;
mod from_metrics;
mod graph;
mod grouping;
mod member;
mod node_object;
mod overview;
mod reach;
mod round_trips;
mod services;
#[cfg(test)]
mod tests;
mod timeline;
mod traits;
mod wording;

pub use self::digest::{Digest, Wanted};
pub use self::document::{Document, MAX_NODES, parse};
pub use self::from_metrics::report_from_metrics;
pub use self::member::{Fleet, Gathered, Silence, SilentNode};
pub use self::node_object::NodeObject;
pub use self::overview::{
    Incident, Kind, NodeRow, Overview, Severity, Side, Skipped, Standing, Trait,
};
pub use self::reach::{Cell, Reach};
pub use self::round_trips::RoundTrips;
pub use self::timeline::{BriefIncident, Gap, PastIncident, Timeline};
pub use self::wording::and_list;
