//! The sockets that probes leave and replies come in by.

use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg, setsockopt, sockopt};
use socket2::{Domain, Protocol, Socket, Type};

use super::filter::{self, Field, KEPT_BYTES};
use super::wire::{self, ETHERTYPE_ARP, Reply, icmp4, icmp6};
use crate::base::net::{Ifindex, MacAddress, link_address};
use crate::sys::wakeups::Wakeups;

/// The most packets read from one socket at a time, so that a flood cannot stall the watch.
const MOST_AT_ONCE: usize = 256;
/// A probe uses its socket's buffer for the 3 s that it waits for a dead host's MAC. The buffer has
/// room for 3 s of jumbo frames, so that probes to live hosts are still sent.
const BUFFER_BYTES: usize = 2 << 20;

pub struct Sockets {
    /// Sends frames, and receives ARP replies. Binding this socket to IPv6 would make the kernel
    /// copy every IPv6 packet, so neighbor advertisements arrive on `icmp6`.
    frames: Socket,
    icmp4: Socket,
    /// `None` on a host without IPv6.
    icmp6: Option<Socket>,
    /// Tells our echo requests from those of other programs.
    pub echo_id: u16,
}

pub fn raw(
    domain: Domain,
    kind: Type,
    protocol: Protocol,
    wanted: &[&[Field]],
) -> io::Result<Socket> {
    let socket = Socket::new(domain, kind.nonblocking(), Some(protocol))?;
    socket.attach_filter(&filter::any_of(wanted.iter().copied()))?;
    Ok(socket)
}

/// A send-only socket for packets that bring their own IP header.
pub fn for_whole_packets(to: SocketAddr) -> io::Result<Socket> {
    let protocol = Protocol::from(libc::IPPROTO_RAW);
    Socket::new(
        Domain::for_address(to),
        Type::RAW.nonblocking(),
        Some(protocol),
    )
}

/// Gives `None` on a host without IPv6.
pub fn if_supported(socket: io::Result<Socket>) -> io::Result<Option<Socket>> {
    match socket {
        Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => Ok(None),
        other => other.map(Some),
    }
}

/// Calls `each` with the sender and the first bytes of every packet that is waiting.
pub fn drain(socket: &Socket, mut each: impl FnMut(IpAddr, &[u8])) {
    let mut buffer = [MaybeUninit::uninit(); KEPT_BYTES];
    for _ in 0..MOST_AT_ONCE {
        let Ok(((packet, _), _, sender)) =
            rustix::net::recvfrom(socket, &mut buffer, rustix::net::RecvFlags::DONTWAIT)
        else {
            return;
        };
        let sender = sender.and_then(|sender| SocketAddr::try_from(sender).ok());
        each(
            sender.map_or(Ipv4Addr::UNSPECIFIED.into(), |sender| sender.ip()),
            packet,
        );
    }
}

pub fn send_frame(
    socket: &Socket,
    device: Ifindex,
    to: MacAddress,
    ethertype: u16,
    payload: &[u8],
) -> io::Result<()> {
    let address = link_address(device, ethertype, to);
    socket.send_to(payload, &address).map(drop)
}

impl Sockets {
    pub fn open(wakeups: &Wakeups) -> io::Result<Self> {
        // A pid would be the same in two containers.
        let echo_id = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) as u16;
        let arp = Protocol::from(i32::from(ETHERTYPE_ARP.to_be()));
        let frames = raw(
            Domain::PACKET,
            Type::DGRAM,
            arp,
            &[&[Field::Half(6, 2), Field::Word(24, 0)]],
        )?;
        let icmp4 = raw(
            Domain::IPV4,
            Type::RAW,
            Protocol::ICMPV4,
            &[
                &[Field::Byte(20, icmp4::ECHO_REPLY), Field::Half(24, echo_id)],
                &[
                    Field::Byte(20, icmp4::TIME_EXCEEDED),
                    Field::Half(52, echo_id),
                ],
                &[
                    Field::Byte(20, icmp4::UNREACHABLE),
                    Field::Half(52, echo_id),
                ],
            ],
        )?;
        let wanted6: [&[Field]; 4] = [
            &[Field::Byte(0, icmp6::UNREACHABLE), Field::Half(52, echo_id)],
            &[Field::Byte(0, icmp6::ECHO_REPLY), Field::Half(4, echo_id)],
            &[Field::Byte(0, icmp6::ADVERTISEMENT)],
            &[
                Field::Byte(0, icmp6::TIME_EXCEEDED),
                Field::Half(52, echo_id),
            ],
        ];
        let icmp6 = if_supported(raw(Domain::IPV6, Type::RAW, Protocol::ICMPV6, &wanted6))?;
        for socket in [&frames, &icmp4].into_iter().chain(&icmp6) {
            wakeups.when_readable(socket)?;
            // Without CAP_NET_ADMIN the default size stays, which is enough except for jumbo
            // frames.
            let _ = setsockopt(socket, sockopt::SndBufForce, &BUFFER_BYTES);
            let _ = setsockopt(socket, sockopt::RcvBufForce, &BUFFER_BYTES);
        }
        Ok(Self {
            frames,
            icmp4,
            icmp6,
            echo_id,
        })
    }

    /// An ARP reply comes with its sender's MAC.
    pub fn receive(&self, mut each: impl FnMut(Reply, Option<MacAddress>)) {
        let mut take = |reply: Option<Reply>, mac| reply.into_iter().for_each(|it| each(it, mac));
        drain(&self.frames, |_, packet| {
            take(wire::parse_arp(packet), wire::arp_sender(packet))
        });
        drain(&self.icmp4, |_, packet| {
            take(wire::parse_icmp4(packet), None)
        });
        if let Some(socket) = &self.icmp6 {
            drain(socket, |from, message| {
                take(wire::parse_icmp6(from, message), None)
            });
        }
    }

    pub fn send_frame(
        &self,
        device: Ifindex,
        to: MacAddress,
        ethertype: u16,
        payload: &[u8],
    ) -> io::Result<()> {
        send_frame(&self.frames, device, to, ethertype, payload)
    }

    /// Without a `source`, the kernel chooses the address. `one_hop` sets a hop limit of 1, for
    /// IPv6 only.
    pub fn send_echo(
        &self,
        (source, to): (Option<IpAddr>, IpAddr),
        sequence: u16,
        size: u32,
        one_hop: bool,
    ) -> io::Result<()> {
        let socket = if to.is_ipv4() {
            &self.icmp4
        } else {
            self.icmp6.as_ref().ok_or(io::ErrorKind::Unsupported)?
        };
        if to.is_ipv6() {
            socket.set_unicast_hops_v6(if one_hop { 1 } else { 64 })?;
        }
        let ping = wire::echo_request(to, self.echo_id, sequence, size);
        send_from(socket, source, to, &ping)
    }
}

fn send_from(socket: &Socket, source: Option<IpAddr>, to: IpAddr, packet: &[u8]) -> io::Result<()> {
    let (ipv4, ipv6);
    let control = match source {
        None => None,
        Some(IpAddr::V4(source)) => {
            let s_addr = u32::from_ne_bytes(source.octets());
            ipv4 = libc::in_pktinfo {
                ipi_ifindex: 0,
                ipi_spec_dst: libc::in_addr { s_addr },
                ipi_addr: libc::in_addr { s_addr: 0 },
            };
            Some(ControlMessage::Ipv4PacketInfo(&ipv4))
        }
        Some(IpAddr::V6(source)) => {
            let s6_addr = source.octets();
            ipv6 = libc::in6_pktinfo {
                ipi6_ifindex: 0,
                ipi6_addr: libc::in6_addr { s6_addr },
            };
            Some(ControlMessage::Ipv6PacketInfo(&ipv6))
        }
    };
    let (to, parts) = (
        SockaddrStorage::from(SocketAddr::new(to, 0)),
        [io::IoSlice::new(packet)],
    );
    sendmsg(
        socket.as_raw_fd(),
        &parts,
        control.as_slice(),
        MsgFlags::empty(),
        Some(&to),
    )?;
    Ok(())
}

/// Sends a tunnel packet that we wrapped ourselves. Routers may fragment it, as they may the
/// device's packets.
pub fn send_encapsulated(to: SocketAddr, payload: &[u8]) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(to), Type::DGRAM.nonblocking(), None)?;
    if to.is_ipv4() {
        rustix::net::sockopt::set_ip_mtu_discover(
            &socket,
            rustix::net::sockopt::Ipv4PathMtuDiscovery::DONT,
        )?;
    }
    socket.send_to(payload, &to.into()).map(drop)
}
