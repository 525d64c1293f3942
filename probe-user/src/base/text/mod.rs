//! Text for people: makes bytes from the host safe to print, and formats amounts. It knows no
//! check, and writes to no output itself.

mod credentials;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How many bytes past the cut are searched for the end of a credential.
const LOOK_AHEAD: usize = 4096;

/// Turns bytes from the host into one line of at most `limit` characters, plus an ellipsis.
///
/// Credentials are hidden first, so that the cut cannot leave half of one. Control characters and
/// characters that reorder text are shown as escapes. So the result is safe in a terminal, a log
/// line, a label and a recording.
pub fn printable(bytes: impl AsRef<[u8]>, limit: usize) -> String {
    let mut line = String::new();
    let bytes = bytes.as_ref();
    let searched = limit.saturating_mul(4).saturating_add(LOOK_AHEAD);
    let start = String::from_utf8_lossy(bytes.get(..searched).unwrap_or(bytes));
    let mut text = credentials::redact(&start);
    if bytes.len() > searched {
        text.to_mut().push('…');
    }
    let mut characters = text.chars();
    let mut length = 0;
    while length < limit {
        match characters.next() {
            None => return line,
            Some(character) if steers_output(character) => {
                length += character.escape_default().len();
                line.extend(character.escape_default());
            }
            Some(character) => {
                length += 1;
                line.push(character);
            }
        }
    }
    if characters.next().is_some() {
        line.push('…');
    }
    line
}

fn steers_output(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Quotes text from the host as one word of a shell command that we suggest.
pub fn shell_word(text: &str) -> std::borrow::Cow<'_, str> {
    shlex::Quoter::new()
        .allow_nul(true)
        .quote(text)
        .unwrap_or_default()
}

/// `1 peer`, `2 peers`.
pub fn plural<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    let ending = if count == N::from(1) { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// A duration in the one unit that a person would use: `0.3 ms`, `0.4 s`, `42 s`, `7 min`.
pub fn roughly(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    match seconds {
        ..0.01 => format!("{:.1} ms", seconds * 1e3),
        ..0.1 => format!("{:.0} ms", seconds * 1e3),
        ..2.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}

pub fn clock(time: jiff::Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

/// `a, b, c and 7 more`.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    shortened(items, 3)
}

pub fn shortened(items: impl IntoIterator<Item = impl Display>, count: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(count)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A name from a small set, such as the kernel's drop reasons. The alias stops serde from borrowing
/// the field from its input, as it would a plain `&str`.
pub type StaticName = &'static str;

/// Deserializes a [`StaticName`]. Names are never freed, so past a limit new names read `unknown`.
pub fn static_name<'de, D: Deserializer<'de>>(from: D) -> Result<StaticName, D::Error> {
    const MAX_NAMES: usize = 1024;
    static NAMES: Mutex<BTreeSet<StaticName>> = Mutex::new(BTreeSet::new());
    let name = printable(String::deserialize(from)?, 128);
    let mut names = NAMES.lock();
    if !names.contains(name.as_str()) && names.len() < MAX_NAMES {
        names.insert(name.clone().leak());
    }
    Ok(names.get(name.as_str()).copied().unwrap_or("unknown"))
}

/// Serializes paths with invalid UTF-8 replaced, since serde refuses such a path.
pub fn lossy<S: Serializer>(paths: &impl Lossy, to: S) -> Result<S::Ok, S::Error> {
    paths.shown().serialize(to)
}

pub trait Lossy {
    fn shown(&self) -> impl Serialize;
}

impl Lossy for PathBuf {
    fn shown(&self) -> impl Serialize {
        self.to_string_lossy()
    }
}

impl<T: Lossy> Lossy for Option<T> {
    fn shown(&self) -> impl Serialize {
        self.as_ref().map(T::shown)
    }
}

impl<T: Lossy> Lossy for Vec<T> {
    fn shown(&self) -> impl Serialize {
        Vec::from_iter(self.iter().map(T::shown))
    }
}

impl<T: Serialize> Lossy for (PathBuf, T) {
    fn shown(&self) -> impl Serialize {
        (self.0.shown(), &self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_newlines_stay_text() {
        assert_eq!(printable(b"a\n\x1b[2Jb\xff", 80), "a\\n\\u{1b}[2Jb\u{fffd}");
        assert_eq!(printable("pod\u{202e}txt", 80), "pod\\u{202e}txt");
    }

    #[test]
    fn long_text_is_cut_and_says_so() {
        assert_eq!(printable("abcdef", 3), "abc…");
        assert_eq!(printable("abc", 3), "abc");
    }

    #[test]
    fn amounts_read_naturally() {
        assert_eq!(plural(1, "peer"), "1 peer");
        assert_eq!(roughly(Duration::from_secs(42)), "42 s");
        assert_eq!(some_of(1..=5), "1, 2, 3 and 2 more");
    }
}
