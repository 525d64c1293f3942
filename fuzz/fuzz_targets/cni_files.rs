//! CNI configuration in each of its forms, and flannel's subnet file.
#![no_main]

use std::path::Path;

use netvitals::host::cni::config;
use netvitals::host::subnet_file::SubnetFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for name in ["a.conf", "a.conflist", "a.json"] {
        match config::parse(Path::new(name), bytes, |_| vec![]) {
            Ok(network) => assert!(!network.plugins.is_empty()),
            Err(fault) => assert!(!fault.is_empty()),
        }
    }
    if let Err(fault) = SubnetFile::parse(bytes) {
        assert!(!fault.to_string().is_empty());
    }
});
