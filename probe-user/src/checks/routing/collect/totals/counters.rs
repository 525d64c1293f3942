//! Reads a device's own packet and byte counters.

use std::io;

use netlink_bindings::rt_link::{IfStatsMsg, Request};

use crate::base::net::Ifindex;
use crate::checks::routing::delivery::{Directions, Volume};
use crate::sys::netlink::Replies;

/// `IFLA_STATS_FILTER_BIT(IFLA_STATS_LINK_64)`.
const LINK_COUNTERS: u32 = 1;

/// The device's traffic since it was created. `None` if it no longer exists.
pub fn counters_of(device: Ifindex) -> io::Result<Option<Directions<Volume>>> {
    let request = Request::new().op_getstats_do(&IfStatsMsg {
        ifindex: device.0,
        filter_mask: LINK_COUNTERS,
        ..Default::default()
    });
    let counters = match Replies::to(&request)?.read() {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => None,
        reply => reply?.and_then(|(_, attributes)| attributes.get_link_64().ok()),
    };
    let volume = |packets, bytes| Volume { packets, bytes };
    Ok(counters.map(|it| Directions {
        inbound: volume(it.rx_packets, it.rx_bytes),
        outbound: volume(it.tx_packets, it.tx_bytes),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_has_counters_and_an_absent_device_has_none() {
        assert!(counters_of(Ifindex(1)).unwrap().is_some());
        assert_eq!(counters_of(Ifindex(0x7fff_fff0)).unwrap(), None);
    }
}
