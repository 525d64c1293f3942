//! The connections through which a runtime serves `kubectl exec`.
//!
//! For each session, the kubelet connects to a loopback port of the runtime. When the client
//! leaves, that connection closes, but the command is not told: its pipes stay open.

use std::collections::HashSet;

use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags,
};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage, TCP_ESTABLISHED, TCP_LISTEN,
};

use super::descriptors::Descriptor;
use super::processes::ProcessScan;
use super::runtimes::RUNTIMES;
use super::sockets::search;

const MAX_SOCKETS: usize = 1024;

pub struct Stream(InetResponseHeader);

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
        for (family, any) in [
            (AF_INET, SocketId::new_v4()),
            (AF_INET6, SocketId::new_v6()),
        ] {
            let _ = ask(family, any, NLM_F_DUMP, |socket| {
                sockets.extend(inodes.contains(&socket.inode).then_some(socket));
                (sockets.len() >= MAX_SOCKETS).then_some(())
            });
        }
        let (listeners, connections): (Vec<_>, _) =
            sockets.into_iter().partition(|it| it.state == TCP_LISTEN);
        let is_accepted = |socket: &InetResponseHeader| {
            let id = &socket.socket_id;
            let mut ports = listeners.iter().map(|it| it.socket_id.source_port);
            id.destination_address.to_canonical().is_loopback()
                && ports.any(|port| port == id.source_port)
        };
        let accepted = connections.into_iter().filter(is_accepted);
        accepted.map(Self).collect()
    }

    /// Also true if the kernel cannot be asked.
    pub fn is_open(&self) -> bool {
        let Self(socket) = self;
        match ask(socket.family, socket.socket_id.clone(), 0, Some) {
            Ok(now) => {
                now.is_some_and(|it| it.inode == socket.inode && it.state == TCP_ESTABLISHED)
            }
            Err(error) => !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)),
        }
    }
}

fn ask<T>(
    family: u8,
    socket_id: SocketId,
    flags: u16,
    mut pick: impl FnMut(InetResponseHeader) -> Option<T>,
) -> std::io::Result<Option<T>> {
    let request = SockDiagMessage::InetRequest(InetRequest {
        family,
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::ESTABLISHED | StateFlags::LISTEN,
        socket_id,
    });
    search(request, flags, |reply| match reply {
        SockDiagMessage::InetResponse(socket) => pick(socket.header),
        _ => None,
    })
}
