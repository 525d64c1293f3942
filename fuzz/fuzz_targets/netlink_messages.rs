//! The kernel's messages about its tables, in any order, and the routing verdict that rests on them.
#![no_main]

use std::time::Duration;

use netvitals::clock::Moment;
use netvitals::host::netlink::{Decoded, decode};
use netvitals::observe::routing::Input;
use netvitals::step::{Routing, Step};

const HOLD: Duration = Duration::from_secs(1);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut step, mut now) = (Step::<Routing>::new(HOLD, HOLD), Moment::BOOT);
    step.apply(now, Input::Probing(true));
    for message in bytes.split(|&byte| byte == b'|') {
        let [kind, flags, payload @ ..] = message else {
            continue;
        };
        if let Decoded::Change(change) | Decoded::Partly(change) =
            decode((*kind).into(), u16::from(*flags) << 8, payload)
        {
            now = now + HOLD;
            step.apply(now, Input::Change(change));
            step.apply(now, Input::Refresh);
            step.assess(now);
            let routing = step.model();
            assert_eq!(routing.paths.len(), routing.observations.overlays.len());
        }
    }
});
