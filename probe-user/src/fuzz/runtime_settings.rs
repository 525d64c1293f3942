//! The TOML files of containerd and CRI-O.

use crate::checks::setup::collect::runtime::toml;

pub fn run(text: &str) {
    let mut has_keyless_value = false;
    let is_valid = toml::values(text, |keys, _| has_keyless_value |= keys.is_empty());
    assert!(!(is_valid && has_keyless_value));
}
