//! The kernel's records of CNI calls, in any order, and the setup verdict that rests on them.
#![no_main]

use std::time::Duration;

use netvitals::kernel::cni::decode;
use netvitals::observe::setup::{Input, Setup};
use netvitals::step::Step;

const HOLD: Duration = Duration::from_secs(1);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut step = Step::<Setup>::new(HOLD, HOLD);
    for record in bytes.split(|&byte| byte == b'|').filter_map(decode) {
        let at = record.at;
        step.apply(at, Input::Process(record));
        step.assess(at);
    }
    for (_, call) in step.model().calls.iter() {
        assert!(!call.request.beneficiary().contains(char::is_control));
    }
});
