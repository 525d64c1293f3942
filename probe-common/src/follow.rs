//! Records of the programs that follow one connection's packets.

use bytemuck::{Contiguous, Pod, Zeroable};

use crate::Address;

crate::kernel_layout! {
    pub struct FollowLayout {
        skb_dev: "sk_buff.dev",
        skb_socket: "sk_buff.sk",
        skb_dst: "sk_buff._skb_refdst",
        skb_iif: "sk_buff.skb_iif",
        skb_mark: "sk_buff.mark",
        skb_head: "sk_buff.head",
        skb_data: "sk_buff.data",
        skb_len: "sk_buff.len",
        skb_data_len: "sk_buff.data_len",
        skb_network_header: "sk_buff.network_header",
        dst_dev: "dst_entry.dev",
        dev_ifindex: "net_device.ifindex",
        dev_net: "net_device.nd_net.net",
        socket_net: "sock.__sk_common.skc_net.net",
        net_inum: "net.ns.inum",
        /// Absent where `kfree_skb` has no reason.
        unspecified_drop: "skb_drop_reason::SKB_DROP_REASON_NOT_SPECIFIED?",
    }
}

/// Each connection takes one entry, and one more for each address that NAT gives its client.
pub const MAX_CLIENTS: u32 = 64;
/// The followed packets that are inside the node at one time.
pub const MAX_IN_FLIGHT: u32 = 256;
/// The addresses of the pods between which every drop is reported.
pub const MAX_PODS: u32 = 2048;
/// Room for about 1,500 sightings.
pub const RING_BYTES: u32 = 256 << 10;

/// One end of a connection.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct End {
    pub address: Address,
    pub port: u16,
    pub protocol: u16,
}

/// What is read of a packet's IP header and of the one after it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Headers {
    pub source: Address,
    pub destination: Address,
    /// For ICMP, the type and the code.
    pub source_port: u16,
    pub destination_port: u16,
    /// The second word of the transport header: TCP's sequence number, or the MTU in an ICMP error.
    pub sequence: u32,
    pub acknowledgement: u32,
    /// Tells packets apart, and NAT leaves it alone.
    pub fingerprint: u32,
    /// With the IP header.
    pub length: u16,
    pub payload: u16,
    pub protocol: u16,
    pub tcp_flags: u16,
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
pub enum Point {
    Sent,
    Received,
    Dropped,
}

/// The bits of [`Sighting::traits`].
pub mod traits {
    /// It goes from the server to the client.
    pub const ANSWER: u32 = 1;
    /// It is inside a tunnel's packet or an ICMP error, which `outer` describes.
    pub const WRAPPED: u32 = 2;
}

/// A followed packet has passed a tracepoint. A device that it lacks is 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sighting {
    /// The kernel's code that dropped it.
    pub location: u64,
    pub reason: u32,
    pub point: u32,
    pub traits: u32,
    /// The inode number of the network namespace.
    pub namespace: u32,
    pub device: u32,
    /// The device that it came in on.
    pub entrance: u32,
    /// The device of its route.
    pub exit: u32,
    pub mark: u32,
    pub packet: Headers,
    pub outer: Headers,
}
