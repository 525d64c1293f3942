//! One netlink request and its replies, whatever the protocol.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use netlink_packet_core::{
    NLM_F_DUMP_INTR, NLM_F_MULTIPART, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The kernel fills a datagram of a dump up to 32 KiB.
pub(super) const DATAGRAM: usize = 64 * 1024;
/// The kernel answers within the call that reads, so only a fault of its own runs this out.
const PATIENCE: Duration = Duration::from_secs(10);

pub type Message<'a> = NetlinkBuffer<&'a [u8]>;

/// Holds a socket of its own, so that the rest of an abandoned dump reaches nobody.
pub struct Replies {
    socket: OwnedFd,
    datagram: Vec<u8>,
    unread: Range<usize>,
    is_done: bool,
    was_interrupted: bool,
}

/// `None` is the routing protocol.
pub(super) fn socket(protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
    Ok(rustix::net::socket_with(
        family,
        kind,
        SocketFlags::CLOEXEC,
        protocol,
    )?)
}

/// The first message of a datagram, and what follows it.
pub(super) fn split_first(datagram: &[u8]) -> io::Result<(Message<'_>, &[u8])> {
    let message = NetlinkBuffer::new_checked(datagram).map_err(io::Error::other)?;
    let end = (message.length() as usize).next_multiple_of(4);
    Ok((message, datagram.get(end..).unwrap_or_default()))
}

impl Replies {
    pub fn to(protocol: Option<Protocol>, request: &[u8]) -> io::Result<Self> {
        Self::on(socket(protocol)?, request)
    }

    /// The kernel heeds the filters in a request for a dump only from a socket that asks it to.
    pub(super) fn to_filtered_dump(request: &[u8]) -> io::Result<Self> {
        let (socket, on) = (socket(None)?, 1 as libc::c_int);
        let (value, length) = ((&raw const on).cast(), size_of_val(&on) as u32);
        // SAFETY: the value is an int of that length, which outlives the call.
        let outcome = unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_NETLINK,
                libc::NETLINK_GET_STRICT_CHK,
                value,
                length,
            )
        };
        if outcome < 0 {
            return Err(io::Error::last_os_error());
        }
        Self::on(socket, request)
    }

    fn on(socket: OwnedFd, request: &[u8]) -> io::Result<Self> {
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
        rustix::net::send(&socket, request, SendFlags::empty())?;
        Ok(Self {
            socket,
            datagram: vec![0; DATAGRAM],
            unread: 0..0,
            is_done: false,
            was_interrupted: false,
        })
    }

    /// The next reply, `None` after the last, or the error with which the kernel refused.
    pub fn read(&mut self) -> io::Result<Option<Message<'_>>> {
        if self.is_done {
            return Ok(None);
        }
        if self.unread.is_empty() {
            let (length, _) = rustix::io::retry_on_intr(|| {
                rustix::net::recv(&self.socket, &mut self.datagram[..], RecvFlags::empty())
            })?;
            self.unread = 0..length;
        }
        let (message, rest) = split_first(&self.datagram[self.unread.clone()])?;
        self.unread.start = self.unread.end - rest.len();
        self.was_interrupted |= message.flags() & NLM_F_DUMP_INTR != 0;
        let is_verdict = matches!(message.message_type(), NLMSG_DONE | NLMSG_ERROR);
        self.is_done = is_verdict || message.flags() & NLM_F_MULTIPART == 0;
        if !is_verdict {
            return Ok(Some(message));
        }
        let code = message.payload().first_chunk().copied();
        match code.map_or(0, i32::from_ne_bytes) {
            0.. => Ok(None),
            code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
        }
    }

    /// Whether the kernel says that the table changed while it was dumped.
    pub fn was_interrupted(&self) -> bool {
        self.was_interrupted
    }
}

/// Some replies hold keys, as WireGuard's do.
impl Drop for Replies {
    fn drop(&mut self) {
        self.datagram.fill(0);
        std::hint::black_box(&self.datagram);
    }
}

#[cfg(test)]
mod tests {
    use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST};
    use proptest::prelude::*;

    use super::*;

    fn ask_for_link(index: u32, flags: u16) -> Replies {
        let mut request = [0; 32];
        let mut message = NetlinkBuffer::new(&mut request);
        message.set_length(32);
        message.set_message_type(libc::RTM_GETLINK);
        message.set_flags(NLM_F_REQUEST | flags);
        message.payload_mut()[4..8].copy_from_slice(&index.to_ne_bytes());
        Replies::to(None, &request).unwrap()
    }

    #[test]
    fn a_dump_and_a_single_reply_both_end() {
        for mut replies in [ask_for_link(0, NLM_F_DUMP), ask_for_link(1, 0)] {
            let mut kinds = Vec::new();
            while let Some(reply) = replies.read().unwrap() {
                kinds.push(reply.message_type());
            }
            kinds.dedup();
            assert_eq!(kinds, [libc::RTM_NEWLINK]);
        }
    }

    #[test]
    fn a_refusal_is_the_kernels_error() {
        let refusal = ask_for_link(0x7fff_fff0, 0).read().map(drop).unwrap_err();
        assert_eq!(refusal.raw_os_error(), Some(libc::ENODEV));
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
            prop_assert_eq!(split.is_ok(), fits);
            if let Ok((message, rest)) = split {
                prop_assert!(16 + message.payload().len() + rest.len() <= datagram.len());
            }
        }
    }
}
