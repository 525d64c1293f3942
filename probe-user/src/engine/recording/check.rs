//! What a recording needs of each check. It knows their inputs only as lines of text.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::de::{DeserializeOwned, Error as _};
use serde::{Serialize, Serializer as _};

use super::Header;
use crate::base::clock::Moment;
use crate::contract::report::{Check, PerCheck};
use crate::engine::step::{Model, Step};
use crate::engine::tracker::Verdict;

pub type RecordedChecks = PerCheck<RecordedCheck>;

#[derive(Clone, Copy)]
pub struct RecordedCheck {
    pub(super) new_step: fn(&Header) -> Box<dyn LineStep>,
    pub(super) new_carrier: fn() -> Box<dyn Carrier>,
}

/// A check's [`Step`], whatever the type of its inputs.
pub(super) trait LineStep {
    fn apply_line(&mut self, line: &[u8]) -> serde_json::Result<()>;
    fn assess(&mut self, now: Moment) -> Verdict<'_>;
}

/// Keeps those of a check's inputs that still hold. Each later part of a recording begins with
/// them, so that it replays by itself.
pub trait Carrier: Send {
    /// Takes each line of the check. It runs on the recorder's thread, so parsing delays no verdict.
    fn note(&mut self, line: &[u8]);

    /// Writes the lines that come before the part's first verdict.
    fn write(&self, file: &mut dyn Write) -> io::Result<()>;

    /// Writes the start of a series of lines that the new part will finish.
    fn write_unfinished(&self, _file: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

impl RecordedCheck {
    pub const fn of<M>(new_carrier: fn() -> Box<dyn Carrier>) -> Self
    where
        M: Model<Input: DeserializeOwned> + 'static,
    {
        Self {
            new_step: |header| {
                let step = Step::<M>::new(header.hold, header.boot_grace);
                Box::new(step.with_short_hold(header.short_hold))
            },
            new_carrier,
        }
    }
}

impl<M: Model<Input: DeserializeOwned>> LineStep for Step<M> {
    fn apply_line(&mut self, line: &[u8]) -> serde_json::Result<()> {
        let (at, input) = read_input(line)?;
        self.apply(at, input);
        Ok(())
    }

    fn assess(&mut self, now: Moment) -> Verdict<'_> {
        Step::assess(self, now)
    }
}

/// An input's line is `{"CHECK":[MOMENT,INPUT]}`.
pub fn write_input(
    mut file: impl Write,
    check: Check,
    at: Moment,
    input: &impl Serialize,
) -> io::Result<()> {
    serde_json::Serializer::new(&mut file).collect_map([(check, (at, input))])?;
    file.write_all(b"\n")
}

pub fn read_input<I: DeserializeOwned>(line: &[u8]) -> serde_json::Result<(Moment, I)> {
    let by_check: BTreeMap<Check, _> = serde_json::from_slice(line)?;
    let input = by_check.into_values().next();
    input.ok_or_else(|| serde_json::Error::custom("it holds no input"))
}

/// The check whose input `line` is. `None` for any other kind of line.
pub(super) fn check_of(line: &[u8]) -> Option<Check> {
    let first_key = line.split(|byte| *byte == b'"').nth(1)?;
    str::from_utf8(first_key).ok()?.parse().ok()
}
