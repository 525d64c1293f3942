//! The kernel's records of CNI calls, in any order, and the bookkeeping that they drive.
#![no_main]

use netvitals::kernel::cni::decode;
use netvitals::observe::setup::{Calls, Change};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut calls = Calls::default();
    for record in bytes.split(|&byte| byte == b'|').filter_map(decode) {
        if calls.apply(&record) == Some(Change::Ended) {
            calls.release(record.call);
        }
    }
    for (_, call) in calls.iter() {
        assert!(!call.request.beneficiary().contains(char::is_control));
    }
});
