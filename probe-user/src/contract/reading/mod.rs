//! Reads reports and histories that another process wrote, of any release, and joins them.
//!
//! It does no I/O, and leaves what is particular to an old format to `migration`.

pub(crate) mod lenient;
pub(crate) mod merge_histories;
pub(crate) mod merge_reports;
