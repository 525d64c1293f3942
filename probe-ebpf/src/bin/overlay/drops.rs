//! Sums dropped overlay packets by reason and far end, and keeps the headers of the first.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::BtfTracePointContext;
use bytemuck::Zeroable;
use netvitals_common::layout::ABSENT;
use netvitals_common::overlay::{
    BorrowedReply, DropKey, DropRecord, HEADER_BYTES, IPIP_PORT, Overflow, PeerKey, device, place,
};
use netvitals_common::stage;
use netvitals_ebpf::{Argument, KernelPointer, layout};

use crate::maps::{
    BORROWED, DEVICES, DROP_TOTALS, IF_ABSENT, INNER_DROPS, KNOWN, OUTER_DROPS, PORTS, REPLIES,
    add_one, host_of, overflowed, own,
};
use crate::own_ifindex;
use crate::packet::{
    Bytes, ETHERNET_HEADER, Ethernet, IPIP, IPV6_IN_IP, Ip, Skb, TCP, Transport, UDP, ethertype_of,
    is_multicast,
};

const LOOPBACK: u32 = 1;
/// All that a tunnel carries is the pods'. On an uplink, only what has a peer's pod at one end is.
const TUNNEL: u32 = 1;
const UPLINK: u32 = 2;
/// No link of a cluster has a lower MTU.
const NEVER_TOO_LARGE: u32 = 1280;
/// Marks the route that a bridged packet has only while netfilter looks at it.
const DST_FAKE_RTABLE: u16 = 0x10;

#[btf_tracepoint(function = "kfree_skb")]
fn kfree_skb(context: BtfTracePointContext) -> i32 {
    // The verifier skips the dead branch, so this loads where the argument does not exist.
    let reason = if layout!(unspecified_drop) == ABSENT {
        0
    } else {
        context.arg(2)
    };
    // Each raw socket, ours too, gets a copy of a packet, and drops the copy if it has no use for it.
    if reason != layout!(socket_filter_drop) {
        dropped(Argument::of(&context, 0), reason);
    }
    0
}

#[inline(always)]
fn dropped(skb: Argument, reason: u32) -> Option<()> {
    let came_in_on: u32 = skb.load(layout!(skb_iif));
    if came_in_on == LOOPBACK {
        return None;
    }
    let device = KernelPointer(skb.load(layout!(skb_dev)));
    let on_device = if device.is_null() {
        0
    } else {
        own_ifindex(device)?
    };
    // The lowest bit of the route pointer is a flag.
    let route = KernelPointer(skb.load::<u64>(layout!(skb_dst)) & !1);
    let routed_to = if route.is_null() {
        0
    } else {
        exit_of(route, on_device != 0)?
    };
    let on_device = if on_device == 0 { routed_to } else { on_device };
    if on_device == 0 {
        return None;
    }

    let packet = Skb::from_network_header(skb);
    let (entrance, here, exit) = (role(came_in_on), role(on_device), role(routed_to));
    let (mut inbound_roles, mut outbound_roles) = (TUNNEL, TUNNEL);
    if (entrance | here | exit) & UPLINK != 0
        && let Some(ip) = Ip::parse(&packet, 0, skb.load(layout!(skb_protocol)))
    {
        if ip.is_icmp() && BORROWED.get_ptr(ip.destination).is_some() {
            return pass_on(&packet);
        }
        inbound_roles |= host_of(ip.source).map_or(0, |_| UPLINK);
        outbound_roles |= host_of(ip.destination).map_or(0, |_| UPLINK);
    }
    let mut key = DropKey {
        reason,
        ..DropKey::zeroed()
    };

    let table = if entrance & inbound_roles != 0 {
        // It crossed the overlay. What a local socket makes of it is not the overlay's loss.
        if routed_to == LOOPBACK && reason != layout!(netfilter_drop) {
            return None;
        }
        (key.ifindex, key.place) = (
            came_in_on,
            place::INBOUND | forwarded_if(routed_to > LOOPBACK),
        );
        if let Some(ethernet) = ethernet_header(skb, &packet).filter(|_| on_device == came_in_on) {
            key.mac = ethernet.source;
        }
        &INNER_DROPS
    } else if describe_outer(&packet, came_in_on != 0, &mut key).is_some() {
        &OUTER_DROPS
    } else {
        key.ifindex = if here & outbound_roles != 0 {
            on_device
        } else {
            (exit & outbound_roles != 0).then_some(routed_to)?
        };
        key.place = forwarded_if(came_in_on != 0);
        // Only past neighbor resolution does the data start with an Ethernet header of ours.
        let has_frame = skb
            .read::<u64>(layout!(skb_data))
            .wrapping_add(ETHERNET_HEADER.into())
            == packet.start().0;
        if let Some(ethernet) = ethernet_header(skb, &packet).filter(|_| has_frame) {
            key.mac = ethernet.destination;
        }
        &INNER_DROPS
    };

    // Only now, since most drops on a node are not the overlay's.
    if key.place & place::OUTER == 0
        && let Some(ip) = Ip::parse(&packet, 0, skb.load(layout!(skb_protocol)))
    {
        if ip.is_expiring_probe() {
            return None;
        }
        let is_inbound = key.place & place::INBOUND != 0;
        // A raw socket's copy has lost its route, and on older kernels no reason tells it apart.
        if !says_why(reason) && is_inbound && routed_to == 0 && ip.is_icmp() {
            return None;
        }
        key.remote = if is_inbound {
            ip.source
        } else {
            ip.destination
        }
        .block();
        if ip
            .transport(&packet, TCP)
            .is_some_and(|tcp| tcp.flags() == Transport::SYN)
        {
            key.place |= place::SYN;
        } else if ip.protocol == UDP {
            key.place |= place::DATAGRAM;
        }
    }
    if !says_why(reason) {
        key.reason = stage_of(skb, &packet, route, routed_to).unwrap_or(reason);
    }
    count(key.reason);
    // Multicast has no FDB entry on a routed overlay, so the healthy drop it all day.
    if !is_multicast(key.mac) {
        remember(table, &key, &packet, on_device);
    }
    Some(())
}

/// Every kernel has some drops without a reason, and which those are differs from one to the next.
#[inline(always)]
fn says_why(reason: u32) -> bool {
    layout!(unspecified_drop) != ABSENT
        && reason != layout!(unspecified_drop)
        && reason < layout!(first_unnamed_drop)
}

/// How far the packet got, by what the kernel has changed in it: routing gives it a route,
/// `ip_output` moves it to the route's device, and each layer moves the start of its data.
/// `None` where forwarding itself may have refused it.
#[inline(always)]
fn stage_of(skb: Argument, packet: &Skb, route: KernelPointer, routed_to: u32) -> Option<u32> {
    let came_in_on: u32 = skb.load(layout!(skb_iif));
    let is_with_ip = skb.read::<u64>(layout!(skb_data)) == packet.start().0;
    let device: u32 = skb.follow(layout!(skb_dev)).read(layout!(dev_ifindex));
    Some(match (is_with_ip, came_in_on != 0, routed_to) {
        (true, true, 0) => stage::BEFORE_ROUTING,
        (true, true, LOOPBACK) => stage::FILTER,
        (false, true, LOOPBACK) => stage::DELIVERED,
        (false, ..) | (_, _, 0 | LOOPBACK) => stage::ELSEWHERE,
        _ if device == routed_to => stage::LEAVING,
        (_, false, _) => stage::FILTER,
        _ if device != came_in_on => {
            match route.read::<u16>(layout!(dst_flags)) & DST_FAKE_RTABLE {
                0 => stage::ELSEWHERE,
                _ => stage::FILTER,
            }
        }
        _ => {
            let ip = Ip::parse(packet, 0, ethertype_of(packet)?)?;
            (ip.hops_left > 1 && packet.length <= NEVER_TOO_LARGE).then_some(stage::FILTER)?
        }
    })
}

/// 0 for a device that is not watched.
#[inline(always)]
fn role(ifindex: u32) -> u32 {
    match own(DEVICES.get_ptr_mut(ifindex)) {
        None => 0,
        Some(record) if record.traits & device::SHARED == 0 => TUNNEL,
        Some(_) => UPLINK,
    }
}

/// Gives the daemon the answer to a probe. It is no drop to be counted.
#[inline(always)]
fn pass_on(packet: &Skb) -> Option<()> {
    let _ = REPLIES.output::<BorrowedReply>(&packet.start().read::<BorrowedReply>(0), 0);
    None
}

/// The device of a route, unless that is in another namespace.
#[inline(always)]
fn exit_of(route: KernelPointer, is_known_as_ours: bool) -> Option<u32> {
    let device = route.follow(layout!(dst_dev));
    match is_known_as_ours {
        true => Some(device.read(layout!(dev_ifindex))),
        false => own_ifindex(device),
    }
}

#[inline(always)]
fn count(reason: u32) {
    if DROP_TOTALS.get_ptr(reason).is_none() {
        let _ = DROP_TOTALS.insert(reason, 0, IF_ABSENT);
    }
    match own(DROP_TOTALS.get_ptr_mut(reason)) {
        Some(total) => *total += 1,
        None => overflowed(Overflow::Drops),
    }
}

#[inline(always)]
fn forwarded_if(forwarded: bool) -> u16 {
    if forwarded { place::FORWARDED } else { 0 }
}

#[inline(always)]
fn ethernet_header(skb: Argument, packet: &Skb) -> Option<Ethernet> {
    let mac_header = skb.load::<u16>(layout!(skb_mac_header));
    let is_adjacent = u32::from(mac_header) + ETHERNET_HEADER
        == skb.load::<u16>(layout!(skb_network_header)).into();
    is_adjacent
        .then(|| KernelPointer(packet.start().0.wrapping_sub(ETHERNET_HEADER.into())).read(0))
}

/// Fills in `key` if this is a tunnel's packet.
#[inline(always)]
fn describe_outer(packet: &Skb, inbound: bool, key: &mut DropKey) -> Option<()> {
    // Until the outer packet has passed OUTPUT, `skb->protocol` may still be the inner one's.
    let ip = Ip::parse(packet, 0, ethertype_of(packet)?)?;
    let (port, vni) = if ip.protocol == IPIP || ip.protocol == IPV6_IN_IP {
        (IPIP_PORT, 0)
    } else {
        let udp = ip.transport(packet, UDP)?;
        (
            Some(udp.destination_port()).filter(|it| *it != IPIP_PORT)?,
            udp.vni(),
        )
    };
    PORTS.get_ptr(port)?;
    key.place = place::OUTER | if inbound { place::INBOUND } else { 0 };
    let host = if inbound { ip.source } else { ip.destination };
    if KNOWN.get_ptr(PeerKey::any_device(host)).is_some() {
        (key.remote, key.vni) = (host, vni);
    }
    Some(())
}

#[inline(always)]
fn remember(table: &HashMap<DropKey, DropRecord>, key: &DropKey, packet: &Skb, device: u32) {
    if let Some(record) = table.get_ptr_mut(key) {
        return add_one(record);
    }
    let mut record: DropRecord = KernelPointer(packet.start().0.wrapping_sub(HEADERS_AT)).read(0);
    (record.count, record.length, record.captured) =
        (1, packet.length, packet.readable.min(HEADER_BYTES as u32));
    (record.device, record.unused) = (device, 0);
    if table.insert(key, &record, IF_ABSENT).is_err() {
        match table.get_ptr_mut(key) {
            Some(record) => add_one(record),
            None => overflowed(Overflow::Drops),
        }
    }
}

/// Reading a whole record from this far before the packet puts the headers in place, without a
/// second copy on the 512-byte stack.
const HEADERS_AT: u64 = core::mem::offset_of!(DropRecord, headers) as u64;
