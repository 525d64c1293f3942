//! The part of the past that a user asks about.

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Window {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Window {
    /// `until` is `None` for something that goes on.
    pub fn overlaps(self, since: Timestamp, until: Option<Timestamp>) -> bool {
        let ended_before = (self.since.zip(until)).is_some_and(|(start, end)| end < start);
        !ended_before && self.until.is_none_or(|end| since <= end)
    }
}
