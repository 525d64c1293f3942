//! Listens for ICMP errors about tunnel packets. It sends nothing, so it runs with probes off too.

use std::io;

use netvitals_common::overlay::IPIP_PORT;
use socket2::{Domain, Protocol, Socket, Type};

use super::filter::{self, Field};
use super::sockets::{drain, if_supported, raw};
use super::wire::{self, IPIP, Rejection, UDP, icmp4, icmp6};

const MAX_PORTS: usize = 16;

pub struct Rejections {
    icmp4: Socket,
    icmp6: Option<Socket>,
    ports: Vec<u16>,
}

impl Rejections {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            icmp4: raw(Domain::IPV4, Type::RAW, Protocol::ICMPV4, &[])?,
            icmp6: if_supported(raw(Domain::IPV6, Type::RAW, Protocol::ICMPV6, &[]))?,
            ports: Vec::new(),
        })
    }

    pub fn listen_for(&mut self, ports: impl Iterator<Item = u16>) -> io::Result<()> {
        let ports: Vec<_> = ports.take(MAX_PORTS).collect();
        if ports == self.ports {
            return Ok(());
        }
        // The offsets of the ICMP type, and of the protocol and the port in the packet that it quotes.
        let sockets = [
            (Some(&self.icmp4), icmp4::UNREACHABLE, [20, 37, 50]),
            (self.icmp6.as_ref(), icmp6::UNREACHABLE, [0, 14, 50]),
        ];
        for (socket, kind, [kind_at, protocol_at, port_at]) in sockets {
            let about = |&port| {
                let mut fields = vec![Field::Byte(kind_at, kind)];
                match port {
                    IPIP_PORT => fields.push(Field::Byte(protocol_at, IPIP)),
                    _ => fields.extend([Field::Byte(protocol_at, UDP), Field::Half(port_at, port)]),
                }
                fields
            };
            let wanted: Vec<_> = ports.iter().map(about).collect();
            if let Some(socket) = socket {
                socket.attach_filter(&filter::any_of(wanted.iter().map(|fields| &fields[..])))?;
            }
        }
        self.ports = ports;
        Ok(())
    }

    pub fn receive(&self, mut each: impl FnMut(Rejection)) {
        drain(&self.icmp4, |_, packet| {
            wire::parse_rejection4(packet)
                .into_iter()
                .for_each(&mut each)
        });
        if let Some(socket) = &self.icmp6 {
            drain(socket, |by, message| {
                wire::parse_rejection6(by, message)
                    .into_iter()
                    .for_each(&mut each)
            });
        }
    }
}
