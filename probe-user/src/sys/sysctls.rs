//! The network sysctls of this network namespace.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result};

const FOLDER: &str = "/proc/sys/net";

/// `name` is a path under /proc/sys/net. `None` if this kernel or that device has no such sysctl.
pub fn read(name: &str) -> Result<Option<u64>> {
    let (path, mut buffer) = (Path::new(FOLDER).join(name), [0; 32]);
    let length = match File::open(&path).and_then(|mut file| file.read(&mut buffer)) {
        Err(error) if error.kind() == ErrorKind::NotFound && Path::new(FOLDER).exists() => {
            return Ok(None);
        }
        length => length.with_context(|| format!("cannot read {}", path.display()))?,
    };
    Ok(String::from_utf8_lossy(&buffer[..length])
        .trim()
        .parse()
        .ok())
}
