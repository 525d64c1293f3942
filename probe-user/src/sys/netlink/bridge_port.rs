//! Whether a bridge sends a frame back out of the port that it came in by.

use std::io;

use netlink_bindings::rt_link::{Ifinfomsg, Request};
use netlink_bindings::utils::{find_attr, parse_u32};

use super::Replies;
use crate::base::net::Ifindex;

// From `linux/if_link.h`.
const MASTER: u16 = 10;
const LINK_INFO: u16 = 18;
const PROMISCUITY: u16 = 30;
const PORT_KIND: u16 = 4;
const PORT_DATA: u16 = 5;
const HAIRPIN_MODE: u16 = 4;

/// False for a link that is no bridge's port. A promiscuous bridge passes such frames to the host,
/// which routes them back.
pub fn blocks_hairpin(link: Ifindex) -> io::Result<bool> {
    let port = attributes(link.0)?;
    let bridge_without_hairpin = || {
        let info = find_attr(&port, LINK_INFO)?;
        let is_off = find_attr(info, PORT_KIND)? == b"bridge\0"
            && find_attr(find_attr(info, PORT_DATA)?, HAIRPIN_MODE)? == [0];
        parse_u32(find_attr(&port, MASTER)?).filter(|_| is_off)
    };
    let Some(bridge) = bridge_without_hairpin() else {
        return Ok(false);
    };
    Ok(find_attr(&attributes(bridge)?, PROMISCUITY).and_then(parse_u32) == Some(0))
}

fn attributes(index: u32) -> io::Result<Vec<u8>> {
    let request = Request::new().op_getlink_do(&Ifinfomsg {
        ifi_index: index.cast_signed(),
        ..Ifinfomsg::new()
    });
    let mut replies = Replies::to(&request)?;
    Ok(replies
        .read()?
        .map_or(Vec::new(), |(_, it)| it.get_buf().to_vec()))
}
