//! The connections through which a runtime serves `kubectl exec`.
//!
//! For each session, the kubelet connects to a loopback port of the runtime. When the client
//! leaves, that connection closes, but the command is not told: its pipes stay open.

use std::collections::HashSet;

use netlink_bindings::inet_diag::{Msg, OpTcpDiagDump, ReqV2, Request, Sockid, TcpState};

use super::descriptors::Descriptor;
use super::netlink::Replies;
use super::netlink::sock_diag::{remote_address, state_mask};
use super::processes::ProcessScan;
use super::runtimes::RUNTIMES;

const MAX_SOCKETS: usize = 1024;

pub struct Stream(Msg);

impl Stream {
    /// All open loopback connections that a runtime has accepted. Some may not be exec sessions.
    pub fn all() -> Vec<Self> {
        let runtimes = ProcessScan::new(RUNTIMES).running();
        let descriptors = runtimes.iter().flatten();
        let inodes: HashSet<_> = descriptors
            .flat_map(|runtime| Descriptor::all_of(runtime.pid))
            .filter_map(|descriptor| descriptor.socket_inode())
            .collect();
        let mut sockets = Vec::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            let Ok(mut replies) = Replies::to(&request(family as u8, Sockid::new())) else {
                continue;
            };
            while sockets.len() < MAX_SOCKETS
                && let Ok(Some((socket, _))) = replies.read()
            {
                if inodes.contains(&socket.inode) {
                    sockets.push(socket);
                }
            }
        }
        let (listeners, connections): (Vec<_>, _) = sockets
            .into_iter()
            .partition(|it| it.state == TcpState::Listen as u8);
        let is_accepted = |socket: &Msg| {
            remote_address(socket).ip().is_loopback()
                && listeners
                    .iter()
                    .any(|it| it.sockid.sport() == socket.sockid.sport())
        };
        let accepted = connections.into_iter().filter(is_accepted);
        accepted.map(Self).collect()
    }

    /// Also true if the kernel cannot be asked.
    pub fn is_open(&self) -> bool {
        let Self(socket) = self;
        let now = Replies::to_lookup(&request(socket.family, socket.sockid.clone()))
            .and_then(|mut replies| Ok(replies.read()?.map(|(now, _)| now)));
        match now {
            Ok(now) => now.is_some_and(|it| {
                it.inode == socket.inode && it.state == TcpState::Established as u8
            }),
            Err(error) => !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)),
        }
    }
}

fn request(family: u8, sockid: Sockid) -> OpTcpDiagDump<'static> {
    Request::new().op_tcp_diag_dump(&ReqV2 {
        family,
        protocol: libc::IPPROTO_TCP as u8,
        states: state_mask([TcpState::Established, TcpState::Listen]),
        sockid,
        ..ReqV2::new()
    })
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_stream_is_open_until_its_client_leaves() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut server, client_address) = listener.accept().unwrap();
        let mut replies = Replies::to(&request(libc::AF_INET as u8, Sockid::new())).unwrap();
        let mut sockets = std::iter::from_fn(|| Some(replies.read().unwrap()?.0));
        let stream = Stream(
            sockets
                .find(|it| remote_address(it) == client_address)
                .unwrap(),
        );
        assert!(stream.is_open());

        drop(client);
        assert_eq!(server.read(&mut [0]).unwrap(), 0);
        assert!(!stream.is_open());
    }
}
