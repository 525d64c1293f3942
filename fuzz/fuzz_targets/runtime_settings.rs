//! The TOML files of containerd and CRI-O.
#![no_main]

use netvitals::host::cni::toml;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut has_keyless_value = false;
    let is_valid = toml::values(text, |keys, _| has_keyless_value |= keys.is_empty());
    assert!(!(is_valid && has_keyless_value));
});
