//! Servers and clients that live in a host's network, as threads of this process.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};

use crate::{Host, Node, Repeat, repeat};

/// Every pod echoes TCP here.
pub const ECHO_PORT: u16 = 7007;

const DISCARD_PORT: u16 = 9009;
const CLIENT_TIMEOUT: Duration = Duration::from_millis(1500);
const CHATTER_PAUSE: Duration = Duration::from_millis(250);

/// A TCP listener. Dropping it closes the port; accepted connections go on.
#[must_use = "the port closes when this is dropped"]
pub struct Server {
    listener: TcpListener,
    acceptor: Option<JoinHandle<()>>,
}

impl Drop for Server {
    fn drop(&mut self) {
        // Unlike a close, this wakes the thread that waits in accept.
        let _ = shutdown(&self.listener, Shutdown::Both);
        let _ = self.acceptor.take().map(JoinHandle::join);
    }
}

impl Host {
    /// Listens on `address`, and gives each connection to `handle` on a thread of its own.
    #[track_caller]
    pub fn listen(
        &self,
        address: SocketAddr,
        handle: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static,
    ) -> Server {
        let listener = self
            .within(|| TcpListener::bind(address))
            .expect("the port is free");
        let accepting = listener.try_clone().expect("a free descriptor");
        let acceptor = thread::spawn(move || {
            while let Ok((client, _)) = accepting.accept() {
                let handle = handle.clone();
                thread::spawn(move || handle(client));
            }
        });
        Server {
            listener,
            acceptor: Some(acceptor),
        }
    }

    /// Echoes TCP on `port` of every address, IPv4 and IPv6.
    pub fn echo_server(&self, port: u16) -> Server {
        self.listen((Ipv6Addr::UNSPECIFIED, port).into(), |client| {
            io::copy(&mut &client, &mut &client).map(drop)
        })
    }

    /// Connects without blocking in `connect`, as Go programs do, and gives up after 1.5 s.
    pub fn connect(&self, address: impl Into<SocketAddr>) -> io::Result<TcpStream> {
        let address = address.into();
        let stream = self.within(|| TcpStream::connect_timeout(&address, CLIENT_TIMEOUT))?;
        stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        stream.set_write_timeout(Some(CLIENT_TIMEOUT))?;
        Ok(stream)
    }

    /// Whether `size` bytes travel to an echo server and back.
    pub fn echoes(&self, address: impl Into<SocketAddr>, size: usize) -> bool {
        let mut bytes = vec![b'v'; size];
        self.connect(address)
            .and_then(|mut stream| {
                stream.write_all(&bytes)?;
                stream.read_exact(&mut bytes)
            })
            .is_ok()
    }

    /// A UDP socket for both families, on `port`, or on any port for 0.
    #[track_caller]
    pub fn udp_socket(&self, port: u16) -> UdpSocket {
        self.within(|| UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port)))
            .expect("the port is free")
    }

    /// Sends a datagram to `address` fifty times a second, whatever becomes of it.
    pub fn stream_udp(&self, address: impl Into<SocketAddr>) -> Repeat {
        let (socket, address) = (self.udp_socket(0), address.into());
        repeat(Duration::from_millis(20), move || {
            socket.send_to(&[0; 64], address)
        })
    }
}

impl Node {
    /// Whether this node's pod can talk to `peer`'s.
    pub fn reaches(&self, peer: &Node) -> bool {
        self.reaches_with(peer, 16)
    }

    pub fn reaches_with(&self, peer: &Node, bytes: usize) -> bool {
        self.pod().echoes((self.pod_of(peer), ECHO_PORT), bytes)
    }

    /// Everyday traffic: this node's pod keeps making short TCP exchanges with each peer's.
    #[must_use = "the traffic stops when this is dropped"]
    pub fn chatter(&self, peers: &[&Node]) -> Vec<Repeat> {
        peers
            .iter()
            .map(|peer| self.chatter_with(peer, 16))
            .collect()
    }

    pub fn chatter_with(&self, peer: &Node, bytes: usize) -> Repeat {
        let (pod, target) = (self.pod().clone(), self.pod_of(peer));
        repeat(CHATTER_PAUSE, move || {
            pod.echoes((target, ECHO_PORT), bytes)
        })
    }

    /// Opens a port in the pod that takes datagrams and never answers, not even with ICMP.
    pub fn udp_sink(&self) -> (UdpSocket, SocketAddr) {
        (
            self.pod().udp_socket(DISCARD_PORT),
            (self.pod_address(), DISCARD_PORT).into(),
        )
    }

    /// The address of `peer`'s pod in this handle's overlay.
    fn pod_of(&self, peer: &Node) -> IpAddr {
        self.vtep_of(peer.number()).pod
    }
}
