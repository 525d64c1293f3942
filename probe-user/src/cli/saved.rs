//! Reads the files that users give to `replay`, `history` and `fleet`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::engine::recording::GZIP;

/// kubectl's list of 5,000 Nodes comes near this.
const MAX_BYTES: u64 = 256 << 20;

pub enum Saved {
    /// Gzip data, which is taken for one or more recordings.
    Recordings(Vec<u8>),
    Text(String),
}

/// `-` is stdin.
pub fn read(path: &Path) -> Result<Saved> {
    let (source, size): (Box<dyn Read>, _) = if path.as_os_str() == "-" {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        (Box::new(file), size)
    };
    let mut bytes = Vec::new();
    if size <= MAX_BYTES {
        bytes.reserve(size as usize + 1);
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    }
    ensure!(
        size.max(bytes.len() as u64) <= MAX_BYTES,
        "it is too large: a file may have at most {} MiB",
        MAX_BYTES >> 20
    );
    if bytes.starts_with(&GZIP) {
        return Ok(Saved::Recordings(bytes));
    }
    // Joined files each bring their own byte order mark.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(Saved::Text(text.replace('\u{feff}', "")))
}
