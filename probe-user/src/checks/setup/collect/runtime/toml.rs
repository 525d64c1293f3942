//! Parses the TOML files of containerd and CRI-O, within bounds.
//!
//! The `toml` crate builds a tree of the whole file. Left alone, 137 kB of dotted keys take 37 MB,
//! and a few kilobytes of nested ones overflow the stack. So the bounds are checked first.

use serde::de::DeserializeOwned;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// Keeps the tree at a few MB, and leaves room for over 500 registry mirrors.
const MAX_TOKENS: usize = 16_384;
/// How deep tables and lists may nest in one header or one assignment.
const MAX_DEPTH: usize = 32;

/// `None` if `text` is not valid TOML, has a value of the wrong type, or is past the bounds.
pub fn parse<T: DeserializeOwned>(text: &str) -> Option<T> {
    is_within_bounds(text).then(|| ::toml::from_str(text).ok())?
}

fn is_within_bounds(text: &str) -> bool {
    // The depth just inside each bracket that is open.
    let (mut open, mut depth) = (Vec::new(), 0);
    Source::new(text).lex().enumerate().all(|(count, token)| {
        match token.kind() {
            TokenKind::Dot => depth += 1,
            TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket => {
                depth += 1;
                open.push(depth);
            }
            TokenKind::RightCurlyBracket | TokenKind::RightSquareBracket => _ = open.pop(),
            TokenKind::Comma => depth = open.last().copied().unwrap_or(0),
            TokenKind::Newline if open.is_empty() => depth = 0,
            _ => {}
        }
        count < MAX_TOKENS && depth <= MAX_DEPTH
    })
}

#[cfg(test)]
mod tests {
    use ::toml::Table;

    use super::*;

    fn is_read(text: &str) -> bool {
        parse::<Table>(text).is_some()
    }

    fn nested(depth: usize) -> String {
        let step = format!("{{{}a=", "a.".repeat(depth));
        format!("a={}1{}", step.repeat(depth), "}".repeat(depth))
    }

    #[test]
    fn invalid_too_deep_and_too_long_files_are_refused() {
        let long = format!("a = [{}]", "1,".repeat(MAX_TOKENS));
        let over_several_lines = nested(30).replace('=', "=\n").replacen('\n', "", 1);
        for text in [
            "a = ",
            "a = '",
            "[a",
            "a = 1\na = 2",
            &nested(50),
            &over_several_lines,
            &long,
        ] {
            assert!(!is_read(text), "{text}");
        }
    }

    #[test]
    fn the_deepest_file_within_the_bounds_fits_the_stack() {
        let lists = (1..MAX_DEPTH).map(|depth| format!("[[{}]]\n", vec!["a"; depth].join(".")));
        let assignment = format!("b = {}1{}", "{b=".repeat(MAX_DEPTH), "}".repeat(MAX_DEPTH));
        assert!(is_read(&(String::from_iter(lists) + &assignment)));
    }

    #[test]
    fn hundreds_of_mirrors_and_a_byte_order_mark_are_within_the_bounds() {
        let mirror = |n| {
            format!(
                "[plugins.'io.containerd.grpc.v1.cri'.registry.mirrors.'{n}.example']\n  endpoint = ['https://{n}.example']\n"
            )
        };
        let inline = format!("a = [{}]\n", "{b.c = 0.5},".repeat(100));
        assert!(is_read(&format!(
            "\u{feff}{inline}{}",
            String::from_iter((0..500).map(mirror))
        )));
    }
}
