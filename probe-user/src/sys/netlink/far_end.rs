//! The addresses and the MTU at the other end of a pod's link, asked for without entering its namespace.

use std::io;

use ipnet::IpNet;
use netlink_bindings::traits::{NetlinkRequest, Protocol};
use netlink_bindings::utils::{find_attr, parse_i32};
use netlink_bindings::{rt_addr, rt_link};

use super::Replies;
use super::decode::interface_address;
use crate::base::net::is_routable;
use crate::base::tables::FarEnd;

const MAX_ADDRESSES: usize = 8;

/// The id by which links here name the process's network namespace. `None` if no link leads there.
pub fn namespace_of(pid: u32) -> io::Result<Option<u32>> {
    const NETNSA_PID: u16 = 2;
    let attribute = [8, NETNSA_PID].map(u16::to_ne_bytes).concat();
    let request = NamespaceRequest([&[0; 4], &attribute[..], &pid.to_ne_bytes()].concat());
    Ok(Replies::to(&request)?.read()?.flatten())
}

/// netlink-bindings 0.3 lacks `RTM_GETNSID`.
struct NamespaceRequest(Vec<u8>);

impl NetlinkRequest for NamespaceRequest {
    type ReplyType<'a> = Option<u32>;

    fn protocol(&self) -> Protocol {
        Protocol::Raw {
            protonum: libc::NETLINK_ROUTE as u16,
            request_type: libc::RTM_GETNSID,
        }
    }

    fn flags(&self) -> u16 {
        0
    }

    fn payload(&self) -> &[u8] {
        &self.0
    }

    fn decode_reply(reply: &[u8]) -> Option<u32> {
        const NETNSA_NSID: u16 = 1;
        parse_i32(find_attr(reply.get(4..)?, NETNSA_NSID)?)?
            .try_into()
            .ok()
    }
}

/// Empty if the link or its namespace no longer exists.
pub fn addresses_at(end: FarEnd) -> io::Result<Vec<IpNet>> {
    let mut addresses = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        match add_addresses(end, family as u8, &mut addresses) {
            Err(error) if is_deleted(&error) => {}
            outcome => outcome?,
        }
    }
    Ok(addresses)
}

/// `None` if the link or its namespace no longer exists.
pub fn mtu_at(end: FarEnd) -> io::Result<Option<u32>> {
    let mut request = rt_link::Request::new().op_getlink_do(&rt_link::Ifinfomsg {
        ifi_index: end.index.0.cast_signed(),
        ..Default::default()
    });
    request
        .encode()
        .push_target_netnsid(end.namespace.cast_signed());
    match Replies::to(&request)?.read() {
        Err(error) if is_deleted(&error) => Ok(None),
        reply => Ok(reply?.and_then(|(_, link)| link.get_mtu().ok())),
    }
}

fn is_deleted(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENODEV | libc::EINVAL | libc::ENOENT)
    )
}

fn add_addresses(end: FarEnd, family: u8, addresses: &mut Vec<IpNet>) -> io::Result<()> {
    let mut request = rt_addr::Request::new().op_getaddr_dump(&rt_addr::Ifaddrmsg {
        ifa_family: family,
        ifa_index: end.index.0,
        ..Default::default()
    });
    request
        .encode()
        .push_target_netnsid(&end.namespace.to_ne_bytes());
    let mut replies = Replies::to_filtered_dump(&request)?;
    while let Some((header, attributes)) = replies.read()? {
        if let Some(address) = interface_address(&header, attributes)
            && is_routable(address.addr())
            && !addresses.contains(&address)
            && addresses.len() < MAX_ADDRESSES
        {
            addresses.push(address);
        }
    }
    Ok(())
}
