//! The Unix socket between a witness and its node's daemon, from both ends.
//!
//! The daemon names the node, and gets sockets of the pod's network namespace. From then on it asks
//! each second who has sent questions, which also shows that the witness keeps up.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use rustix::net::sockopt::socket_peercred;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use socket2::{Domain, SockAddr, Socket, Type};

use super::wire::NodeId;
use crate::base::net::as_ipv6;
use crate::sys::root::HostRoot;

pub const PATH: &str = "/run/netvitals-witness.sock";
/// Of each protocol and address family. That is a second's probes, should all go unanswered.
const SOCKETS_OF_A_KIND: usize = 24;
const MAX_SOCKETS: usize = 4 * SOCKETS_OF_A_KIND;
/// The most senders in one report.
pub const MAX_SENDERS: usize = 256;
const PATIENCE: Duration = Duration::from_secs(2);

/// What has happened at the witness since the last report.
#[derive(Debug, Default)]
pub struct Report {
    /// True if datagrams came faster than they were read, so that questions may have been lost.
    pub was_flooded: bool,
    pub senders: Vec<IpAddr>,
}

pub enum Request {
    Borrow(NodeId),
    Report,
}

pub struct Connection(Socket);

/// Anyone who sees the file may connect, since a daemon without `CAP_DAC_OVERRIDE` must.
pub fn listen() -> io::Result<Socket> {
    let listener = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
    // A container that restarts finds the file of its last run.
    let _ = std::fs::remove_file(PATH);
    listener.bind(&SockAddr::unix(PATH)?)?;
    std::fs::set_permissions(PATH, std::fs::Permissions::from_mode(0o666))?;
    listener.listen(8)?;
    Ok(listener)
}

impl Connection {
    /// `None` for anyone but root. rustix cannot read a peer that has no pid in the pod.
    pub fn accept(listener: &Socket) -> io::Result<Option<Self>> {
        let (socket, _) = listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        let peer =
            nix::sys::socket::getsockopt(&socket, nix::sys::socket::sockopt::PeerCredentials)?;
        Ok((peer.uid() == 0).then_some(Self(socket)))
    }

    /// An error once the daemon has gone.
    pub fn next_request(&self) -> io::Result<Option<Request>> {
        let mut message = [0; 9];
        match self.receive(&mut message)? {
            None => Ok(None),
            Some([b'b', node @ ..]) => Ok(Some(Request::Borrow(NodeId(
                node.try_into().map_err(io::Error::other)?,
            )))),
            Some([b'r']) => Ok(Some(Request::Report)),
            Some(_) => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    pub fn lend(&self, families: &[Domain]) -> io::Result<()> {
        let kinds = families
            .iter()
            .flat_map(|family| [Type::DGRAM, Type::STREAM].map(|it| (*family, it)));
        let sockets = kinds.flat_map(|kind| [kind; SOCKETS_OF_A_KIND]);
        let sockets = sockets.map(|(family, kind)| Socket::new(family, kind, None));
        let sockets = sockets.collect::<io::Result<Vec<_>>>()?;
        let descriptors = Vec::from_iter(sockets.iter().map(Socket::as_fd));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        rustix::net::sendmsg(
            &self.0,
            &[IoSlice::new(b"b")],
            &mut control,
            SendFlags::NOSIGNAL,
        )?;
        Ok(())
    }

    pub fn report(&self, report: &Report) -> io::Result<()> {
        let senders = report.senders.iter().flat_map(|it| as_ipv6(*it).octets());
        self.send(&Vec::from_iter(
            [report.was_flooded.into()].into_iter().chain(senders),
        ))
    }

    /// Connects to the witness with this pid, and tells it its node. The file is the pod's, so no
    /// link in its path may lead out of the pod, and no other process may be behind it.
    pub fn borrow_from(pid: u32, node: NodeId) -> io::Result<(Self, Vec<Socket>)> {
        let located = HostRoot::of_process(pid)?.locate(PATH);
        let file = located.map_err(|_| io::Error::other(format!("it has no {PATH}")))?;
        let connection = Self(Socket::new(Domain::UNIX, Type::SEQPACKET, None)?);
        connection.0.set_read_timeout(Some(PATIENCE))?;
        connection.0.set_write_timeout(Some(PATIENCE))?;
        (connection.0).connect(&SockAddr::unix(format!(
            "/proc/self/fd/{}",
            file.as_raw_fd()
        ))?)?;
        if socket_peercred(&connection.0)?.pid.as_raw_pid() != pid.cast_signed() {
            return Err(io::Error::other(format!(
                "another process is behind its {PATH}"
            )));
        }
        connection.send(&[b"b", &node.0[..]].concat())?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
        let (mut control, mut message) = (RecvAncillaryBuffer::new(&mut space), [0]);
        let parts = &mut [IoSliceMut::new(&mut message)];
        rustix::net::recvmsg(&connection.0, parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let descriptors = control.drain().flat_map(|it| match it {
            RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect(),
            _ => Vec::<OwnedFd>::new(),
        });
        let sockets = Vec::from_iter(descriptors.map(Socket::from));
        if sockets.is_empty() {
            return Err(io::Error::other("it lends sockets only to root"));
        }
        (sockets.iter().chain([&connection.0])).try_for_each(|it| it.set_nonblocking(true))?;
        Ok((connection, sockets))
    }

    pub fn ask_for_report(&self) -> io::Result<()> {
        self.send(b"r")
    }

    /// An error once the witness has ended.
    pub fn next_report(&self) -> io::Result<Option<Report>> {
        let mut message = [0; 1 + 16 * MAX_SENDERS];
        Ok(self.receive(&mut message)?.map(|message| {
            let senders = message[1..].as_chunks().0.iter();
            Report {
                was_flooded: message[0] != 0,
                senders: senders
                    .map(|it| Ipv6Addr::from(*it).to_canonical())
                    .collect(),
            }
        }))
    }

    fn send(&self, message: &[u8]) -> io::Result<()> {
        self.0
            .send_with_flags(message, libc::MSG_NOSIGNAL)
            .map(drop)
    }

    /// A message is never empty.
    fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        match io::Read::read(&mut &self.0, buffer) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => Ok(Some(&buffer[..length])),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
