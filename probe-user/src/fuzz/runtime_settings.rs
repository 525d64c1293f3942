//! The TOML files of containerd and CRI-O.

use crate::checks::setup::collect::runtime::toml;

pub fn run(text: &str) {
    toml::parse::<serde_json::Value>(text);
}
