//! The lines of a recording, through every check's step.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::checks;

pub fn run(lines: &[u8]) {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(lines).unwrap();
    for file in [lines, &gzip.finish().unwrap()] {
        if let Err(error) = checks::replay(file) {
            assert!(!error.to_string().is_empty());
        }
    }
}
