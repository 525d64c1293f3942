//! The neighbor probes of other netvitals processes on this node.
//!
//! Every process gets each reply, and no reply says which request it answers. The reply to one
//! process's small probe would pass for another process's full-size round trip, and hide an MTU
//! problem. So each probe of less than full size is first announced in a frame on the loopback
//! device.

use std::io;
use std::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};
use socket2::{Domain, Protocol, Socket, Type};

use super::filter::Field;
use super::sockets::{drain, raw, send_frame};
use crate::base::clock::Moment;
use crate::base::net::{Ifindex, MacAddress, as_ipv6};
use crate::checks::routing::delivery::PROBE_PATIENCE;
use crate::sys::wakeups::Wakeups;

/// The first EtherType that IEEE 802 reserves for local use.
const ETHERTYPE: u16 = 0x88b5;
const MAGIC: u32 = u32::from_be_bytes(*b"nvp1");
const LOOPBACK: Ifindex = Ifindex(1);
/// Where a filter reads the index of the device that a frame came in on.
const ARRIVED_ON: u32 = (libc::SKF_AD_OFF + libc::SKF_AD_IFINDEX) as u32;
/// Enough for the probes that five other processes send within one probe timeout.
const MAX_AWAITED: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Announcement {
    magic: u32,
    sender: u32,
    size: u32,
    to: [u8; 16],
}

pub struct OtherInstances {
    socket: Socket,
    own_id: u32,
    /// The destination and size of each announced probe, and when the announcement came.
    awaited: Vec<(IpAddr, u32, Moment)>,
}

impl OtherInstances {
    pub fn open(own_id: u16, wakeups: &Wakeups) -> io::Result<Self> {
        let protocol = Protocol::from(i32::from(ETHERTYPE.to_be()));
        let wanted = [Field::Word(ARRIVED_ON, LOOPBACK.0), Field::Word(0, MAGIC)];
        let socket = raw(Domain::PACKET, Type::DGRAM, protocol, &[&wanted])?;
        wakeups.when_readable(&socket)?;
        Ok(Self {
            socket,
            own_id: own_id.into(),
            awaited: Vec::new(),
        })
    }

    pub fn announce(&self, to: IpAddr, size: u32) {
        let announcement = Announcement {
            magic: MAGIC.to_be(),
            sender: self.own_id,
            size,
            to: as_ipv6(to).octets(),
        };
        let frame = bytemuck::bytes_of(&announcement);
        // With loopback down, the probe is still worth sending.
        let _ = send_frame(&self.socket, LOOPBACK, MacAddress::ZERO, ETHERTYPE, frame);
    }

    /// Call this after reading replies, since each reply comes after its announcement.
    pub fn listen(&mut self, now: Moment) {
        self.awaited
            .retain(|&(.., heard)| now.since(heard) < PROBE_PATIENCE);
        drain(&self.socket, |_, frame| {
            if let Ok(Announcement {
                sender, size, to, ..
            }) = bytemuck::try_pod_read_unaligned(frame)
                && sender != self.own_id
                && self.awaited.len() < MAX_AWAITED
            {
                self.awaited
                    .push((Ipv6Addr::from(to).to_canonical(), size, now));
            }
        });
    }

    /// Returns whether a reply belongs to another process: one that awaits a reply to a probe
    /// smaller than `ours`.
    pub fn claim(&mut self, from: IpAddr, ours: u32) -> bool {
        let theirs = self
            .awaited
            .iter()
            .position(|&(to, size, _)| to == from && size < ours);
        theirs.map(|at| self.awaited.remove(at)).is_some()
    }
}
