//! The one place that reads what earlier releases stored: it turns their formats into today's.
//!
//! No other code may know an old format, or an old sentence. This folder may not import a check's
//! types, which are free to change.

pub(crate) mod recording;
pub(crate) mod report;
