//! The kernel's messages about its tables, in any order, and the routing verdict that rests on them.

use std::time::Duration;

use crate::base::clock::Moment;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::Input;
use crate::engine::step::Step;
use crate::sys::netlink::{Decoded, decode};

const HOLD: Duration = Duration::from_secs(1);

pub fn run(bytes: &[u8]) {
    let (mut step, mut now) = (Step::<Routing>::new(HOLD, HOLD), Moment::BOOT);
    step.apply(now, Input::Probing(true));
    for message in bytes.split(|&byte| byte == b'|') {
        let [kind, flags, payload @ ..] = message else {
            continue;
        };
        if let Decoded::Change(change) | Decoded::Incomplete(change) =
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
}
