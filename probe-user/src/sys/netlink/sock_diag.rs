//! Helpers for sock_diag, the netlink protocol that lists sockets.

use std::net::{IpAddr, SocketAddr};

use netlink_bindings::inet_diag::{Msg, TcpState};

/// The `states` field of a request.
pub fn state_mask<const N: usize>(states: [TcpState; N]) -> u32 {
    states.into_iter().map(|state| 1 << state as u32).sum()
}

pub fn local_address(socket: &Msg) -> SocketAddr {
    SocketAddr::new(
        address(socket.family, socket.sockid.src),
        socket.sockid.sport(),
    )
}

pub fn remote_address(socket: &Msg) -> SocketAddr {
    SocketAddr::new(
        address(socket.family, socket.sockid.dst),
        socket.sockid.dport(),
    )
}

fn address(family: u8, bytes: [u8; 16]) -> IpAddr {
    let [a, b, c, d, ..] = bytes;
    match i32::from(family) {
        libc::AF_INET => IpAddr::from([a, b, c, d]),
        _ => IpAddr::from(bytes).to_canonical(),
    }
}
