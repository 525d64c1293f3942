//! Finds what another process's socket is connected to, through sock_diag.

use std::io;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;

use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_sock_diag::unix::nlas::UnixDiagName;
use netlink_packet_sock_diag::unix::{ShowFlags, UnixRequest, UnixResponse};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP, SockDiagMessage, inet, unix,
};
use rustix::net::netlink::SOCK_DIAG;

use super::descriptors::Descriptor;
use super::netlink::Replies;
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
        b"TCP" => remote(inode, AF_INET, IPPROTO_TCP),
        b"TCPv6" => remote(inode, AF_INET6, IPPROTO_TCP),
        b"UDP" => remote(inode, AF_INET, IPPROTO_UDP),
        b"UDPv6" => remote(inode, AF_INET6, IPPROTO_UDP),
        b"UNIX" | b"UNIX-STREAM" => local(inode),
        _ => None,
    }
}

fn remote(inode: u32, family: u8, protocol: u8) -> Option<FarEnd> {
    let request = SockDiagMessage::InetRequest(inet::InetRequest {
        family,
        protocol,
        extensions: inet::ExtensionFlags::empty(),
        states: inet::StateFlags::ESTABLISHED | inet::StateFlags::SYN_SENT,
        socket_id: if family == AF_INET {
            inet::SocketId::new_v4()
        } else {
            inet::SocketId::new_v6()
        },
    });
    let id = search(request, NLM_F_DUMP, |reply| match reply {
        SockDiagMessage::InetResponse(it) if it.header.inode == inode => Some(it.header.socket_id),
        _ => None,
    });
    let id = id.ok()??;
    let address = SocketAddr::new(id.destination_address.to_canonical(), id.destination_port);
    Some(FarEnd {
        address: address.to_string(),
        server: None,
    })
}

fn local(inode: u32) -> Option<FarEnd> {
    let server = match unix_socket(inode, |_| true)?.peer()? {
        // A connection has no socket at the server until it is accepted.
        0 => unix_socket(0, |it| {
            it.pending_connections()
                .is_some_and(|all| all.contains(&inode))
        })?,
        peer => unix_socket(peer, |_| true)?,
    };
    let address = match server.name()? {
        UnixDiagName::Pathname(path) => printable(path.as_bytes(), MAX_NAME),
        UnixDiagName::Abstract(name) => format!("@{}", printable(name, MAX_NAME)),
    };
    Some(FarEnd {
        address,
        server: Some(server.header.inode),
    })
}

/// The socket with this inode. For inode 0, the first listener that passes `wanted`.
fn unix_socket(inode: u32, wanted: impl Fn(&UnixResponse) -> bool) -> Option<UnixResponse> {
    const ANY_COOKIE: [u8; 8] = [0xff; 8];
    let request = SockDiagMessage::UnixRequest(UnixRequest {
        state_flags: unix::StateFlags::LISTEN,
        inode,
        show_flags: ShowFlags::NAME | ShowFlags::PEER | ShowFlags::ICONS,
        cookie: ANY_COOKIE,
    });
    let found = search(
        request,
        if inode == 0 { NLM_F_DUMP } else { 0 },
        |reply| match reply {
            SockDiagMessage::UnixResponse(socket) if wanted(&socket) => Some(*socket),
            _ => None,
        },
    );
    found.ok()?
}

/// Sends `request`, and reads replies until `pick` returns a value.
pub(super) fn search<T>(
    request: SockDiagMessage,
    flags: u16,
    mut pick: impl FnMut(SockDiagMessage) -> Option<T>,
) -> io::Result<Option<T>> {
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | flags;
    let mut message = NetlinkMessage::new(header, request.into());
    message.finalize();
    let mut datagram = vec![0; message.buffer_len()];
    message.serialize(&mut datagram);
    let mut replies = Replies::to(Some(SOCK_DIAG), &datagram)?;
    while let Some(reply) = replies.read()? {
        let reply = NetlinkMessage::deserialize(reply.into_inner()).map_err(io::Error::other)?;
        if let NetlinkPayload::InnerMessage(reply) = reply.payload
            && let Some(picked) = pick(reply)
        {
            return Ok(Some(picked));
        }
    }
    Ok(None)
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
