//! Where each node's witness is, as the roster or `--witness-file` says.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// Room for 20,000 nodes with two address families.
pub const MAX_WITNESSES: usize = 40_000;
const LONGEST_NAME: usize = 253;

/// A dual-stack witness is listed twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    pub node: String,
    pub host: IpAddr,
    pub address: IpAddr,
}

/// Reads lines of `NODE HOST_ADDRESS WITNESS_ADDRESS`. A `#` begins a comment.
pub fn parse(text: &str) -> Result<Vec<Listed>, String> {
    let mut listed = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let address = |word: &str| {
            let parsed = word.parse::<IpAddr>().map(|it| it.to_canonical());
            parsed.map_err(|_| format!("line {number} has {word:.64} where an IP address belongs"))
        };
        let content = line.split('#').next().unwrap_or_default();
        match Vec::from_iter(content.split_whitespace())[..] {
            [] => {}
            _ if listed.len() == MAX_WITNESSES => {
                return Err(format!("it lists more than {MAX_WITNESSES} witnesses"));
            }
            [node, host, witness]
                if node.len() <= LONGEST_NAME && !node.contains(char::is_control) =>
            {
                listed.push(Listed {
                    node: node.into(),
                    host: address(host)?,
                    address: address(witness)?,
                })
            }
            _ => {
                return Err(format!(
                    "line {number} is not NODE HOST_ADDRESS WITNESS_ADDRESS"
                ));
            }
        }
    }
    Ok(listed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_an_editor_saves_it_reads_like_a_clean_one() {
        let clean = parse("w1 10.0.0.1 10.244.1.5\nw1 10.0.0.1 fd00::5\n").unwrap();
        assert_eq!(clean.len(), 2);
        let saved = "\u{feff}# nodes\r\n\r\n w1\t10.0.0.1   10.244.1.5 # first\r\nw1 ::ffff:10.0.0.1 FD00::5";
        assert_eq!(parse(saved).unwrap(), clean);
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = |text| parse(text).unwrap_err();
        assert!(error("\nw1 10.0.0.1").starts_with("line 2 is not NODE"));
        assert!(error("w1 10.0.0.1 <none>").contains("line 1 has <none>"));
        assert!(error(&"w 10.0.0.1 10.0.0.2\n".repeat(MAX_WITNESSES + 1)).contains("more than"));
    }
}
