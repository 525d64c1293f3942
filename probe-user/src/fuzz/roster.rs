//! What a daemon reads from the ConfigMaps of the roster.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::roster::publishing::documents::{self, Notice, Whole};

pub fn run(text: &[u8]) {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(text).unwrap();
    for bytes in [text, &gzip.finish().unwrap()] {
        let _ = Notice::decode(bytes);
        if let Ok(whole) = Whole::decode(bytes) {
            let again = Whole::decode(&documents::encode(&whole).unwrap()).unwrap();
            assert_eq!(again.nodes, whole.nodes);
        }
    }
}
