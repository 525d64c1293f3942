//! Asks the kernel which route a packet would take. Nothing is sent.

use std::io;
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Type};

use crate::base::errno::Errno;

/// Why there is no route to `endpoint`.
pub fn route_error(endpoint: SocketAddr) -> Option<Errno> {
    look_up_route(endpoint)?.err()?.raw_os_error().map(Errno)
}

/// The address from which a connection to `endpoint` leaves.
pub fn source_towards(endpoint: SocketAddr) -> Option<IpAddr> {
    let socket = look_up_route(endpoint)?.ok()?;
    Some(socket.local_addr().ok()?.as_socket()?.ip())
}

/// Whether `address` is one of this host's.
pub fn is_local(address: IpAddr) -> bool {
    address.is_loopback() || source_towards((address, 9).into()) == Some(address)
}

/// Connecting a UDP socket looks a route up, and sends nothing. `None` if no socket can be opened.
fn look_up_route(endpoint: SocketAddr) -> Option<io::Result<socket2::Socket>> {
    let socket = socket2::Socket::new(Domain::for_address(endpoint), Type::DGRAM, None).ok()?;
    Some(socket.connect(&endpoint.into()).map(|()| socket))
}
