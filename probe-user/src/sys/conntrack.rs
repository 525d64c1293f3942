//! Asks conntrack how this node has translated a connection.

use std::io;
use std::net::{IpAddr, SocketAddr};

use netlink_bindings::conntrack::{
    IterableConntrackAttrs, IterableTupleAttrs, Nfgenmsg, OpGetDo, Request,
};

use super::netlink::Replies;

/// The kernel's `IPS_DST_NAT`.
const DESTINATION_TRANSLATED: u32 = 1 << 5;
/// The kernel's `IPS_SEEN_REPLY`.
const REPLY_SEEN: u32 = 1 << 1;
pub const UDP: u8 = libc::IPPROTO_UDP as u8;
pub const TCP: u8 = libc::IPPROTO_TCP as u8;

/// One direction of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

#[derive(Clone, Copy, Debug)]
pub struct Translation {
    /// As the client sent it.
    pub original: Flow,
    /// As it left this node.
    pub translated: Flow,
}

/// Keeps one socket for all lookups. Closing a netfilter socket waits for any change to the ruleset.
#[derive(Default)]
pub struct Conntrack {
    replies: Option<Replies<OpGetDo<'static>>>,
}

impl Conntrack {
    /// `None` if conntrack does not know the connection.
    pub fn look_up(
        &mut self,
        protocol: u8,
        Flow {
            source,
            destination,
        }: Flow,
    ) -> io::Result<Option<Translation>> {
        let family = if source.is_ipv4() {
            libc::AF_INET
        } else {
            libc::AF_INET6
        };
        let mut request = Request::new().op_get_do(&header(family));
        let addresses = request.encode().nested_tuple_orig().nested_tuple_ip();
        let addresses = match (source.ip(), destination.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => addresses.push_ip_v4_src(from).push_ip_v4_dst(to),
            (IpAddr::V6(from), IpAddr::V6(to)) => addresses.push_ip_v6_src(from).push_ip_v6_dst(to),
            _ => return Ok(None),
        };
        (addresses.end_nested().nested_tuple_proto())
            .push_proto_num(protocol)
            .push_proto_src_port(source.port())
            .push_proto_dst_port(destination.port());
        let mut replies = match self.replies.take() {
            Some(earlier) => earlier.reused_for(&request)?,
            None => Replies::to(&request)?,
        };
        let found = match replies.read() {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => None,
            reply => reply?.and_then(|(_, entry)| translation(&entry)),
        };
        self.replies = Some(replies);
        Ok(found)
    }
}

/// Passes on each UDP flow whose destination was translated and has not replied, until `each` returns
/// false. The kernel walks its whole table for this.
pub fn each_unanswered_udp(mut each: impl FnMut(Translation) -> bool) -> io::Result<()> {
    let mask = DESTINATION_TRANSLATED | REPLY_SEEN;
    let mut request = Request::new().op_get_dump(&header(libc::AF_UNSPEC));
    (request.encode())
        .push_status(DESTINATION_TRANSLATED)
        .push_status_mask(mask);
    let mut replies = Replies::to(&request)?;
    while let Some((_, entry)) = replies.read()? {
        let protocol = || entry.get_tuple_orig()?.get_tuple_proto()?.get_proto_num();
        // Kernels before 5.15 ignore the request's filter.
        let is_wanted = entry
            .get_status()
            .is_ok_and(|it| it & mask == DESTINATION_TRANSLATED)
            && protocol().is_ok_and(|it| it == UDP);
        if is_wanted && translation(&entry).is_some_and(|it| !each(it)) {
            break;
        }
    }
    Ok(())
}

fn header(family: i32) -> Nfgenmsg {
    Nfgenmsg {
        nfgen_family: family as u8,
        ..Nfgenmsg::new()
    }
}

fn translation(entry: &IterableConntrackAttrs<'_>) -> Option<Translation> {
    let reply = flow(&entry.get_tuple_reply().ok()?)?;
    Some(Translation {
        original: flow(&entry.get_tuple_orig().ok()?)?,
        translated: Flow {
            source: reply.destination,
            destination: reply.source,
        },
    })
}

fn flow(tuple: &IterableTupleAttrs<'_>) -> Option<Flow> {
    let (ip, ports) = (tuple.get_tuple_ip().ok()?, tuple.get_tuple_proto().ok()?);
    let source =
        (ip.get_ip_v4_src().map(IpAddr::V4)).or_else(|_| ip.get_ip_v6_src().map(IpAddr::V6));
    let destination =
        (ip.get_ip_v4_dst().map(IpAddr::V4)).or_else(|_| ip.get_ip_v6_dst().map(IpAddr::V6));
    Some(Flow {
        source: SocketAddr::new(source.ok()?, ports.get_proto_src_port().ok()?),
        destination: SocketAddr::new(destination.ok()?, ports.get_proto_dst_port().ok()?),
    })
}
