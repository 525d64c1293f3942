//! The one place that reads what earlier releases stored: it turns their formats into today's.
//!
//! No other code may know an old format, or an old sentence.

pub(crate) mod report;
