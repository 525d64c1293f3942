//! Hides the credentials in text from outside, and leaves the words around them.
//!
//! Each finder looks at one word, and returns the part of the text that this word marks as secret.
//!
//! Every string from the host or from a report passes through here. Most of these rules, as 16 regular
//! expressions, take 80 times as long with `regex-lite`. With `regex` they take 2.5 times as long,
//! and add 1.3 MB of memory and 4 ms to every start.

use std::borrow::Cow;
use std::ops::Range;

const HIDDEN: &str = "***";

/// Endings of the names of credentials, in lower case and without `-` and `_`.
const PASSWORDS: &[&str] = &["password", "passwd", "passphrase", "pwd"];
const OTHER_NAMES: &[&str] = &[
    "secret",
    "token",
    "credential",
    "credentials",
    "signature",
    "authorization",
    "cookie",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "accountkey",
    "sharedkey",
    "clientkey",
    "encryptionkey",
    "keydata",
];
/// These count only as the whole last part of a name, since other words end in them.
const SHORT_NAMES: &[&str] = &["sig", "auth", "pass", "psk"];
/// Go writes `&` in JSON as `\u0026`. The backslash is not part of a word.
const AMPERSAND: &str = "u0026";
/// The base64 of the start of JSON, as in a JWT, and of PEM, as in a kubeconfig.
const BASE64_STARTS: [&str; 2] = ["eyJ", "LS0tLS1CRUdJTi"];
/// How far to look for the `@` that ends a URL's password, if the password has a space.
const LONGEST_PASSWORD: usize = 128;

/// A run of letters, digits, `_`, `.` and `-`, with the text around it.
#[derive(Clone, Copy)]
struct Word<'a> {
    before: &'a str,
    word: &'a str,
    after: &'a str,
    /// The word and all that comes after it.
    onwards: &'a str,
}

/// `text` with `***` in the place of each credential.
pub fn redact(text: &str) -> Cow<'_, str> {
    let finders = [
        url_login,
        password_repeated_as_port,
        bare_login,
        named_value,
        token_after_scheme,
        base64_blob,
        private_key,
    ];
    let words = text
        .split(|it| !is_word_character(it))
        .filter(|it| !it.is_empty());
    let secrets = words.flat_map(|word| {
        let Range { start, end } = range_in(word, text);
        let word = Word {
            before: &text[..start],
            word,
            after: &text[end..],
            onwards: &text[start..],
        };
        finders.iter().filter_map(move |find| find(word))
    });
    let mut ranges = Vec::from_iter(
        secrets
            .filter(|it| !it.is_empty())
            .map(|it| range_in(it, text)),
    );
    if ranges.is_empty() {
        return text.into();
    }
    ranges.sort_unstable_by_key(|it| it.start);
    let (mut shown, mut done) = (String::new(), 0);
    for Range { start, end } in ranges {
        if start > done || shown.is_empty() {
            shown.extend([&text[done..start], HIDDEN]);
        }
        done = done.max(end);
    }
    (shown + &text[done..]).into()
}

/// The `user:password` of a URL. Parsers quote the URLs that they refuse, so a password may hold any
/// character. The user is hidden too, since some services take a token as the user.
fn url_login(Word { after, .. }: Word<'_>) -> Option<&str> {
    let slash = |text| str::trim_start_matches(text, '\\').strip_prefix('/');
    let rest = slash(slash(after.strip_prefix(':')?)?)?;
    let url = until(rest, char::is_whitespace);
    let login = url.split_once(':');
    let Some((user, password)) = login.filter(|(user, _)| !user.contains(['/', '"', '[', '@']))
    else {
        return Some(until(url, |it| "/\"".contains(it)).rsplit_once('@')?.0);
    };
    let port = until(password, |it| "/?,\"')\\:".contains(it));
    let is_port = port.len() <= 6 && port.starts_with(|it: char| it.is_ascii_digit());
    let is_host = (user.contains('.') || user == "localhost") && port.parse::<u16>().is_ok();
    match url.rsplit_once('@') {
        Some((login, _)) => (!is_host).then_some(login),
        None if is_port || port.is_empty() => None,
        // The password has a space, or the text was cut off inside it.
        None => match rest.find('@').filter(|&at| at < LONGEST_PASSWORD) {
            Some(at) => Some(&rest[..at + until(&rest[at..], char::is_whitespace).rfind('@')?]),
            None => Some(until(url, |it| it == '"')),
        },
    }
}

/// Go mistakes the part of a password before a slash for a port, and repeats it in its error.
fn password_repeated_as_port(word: Word<'_>) -> Option<&str> {
    let (_, password) = url_login(word)?.split_once(':')?;
    let (start, _) = password.split_once(['/', '?', '#'])?;
    let (_, rest) = word.after.split_once("invalid port ")?;
    quoted(rest).filter(|it| it.strip_prefix(':') == Some(start))
}

/// `user:password@host` without a scheme, as in a proxy's variable.
fn bare_login(at: Word<'_>) -> Option<&str> {
    let starts_here = at.before.is_empty() || at.before.ends_with([' ', '\n', '"', '\'', '=', '(']);
    let password = at.after.strip_prefix(':').filter(|_| starts_here)?;
    let (login, host) = until(at.onwards, |it| it.is_whitespace() || it == '"').rsplit_once('@')?;
    let is_image = host.starts_with("sha256:");
    (!password.starts_with(['/', '\\', '@']) && !is_image).then_some(login)
}

/// The value of a credential's name: in a query, the environment, a flag, JSON, YAML or a Go struct.
fn named_value(at: Word<'_>) -> Option<&str> {
    // Comparing with every name is slow, so first rule out a word that no value follows.
    let has_separator = (at.after.trim_start_matches(' ')).starts_with(['=', ':', '"', '\'', '\\']);
    if !has_separator && !at.word.starts_with('-') {
        return None;
    }
    let ends_in = |names: &[&str]| names.iter().any(|name| name_ends_in(at.word, name));
    let last_part = at
        .word
        .rsplit(['_', '-'])
        .next()?
        .trim_start_matches(AMPERSAND);
    let is_password = ends_in(PASSWORDS);
    if !(is_password || ends_in(OTHER_NAMES) || is_one_of(last_part, SHORT_NAMES)) {
        return None;
    }
    if let Some(rest) = at.after.strip_prefix('=').or(at.after.strip_prefix(" = ")) {
        if at.before.ends_with(['?', '&']) || at.word.starts_with(AMPERSAND) {
            return Some(until(rest, |it| it.is_whitespace() || "&\"\\".contains(it)));
        }
        return value(rest).filter(|it| !is_one_of(it, &["true", "false"]));
    }
    // The word ends a path, or is part of a name such as `system:serviceaccount:auth:default`.
    if at.before.ends_with(['/', ':']) {
        return None;
    }
    let after_quote = at.after.trim_start_matches('\\').strip_prefix(['"', '\'']);
    if at.word.starts_with('-') {
        let next = after_quote.map_or(at.after.strip_prefix(' '), |it| it.strip_prefix(','))?;
        return value(next.trim_start()).filter(|it| !it.starts_with("--"));
    }
    if let Some(rest) = after_quote {
        let rest = rest
            .trim_start()
            .strip_prefix(':')?
            .trim_start_matches([' ', '[']);
        return quoted(rest).or(is_password.then(|| until(rest, |it| !it.is_ascii_digit())));
    }
    let Some(rest) = at.after.strip_prefix(':') else {
        return quoted(at.after.strip_prefix(' ').filter(|_| is_password)?);
    };
    let next = rest.trim_start_matches(' ');
    let is_prose = next.len() < rest.len() && reads_as_prose(next);
    quoted(next).or(value(next).filter(|it| {
        let is_port = until(it, |it| it == '/').parse::<u16>().is_ok();
        is_password || !(is_prose || is_port)
    }))
}

/// Whether `text` is the rest of an error rather than a value, as in `cannot get a token: Unauthorized`.
fn reads_as_prose(text: &str) -> bool {
    let first = until(text, char::is_whitespace);
    let word = first.trim_end_matches([',', '.', ';', ')', '"']);
    let is_word = word.len() <= 20
        && word
            .chars()
            .all(|it| it.is_alphabetic() || "'/-".contains(it));
    is_word || word.len() <= 5 || first.ends_with(':') || first.starts_with('/')
}

/// The token after `Bearer` or `Basic`, unless it is just the next word of a sentence.
fn token_after_scheme(at: Word<'_>) -> Option<&str> {
    if !is_one_of(at.word, &["bearer", "basic", "token", "negotiate"]) {
        return None;
    }
    let next =
        until(at.after.strip_prefix(' ')?, |it| !is_base64_character(it)).trim_end_matches('.');
    let header = at
        .before
        .trim_end_matches([' ', ':', '=', '[', '"', '\'', '\\']);
    let is_secret = if name_ends_in(header, "authorization") {
        true
    } else if at.word.eq_ignore_ascii_case("bearer") {
        let prose = [
            "tokens",
            "header",
            "scheme",
            "authentication",
            "authorization",
        ];
        next.len() > 5 && !is_one_of(next, &prose)
    } else {
        let has_inner_capital = next.chars().skip(1).any(|it| it.is_ascii_uppercase());
        at.word.eq_ignore_ascii_case("basic") && next.len() >= 8 && has_inner_capital
    };
    is_secret.then_some(next)
}

/// A JWT, or a PEM file in base64.
fn base64_blob(Word { word, onwards, .. }: Word<'_>) -> Option<&str> {
    let is_start = |rest: &str| BASE64_STARTS.iter().any(|it| rest.starts_with(it));
    let has_capital = word.bytes().any(|it| it.is_ascii_uppercase());
    let start = has_capital.then(|| (0..word.len()).find(|&at| is_start(&word[at..])))??;
    Some(until(&onwards[start..], |it| !is_base64_character(it))).filter(|it| it.len() >= 16)
}

/// The body of a PEM private key, up to its END line or the end of the text.
fn private_key(Word { word, after, .. }: Word<'_>) -> Option<&str> {
    let (kind, rest) = word
        .ends_with("-----BEGIN")
        .then(|| after.split_once("-----"))??;
    kind.contains("PRIVATE KEY")
        .then(|| rest.split("-----END").next())?
}

/// The value that `text` starts with: in quotes, or else up to a space, without closing punctuation.
fn value(text: &str) -> Option<&str> {
    // Text may be filtered twice. The second time, a line break after `***` has become `\n`.
    let is_hidden = text
        .strip_prefix(HIDDEN)
        .is_some_and(|it| it.starts_with('\\'));
    let bare = until(text, char::is_whitespace).trim_end_matches(|it| "\"',;:)}]\\".contains(it));
    quoted(text).or((!is_hidden).then_some(bare))
}

/// What is in the quotes that `text` starts with. They may be escaped, and the closing one missing.
fn quoted(text: &str) -> Option<&str> {
    let opened = text.trim_start_matches('\\');
    let escapes = text.len() - opened.len();
    let quote = opened.chars().next().filter(|it| "\"'".contains(*it))?;
    let inside = &opened[1..];
    // Each level of escaping doubles the backslashes, and puts one more before a quote.
    let closes = |&at: &usize| {
        let backslashes = at - inside[..at].trim_end_matches('\\').len();
        backslashes % (2 * escapes + 2) == escapes
    };
    let end = inside.match_indices(quote).map(|(at, _)| at).find(closes);
    Some(end.map_or(inside, |at| &inside[..at - escapes]))
}

fn name_ends_in(name: &str, ending: &str) -> bool {
    let mut letters = name.bytes().rev().filter(|it| !matches!(it, b'-' | b'_'));
    (ending.bytes().rev()).all(|wanted| {
        letters
            .next()
            .is_some_and(|it| it.eq_ignore_ascii_case(&wanted))
    })
}

fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|it| it.eq_ignore_ascii_case(word))
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '.' | '-')
}

fn is_base64_character(character: char) -> bool {
    is_word_character(character) || "~+/=".contains(character)
}

fn until(text: &str, is_end: impl Fn(char) -> bool) -> &str {
    &text[..text.find(is_end).unwrap_or(text.len())]
}

/// Where `part`, which must be a slice of `whole`, lies in it.
fn range_in(part: &str, whole: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

#[cfg(test)]
mod tests;
