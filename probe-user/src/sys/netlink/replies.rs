//! One netlink request and its replies, whatever the protocol.
//!
//! netlink-socket2 0.3 is no faster for a dump of 200,000 routes, and cannot take this place. It hides
//! that a dump was interrupted, reports every failure to open a socket as `EPERM`, has no timeout
//! and no filtered dumps, and leaves WireGuard's keys in its buffer.

use std::io;
use std::marker::PhantomData;
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use libc::{NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_MULTI, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use netlink_bindings::builtin::Nlmsghdr;
use netlink_bindings::nlctrl;
use netlink_bindings::traits::{NetlinkRequest, Protocol};
use netlink_bindings::utils::parse_i32;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The kernel fills a datagram of a dump up to 32 KiB.
pub(super) const DATAGRAM_BYTES: usize = 64 * 1024;
/// The kernel answers within the call that reads, so only a kernel bug can cause this timeout.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Message<'a> {
    pub kind: u16,
    pub flags: u16,
    pub payload: &'a [u8],
}

/// The replies to a request of type `R`. Each request has its own socket, so that the rest of an
/// abandoned dump is never taken for the answer to a later request.
pub struct Replies<R> {
    socket: OwnedFd,
    datagram: Vec<u8>,
    unread: Range<usize>,
    is_done: bool,
    was_interrupted: bool,
    request: PhantomData<R>,
}

/// `protocol` is one of the `NETLINK_*` numbers.
pub(super) fn socket(protocol: u32) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        NonZero::new(protocol).map(rustix::net::Protocol::from_raw),
    )?)
}

/// The first message of a datagram, and what follows it. `None` if that message is cut short.
pub(super) fn split_first(datagram: &[u8]) -> Option<(Message<'_>, &[u8])> {
    let header = Nlmsghdr::new_from_array(*datagram.first_chunk()?);
    let length = header.len as usize;
    let message = Message {
        kind: header.r#type,
        flags: header.flags,
        payload: datagram.get(Nlmsghdr::len()..length)?,
    };
    let rest = datagram.get(length.next_multiple_of(4)..);
    Some((message, rest.unwrap_or_default()))
}

/// The number that the kernel has given to a family of generic netlink, such as WireGuard's.
fn family_id(name: &[u8]) -> io::Result<u16> {
    let mut request = nlctrl::Request::new().op_getfamily_do();
    request.encode().push_family_name_bytes(name);
    let mut replies = Replies::to(&request)?;
    let family = replies.read()?.ok_or(io::ErrorKind::InvalidData)?;
    Ok(family.get_family_id()?)
}

fn enable_dump_filters(socket: &OwnedFd) -> io::Result<()> {
    let on: libc::c_int = 1;
    // SAFETY: the value is an int of that length, which outlives the call.
    let outcome = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_NETLINK,
            libc::NETLINK_GET_STRICT_CHK,
            (&raw const on).cast(),
            size_of_val(&on) as u32,
        )
    };
    if outcome < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

impl<R: NetlinkRequest> Replies<R> {
    pub fn to(request: &R) -> io::Result<Self> {
        Self::send(request, request.flags(), |_| Ok(()))
    }

    /// Asks only for the entry that the request's header names. For sock_diag, whose bindings have
    /// only dumps.
    pub fn to_lookup(request: &R) -> io::Result<Self> {
        Self::send(request, request.flags() & !(NLM_F_DUMP as u16), |_| Ok(()))
    }

    /// The kernel ignores the filters in a dump request, unless the socket has enabled them.
    pub(super) fn to_filtered_dump(request: &R) -> io::Result<Self> {
        Self::send(request, request.flags(), enable_dump_filters)
    }

    /// Sends another request on the same socket. The earlier request must have had a single reply.
    pub fn reused_for(self, request: &R) -> io::Result<Self> {
        self.ask(request, request.flags())
    }

    fn send(request: &R, flags: u16, prepare: fn(&OwnedFd) -> io::Result<()>) -> io::Result<Self> {
        let socket = socket(match request.protocol() {
            Protocol::Raw { protonum, .. } => protonum.into(),
            Protocol::Generic(_) => libc::NETLINK_GENERIC as u32,
        })?;
        prepare(&socket)?;
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(TIMEOUT))?;
        let unused = Self {
            socket,
            datagram: vec![0; DATAGRAM_BYTES],
            unread: 0..0,
            is_done: true,
            was_interrupted: false,
            request: PhantomData,
        };
        unused.ask(request, flags)
    }

    fn ask(mut self, request: &R, flags: u16) -> io::Result<Self> {
        let header = Nlmsghdr {
            len: (Nlmsghdr::len() + request.payload().len()) as u32,
            r#type: match request.protocol() {
                Protocol::Raw { request_type, .. } => request_type,
                Protocol::Generic(family) => family_id(family)?,
            },
            flags: flags | NLM_F_REQUEST as u16,
            ..Nlmsghdr::new()
        };
        let message = [header.as_slice(), request.payload()].concat();
        rustix::net::send(&self.socket, &message, SendFlags::empty())?;
        (self.unread, self.is_done) = (0..0, false);
        Ok(self)
    }

    /// The next reply, `None` after the last, or the error with which the kernel refused.
    pub fn read(&mut self) -> io::Result<Option<R::ReplyType<'_>>> {
        Ok(self.read_message()?.map(|it| R::decode_reply(it.payload)))
    }

    /// As [`Self::read`], without decoding.
    pub(super) fn read_message(&mut self) -> io::Result<Option<Message<'_>>> {
        if self.is_done {
            return Ok(None);
        }
        if self.unread.is_empty() {
            let (length, _) = rustix::io::retry_on_intr(|| {
                rustix::net::recv(&self.socket, &mut self.datagram[..], RecvFlags::empty())
            })?;
            self.unread = 0..length;
        }
        let (message, rest) = split_first(&self.datagram[self.unread.clone()])
            .ok_or_else(|| io::Error::other("a netlink message is cut short"))?;
        self.unread.start = self.unread.end - rest.len();
        let flags = i32::from(message.flags);
        self.was_interrupted |= flags & NLM_F_DUMP_INTR != 0;
        let is_status = matches!(message.kind.into(), NLMSG_DONE | NLMSG_ERROR);
        self.is_done = is_status || flags & NLM_F_MULTI == 0;
        if !is_status {
            return Ok(Some(message));
        }
        match parse_i32(message.payload).unwrap_or(0) {
            0.. => Ok(None),
            code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
        }
    }

    /// Whether the kernel says that the table changed while it was dumped.
    pub fn was_interrupted(&self) -> bool {
        self.was_interrupted
    }
}

/// Wipes the buffer, because WireGuard's replies hold private keys.
impl<R> Drop for Replies<R> {
    fn drop(&mut self) {
        self.datagram.fill(0);
        std::hint::black_box(&self.datagram);
    }
}

#[cfg(test)]
mod tests {
    use netlink_bindings::rt_link::{Ifinfomsg, Request};
    use proptest::prelude::*;

    use super::*;

    fn link(ifi_index: i32) -> Ifinfomsg {
        Ifinfomsg {
            ifi_index,
            ..Ifinfomsg::new()
        }
    }

    fn kinds_of_replies(request: impl NetlinkRequest) -> io::Result<Vec<u16>> {
        let (mut replies, mut kinds) = (Replies::to(&request)?, Vec::new());
        while let Some(reply) = replies.read_message()? {
            kinds.push(reply.kind);
        }
        kinds.dedup();
        Ok(kinds)
    }

    #[test]
    fn a_dump_and_a_single_reply_both_end() {
        let dump = kinds_of_replies(Request::new().op_getlink_dump(&link(0)));
        assert_eq!(dump.unwrap(), [libc::RTM_NEWLINK]);
        let single = kinds_of_replies(Request::new().op_getlink_do(&link(1)));
        assert_eq!(single.unwrap(), [libc::RTM_NEWLINK]);
    }

    #[test]
    fn a_refusal_is_the_kernels_error() {
        let refusal = kinds_of_replies(Request::new().op_getlink_do(&link(0x7fff_fff0)));
        assert_eq!(refusal.unwrap_err().raw_os_error(), Some(libc::ENODEV));
    }

    #[test]
    fn a_generic_family_is_found_by_its_name() {
        assert_eq!(family_id(b"nlctrl").unwrap(), libc::GENL_ID_CTRL as u16);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_message_lies_within_its_datagram_and_reading_moves_on(
            length in 0u32..400,
            tail in prop::collection::vec(any::<u8>(), 0..400),
        ) {
            let datagram = [&length.to_ne_bytes()[..], &tail].concat();
            let fits = (16..=datagram.len()).contains(&(length as usize));
            let split = split_first(&datagram);
            prop_assert_eq!(split.is_some(), fits);
            if let Some((message, rest)) = split {
                prop_assert!(16 + message.payload.len() + rest.len() <= datagram.len());
            }
        }
    }
}
