//! Finds what another process's socket is connected to, through sock_diag.

use libc::{AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP};
use netlink_bindings::inet_diag::{self, ReqV2, TcpState};
use netlink_bindings::unix_diag::{self, IterableUnixDiagAttrs, ShowFlags};

use super::descriptors::Descriptor;
use super::netlink::Replies;
use super::netlink::sock_diag::{remote_address, state_mask};
use crate::base::text::printable;

const MAX_NAME: usize = 108;

pub struct FarEnd {
    pub address: String,
    /// The inode of the server's socket, for a Unix socket.
    pub server: Option<u32>,
}

/// `None` unless this is a connected TCP, UDP or Unix socket in our network namespace.
pub fn far_end(socket: &Descriptor) -> Option<FarEnd> {
    let inode = socket.socket_inode()?;
    let mut protocol = [0; 32];
    rustix::fs::getxattr(socket.link(), "system.sockprotoname", &mut protocol).ok()?;
    match protocol.split(|&byte| byte == 0).next()? {
        b"TCP" => inet_far_end(inode, AF_INET, IPPROTO_TCP),
        b"TCPv6" => inet_far_end(inode, AF_INET6, IPPROTO_TCP),
        b"UDP" => inet_far_end(inode, AF_INET, IPPROTO_UDP),
        b"UDPv6" => inet_far_end(inode, AF_INET6, IPPROTO_UDP),
        b"UNIX" | b"UNIX-STREAM" => unix_far_end(inode),
        _ => None,
    }
}

fn inet_far_end(inode: u32, family: i32, protocol: i32) -> Option<FarEnd> {
    // Only the header tells a dump of TCP from one of UDP.
    let dump = inet_diag::Request::new().op_tcp_diag_dump(&ReqV2 {
        family: family as u8,
        protocol: protocol as u8,
        states: state_mask([TcpState::Established, TcpState::SynSent]),
        ..ReqV2::new()
    });
    let mut replies = Replies::to(&dump).ok()?;
    loop {
        let (socket, _) = replies.read().ok()??;
        if socket.inode == inode {
            return Some(FarEnd {
                address: remote_address(&socket).to_string(),
                server: None,
            });
        }
    }
}

fn unix_far_end(inode: u32) -> Option<FarEnd> {
    let peer = {
        let mut replies = Replies::to_lookup(&unix_request(inode)).ok()?;
        replies.read().ok()??.1.get_peer().ok()?
    };
    if peer != 0 {
        let mut replies = Replies::to_lookup(&unix_request(peer)).ok()?;
        return unix_server(replies.read().ok()??);
    }
    // A connection has no socket at the server until it is accepted, so look in the listeners' queues.
    let mut listeners = Replies::to(&unix_request(0)).ok()?;
    loop {
        let (listener, attributes) = listeners.read().ok()??;
        let (queued, _) = attributes.get_icons().unwrap_or_default().as_chunks();
        if queued.contains(&inode.to_ne_bytes()) {
            return unix_server((listener, attributes));
        }
    }
}

/// As a lookup, this finds the socket of that inode. As a dump, it finds every listener.
fn unix_request(inode: u32) -> unix_diag::OpUnixDiagDump<'static> {
    const ANY_COOKIE: [u8; 8] = [0xff; 8];
    unix_diag::Request::new().op_unix_diag_dump(&unix_diag::Req {
        sdiag_family: libc::AF_UNIX as u8,
        udiag_states: state_mask([TcpState::Listen]),
        udiag_ino: inode,
        udiag_show: ShowFlags::Name as u32 | ShowFlags::Peer as u32 | ShowFlags::Icons as u32,
        udiag_cookie: ANY_COOKIE,
        ..Default::default()
    })
}

fn unix_server(
    (socket, attributes): (unix_diag::Msg, IterableUnixDiagAttrs<'_>),
) -> Option<FarEnd> {
    let address = match attributes.get_name().ok()? {
        [0, abstract_name @ ..] => format!("@{}", printable(abstract_name, MAX_NAME)),
        path => printable(path.split(|&byte| byte == 0).next()?, MAX_NAME),
    };
    Some(FarEnd {
        address,
        server: Some(socket.udiag_ino),
    })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream, UdpSocket};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    fn own(socket: &impl AsRawFd) -> Descriptor {
        Descriptor::of(std::process::id(), socket.as_raw_fd() as u64).unwrap()
    }

    #[test]
    fn a_unix_server_is_named_before_and_after_it_accepts() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("agent.sock");
        let listener = UnixListener::bind(&path).unwrap();
        let client = UnixStream::connect(&path).unwrap();
        let waiting = far_end(&own(&client)).unwrap();
        assert_eq!(waiting.address, path.to_str().unwrap());
        assert_eq!(waiting.server, own(&listener).socket_inode());

        let (accepted, _) = listener.accept().unwrap();
        let served = far_end(&own(&client)).unwrap();
        assert_eq!(served.address, waiting.address);
        assert_eq!(served.server, own(&accepted).socket_inode());
    }

    #[test]
    fn a_tcp_or_udp_server_is_named_and_a_listener_has_no_far_end() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let client = TcpStream::connect(address).unwrap();
        assert_eq!(far_end(&own(&client)).unwrap().address, address.to_string());
        let resolver = UdpSocket::bind("127.0.0.1:0").unwrap();
        resolver.connect(address).unwrap();
        assert_eq!(
            far_end(&own(&resolver)).unwrap().address,
            address.to_string()
        );
        assert!(far_end(&own(&listener)).is_none());
    }
}
