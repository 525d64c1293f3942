//! Follows the packets of chosen connections, among any other traffic.
//!
//! | Hook | Sees |
//! |---|---|
//! | `net_dev_queue` | a packet that is handed to a device |
//! | `netif_receive_skb` | a packet that comes in from a device |
//! | `kfree_skb` | a packet that is dropped |
//! | `consume_skb` | that a packet's memory is free for another |
//!
//! A packet is known by its client's address and port, also inside a tunnel's packet or an ICMP error.
//! Masquerading and encryption hide those, so while it is in the node it is also known by its `sk_buff`.
#![no_std]
#![no_main]

mod headers;
#[path = "../../packet.rs"]
mod packet;

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use aya_ebpf::programs::BtfTracePointContext;
use bytemuck::Zeroable;
use netvitals_common::Address;
use netvitals_common::follow::{
    End, FollowLayout, Headers, MAX_CLIENTS, MAX_IN_FLIGHT, MAX_PODS, Point, RING_BYTES, Sighting,
    traits,
};
use netvitals_common::layout::ABSENT;
use netvitals_ebpf::{Argument, KernelPointer, OWN_NETNS, add_one, layout};

use packet::{ICMP, ICMPV6, Skb, TCP, Transport, UDP};

netvitals_ebpf::object!(FollowLayout);

/// The client of each followed connection, with its server. A server's port of 0 stands for any server.
/// A client's port of 0 stands for the next connection from that address to the server.
#[map]
static CLIENTS: HashMap<End, End> = HashMap::with_max_entries(MAX_CLIENTS, 0);
/// The namespace in which that next connection is awaited. Others on this kernel may have the same addresses.
#[map]
static AWAITED_IN: Array<u32> = Array::with_max_entries(1, 0);
/// The latest sighting of each followed packet that is in the node, by its `sk_buff`.
#[map]
static IN_FLIGHT: HashMap<u64, Sighting> = HashMap::with_max_entries(MAX_IN_FLIGHT, 0);
/// Every drop on the node of a packet between two of these addresses is a sighting too.
#[map]
static PODS: HashMap<Address, u8> = HashMap::with_max_entries(MAX_PODS, 0);
#[map]
static SIGHTINGS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);
/// How often one of the maps above was full.
#[map]
static OVERFLOWS: Array<u64> = Array::with_max_entries(1, 0);

#[btf_tracepoint(function = "net_dev_queue")]
fn net_dev_queue(context: BtfTracePointContext) -> i32 {
    let skb = Argument::of(&context, 0);
    look_at(skb, &Skb::from_network_header(skb), Point::Sent, 0, 0);
    0
}

#[btf_tracepoint(function = "netif_receive_skb")]
fn netif_receive_skb(context: BtfTracePointContext) -> i32 {
    let skb = Argument::of(&context, 0);
    look_at(skb, &Skb::from_data(skb), Point::Received, 0, 0);
    0
}

#[btf_tracepoint(function = "kfree_skb")]
fn kfree_skb(context: BtfTracePointContext) -> i32 {
    // The verifier skips the dead branch, so this loads where the argument does not exist.
    let reason = if layout!(unspecified_drop) == ABSENT {
        0
    } else {
        context.arg(2)
    };
    let skb = Argument::of(&context, 0);
    let packet = Skb::from_network_header(skb);
    look_at(skb, &packet, Point::Dropped, context.arg(1), reason);
    forget(skb);
    0
}

#[btf_tracepoint(function = "consume_skb")]
fn consume_skb(context: BtfTracePointContext) -> i32 {
    forget(Argument::of(&context, 0));
    0
}

#[inline(always)]
fn look_at(skb: Argument, bytes: &Skb, point: Point, location: u64, reason: u32) -> Option<()> {
    let mut seen = Sighting::zeroed();
    let transport = headers::read(bytes, 0, &mut seen.outer)?;
    seen.packet = seen.outer;
    let is_between_pods = point == Point::Dropped && is_between_pods(&seen.packet);
    if !is_between_pods
        && !is_followed(skb, &mut seen)
        && !wraps_a_followed(skb, bytes, transport, &mut seen)
        && !was_followed(skb, &mut seen)
    {
        return None;
    }
    (seen.point, seen.location, seen.reason) = (point as u32, location, reason);
    locate(skb, &mut seen);
    if is_between_pods && seen.namespace != OWN_NETNS.load() {
        return None;
    }
    let is_in_an_error = matches!(seen.outer.protocol as u8, ICMP | ICMPV6);
    if seen.namespace == OWN_NETNS.load() && !is_in_an_error {
        count_overflow(IN_FLIGHT.insert(&address_of(skb), &seen, 0).is_err());
    } else {
        forget(skb);
    }
    count_overflow(SIGHTINGS.output::<Sighting>(&seen, 0).is_err());
    None
}

#[inline(always)]
fn has_ports(packet: &Headers) -> bool {
    packet.protocol == TCP.into() || packet.protocol == UDP.into()
}

#[inline(always)]
fn is_between_pods(packet: &Headers) -> bool {
    has_ports(packet)
        && PODS.get_ptr(&packet.source).is_some()
        && PODS.get_ptr(&packet.destination).is_some()
}

#[inline(always)]
fn is_followed(skb: Argument, seen: &mut Sighting) -> bool {
    let packet = &seen.packet;
    if !has_ports(packet) {
        return false;
    }
    let (source, destination) = ends_of(packet);
    if are_joined(&source, &destination) || is_awaited(skb, packet, &source, &destination) {
        return true;
    }
    let is_answer = are_joined(&destination, &source);
    if is_answer {
        seen.traits = traits::ANSWER;
    }
    is_answer
}

#[inline(always)]
fn are_joined(client: &End, server: &End) -> bool {
    // SAFETY: a map's value lives until the program ends.
    let wanted = unsafe { CLIENTS.get(client) };
    client.port != 0 && wanted.is_some_and(|it| it.port == 0 || is_same(it, server))
}

/// Takes up the connection that was waited for. Only one CPU can remove the entry, so only one is taken.
#[inline(always)]
fn is_awaited(skb: Argument, packet: &Headers, client: &End, server: &End) -> bool {
    if packet.protocol == TCP.into() && packet.tcp_flags != Transport::SYN.into() {
        return false;
    }
    let any_port = End { port: 0, ..*client };
    // SAFETY: a map's value lives until the program ends.
    unsafe { CLIENTS.get(&any_port) }.is_some_and(|it| is_same(it, server))
        && AWAITED_IN.get(0) == Some(&namespace_of(skb))
        && CLIENTS.remove(&any_port).is_ok()
        && CLIENTS.insert(client, &End::zeroed(), 0).is_ok()
}

#[inline(always)]
fn wraps_a_followed(skb: Argument, bytes: &Skb, transport: u32, seen: &mut Sighting) -> bool {
    let is_found = headers::inner_offset(bytes, transport, &seen.outer)
        .and_then(|inner| headers::read(bytes, inner, &mut seen.packet))
        .is_some()
        && is_followed(skb, seen);
    if is_found {
        seen.traits |= traits::WRAPPED;
    }
    is_found
}

/// TCP frees an `sk_buff` that it has received without any tracepoint, so the address alone proves
/// nothing. It does for a packet that a device has taken, whose end is always seen.
#[inline(always)]
fn was_followed(skb: Argument, seen: &mut Sighting) -> bool {
    // SAFETY: a map's value lives until the program ends.
    let Some(before) = (unsafe { IN_FLIGHT.get(&address_of(skb)) }) else {
        return false;
    };
    let (now, then) = (&seen.outer, &before.packet);
    if now.fingerprint == then.fingerprint && now.protocol == then.protocol {
        (seen.packet, seen.traits) = (seen.outer, before.traits & traits::ANSWER);
        if seen.traits == 0 {
            let (client, server) = ends_of(&seen.packet);
            count_overflow(CLIENTS.insert(&client, &server, 0).is_err());
        }
        return true;
    }
    (seen.packet, seen.traits) = (before.packet, before.traits | traits::WRAPPED);
    before.point == Point::Sent as u32
}

/// A packet that its own host drops has no device yet, and one that a socket drops has none any more.
#[inline(always)]
fn namespace_of(skb: Argument) -> u32 {
    let mut namespace = namespace_of_device(skb.follow(layout!(skb_dev)));
    if namespace == 0 {
        namespace = namespace_of_device(exit_of(skb));
    }
    if namespace == 0 {
        let socket = skb.follow(layout!(skb_socket));
        namespace = socket.follow(layout!(socket_net)).read(layout!(net_inum));
    }
    namespace
}

#[inline(always)]
fn namespace_of_device(device: KernelPointer) -> u32 {
    device.follow(layout!(dev_net)).read(layout!(net_inum))
}

/// The device of the packet's route. The lowest bit of the route pointer is a flag.
#[inline(always)]
fn exit_of(skb: Argument) -> KernelPointer {
    KernelPointer(skb.read::<u64>(layout!(skb_dst)) & !1).follow(layout!(dst_dev))
}

#[inline(always)]
fn locate(skb: Argument, seen: &mut Sighting) {
    seen.namespace = namespace_of(skb);
    seen.device = skb.follow(layout!(skb_dev)).read(layout!(dev_ifindex));
    seen.exit = exit_of(skb).read(layout!(dev_ifindex));
    seen.entrance = skb.read(layout!(skb_iif));
    seen.mark = skb.read(layout!(skb_mark));
}

#[inline(always)]
fn forget(skb: Argument) {
    let address = address_of(skb);
    // Removing takes a lock, and looking does not.
    if IN_FLIGHT.get_ptr(&address).is_some() {
        let _ = IN_FLIGHT.remove(&address);
    }
}

#[inline(always)]
fn address_of(skb: Argument) -> u64 {
    let KernelPointer(address) = *skb;
    address
}

#[inline(always)]
fn ends_of(packet: &Headers) -> (End, End) {
    let end = |address, port| End {
        address,
        port,
        protocol: packet.protocol,
    };
    (
        end(packet.source, packet.source_port),
        end(packet.destination, packet.destination_port),
    )
}

/// Compares without the call to `memcmp` that `==` on arrays may become.
#[inline(always)]
fn is_same(a: &End, b: &End) -> bool {
    let differs = |word: usize| a.address.0[word] ^ b.address.0[word];
    a.port == b.port && differs(0) | differs(1) | differs(2) | differs(3) == 0
}

#[inline(always)]
fn count_overflow(has_overflowed: bool) {
    if has_overflowed && let Some(count) = OVERFLOWS.get_ptr_mut(0) {
        // SAFETY: it points into a map's value.
        unsafe { add_one(count) };
    }
}
