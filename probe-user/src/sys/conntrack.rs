//! Asks conntrack how this node has translated connections, and what has gone wrong in it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use netlink_bindings::conntrack::{
    IterableConntrackAttrs, IterableTupleAttrs, Nfgenmsg, OpGetDo, Request,
};

use netlink_bindings::traits::Pusher;
use netlink_bindings::utils::{finalize_nested_header, find_attr, push_header, push_nested_header};

use super::netlink::Replies;
use super::sysctls;

/// The kernel's `IPS_DST_NAT`.
const DESTINATION_TRANSLATED: u32 = 1 << 5;
/// The kernel's `IPS_SEEN_REPLY`.
const REPLY_SEEN: u32 = 1 << 1;
/// The kernel's `IPS_ASSURED`.
const ASSURED: u32 = 1 << 2;
pub const UDP: u8 = libc::IPPROTO_UDP as u8;
pub const TCP: u8 = libc::IPPROTO_TCP as u8;

/// One direction of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

#[derive(Clone, Copy, Debug)]
pub struct Translation {
    pub protocol: u8,
    /// As the client sent it.
    pub original: Flow,
    /// As it left this node.
    pub translated: Flow,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub translation: Translation,
    pub is_answered: bool,
    /// For UDP: it has gone on after its first answer.
    pub is_assured: bool,
    /// Each packet sets this to the timeout again.
    pub remaining: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Everything,
    Udp,
    UnansweredUdpOfServices,
}

/// Packets that conntrack could not track, and new connections for which it had no free tuple.
#[derive(Clone, Copy, Default)]
pub struct Failures {
    pub invalid: u32,
    pub insert_failed: u32,
}

/// How many entries this network namespace has. Asking for them would load conntrack's modules on a
/// host that does without them, so do not ask if there are none.
pub fn entries() -> u64 {
    let count = sysctls::read("netfilter/nf_conntrack_count");
    count.ok().flatten().unwrap_or(0)
}

/// Since boot. The counts wrap.
pub fn failures() -> io::Result<Failures> {
    let request = Request::new().op_get_stats_dump(&header(libc::AF_UNSPEC));
    let (mut replies, mut sum) = (Replies::to(&request)?, Failures::default());
    while let Some((_, of_cpu)) = replies.read()? {
        sum.invalid = sum.invalid.wrapping_add(of_cpu.get_invalid().unwrap_or(0));
        sum.insert_failed =
            (sum.insert_failed).wrapping_add(of_cpu.get_insert_failed().unwrap_or(0));
    }
    Ok(sum)
}

/// Keeps one socket for all lookups. Closing a netfilter socket waits for any change to the ruleset.
#[derive(Default)]
pub struct Conntrack {
    replies: Option<Replies<OpGetDo<'static>>>,
}

impl Conntrack {
    /// `None` if conntrack does not know the connection.
    pub fn look_up(&mut self, protocol: u8, flow: Flow) -> io::Result<Option<Translation>> {
        Ok(self.entry(protocol, flow)?.map(|it| it.translation))
    }

    pub fn entry(&mut self, protocol: u8, flow: Flow) -> io::Result<Option<Entry>> {
        self.ask(protocol, flow, |_| true)
    }

    /// Finds only a TCP connection that is open, or has just been reset. `flow` may be either direction.
    pub fn look_up_open(&mut self, flow: Flow) -> io::Result<Option<Translation>> {
        const ESTABLISHED: u8 = 3;
        const CLOSE: u8 = 8;
        // The attributes of the protocol's data, of TCP's, and of its state.
        let found = self.ask(TCP, flow, |entry| {
            matches!(
                [4, 1, 1].into_iter().try_fold(entry, find_attr),
                Some([ESTABLISHED | CLOSE])
            )
        })?;
        Ok(found.map(|it| it.translation))
    }

    fn ask(
        &mut self,
        protocol: u8,
        Flow {
            source,
            destination,
        }: Flow,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> io::Result<Option<Entry>> {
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
            reply => reply?.and_then(|(_, it)| entry(&it).filter(|_| is_wanted(it.get_buf()))),
        };
        self.replies = Some(replies);
        Ok(found)
    }
}

/// Passes on the entries until `take` returns false. The kernel walks its table, in the order of its
/// hashes, only as far as is needed for that.
pub fn each(wanted: Wanted, mut take: impl FnMut(Entry) -> bool) -> io::Result<()> {
    let mask = DESTINATION_TRANSLATED | REPLY_SEEN;
    let families: &[i32] = match wanted {
        _ if entries() == 0 => &[],
        // A filter by protocol needs a family.
        Wanted::Udp => &[libc::AF_INET, libc::AF_INET6],
        _ => &[libc::AF_UNSPEC],
    };
    for &family in families {
        let mut request = Request::new().op_get_dump(&header(family));
        match wanted {
            Wanted::Everything => {}
            Wanted::Udp => filter_by_udp(request.encode().as_vec_mut()),
            Wanted::UnansweredUdpOfServices => {
                (request.encode())
                    .push_status(DESTINATION_TRANSLATED)
                    .push_status_mask(mask);
            }
        }
        let mut replies = Replies::to(&request)?;
        while let Some((_, attributes)) = replies.read()? {
            let (Some(entry), Ok(status)) = (entry(&attributes), attributes.get_status()) else {
                continue;
            };
            // Kernels before 5.15 ignore the filter by status.
            let is_wanted = match wanted {
                Wanted::Everything | Wanted::Udp => true,
                Wanted::UnansweredUdpOfServices => {
                    status & mask == DESTINATION_TRANSLATED && entry.translation.protocol == UDP
                }
            };
            if is_wanted && !take(entry) {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The numbers are those of `nfnetlink_conntrack.h`, but for the flag, which is the kernel's own.
fn filter_by_udp(request: &mut Vec<u8>) {
    const BY_PROTOCOL: u32 = 1 << 3;
    let tuple = [1, 2].map(|kind| push_nested_header(request, kind));
    push_header(request, 1, 1);
    request.push(UDP);
    (tuple.into_iter()).for_each(|at| finalize_nested_header(request, at));
    let filter = push_nested_header(request, 25);
    push_header(request, 1, 4);
    request.extend(BY_PROTOCOL.to_ne_bytes());
    finalize_nested_header(request, filter);
}

fn header(family: i32) -> Nfgenmsg {
    Nfgenmsg {
        nfgen_family: family as u8,
        ..Nfgenmsg::new()
    }
}

fn entry(attributes: &IterableConntrackAttrs<'_>) -> Option<Entry> {
    let status = attributes.get_status().ok()?;
    Some(Entry {
        translation: translation(attributes)?,
        is_answered: status & REPLY_SEEN != 0,
        is_assured: status & ASSURED != 0,
        remaining: Duration::from_secs(attributes.get_timeout().unwrap_or(0).into()),
    })
}

fn translation(entry: &IterableConntrackAttrs<'_>) -> Option<Translation> {
    let reply = flow(&entry.get_tuple_reply().ok()?)?;
    let original = entry.get_tuple_orig().ok()?;
    Some(Translation {
        protocol: original.get_tuple_proto().ok()?.get_proto_num().ok()?,
        original: flow(&original)?,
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
