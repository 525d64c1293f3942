//! Brings the lines of an older recording to the present format.
//!
//! To change an `Input`, or a type inside one: raise [`FORMAT`], and list in `formats.rs` the edits
//! that turn the old JSON into the new. A test fails until they do.

mod formats;

use serde_json::{Map, Value};

use self::formats::FORMATS;
use crate::contract::report::{Check, Detail};

/// Raised whenever a release writes a line that an earlier one cannot read, or would misread.
pub(crate) const FORMAT: u32 = 1 + FORMATS.len() as u32;

/// One difference between two formats.
struct Edit {
    /// The places to change: the check, and then the keys down into its input. `*` is each element of
    /// an array, a number one of them, and `a|b` either key.
    path: &'static str,
    change: Change,
}

enum Change {
    /// Gives an object that lacks this field this JSON for it.
    Add(&'static str, &'static str),
    Remove(&'static str),
    /// Renames a field, or an enum's variant.
    Rename(&'static str, &'static str),
    Convert(fn(&mut Value)),
}

/// The checks that a recording of this format cannot hold.
pub(crate) fn later_checks(format: u32) -> impl Iterator<Item = Check> {
    let first_formats = [(Check::Services, 5)].into_iter();
    first_formats
        .filter(move |(_, first)| format < *first)
        .map(|it| it.0)
}

/// What stands for such a check in a replay.
pub(crate) fn detail_of_later_check() -> Detail {
    Detail {
        summary: "the recording is older than this check".into(),
        ..Detail::default()
    }
}

/// Leaves a line that is no JSON as it is, for its reader to name the damage.
pub(crate) fn upgrade(format: u32, line: &mut Vec<u8>) {
    let later_formats = FORMATS.iter().skip(format.saturating_sub(1) as usize);
    for edits in later_formats {
        if let Some(edited) = edited(edits, line) {
            *line = edited;
        }
    }
}

fn edited(edits: &[Edit], line: &[u8]) -> Option<Vec<u8>> {
    // A line begins `{"CHECK":[MOMENT,{"KIND"`. Most need no edit, and so are not parsed here.
    let mut keys = line.split(|byte| *byte == b'"').skip(1).step_by(2);
    let mut key = || str::from_utf8(keys.next()?).ok();
    let (check, kind) = (key()?, key()?);
    let mut edits = edits
        .iter()
        .filter(|it| it.concerns(check, kind))
        .peekable();
    edits.peek()?;

    let mut line: Value = serde_json::from_slice(line).ok()?;
    let input = line.get_mut(check)?.get_mut(1)?;
    for edit in edits {
        let path = Vec::from_iter(edit.path.split('/').skip(1));
        edit.change.apply_at(input, &path);
    }
    let mut text = serde_json::to_vec(&line).ok()?;
    text.push(b'\n');
    Some(text)
}

impl Edit {
    /// `kind` is the input's name before any edit of this format.
    fn concerns(&self, check: &str, kind: &str) -> bool {
        let mut path = self.path.split('/');
        path.next() == Some(check)
            && match (path.next(), &self.change) {
                (Some(kinds), _) => kinds.split('|').any(|it| it == kind),
                (None, Change::Rename(old, _)) => *old == kind,
                (None, _) => true,
            }
    }
}

impl Change {
    fn apply_at(&self, value: &mut Value, path: &[&str]) {
        let Some((keys, rest)) = path.split_first() else {
            return self.apply(value);
        };
        let is_meant = |key: &str| *keys == "*" || keys.split('|').any(|it| it == key);
        match value {
            Value::Array(elements) => {
                let elements = elements.iter_mut().enumerate();
                let meant = elements.filter(|(at, _)| is_meant(&at.to_string()));
                meant.for_each(|(_, it)| self.apply_at(it, rest));
            }
            Value::Object(fields) => {
                let meant = fields.iter_mut().filter(|(key, _)| is_meant(key));
                meant.for_each(|(_, it)| self.apply_at(it, rest));
            }
            _ => {}
        }
    }

    fn apply(&self, value: &mut Value) {
        match (self, value) {
            (Self::Rename(old, new), Value::String(variant)) if variant == old => {
                *variant = (*new).into();
            }
            (Self::Convert(convert), value) => convert(value),
            (_, Value::Object(fields)) => self.apply_to_fields(fields),
            _ => {}
        }
    }

    fn apply_to_fields(&self, fields: &mut Map<String, Value>) {
        match *self {
            Self::Add(name, json) => {
                let value = || json.parse().expect("the edits hold JSON");
                fields.entry(name).or_insert_with(value);
            }
            Self::Convert(_) => {}
            Self::Remove(name) => _ = fields.remove(name),
            Self::Rename(old, new) => {
                if let Some(value) = fields.remove(old) {
                    fields.insert(new.into(), value);
                }
            }
        }
    }
}
