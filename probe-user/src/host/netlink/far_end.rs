//! The addresses at the other end of a pod's link, asked for without entering its namespace.

use std::io;

use ipnet::IpNet;
use netlink_packet_core::NLM_F_DUMP;

use super::{Decoded, Replies, attribute, decode, request};
use crate::net::is_routable;
use crate::observe::routing::{Change, FarEnd};

const IFA_TARGET_NETNSID: u16 = 10;
const MAX_ADDRESSES: usize = 8;

/// Empty if the link or its namespace has gone.
pub fn addresses_at(end: FarEnd) -> io::Result<Vec<IpNet>> {
    let mut addresses = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        match read(end, family as u8, &mut addresses) {
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::ENODEV | libc::EINVAL | libc::ENOENT)
                ) => {}
            outcome => outcome?,
        }
    }
    Ok(addresses)
}

fn read(end: FarEnd, family: u8, addresses: &mut Vec<IpNet>) -> io::Result<()> {
    let namespace = attribute(IFA_TARGET_NETNSID, &end.namespace.to_ne_bytes());
    let question = [
        &[family, 0, 0, 0],
        &end.index.0.to_ne_bytes(),
        &namespace[..],
    ]
    .concat();
    let mut replies =
        Replies::to_filtered_dump(&request(libc::RTM_GETADDR, NLM_F_DUMP, &question))?;
    while let Some(reply) = replies.read()? {
        if let Decoded::Change(Change::Address(_, address)) =
            decode(reply.message_type(), 0, reply.payload())
            && is_routable(address.addr())
            && !addresses.contains(&address)
            && addresses.len() < MAX_ADDRESSES
        {
            addresses.push(address);
        }
    }
    Ok(())
}
