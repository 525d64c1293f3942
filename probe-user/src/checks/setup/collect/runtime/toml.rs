//! The values of a TOML file, one by one.
//!
//! No tree is built: a few kilobytes of nested and dotted keys make one that overflows the stack.

use std::borrow::Cow;

use toml_parser::parser::{Event, EventKind, RecursionGuard, parse_document};
use toml_parser::{ParseError, Source};

/// Of lists and inline tables, and of the parts of one key.
const MAX_DEPTH: u32 = 32;

/// Calls `each` with every value as text, and the keys that lead to it. The items of a list all
/// have the keys of the list. Returns whether the file is valid; if not, the calls mean nothing.
pub fn values(text: &str, mut each: impl FnMut(&[Cow<'_, str>], &str)) -> bool {
    let source = Source::new(text);
    let (mut syntax, mut encoding) = (None::<ParseError>, None::<ParseError>);
    let mut keys: Vec<Cow<'_, str>> = Vec::new();
    // How many of the keys belong to the last header, and to each inline table that is open.
    let (mut header, mut inline) = (0, Vec::new());
    let mut is_dotted = false;

    let mut receive = |event: Event| match (event.kind(), source.get(event)) {
        (EventKind::StdTableOpen | EventKind::ArrayTableOpen, _) => header = 0,
        (EventKind::StdTableClose | EventKind::ArrayTableClose, _) => header = keys.len(),
        (EventKind::InlineTableOpen, _) => inline.push(keys.len()),
        (EventKind::InlineTableClose, _) => keys.truncate(inline.pop().unwrap_or(header)),
        (EventKind::KeySep, _) => is_dotted = true,
        (EventKind::SimpleKey, Some(raw)) => {
            if !std::mem::take(&mut is_dotted) {
                keys.truncate(inline.last().copied().unwrap_or(header));
            }
            raw.decode_key(keys.push_mut(Cow::Borrowed("")), &mut encoding);
        }
        (EventKind::Scalar, Some(raw)) => {
            let mut value = Cow::Borrowed("");
            let _kind = raw.decode_scalar(&mut value, &mut encoding);
            each(&keys, &value);
        }
        _ => {}
    };
    let mut guarded = RecursionGuard::new(&mut receive, MAX_DEPTH);
    parse_document(&source.lex().into_vec(), &mut guarded, &mut syntax);
    syntax.is_none() && encoding.is_none()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn listed(text: &str) -> Option<Vec<String>> {
        let mut all = Vec::new();
        values(text, |keys, value| {
            all.push(format!("{}={value}", keys.join("/")))
        })
        .then_some(all)
    }

    #[test]
    fn every_form_of_a_table_gives_the_same_keys() {
        for text in [
            "[a.\"b.c\"]\r\nd = '1' # e\r\nf = [\"2\",\n3]",
            "[[a]]\n'b.c' . d = 1\n[a.'b.c']\nf = [2, 3]",
            "a = { 'b.c' = { d = 1, e = {}, f = [[2], 3] } }",
        ] {
            let expected = ["a/b.c/d=1", "a/b.c/f=2", "a/b.c/f=3"];
            assert_eq!(listed(text).unwrap(), expected, "{text}");
        }
        assert_eq!(listed("a = [{b = 1}, 2]").unwrap(), ["a/b=1", "a=2"]);
    }

    #[test]
    fn invalid_and_too_deep_files_are_refused() {
        let nested = |depth: usize| {
            let process = format!("{{{}a=", "a.".repeat(depth));
            format!("a={}1{}", process.repeat(depth), "}".repeat(depth))
        };
        for text in ["a = ", "a = '", "[a", &nested(50)] {
            assert_eq!(listed(text), None, "{text}");
        }
        assert_eq!(listed(&nested(30)).unwrap().len(), 1);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(512))]

        #[test]
        fn a_table_keeps_its_keys_whatever_came_before(noise in "[a1\\[\\]{}=.,'\"#\\\\ \n]{0,24}") {
            if let Some(all) = listed(&format!("{noise}\n[x]\ny = 'z'")) {
                prop_assert_eq!(all.last().unwrap(), "x/y=z");
            }
        }
    }
}
