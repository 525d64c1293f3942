//! Reads links, addresses, routes, rules, neighbors and the FDB over netlink: one snapshot, and then
//! notifications. [`Replies`] also serves the other netlink protocols. Nothing here changes a table.

mod bridge_port;
mod decode;
mod far_end;
mod replies;
mod rules;
pub mod sock_diag;
mod tunnels;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::{AF_BRIDGE, AF_INET, AF_INET6};
use netlink_bindings::traits::NetlinkRequest;
use netlink_bindings::{rt_addr, rt_link, rt_neigh, rt_route, rt_rule};
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{RecvFlags, sockopt};

pub use self::bridge_port::blocks_hairpin;
pub use self::decode::{Decoded, decode};
pub use self::far_end::{addresses_at, mtu_at, namespace_of};
pub use self::replies::Replies;
use self::replies::{DATAGRAM_BYTES, socket, split_first};
use crate::base::tables::{Change, LinkKind, MAX_POD_LINKS};

/// About 5,000 notifications. With more waiting, a new snapshot is cheaper.
const BACKLOG_BYTES: usize = 2 << 20;
const DATAGRAMS_AT_ONCE: usize = 4096;

/// A subscription to changes in the tables.
pub struct Netlink {
    notifications: OwnedFd,
    buffer: Vec<u8>,
}

/// The reasons why notifications were not enough, and a new snapshot is needed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gaps {
    /// The kernel dropped notifications.
    pub overflowed: bool,
    /// A notification did not describe all of its effects, as for a route with several next hops.
    pub incomplete: bool,
}

impl Netlink {
    pub fn subscribe() -> io::Result<Self> {
        let groups = libc::RTMGRP_LINK
            | libc::RTMGRP_NEIGH
            | libc::RTMGRP_IPV4_IFADDR
            | libc::RTMGRP_IPV6_IFADDR
            | libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV6_ROUTE
            | libc::RTMGRP_IPV4_RULE
            | 1 << (libc::RTNLGRP_IPV6_RULE - 1);
        let notifications = socket(libc::NETLINK_ROUTE as u32)?;
        sockopt::set_socket_recv_buffer_size_force(&notifications, BACKLOG_BYTES)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&notifications, BACKLOG_BYTES))?;
        rustix::net::bind(&notifications, &SocketAddrNetlink::new(0, groups as u32))?;
        Ok(Self {
            notifications,
            buffer: vec![0; DATAGRAM_BYTES],
        })
    }

    /// Calls `each` with the changes that are waiting.
    pub fn receive(&mut self, mut each: impl FnMut(Change)) -> io::Result<Gaps> {
        let mut gaps = Gaps::default();
        for _ in 0..DATAGRAMS_AT_ONCE {
            match rustix::net::recv(
                &self.notifications,
                &mut self.buffer[..],
                RecvFlags::DONTWAIT,
            ) {
                Ok((length, _)) => {
                    let mut datagram = &self.buffer[..length];
                    while let Some((message, rest)) = split_first(datagram) {
                        datagram = rest;
                        match decode(message.kind, message.flags, message.payload) {
                            Decoded::Change(change) => each(change),
                            Decoded::Incomplete(change) => {
                                gaps.incomplete = true;
                                each(change);
                            }
                            Decoded::Nothing => {}
                        }
                    }
                }
                Err(Errno::NOBUFS) => gaps.overflowed = true,
                Err(Errno::AGAIN) => break,
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(gaps)
    }

    /// Throws away the notifications that are waiting. After an overflow they are older than
    /// those that were lost, and must not be applied to a snapshot.
    pub fn discard(&mut self) {
        for _ in 0..16 * DATAGRAMS_AT_ONCE {
            if rustix::net::recv(&self.notifications, &mut [0; 0], RecvFlags::DONTWAIT)
                == Err(Errno::AGAIN)
            {
                return;
            }
        }
    }
}

/// Whether `address` is at the far end of a veth, as the address of a pod on this node is.
pub fn is_pod_address(address: std::net::IpAddr) -> bool {
    let mut far_ends = Vec::new();
    let _ = dump_links(|entry| {
        if let Change::Link(_, link) = entry {
            far_ends.extend(link.far_end.filter(|_| far_ends.len() < MAX_POD_LINKS));
        }
    });
    let mut addresses = far_ends
        .into_iter()
        .flat_map(|it| addresses_at(it).unwrap_or_default());
    addresses.any(|it| it.addr() == address)
}

/// Calls `each` with every entry of the tables. Neighbors and FDB entries are included only for VXLAN
/// devices. Returns whether the kernel says that the tables changed meanwhile.
pub fn read_tables(mut each: impl FnMut(Change)) -> io::Result<bool> {
    let mut tunnels = BTreeSet::new();
    let mut interrupted = dump_links(|entry| {
        if let Change::Link(index, link) = &entry
            && matches!(link.kind, LinkKind::Vxlan(_))
        {
            tunnels.insert(*index);
        }
        each(entry);
    })?;
    let addresses = rt_addr::Request::new().op_getaddr_dump(&Default::default());
    interrupted |= dump(addresses, &mut each)?;
    let routes = rt_route::Request::new().op_getroute_dump(&Default::default());
    interrupted |= dump(routes, &mut each)?;
    for (family, ipv6) in [(AF_INET, false), (AF_INET6, true)] {
        let mut begin = Some(Change::RulesBegin { ipv6 });
        let rules = rt_rule::Request::new().op_getrule_dump(&rt_rule::FibRuleHdr {
            family: family as u8,
            ..Default::default()
        });
        let listed = dump(rules, |entry| {
            if matches!(&entry, Change::Rule(rule) if rule.ipv6 == ipv6) {
                begin.take().into_iter().chain([entry]).for_each(&mut each);
            }
        });
        match listed {
            // The kernel has no policy routing.
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EAFNOSUPPORT | libc::EOPNOTSUPP)
                ) => {}
            listed => {
                interrupted |= listed?;
                begin.into_iter().for_each(&mut each);
            }
        }
    }
    if tunnels.is_empty() {
        return Ok(interrupted);
    }
    for family in [AF_INET, AF_INET6, AF_BRIDGE] {
        let neighbors = rt_neigh::Request::new().op_getneigh_dump(&rt_neigh::Ndmsg {
            ndm_family: family as u8,
            ..Default::default()
        });
        interrupted |= dump(neighbors, |entry| {
            if entry
                .neighbor_device()
                .is_some_and(|it| tunnels.contains(&it))
            {
                each(entry);
            }
        })?;
    }
    Ok(interrupted)
}

fn dump_links(each: impl FnMut(Change)) -> io::Result<bool> {
    dump(
        rt_link::Request::new().op_getlink_dump(&Default::default()),
        each,
    )
}

/// Returns whether the kernel says that the table changed meanwhile.
fn dump(request: impl NetlinkRequest, mut each: impl FnMut(Change)) -> io::Result<bool> {
    let mut replies = Replies::to(&request)?;
    while let Some(reply) = replies.read_message()? {
        if let Decoded::Change(change) | Decoded::Incomplete(change) =
            decode(reply.kind, 0, reply.payload)
        {
            each(change);
        }
    }
    Ok(replies.was_interrupted())
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.notifications.as_fd()
    }
}

/// One attribute as the kernel encodes it, for tests that must not rely on the bindings' numbers.
#[cfg(test)]
pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
