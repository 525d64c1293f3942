//! The kernel's records of CNI calls, in any order, and the bookkeeping that they drive.
#![no_main]

use netvitals::kernel::cni::decode;
use netvitals::observe::setup::Setup;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut setup = Setup::default();
    for record in bytes.split(|&byte| byte == b'|').filter_map(decode) {
        setup.apply(&record);
        setup.calls.release(record.call);
    }
    for (_, call) in setup.calls.iter() {
        assert!(!call.request.beneficiary().contains(char::is_control));
    }
});
