//! CNI configuration in each of its forms, and flannel's subnet file.

use std::path::Path;

use crate::checks::setup::collect::network::config;
use crate::sys::subnet_file::SubnetFile;

pub fn run(bytes: &[u8]) {
    for name in ["a.conf", "a.conflist", "a.json"] {
        match config::parse(Path::new(name), bytes, |_| vec![]) {
            Ok(network) => assert!(!network.plugins.is_empty()),
            Err(fault) => assert!(!fault.is_empty()),
        }
    }
    if let Err(fault) = SubnetFile::parse(bytes) {
        assert!(!fault.to_string().is_empty());
    }
}
