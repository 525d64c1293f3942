//! Buffers what a plugin prints for the runtime, and extracts the error message.

use serde::Deserialize;
use serde_json::Value;

use super::Action;
use crate::base::text::printable;

const MAX_OUTPUT: usize = 8 * 1024;
/// A plugin's message is cut to this many characters.
const MAX_MESSAGE: usize = 600;
/// The longest JSON escape that truncation can split: a surrogate pair.
const LONGEST_ESCAPE: usize = 12;
/// How many opening braces are tried as the start of the error.
const MAX_STARTS: usize = 32;

/// The start of a call's standard output.
#[derive(Clone, Debug, Default)]
pub struct Output(Vec<u8>);

#[derive(Deserialize)]
struct Error {
    #[serde(default)]
    msg: String,
    #[serde(default)]
    details: Value,
    #[serde(default)]
    code: Value,
}

impl Output {
    pub fn push(&mut self, bytes: &[u8]) {
        // The error is printed last, so drop earlier output if it leaves no room for the error.
        if self.0.len() + bytes.len() > MAX_OUTPUT && bytes.starts_with(b"{") {
            self.0.clear();
        }
        let room = MAX_OUTPUT - self.0.len();
        self.0.extend(bytes.iter().take(room));
    }

    /// The `msg` and `details` of a CNI error, or else the last line if that is plain text.
    pub fn message(&self) -> Option<String> {
        let text = String::from_utf8_lossy(&self.0);
        let message = error_in(&text)
            .map(|error| error.words())
            .or_else(|| plain_line(&text))?;
        Some(printable(without_request(&message), MAX_MESSAGE)).filter(|it| !it.is_empty())
    }

    /// The error's message and code. Nothing else of the output is kept.
    pub fn error(&self) -> Action {
        Action::Error {
            message: self.message(),
            code: self.code(),
        }
    }

    /// The `code` of a CNI error.
    pub fn code(&self) -> Option<u64> {
        error_in(&String::from_utf8_lossy(&self.0))?.code.as_u64()
    }
}

impl Error {
    fn words(&self) -> String {
        let details = self.details.as_str().unwrap_or_default();
        let parts = [self.msg.trim(), details.trim()].into_iter();
        parts
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("; ")
    }
}

fn error_in(text: &str) -> Option<Error> {
    // Scripts put raw newlines in strings, which JSON forbids.
    let text = text.replace(|it: char| it.is_ascii_control(), " ");
    let mut starts = text.match_indices('{').take(MAX_STARTS);
    starts.find_map(|(start, _)| {
        let error = parse(&text[start..]).or_else(|| parse_cut(&text[start..]))?;
        (!error.words().is_empty()).then_some(error)
    })
}

/// Strips the request, which Multus quotes before and after the cause, with its stdin.
fn without_request(message: &str) -> &str {
    let cause = message
        .split_once(" ERRORED: ")
        .map_or(message, |(_, cause)| cause);
    match cause.split_once("StdinData") {
        Some((before, _)) => before.trim_end_matches([' ', ':', '\'', '\n']),
        None => cause,
    }
}

fn parse(text: &str) -> Option<Error> {
    Error::deserialize(&mut serde_json::Deserializer::from_str(text)).ok()
}

/// Parses an error that was truncated inside a string, by closing the string and the object.
fn parse_cut(text: &str) -> Option<Error> {
    (0..=LONGEST_ESCAPE)
        .filter_map(|dropped| text.get(..text.len().checked_sub(dropped)?))
        .find_map(|kept| parse(&format!("{kept}\"}}")))
}

/// The last line, unless the output could be an echo of the plugin's stdin or environment.
fn plain_line(text: &str) -> Option<String> {
    let line = text.lines().map(str::trim).rfind(|line| !line.is_empty())?;
    (line.contains(' ') && !text.contains(['{', '"', '='])).then(|| line.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn message(writes: &[&[u8]]) -> Option<String> {
        let mut output = Output::default();
        writes.iter().for_each(|bytes| output.push(bytes));
        output.message()
    }

    #[test]
    fn an_error_is_found_among_chatter_and_across_writes() {
        let chatter = [b'.'; MAX_OUTPUT];
        let found = message(&[
            &chatter,
            b"{\n    \"code\": 11,\n    \"msg\": \"not",
            b"\nready\xff\", \"details\": \"no token\"}\nbye",
        ]);
        assert_eq!(found.unwrap(), "not ready\u{fffd}; no token");
    }

    #[test]
    fn plain_words_are_shown_but_no_echo_of_input_or_environment() {
        assert_eq!(message(&[b"starting\nno agent\n"]).unwrap(), "no agent");
        assert_eq!(message(&[br#"{"type": "x", "token": "s3cret"}"#]), None);
        assert_eq!(message(&[b"KEY=first\ns3cret\n"]), None);
        assert_eq!(message(&[b"s3cret\n"]), None);
        assert_eq!(message(&[]), None);
    }

    #[test]
    fn the_request_that_multus_quotes_is_left_out() {
        let printed = json!({"code": 999, "msg": "CmdAdd (shim): CNI request failed with status 400: \
            '&{ContainerID:5e StdinData:[123 34]} ERRORED: no such network\n': StdinData: {\"key\":\"s3cret\"}"});
        assert_eq!(
            message(&[printed.to_string().as_bytes()]).unwrap(),
            "no such network"
        );
    }

    proptest! {
        #![proptest_config(crate::base::seeded(128))]

        #[test]
        fn a_message_of_any_size_keeps_its_start(word in "[^\\s\\pC]{1,20}", times in 1..3000usize) {
            let whole = word.repeat(times);
            let printed = json!({"code": 999, "msg": whole}).to_string();
            let found = message(&[printed.as_bytes()]).unwrap();
            prop_assert!(found.chars().count() <= MAX_MESSAGE + 1);
            prop_assert!(whole.starts_with(found.trim_end_matches('…')));
        }

        #[test]
        fn a_password_stays_out_wherever_the_writes_are_split_or_cut(split in 0..80usize, kept in 0..80usize) {
            let printed = br#"{"code": 7, "msg": "parse \"https:\/\/ops:QZ\u0026QZ#QZ@ipam/a\": token=QZQZ"}"#;
            let printed = &printed[..kept.min(printed.len())];
            let (first, second) = printed.split_at(split.min(printed.len()));
            let found = message(&[first, second]).unwrap_or_default();
            prop_assert!(!found.contains('Q'), "{found}");
        }

        #[test]
        fn any_bytes_stay_within_bounds(writes: Vec<Vec<u8>>) {
            let writes: Vec<_> = writes.iter().map(Vec::as_slice).collect();
            let found = message(&writes).unwrap_or_default();
            prop_assert!(found.chars().count() <= MAX_MESSAGE + 10);
            prop_assert!(!found.contains(char::is_control));
        }
    }
}
