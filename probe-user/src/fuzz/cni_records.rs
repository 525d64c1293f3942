//! The kernel's records of CNI calls, in any order, and the setup verdict that rests on them.

use std::time::Duration;

use crate::checks::setup::collect::programs::decode;
use crate::checks::setup::state::{Input, Setup};
use crate::engine::step::Step;

const HOLD: Duration = Duration::from_secs(1);

pub fn run(bytes: &[u8]) {
    let mut step = Step::<Setup>::new(HOLD, HOLD);
    for record in bytes.split(|&byte| byte == b'|').filter_map(decode) {
        let at = record.at;
        step.apply(at, Input::Process(record));
        step.assess(at);
    }
    for (_, call) in step.model().calls.iter() {
        assert!(!call.request.pod_or_container().contains(char::is_control));
    }
}
