//! One parser for packets, however a hook gets at their bytes. Each object that reads packets includes
//! this file, since the offsets come from that object's own layout.
#![allow(dead_code, reason = "each object uses a part")]

use core::mem::{MaybeUninit, size_of};

use aya_ebpf::bindings::__sk_buff;
use aya_ebpf::helpers::generated::bpf_skb_load_bytes;
use bytemuck::Pod;
use netvitals_common::Address;
use netvitals_common::overlay::Mac;
use netvitals_ebpf::{Argument, KernelPointer, layout};

pub const ETHERNET_HEADER: u32 = 14;
pub const IPV4: u16 = 0x0800_u16.to_be();
pub const IPV6: u16 = 0x86dd_u16.to_be();
pub const ICMP: u8 = 1;
pub const IPIP: u8 = 4;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const IPV6_IN_IP: u8 = 41;
pub const ICMPV6: u8 = 58;

pub trait Bytes {
    /// `None` past the end.
    fn get<T: Pod>(&self, offset: u32) -> Option<T>;

    /// Where the first byte lies in kernel memory.
    fn start(&self) -> KernelPointer;
}

/// A packet on a watched device, from its link header on, as TCX and socket filters get it.
#[derive(Clone, Copy)]
pub struct Frame(pub *mut __sk_buff);

impl Frame {
    #[inline(always)]
    pub fn ifindex(self) -> u32 {
        // SAFETY: the context is valid while the program runs.
        unsafe { (*self.0).ifindex }
    }

    #[inline(always)]
    pub fn length(self) -> u32 {
        // SAFETY: as in `ifindex`.
        unsafe { (*self.0).len }
    }

    /// Whether it came in on another device.
    #[inline(always)]
    pub fn is_forwarded(self) -> bool {
        // SAFETY: as in `ifindex`.
        unsafe { (*self.0).ingress_ifindex != 0 }
    }
}

impl Bytes for Frame {
    #[inline(always)]
    fn get<T: Pod>(&self, offset: u32) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills all of `value` when it succeeds, and any bytes are a `Pod`.
        unsafe {
            let failed = bpf_skb_load_bytes(
                self.0.cast(),
                offset,
                value.as_mut_ptr().cast(),
                size_of::<T>() as u32,
            );
            (failed == 0).then(|| value.assume_init())
        }
    }

    /// A socket filter is not told, but its context is the address of the `sk_buff`.
    #[inline(always)]
    fn start(&self) -> KernelPointer {
        KernelPointer(self.0 as u64).follow(layout!(skb_data))
    }
}

/// An `sk_buff` from one of its headers on. Only its linear part can be read.
pub struct Skb {
    start: KernelPointer,
    pub readable: u32,
    pub length: u32,
}

impl Skb {
    #[inline(always)]
    pub fn from_network_header(skb: Argument) -> Self {
        let header = skb.load::<u16>(layout!(skb_network_header));
        let start = skb
            .read::<u64>(layout!(skb_head))
            .wrapping_add(header.into());
        Self::new(
            skb,
            start,
            skb.read::<u64>(layout!(skb_data)).wrapping_sub(start) as u32,
        )
    }

    /// For a packet that has just arrived, whose network header is not yet marked.
    #[inline(always)]
    pub fn from_data(skb: Argument) -> Self {
        Self::new(skb, skb.read(layout!(skb_data)), 0)
    }

    #[inline(always)]
    fn new(skb: Argument, start: u64, pulled: u32) -> Self {
        let length = skb.load::<u32>(layout!(skb_len)).wrapping_add(pulled);
        let readable = length.wrapping_sub(skb.load(layout!(skb_data_len)));
        // A header that was never set lies past the data.
        let readable = if (readable as i32) < 0 { 0 } else { readable };
        Self {
            start: KernelPointer(start),
            readable,
            length,
        }
    }
}

impl Bytes for Skb {
    #[inline(always)]
    fn get<T: Pod>(&self, offset: u32) -> Option<T> {
        (offset + size_of::<T>() as u32 <= self.readable).then(|| self.start.read(offset))
    }

    #[inline(always)]
    fn start(&self) -> KernelPointer {
        self.start
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
pub struct Ethernet {
    pub destination: Mac,
    pub source: Mac,
    pub protocol: u16,
}

impl Ethernet {
    /// With no addresses, where the frame has no `header`.
    #[inline(always)]
    pub fn of(frame: &impl Bytes, header: u32) -> Option<Self> {
        if header != 0 {
            return frame.get(0);
        }
        Some(Self {
            destination: [0; 6],
            source: [0; 6],
            protocol: ethertype_of(frame)?,
        })
    }
}

/// By the version in the IP header that `packet` starts with.
#[inline(always)]
pub fn ethertype_of(packet: &impl Bytes) -> Option<u16> {
    match packet.get::<u8>(0)? >> 4 {
        4 => Some(IPV4),
        6 => Some(IPV6),
        _ => None,
    }
}

#[inline(always)]
pub fn is_multicast(mac: Mac) -> bool {
    mac[0] & 1 == 1
}

/// Compares without the call to `memcmp` that `==` on arrays may become.
#[inline(always)]
pub fn same_mac(a: Mac, b: Mac) -> bool {
    let number = |[a, b, c, d, e, f]: Mac| u64::from_ne_bytes([a, b, c, d, e, f, 0, 0]);
    number(a) == number(b)
}

pub struct Ip {
    pub source: Address,
    pub destination: Address,
    pub protocol: u8,
    pub hops_left: u8,
    /// Where the transport header starts; 0 in a later fragment, which has none.
    pub transport: u32,
}

impl Ip {
    /// IPv6 extension headers are not followed: such a packet is counted, and is neither TCP nor UDP.
    #[inline(always)]
    pub fn parse(bytes: &impl Bytes, offset: u32, ethertype: u16) -> Option<Self> {
        match ethertype {
            IPV4 => {
                let words: [u32; 5] = bytes.get(offset)?;
                let header_length = u32::from(words[0].to_ne_bytes()[0] & 0xf) * 4;
                let is_first = u32::from_be(words[1]) & 0x1fff == 0;
                Some(Self {
                    source: Address::mapped(words[3]),
                    destination: Address::mapped(words[4]),
                    protocol: words[2].to_ne_bytes()[1],
                    hops_left: words[2].to_ne_bytes()[0],
                    transport: if is_first && header_length >= 20 {
                        offset + header_length
                    } else {
                        0
                    },
                })
            }
            IPV6 => {
                let words: [u32; 10] = bytes.get(offset)?;
                Some(Self {
                    source: Address([words[2], words[3], words[4], words[5]]),
                    destination: Address([words[6], words[7], words[8], words[9]]),
                    protocol: words[1].to_ne_bytes()[2],
                    hops_left: words[1].to_ne_bytes()[3],
                    transport: offset + 40,
                })
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn is_icmp(&self) -> bool {
        self.protocol == ICMP || self.protocol == ICMPV6
    }

    /// A probe that is meant to expire on this node, and so is no pod's packet.
    #[inline(always)]
    pub fn is_expiring_probe(&self) -> bool {
        self.hops_left == 1 && self.is_icmp()
    }

    /// The first 16 bytes of the transport header, if it is of this protocol.
    #[inline(always)]
    pub fn transport(&self, bytes: &impl Bytes, protocol: u8) -> Option<Transport> {
        if self.protocol != protocol || self.transport == 0 {
            return None;
        }
        bytes.get(self.transport).map(Transport)
    }
}

#[derive(Clone, Copy)]
pub struct Transport([u32; 4]);

impl Transport {
    /// In place of an `Option` that lives long: LLVM may save the unset registers of a `None`,
    /// and the verifier refuses to read those.
    pub const NONE: Self = Self([0; 4]);
    pub const SYN: u8 = 0x02;
    pub const ACK: u8 = 0x10;
    pub const SYN_ACK: u8 = 0x12;
    pub const RESET_ACK: u8 = 0x14;

    #[inline(always)]
    pub fn source_port(self) -> u16 {
        (u32::from_be(self.0[0]) >> 16) as u16
    }

    #[inline(always)]
    pub fn destination_port(self) -> u16 {
        u32::from_be(self.0[0]) as u16
    }

    #[inline(always)]
    pub fn sequence(self) -> u32 {
        u32::from_be(self.0[1])
    }

    #[inline(always)]
    pub fn acknowledgement(self) -> u32 {
        u32::from_be(self.0[2])
    }

    #[inline(always)]
    pub fn header_length(self) -> u32 {
        u32::from(self.0[3].to_ne_bytes()[0] >> 4) * 4
    }

    /// TCP's SYN, RST and ACK flags.
    #[inline(always)]
    pub fn flags(self) -> u8 {
        self.0[3].to_ne_bytes()[1] & (Self::SYN_ACK | Self::RESET_ACK)
    }

    /// Whether this ICMPv6 header is that of a neighbor advertisement which was asked for.
    #[inline(always)]
    pub fn is_solicited_advert(self) -> bool {
        self.0[0].to_ne_bytes()[0] == 136 && self.0[1].to_ne_bytes()[0] & 0x40 != 0
    }

    /// The VNI in the VXLAN header that follows UDP's.
    #[inline(always)]
    pub fn vni(self) -> u32 {
        u32::from_be(self.0[3]) >> 8
    }
}

/// The sender of a decapsulated frame, from the outer headers that still lie before it.
/// `NONE` if they had IP options or extension headers.
#[inline(always)]
pub fn outer_source(frame: &impl Bytes) -> Address {
    const IPV6_UDP_VXLAN: u64 = 40 + 8 + 8;
    let words: [u32; 12] = KernelPointer(frame.start().0.wrapping_sub(IPV6_UDP_VXLAN)).read(0);
    let byte = |word: usize, n: usize| words[word].to_ne_bytes()[n];
    let udp_length = u32::from_be(words[11]) >> 16;
    if byte(5, 0) == 0x45 && byte(7, 1) == UDP && u32::from_be(words[5]) & 0xffff == udp_length + 20
    {
        Address::mapped(words[8])
    } else if byte(0, 0) >> 4 == 6
        && byte(1, 2) == UDP
        && u32::from_be(words[1]) >> 16 == udp_length
    {
        Address([words[2], words[3], words[4], words[5]])
    } else {
        Address::NONE
    }
}

/// The sender of a packet that IPIP has unwrapped; `NONE` for any other.
#[inline(always)]
pub fn ipip_source(packet: &impl Bytes) -> Address {
    let words: [u32; 6] = KernelPointer(packet.start().0.wrapping_sub(20)).read(0);
    let length = |word: usize| u32::from_be(words[word]) & 0xffff;
    let is_ipip = words[0].to_ne_bytes()[0] == 0x45 && words[2].to_ne_bytes()[1] == IPIP;
    if is_ipip && length(0) == length(5) + 20 {
        Address::mapped(words[3])
    } else {
        Address::NONE
    }
}
