//! The lines of a recording, through every check's step.
#![no_main]

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use netvitals::recording::replay;

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(lines).unwrap();
    for file in [lines, &gzip.finish().unwrap()] {
        if let Err(error) = replay(file) {
            assert!(!error.to_string().is_empty());
        }
    }
});
