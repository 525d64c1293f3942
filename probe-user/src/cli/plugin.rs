//! Under the name `kubectl-netvitals`, the program is a plugin of kubectl, and `fleet` is implied,
//! or `--cluster` for `why`.

use std::ffi::OsString;
use std::path::Path;

const NAME: &str = "kubectl-netvitals";
/// Commands that work on a laptop as they are. Others, such as `history`, go to `fleet`, since they
/// would otherwise look at the laptop itself.
const UNCHANGED: [&str; 7] = [
    "fleet",
    "explain",
    "replay",
    "schema",
    "help",
    "--version",
    "-V",
];

pub fn with_implied_command(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let is_plugin = arguments
        .first()
        .is_some_and(|it| Path::new(it).file_name() == Some(NAME.as_ref()));
    let is_unchanged = |word: &OsString| UNCHANGED.iter().any(|it| word == it);
    if is_plugin && arguments.get(1).is_some_and(|it| it == "why") {
        arguments.insert(2, "--cluster".into());
    } else if is_plugin && !arguments.get(1).is_some_and(is_unchanged) {
        arguments.insert(1, "fleet".into());
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_plugin_implies_fleet() {
        for (given, meant) in [
            ("bin/kubectl-netvitals", "bin/kubectl-netvitals fleet"),
            (
                "kubectl-netvitals history -n a",
                "kubectl-netvitals fleet history -n a",
            ),
            ("kubectl-netvitals fleet w1", "kubectl-netvitals fleet w1"),
            ("kubectl-netvitals explain", "kubectl-netvitals explain"),
            (
                "kubectl-netvitals why a",
                "kubectl-netvitals why --cluster a",
            ),
            ("netvitals history", "netvitals history"),
        ] {
            let words = |line: &str| Vec::from_iter(line.split(' ').map(OsString::from));
            assert_eq!(with_implied_command(words(given)), words(meant));
        }
    }
}
