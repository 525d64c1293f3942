//! What a device has counted itself.

use std::io;

use crate::base::net::Ifindex;
use crate::checks::routing::delivery::{Directions, Volume};
use crate::sys::netlink::{Replies, request, split};

const IFLA_STATS_LINK_64: u16 = 1;

/// Its packets since it was made. `None` if it has gone.
pub fn counters_of(device: Ifindex) -> io::Result<Option<Directions<Volume>>> {
    let wanted = 1_u32 << (IFLA_STATS_LINK_64 - 1);
    let question = [0, device.0, wanted].map(u32::to_ne_bytes);
    let mut replies = Replies::to(
        None,
        &request(libc::RTM_GETSTATS, 0, question.as_flattened()),
    )?;
    match replies.read() {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        reply => Ok(reply?.and_then(|it| decode(it.payload()))),
    }
}

fn decode(payload: &[u8]) -> Option<Directions<Volume>> {
    let (_, attributes) = split::<12>(payload)?;
    let start = attributes.get(IFLA_STATS_LINK_64)?.first_chunk::<32>()?;
    let [packets_in, packets_out, bytes_in, bytes_out] = bytemuck::pod_read_unaligned(start);
    let volume = |packets, bytes| Volume { packets, bytes };
    Some(Directions {
        inbound: volume(packets_in, bytes_in),
        outbound: volume(packets_out, bytes_out),
    })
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
