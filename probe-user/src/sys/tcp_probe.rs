//! A connect that no server accepts.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use super::wakeups::Wakeups;

/// A TCP SYN that is on its way.
pub struct TcpProbe(Socket, IpAddr);

impl TcpProbe {
    pub fn start(source: Option<IpAddr>, to: SocketAddr, wakeups: &Wakeups) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(to), Type::STREAM.nonblocking(), None)?;
        if let Some(source) = source {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        Self::connect(&socket, to, wakeups)?;
        Ok(Self(socket, to.ip()))
    }

    /// Sends the SYN from a socket that does not block.
    pub fn connect(socket: &Socket, to: SocketAddr, wakeups: &Wakeups) -> io::Result<()> {
        // The handshake's last ACK is held back and a reset sent instead, so that a server which
        // listens there never accepts a connection, and logs nothing.
        socket.set_tcp_quickack(false)?;
        socket.set_linger(Some(Duration::ZERO))?;
        match to {
            SocketAddr::V4(_) => setsockopt(socket, sockopt::Ipv4RecvErr, &true)?,
            SocketAddr::V6(_) => setsockopt(socket, sockopt::Ipv6RecvErr, &true)?,
        }
        match socket.connect(&to.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => wakeups.when_connected(socket),
        }
    }

    pub fn answer(&self) -> Option<Answer> {
        Self::answer_on(&self.0, self.1)
    }

    /// `None` while nothing has come back, or only ICMP errors from other hosts.
    pub fn answer_on(socket: &Socket, to: IpAddr) -> Option<Answer> {
        let Some(error) = socket.take_error().ok()? else {
            return socket.peer_addr().ok().map(|_| Answer::Accepted);
        };
        // A router's "port unreachable" gives the same error as the host's own reset.
        let is_from_the_host = match Self::sender_of_icmp_error(socket) {
            Some(sender) => sender == to,
            None => error.kind() == io::ErrorKind::ConnectionRefused,
        };
        is_from_the_host.then_some(Answer::Reset)
    }

    fn sender_of_icmp_error(socket: &Socket) -> Option<IpAddr> {
        let mut control = nix::cmsg_space!(libc::sock_extended_err, libc::sockaddr_in6);
        let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
        let error = recvmsg::<()>(socket.as_raw_fd(), &mut [], Some(&mut control), flags).ok()?;
        error.cmsgs().ok()?.find_map(|message| match message {
            ControlMessageOwned::Ipv4RecvErr(_, sender) => {
                Some(sender?.sin_addr.s_addr.to_ne_bytes().into())
            }
            ControlMessageOwned::Ipv6RecvErr(_, sender) => Some(sender?.sin6_addr.s6_addr.into()),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Reset,
    /// The peer accepted the connection, so closing it costs one more packet.
    Accepted,
}

/// Readies a TCP or UDP socket for another probe. Disconnecting resets a connection and gives up the port.
pub fn make_new(socket: &Socket) -> io::Result<()> {
    rustix::net::connect_unspec(socket)?;
    while TcpProbe::sender_of_icmp_error(socket).is_some() {}
    socket.take_error()?;
    while io::Read::read(&mut &*socket, &mut [0]).is_ok_and(|length| length > 0) {}
    Ok(())
}
