//! What happened to the TCP connections of this node's pods.

use bytemuck::{Contiguous, Pod, Zeroable};

use crate::Address;

crate::kernel_layout! {
    pub struct OutcomesLayout {
        remote_port: "sock.__sk_common.skc_dport",
        local_port: "sock.__sk_common.skc_num",
        family: "sock.__sk_common.skc_family",
        remote_ipv4: "sock.__sk_common.skc_daddr",
        local_ipv4: "sock.__sk_common.skc_rcv_saddr",
        remote_ipv6: "sock.__sk_common.skc_v6_daddr?",
        local_ipv6: "sock.__sk_common.skc_v6_rcv_saddr?",
        state: "sock.__sk_common.skc_state",
        protocol: "sock.sk_protocol",
        route: "sock.sk_dst_cache",
        backoff: "inet_connection_sock.icsk_backoff",
        user_timeout: "inet_connection_sock.icsk_user_timeout",
        write_sequence: "tcp_sock.write_seq",
        segments_received: "tcp_sock.segs_in",
        segments_retransmitted: "tcp_sock.total_retrans",
        route_device: "dst_entry.dev",
        device_size: "sizeof net_device",
        device_index: "net_device.ifindex",
        device_net: "net_device.nd_net.net",
        net: "sock.__sk_common.skc_net.net",
        newest_device: "net.dev_base_head.prev",
        device_list: "net_device.dev_list",
        older_device: "net_device.dev_list.prev",
        net_inode: "net.ns.inum",
        /// Random. An inode's number is used again, so only this tells a namespace from an earlier one.
        net_salt: "net.hash_mix",
        came_in_on: "sk_buff.skb_iif",
        packet_head: "sk_buff.head",
        network_header: "sk_buff.network_header",
        transport_header: "sk_buff.transport_header",
        /// Absent where `kfree_skb` has no reason.
        no_socket_drop: "skb_drop_reason::SKB_DROP_REASON_NO_SOCKET?",
        /// These are absent from a kernel without conntrack.
        packets_entry: "sk_buff._nfct?",
        entry_status: "nf_conn.status?",
        entry_net: "nf_conn.ct_net.net?",
        entry_directions: "nf_conn.tuplehash?",
        direction_size: "sizeof nf_conntrack_tuple_hash?",
        direction_family: "nf_conntrack_tuple_hash.tuple.src.l3num?",
        direction_source: "nf_conntrack_tuple_hash.tuple.src.u3?",
        direction_destination: "nf_conntrack_tuple_hash.tuple.dst.u3?",
        direction_port: "nf_conntrack_tuple_hash.tuple.dst.u?",
        direction_source_port: "nf_conntrack_tuple_hash.tuple.src.u?",
        direction_protocol: "nf_conntrack_tuple_hash.tuple.dst.protonum?",
    }
}

/// The `TCP_USER_TIMEOUT`, in milliseconds, that marks a socket as the daemon's probe. Unlike a packet's
/// mark it changes nothing on the way.
pub const PROBE_TIMEOUT: u32 = 19_481;

/// How many sums each of the two maps holds. The daemon empties both each second.
pub const MAX_SUMS: u32 = 2048;

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
pub enum Kind {
    Connected,
    /// The other end answered the SYN with a reset.
    Refused,
    Accepted,
    /// The SYN had to be sent again, or the pod gave up before then. A connect counts once.
    Unanswered,
    /// An open connection has sent the same data a third time or more.
    Stalled,
    /// A SYN-ACK had to be sent again.
    HalfOpen,
}

/// It has no port, so that a port scan takes one sum.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SumKey {
    /// The host's end of the pod's link.
    pub link: u32,
    pub kind: u32,
    pub remote: Address,
}

/// Beside the count, it names the first connection, which the daemon can look up in conntrack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sum {
    pub count: u64,
    pub local: Address,
    pub local_port: u16,
    pub remote_port: u16,
    pub unused: u32,
}

pub const MAX_LOST_TRANSLATIONS: u32 = 128;

/// A new connection that this node translated and then dropped, so that conntrack never lists it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct LostTranslation {
    pub client: Address,
    pub service: Address,
    pub endpoint: Address,
    pub service_port: u16,
    pub endpoint_port: u16,
    pub protocol: u32,
}

pub const MAX_STRAY_SEGMENTS: u32 = 32;

/// A TCP segment in the midst of a connection that found no socket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StraySegment {
    pub source: Address,
    pub destination: Address,
    pub source_port: u16,
    pub destination_port: u16,
}
