//! Reads a `struct sock`. Each object that watches sockets includes this file, since the offsets come
//! from that object's own layout.

use netvitals_common::Address;
use netvitals_common::layout::ABSENT;
use netvitals_ebpf::{Argument, OWN_NETNS, layout};

pub const ESTABLISHED: i32 = 1;
pub const SYN_SENT: i32 = 2;
pub const SYN_RECV: i32 = 3;
pub const AF_INET6: u16 = 10;
const IPPROTO_TCP: u16 = 6;

#[derive(Clone, Copy)]
pub struct Socket(pub Argument);

impl Socket {
    /// The remote port.
    #[inline(always)]
    pub fn port(self) -> u16 {
        u16::from_be(self.0.load(layout!(remote_port)))
    }

    #[inline(always)]
    pub fn local_port(self) -> u16 {
        self.0.load(layout!(local_port))
    }

    #[inline(always)]
    pub fn remote(self) -> Address {
        self.address(layout!(remote_ipv4), layout!(remote_ipv6))
    }

    #[inline(always)]
    pub fn local(self) -> Address {
        self.address(layout!(local_ipv4), layout!(local_ipv6))
    }

    /// Whether it is in the daemon's network namespace.
    #[inline(always)]
    pub fn is_the_hosts(self) -> bool {
        (self.0.held(layout!(net)))
            .is_some_and(|net| net.load::<u32>(layout!(net_inode)) == OWN_NETNS.load())
    }

    /// SCTP and MPTCP change state through the same tracepoint as TCP.
    #[inline(always)]
    pub fn is_tcp(self) -> bool {
        self.0.load::<u16>(layout!(protocol)) == IPPROTO_TCP
    }

    /// A socket gets its sequence number just before its first SYN, and never loses it.
    #[inline(always)]
    pub fn has_sent(self) -> bool {
        self.0.read::<u32>(layout!(write_sequence)) != 0
    }

    /// Whether any TCP segment has come back.
    #[inline(always)]
    pub fn has_heard(self) -> bool {
        self.0.read::<u32>(layout!(segments_received)) != 0
    }

    #[inline(always)]
    fn address(self, ipv4: u32, ipv6: u32) -> Address {
        if ipv6 != ABSENT && self.0.load::<u16>(layout!(family)) == AF_INET6 {
            Address(self.0.read(ipv6))
        } else {
            Address::mapped(self.0.load(ipv4))
        }
    }
}
