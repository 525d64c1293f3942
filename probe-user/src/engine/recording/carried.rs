//! The lines with which each later part of a recording begins, so that it replays by itself.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, Write};
use std::mem::{Discriminant, discriminant};

use serde::de::DeserializeOwned;

use super::Line;
use super::check::{Carrier, RecordedChecks, check_of, read_input};
use crate::contract::report::{Check, PerCheck};

pub(super) struct Carried {
    inputs: PerCheck<Box<dyn Carrier>>,
    verdicts: LatestLines<(Discriminant<Line>, Option<Check>)>,
}

/// The latest line for each key. The lines are written in groups, one for each value of `G`.
pub struct LatestLines<K, G = ()> {
    lines: HashMap<K, KeptLine<G>>,
    given: u64,
    bytes: usize,
}

struct KeptLine<G> {
    group: G,
    /// Its place among all the lines that were given.
    place: u64,
    text: Vec<u8>,
}

struct LatestOfEachKind<I> {
    is_lasting: fn(&I) -> bool,
    latest: LatestLines<Discriminant<I>>,
}

/// Carries the latest input of each kind, which is all that most checks need. `is_lasting` is false
/// for an input that tells only of its own moment.
pub fn latest_of_each_kind<I>(is_lasting: fn(&I) -> bool) -> Box<dyn Carrier>
where
    I: DeserializeOwned + 'static,
{
    let latest = LatestLines::default();
    Box::new(LatestOfEachKind { is_lasting, latest })
}

impl Carried {
    pub fn new(checks: &RecordedChecks) -> Self {
        Self {
            inputs: PerCheck::from_fn(|check| (checks[check].new_carrier)()),
            verdicts: LatestLines::default(),
        }
    }

    /// `text` is one line, with its end.
    pub fn note(&mut self, text: &[u8]) {
        if let Some(check) = check_of(text) {
            return self.inputs[check].note(text);
        }
        match serde_json::from_slice(text) {
            Ok(line @ Line::Tick(check, _)) => {
                (self.verdicts).insert((discriminant(&line), Some(check)), (), text);
            }
            Ok(line @ (Line::Doctor(_) | Line::Report(_))) => {
                self.verdicts.insert((discriminant(&line), None), (), text);
            }
            Ok(Line::End(..) | Line::Full | Line::Continued) | Err(_) => {}
        }
    }

    pub fn write(&self, file: &mut dyn Write) -> io::Result<()> {
        (self.inputs.iter()).try_for_each(|(_, it)| it.write(file))?;
        self.verdicts.write(file, ())?;
        (self.inputs.iter()).try_for_each(|(_, it)| it.write_unfinished(file))
    }
}

impl<I: DeserializeOwned> Carrier for LatestOfEachKind<I> {
    fn note(&mut self, line: &[u8]) {
        if let Ok((_, input)) = read_input(line)
            && (self.is_lasting)(&input)
        {
            self.latest.insert(discriminant(&input), (), line);
        }
    }

    fn write(&self, file: &mut dyn Write) -> io::Result<()> {
        self.latest.write(file, ())
    }
}

impl<K, G> Default for LatestLines<K, G> {
    fn default() -> Self {
        Self {
            lines: HashMap::new(),
            given: 0,
            bytes: 0,
        }
    }
}

impl<K: Eq + Hash, G: PartialEq> LatestLines<K, G> {
    pub fn insert(&mut self, key: K, group: G, line: &[u8]) {
        self.given += 1;
        let kept = KeptLine {
            group,
            place: self.given,
            text: line.into(),
        };
        self.bytes += line.len();
        self.bytes -= self.lines.insert(key, kept).map_or(0, |it| it.text.len());
    }

    pub fn forget(&mut self, is_gone: impl Fn(&K) -> bool) {
        for (_, line) in self.lines.extract_if(|key, _| is_gone(key)) {
            self.bytes -= line.text.len();
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Writes one group's lines in the order in which they were given.
    pub fn write(&self, file: &mut dyn Write, group: G) -> io::Result<()> {
        let mut lines = Vec::from_iter(self.lines.values().filter(|it| it.group == group));
        lines.sort_by_key(|it| it.place);
        lines.iter().try_for_each(|it| file.write_all(&it.text))
    }
}
