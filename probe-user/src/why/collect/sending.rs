//! Sends one packet from a pod's network, and waits for what becomes of it.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt;
use socket2::{Domain, Socket, Type};

use super::inquiry::Inquiry;
use super::programs::Programs;
use super::{PATIENCE, TICK};
use crate::base::errno::Errno;
use crate::contract::why::{Protocol, Subject};
use crate::sys::namespace::NetworkNamespace;
use crate::sys::route_lookup::source_towards;
use crate::why::destination::Size;
use crate::why::journey::{Attempt, Reply};
use crate::why::sighting::Namespace;

/// After a drop, TCP gets the time to send once more, in case that was chance.
const PATIENCE_AFTER_DROP: Duration = Duration::from_millis(1200);
/// A rule that rejects sends its answer before it drops the packet.
const LAST_SIGHTINGS: Duration = Duration::from_millis(20);
/// With timestamps, which Linux uses by default.
const TCP_HEADER: u32 = 32;
const UDP_HEADER: u32 = 8;
const MAX_DATAGRAM: usize = 4096;

/// Where sockets come from.
pub enum Origin<'a> {
    Pod(&'a NetworkNamespace),
    Host,
    /// Sockets of a pod's network, and its address.
    Lent(Vec<Socket>, IpAddr),
}

pub struct Sender<'a> {
    pub programs: &'a mut Programs,
    pub inquiry: &'a Inquiry<'a>,
    pub origin: Origin<'a>,
    /// Those of the pod and the node.
    pub watched: [Namespace; 2],
    /// 0 for any.
    pub port: u16,
}

impl Sender<'_> {
    pub fn is_in_pod(&self) -> bool {
        !matches!(self.origin, Origin::Host)
    }

    /// Sends a payload only with `size`.
    pub fn connect(
        &mut self,
        to: SocketAddr,
        protocol: Protocol,
        size: Option<Size>,
    ) -> Result<Attempt> {
        let socket = self.open(to, protocol)?;
        if protocol == Protocol::Udp {
            let payload = |socket: &Socket| match size {
                Some(size) => zeros(size, to, UDP_HEADER, path_mtu(socket, to)?),
                None => Ok(Vec::new()),
            };
            return Ok(self
                .exchange(&socket, to, Subject::Datagram, payload, |_| true)?
                .0);
        }
        let opening = self.handshake(&socket, to);
        match size {
            Some(size) if opening.reply == Some(Reply::Answered) => {
                self.send_data(&socket, to, size)
            }
            _ => Ok(opening),
        }
    }

    /// Sends a DNS query, and returns the first reply that `fits` it.
    pub fn ask(
        &mut self,
        to: SocketAddr,
        query: &[u8],
        fits: impl Fn(&[u8]) -> bool,
    ) -> Result<(Attempt, Vec<u8>)> {
        let socket = self.open(to, Protocol::Udp)?;
        self.exchange(&socket, to, Subject::DnsQuery, |_| Ok(query.into()), fits)
    }

    /// The socket holds its port alone, so its address tells its packets from all others.
    fn open(&mut self, to: SocketAddr, protocol: Protocol) -> Result<Socket> {
        let kind = match protocol {
            Protocol::Tcp => Type::STREAM,
            Protocol::Udp => Type::DGRAM,
        };
        let open = || {
            let socket = Socket::new(Domain::for_address(to), kind.nonblocking(), None);
            (socket, source_towards(to))
        };
        let (socket, source) = match &mut self.origin {
            Origin::Pod(network) => network
                .run(open)
                .context("cannot enter the pod's network")?,
            Origin::Host => open(),
            Origin::Lent(sockets, address) => {
                let fits = |it: &Socket| {
                    (it.domain().ok(), it.r#type().ok())
                        == (Some(Domain::for_address(to)), Some(kind))
                };
                let found = sockets
                    .iter()
                    .position(fits)
                    .map(|at| sockets.swap_remove(at));
                (found.ok_or(ErrorKind::NotFound.into()), Some(*address))
            }
        };
        let socket = socket.with_context(|| format!("cannot open a socket for {to}"))?;
        // Without a route there is no source, and connecting will say so.
        if let Some(source) = source {
            let wanted = SocketAddr::new(source, self.port);
            (socket.bind(&wanted.into())).with_context(|| format!("cannot send from {wanted}"))?;
            let client = socket.local_addr()?.as_socket().unwrap_or(wanted);
            self.programs.follow(protocol, client, to)?;
        }
        Ok(socket)
    }

    fn handshake(&mut self, socket: &Socket, to: SocketAddr) -> Attempt {
        let began = Instant::now();
        let refusal = (socket.connect(&to.into()).err())
            .filter(|it| it.raw_os_error() != Some(libc::EINPROGRESS));
        self.wait(to, Subject::Syn, began, || match &refusal {
            Some(error) => Some(failed(error)),
            None => is_ready(socket, PollFlags::OUT)
                .then(|| error_of(socket).unwrap_or(Reply::Answered)),
        })
    }

    fn send_data(&mut self, socket: &Socket, to: SocketAddr, size: Size) -> Result<Attempt> {
        let largest = socket.tcp_mss()? + ip_header(to) + TCP_HEADER;
        let payload = zeros(size, to, TCP_HEADER, largest)?;
        let began = Instant::now();
        let refusal = socket.send_with_flags(&payload, libc::MSG_NOSIGNAL).err();
        let attempt = self.wait(to, Subject::Data, began, || match &refusal {
            Some(error) => Some(failed(error)),
            None if is_all_acknowledged(socket) => Some(Reply::Answered),
            None => error_of(socket).or_else(|| {
                std::thread::sleep(TICK / 10);
                None
            }),
        });
        if attempt.reply != Some(Reply::Answered) {
            // Or else the kernel would go on sending it for minutes.
            socket.set_linger(Some(Duration::ZERO))?;
        }
        Ok(attempt)
    }

    fn exchange(
        &mut self,
        mut socket: &Socket,
        to: SocketAddr,
        subject: Subject,
        payload: impl FnOnce(&Socket) -> Result<Vec<u8>>,
        fits: impl Fn(&[u8]) -> bool,
    ) -> Result<(Attempt, Vec<u8>)> {
        let began = Instant::now();
        let refusal = match socket.connect(&to.into()) {
            Ok(()) => socket.send(&payload(socket)?).err(),
            Err(error) => Some(error),
        };
        let mut datagram = vec![0; MAX_DATAGRAM];
        let attempt = self.wait(to, subject, began, || match &refusal {
            Some(error) => Some(failed(error)),
            None if !is_ready(socket, PollFlags::IN) => None,
            None => match socket.read(&mut datagram) {
                Ok(length) if fits(&datagram[..length]) => {
                    datagram.truncate(length);
                    Some(Reply::Answered)
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => Some(failed(&error)),
                _ => None,
            },
        });
        Ok((attempt, datagram))
    }

    /// `reply` may block for a tick.
    fn wait(
        &mut self,
        destination: SocketAddr,
        subject: Subject,
        began: Instant,
        mut reply: impl FnMut() -> Option<Reply>,
    ) -> Attempt {
        let (mut attempt, mut is_counted) = (Attempt::new(subject, destination), false);
        let reply = loop {
            if let Some(reply) = reply() {
                break reply;
            }
            self.programs.fetch(&mut attempt.sightings);
            let is_dropped = attempt.ends_in_drop(&self.watched);
            if began.elapsed()
                >= if is_dropped {
                    PATIENCE_AFTER_DROP
                } else {
                    PATIENCE
                }
            {
                break Reply::Silent;
            }
            if attempt.has_drop() && !std::mem::replace(&mut is_counted, true) {
                self.inquiry.read_counters(&attempt);
            }
        };
        (attempt.reply, attempt.took) = (Some(reply), began.elapsed());
        if matches!(reply, Reply::Failed(_)) {
            std::thread::sleep(LAST_SIGHTINGS);
        }
        self.programs.fetch(&mut attempt.sightings);
        attempt
    }
}

/// The payload that makes a packet of `size`.
fn zeros(size: Size, to: SocketAddr, header: u32, largest: u32) -> Result<Vec<u8>> {
    let largest = largest.min(u16::MAX.into());
    let length = match size {
        Size::Full => largest,
        Size::Bytes(bytes) => bytes.into(),
    };
    ensure!(
        length <= largest,
        "--size {length} is too large: the pod sends at most {largest} bytes in one packet to {}",
        to.ip()
    );
    Ok(vec![
        0;
        length.saturating_sub(ip_header(to) + header).max(1)
            as usize
    ])
}

fn ip_header(to: SocketAddr) -> u32 {
    if to.is_ipv4() { 20 } else { 40 }
}

fn path_mtu(socket: &Socket, to: SocketAddr) -> Result<u32> {
    let mtu = match to {
        SocketAddr::V4(_) => sockopt::ip_mtu(socket),
        SocketAddr::V6(_) => sockopt::ipv6_mtu(socket),
    };
    match mtu {
        Ok(mtu) => Ok(mtu),
        Err(error) => bail!("cannot read the pod's MTU towards {}: {error}", to.ip()),
    }
}

fn is_ready(socket: &Socket, flags: PollFlags) -> bool {
    let tick = Timespec::try_from(TICK).unwrap_or_default();
    poll(&mut [PollFd::new(socket, flags)], Some(&tick)).is_ok_and(|ready| ready > 0)
}

fn error_of(socket: &Socket) -> Option<Reply> {
    socket
        .take_error()
        .unwrap_or_else(Some)
        .as_ref()
        .map(failed)
}

fn failed(error: &io::Error) -> Reply {
    Reply::Failed(Errno(error.raw_os_error().unwrap_or(libc::EIO)))
}

fn is_all_acknowledged(socket: &Socket) -> bool {
    let mut waiting: libc::c_int = 0;
    // SAFETY: this request writes one int, and `waiting` outlives the call.
    let outcome = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut waiting) };
    outcome == 0 && waiting == 0
}
