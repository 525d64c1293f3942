//! The kernel's word on its tables, in any order, and the routing verdict that rests on them.
#![no_main]

use std::time::Duration;

use netvitals::clock::Moment;
use netvitals::diagnosis::routing::{Policy, diagnose};
use netvitals::host::netlink::{Decoded, decode};
use netvitals::observe::routing::Observations;

const POLICY: Policy = Policy {
    hold: Duration::from_secs(1),
    active: true,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut seen, mut now) = (Observations::default(), Moment::BOOT);
    for message in bytes.split(|&byte| byte == b'|') {
        let [kind, flags, payload @ ..] = message else {
            continue;
        };
        if let Decoded::Change(change) | Decoded::Partly(change) =
            decode((*kind).into(), u16::from(*flags) << 8, payload)
        {
            now = now + POLICY.hold;
            seen.apply(change, now);
            seen.refresh(now);
            assert_eq!(
                diagnose(&seen, POLICY, now).peers.len(),
                seen.overlays.len()
            );
        }
    }
});
