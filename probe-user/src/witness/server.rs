//! The witness's one loop. It keeps nothing for a sender or a connection, so no flood makes it grow.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use netvitals_common::WITNESS_PORT;
use rustix::event::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};

use super::lending::{self, Connection, MAX_SENDERS, Report, Request};
use super::wire::{self, NodeId};

/// Two checks each of the daemon, its successor, and a few commands.
const MAX_DAEMONS: usize = 16;
/// So many datagrams that wait at once are a flood. A socket's buffer holds about 90 large ones.
const FLOOD: usize = 64;

pub struct Server {
    datagrams: Vec<UdpSocket>,
    listeners: Vec<Socket>,
    families: Vec<Domain>,
    lender: Socket,
    daemons: Vec<(Connection, Report)>,
    node: Option<NodeId>,
}

/// Binds the witnesses' port in each address family that the kernel has.
pub fn bind(kind: Type, is_shared: bool) -> io::Result<Vec<Socket>> {
    let bind = |address: IpAddr| {
        let address = SocketAddr::new(address, WITNESS_PORT);
        let socket = match Socket::new(Domain::for_address(address), kind.nonblocking(), None) {
            Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => return Ok(None),
            socket => socket?,
        };
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(kind == Type::STREAM)?;
        socket.set_reuse_port(is_shared)?;
        socket.bind(&address.into()).map(|()| Some(socket))
    };
    let everywhere = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    everywhere
        .map(bind)
        .into_iter()
        .filter_map(Result::transpose)
        .collect()
}

impl Server {
    pub fn open() -> Result<Self> {
        let of_port = |protocol| format!("cannot listen on {protocol} port {WITNESS_PORT}");
        let datagrams = bind(Type::DGRAM, false).with_context(|| of_port("UDP"))?;
        let listeners = bind(Type::STREAM, false).with_context(|| of_port("TCP"))?;
        for listener in &listeners {
            // Connections inherit this, so that closing one leaves nothing behind in the kernel.
            listener.set_linger(Some(Duration::ZERO))?;
            listener.listen(256).with_context(|| of_port("TCP"))?;
        }
        let lender = lending::listen().with_context(|| {
            format!(
                "cannot make {}; mount a tmpfs on /run that this user can write",
                lending::PATH
            )
        })?;
        Ok(Self {
            families: listeners
                .iter()
                .map(Socket::domain)
                .collect::<io::Result<_>>()?,
            datagrams: datagrams.into_iter().map(UdpSocket::from).collect(),
            listeners,
            lender,
            daemons: Vec::new(),
            node: None,
        })
    }

    /// Serves until `stop` has something to read.
    pub fn run(mut self, stop: impl AsFd) -> io::Result<()> {
        let mut buffer = vec![0; usize::from(u16::MAX)];
        loop {
            let readable = |source| PollFd::from_borrowed_fd(source, PollFlags::IN);
            let mut sources = vec![readable(stop.as_fd()), readable(self.lender.as_fd())];
            sources.extend(self.datagrams.iter().map(|it| readable(it.as_fd())));
            sources.extend(self.listeners.iter().map(|it| readable(it.as_fd())));
            sources.extend(self.daemons.iter().map(|it| readable(it.0.as_fd())));
            rustix::io::retry_on_intr(|| poll(&mut sources, None))?;
            let ready = Vec::from_iter(sources.iter().map(|it| !it.revents().is_empty()));
            let mut ready = ready.into_iter();
            let mut is_next_ready = || ready.next() == Some(true);
            if is_next_ready() {
                return Ok(());
            }
            let has_new_daemon = is_next_ready();
            for at in (0..self.datagrams.len()).filter(|_| is_next_ready()) {
                self.answer(at, &mut buffer);
            }
            // The handshake was the answer.
            for listener in self.listeners.iter().filter(|_| is_next_ready()) {
                (0..FLOOD)
                    .map_while(|_| listener.accept().ok())
                    .for_each(drop);
            }
            if self.daemons.is_empty() && has_new_daemon {
                self.node = None;
            }
            (self.daemons).retain_mut(|it| {
                !is_next_ready() || serve(it, &self.families, &mut self.node).is_ok()
            });
            if has_new_daemon
                && let Ok(Some(daemon)) = Connection::accept(&self.lender)
                && self.daemons.len() < MAX_DAEMONS
            {
                self.daemons.push((daemon, Report::default()));
            }
        }
    }

    fn answer(&mut self, at: usize, buffer: &mut [u8]) {
        let socket = &self.datagrams[at];
        for _ in 0..FLOOD {
            let Ok((length, sender)) = socket.recv_from(buffer) else {
                return;
            };
            let Some(answer) = wire::answer(&mut buffer[..length], self.node) else {
                continue;
            };
            // An answer that cannot be sent is lost, as any pod's would be.
            let _ = socket.send_to(answer, sender);
            for (_, Report { senders, .. }) in &mut self.daemons {
                if senders.len() < MAX_SENDERS && !senders.contains(&sender.ip()) {
                    senders.push(sender.ip());
                }
            }
        }
        self.daemons
            .iter_mut()
            .for_each(|it| it.1.was_flooded = true);
    }
}

fn serve(
    (daemon, report): &mut (Connection, Report),
    families: &[Domain],
    node: &mut Option<NodeId>,
) -> io::Result<()> {
    match daemon.next_request()? {
        Some(Request::Borrow(own)) => {
            // A command that runs beside the daemon may have another idea of the node's name.
            node.get_or_insert(own);
            daemon.lend(families)
        }
        Some(Request::Report) => daemon.report(&std::mem::take(report)),
        None => Ok(()),
    }
}
