//! Records of the overlay programs: traffic, samples of arriving packets, drops and misses.

use bytemuck::{Pod, Zeroable};

use crate::Address;

crate::kernel_layout! {
    pub struct OverlayLayout {
        skb_dev: "sk_buff.dev",
        skb_dst: "sk_buff._skb_refdst",
        skb_iif: "sk_buff.skb_iif",
        skb_head: "sk_buff.head",
        skb_data: "sk_buff.data",
        skb_len: "sk_buff.len",
        skb_data_len: "sk_buff.data_len",
        skb_protocol: "sk_buff.protocol",
        skb_mac_header: "sk_buff.mac_header",
        skb_network_header: "sk_buff.network_header",
        dst_dev: "dst_entry.dev",
        dst_flags: "dst_entry.flags",
        dst_encap: "dst_entry.lwtstate",
        encap_key: "lwtunnel_state.data?",
        metadata_key: "metadata_dst.u.tun_info?",
        key_ipv4: "ip_tunnel_info.key.u.ipv4.dst?",
        key_ipv6: "ip_tunnel_info.key.u.ipv6.dst?",
        key_mode: "ip_tunnel_info.mode?",
        dev_ifindex: "net_device.ifindex",
        dev_net: "net_device.nd_net.net",
        net_inum: "net.ns.inum",
        neighbor_dev: "neighbour.dev",
        neighbor_state: "neighbour.nud_state",
        neighbor_key: "neighbour.primary_key",
        neighbor_table: "neighbour.tbl",
        table_key_length: "neigh_table.key_len",
        /// Absent where `kfree_skb` has no reason: before Linux 5.17, but for 5.15.58 and later.
        unspecified_drop: "skb_drop_reason::SKB_DROP_REASON_NOT_SPECIFIED?",
        socket_filter_drop: "skb_drop_reason::SKB_DROP_REASON_SOCKET_FILTER?",
        netfilter_drop: "skb_drop_reason::SKB_DROP_REASON_NETFILTER_DROP?",
        /// From here on are the reasons of subsystems such as Open vSwitch, whose names are not read.
        first_unnamed_drop: "skb_drop_reason::SKB_DROP_REASON_MAX?",
    }
}

pub const MAX_DEVICES: u32 = 256;
pub const MAX_PEERS: u32 = 65_536;
/// The pod ranges of all peers together.
pub const MAX_RANGES: u32 = 262_144;
/// Stands for IPIP among the tunnels' UDP ports.
pub const IPIP_PORT: u16 = 0;
/// Enough for outer IPv6, UDP, VXLAN, Ethernet, inner IPv6 and TCP.
pub const HEADER_BYTES: usize = 136;
/// TCP probes go to the kubelet's port, which host firewalls are the likeliest to leave open.
pub const TCP_PROBE_PORT: u16 = 10250;

pub type Mac = [u8; 6];

/// Names a peer as packets do: by inner MAC, or by underlay address on a flow-based device.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct PeerKey {
    /// 0 names a host on any device.
    pub ifindex: u32,
    pub id: Address,
}

impl PeerKey {
    #[inline(always)]
    pub const fn by_mac(ifindex: u32, [a, b, c, d, e, f]: Mac) -> Self {
        Self {
            ifindex,
            id: Address([
                u32::from_ne_bytes([a, b, c, d]),
                u32::from_ne_bytes([e, f, 0, 0]),
                0,
                0,
            ]),
        }
    }

    #[inline(always)]
    pub const fn any_device(host: Address) -> Self {
        Self {
            ifindex: 0,
            id: host,
        }
    }
}

/// Packets and their bytes from the IP header on, which is how a VXLAN device counts.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Volume {
    pub packets: u64,
    pub bytes: u64,
}

/// One CPU's view of a watched device. Settings and counters share a lookup.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct DeviceRecord {
    pub sent: Volume,
    pub received: Volume,
    /// Packets sent that came in on another device.
    pub forwarded: u64,
    /// Those of them that were SYNs, and SYN-ACKs: netfilter has let a connection out, or in.
    pub forwarded_syns: u32,
    pub forwarded_syn_acks: u32,
    /// Those of them that were UDP.
    pub forwarded_datagrams: u64,
    pub mac: Mac,
    /// Not 0 if peers are named by their hosts.
    pub flow_based: u16,
    pub stranger_sampled_at: u64,
    /// The bits of [`device`].
    pub traits: u64,
}

/// The bits of [`DeviceRecord::traits`]. A VXLAN or flow-based Geneve device has none.
pub mod device {
    /// A packet's peer is the one whose pod range holds the far address.
    pub const BY_RANGE: u64 = 1;
    /// Its packets have no Ethernet header.
    pub const BARE: u64 = 2;
    /// It also carries what is not the pods', as an uplink does.
    pub const SHARED: u64 = 4;
}

/// The start of an ICMP packet for an address that probes have borrowed, from its IP header on.
pub type BorrowedReply = [u8; 128];

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PeerRecord {
    pub sent: Volume,
    pub received: Volume,
    /// TCP SYNs that were no probes.
    pub syns_sent: u32,
    /// Only the first for each SYN that we sent.
    pub syn_acks_received: u32,
    /// Acknowledgements of segments that we sent and took note of.
    pub acks_received: u16,
    /// Answers to probes, counted before our own firewall can drop them.
    pub adverts_received: u16,
    /// A SYN-ACK for a TCP probe counts as a reset does.
    pub resets_received: u16,
    /// The periods in which a packet from it, and a segment for it, were last sampled.
    pub sampled_at: u16,
    pub noted_at: u16,
    pub unused: [u16; 3],
}

/// Who sends from which addresses.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ArrivalKey {
    pub ifindex: u32,
    pub source_mac: Mac,
    pub destination_mac: Mac,
    pub source_block: Address,
    /// The outer source; `NONE` if the outer header could not be read.
    pub host: Address,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ArrivalSample {
    pub source: Address,
    pub destination: Address,
}

/// The bits of [`DropKey::place`].
pub mod place {
    pub const OUTER: u16 = 1;
    pub const INBOUND: u16 = 2;
    /// Routed between the tunnel and another device.
    pub const FORWARDED: u16 = 4;
    /// An inner TCP SYN.
    pub const SYN: u16 = 8;
    /// An inner UDP packet.
    pub const DATAGRAM: u16 = 16;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DropKey {
    pub reason: u32,
    /// The VXLAN device of an inner packet.
    pub ifindex: u32,
    /// The VNI of a known host's outer packet.
    pub vni: u32,
    pub place: u16,
    /// The far end's MAC, where an inner packet had its Ethernet header.
    pub mac: Mac,
    /// The far end: a known host (`NONE` for a stranger), or the block of an inner address.
    pub remote: Address,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DropRecord {
    pub count: u64,
    /// The first packet's length, and its first bytes, both from the IP header on.
    pub length: u32,
    pub captured: u32,
    /// The device that it was on.
    pub device: u32,
    pub unused: u32,
    pub headers: [u8; HEADER_BYTES],
}

/// A neighbor that could not be resolved. The value is how often.
pub type MissKey = PeerKey;

/// The slots of the array that counts what a full map turned away.
#[derive(Clone, Copy, Debug)]
pub enum Overflow {
    Peers,
    Drops,
    Misses,
}

pub const OVERFLOWS: u32 = 3;
