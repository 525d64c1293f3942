//! The addresses and the MTU at the other end of a pod's link, asked for without entering its namespace.

use std::io;

use ipnet::IpNet;
use netlink_packet_core::NLM_F_DUMP;

use super::{Decoded, Replies, attribute, decode, request, split};
use crate::base::net::is_routable;
use crate::base::tables::{Change, FarEnd};

const IFA_TARGET_NETNSID: u16 = 10;
const IFLA_TARGET_NETNSID: u16 = 46;
const MAX_ADDRESSES: usize = 8;

/// Empty if the link or its namespace has gone.
pub fn addresses_at(end: FarEnd) -> io::Result<Vec<IpNet>> {
    let mut addresses = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        match read(end, family as u8, &mut addresses) {
            Err(error) if has_gone(&error) => {}
            outcome => outcome?,
        }
    }
    Ok(addresses)
}

/// `None` if the link or its namespace has gone.
pub fn mtu_at(end: FarEnd) -> io::Result<Option<u32>> {
    let header = [0, end.index.0, 0, 0].map(u32::to_ne_bytes);
    let namespace = attribute(IFLA_TARGET_NETNSID, &end.namespace.to_ne_bytes());
    let question = [header.as_flattened(), &namespace].concat();
    match Replies::to(None, &request(libc::RTM_GETLINK, 0, &question))?.read() {
        Err(error) if has_gone(&error) => Ok(None),
        reply => Ok(reply?.and_then(|it| split::<16>(it.payload())?.1.number(libc::IFLA_MTU))),
    }
}

fn has_gone(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENODEV | libc::EINVAL | libc::ENOENT)
    )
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
