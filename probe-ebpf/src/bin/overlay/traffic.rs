//! Counts inner frames for each device and peer, and samples who sends from which addresses.

use core::mem::size_of;

use aya_ebpf::bindings::{BPF_F_TUNINFO_IPV6, bpf_tunnel_key};
use aya_ebpf::helpers::generated::{bpf_jiffies64, bpf_skb_get_tunnel_key};
use aya_ebpf::macros::{btf_tracepoint, classifier};
use aya_ebpf::programs::{BtfTracePointContext, TcContext};
use bytemuck::Zeroable;
use netvitals_common::Address;
use netvitals_common::overlay::{
    ArrivalKey, ArrivalSample, DeviceRecord, Overflow, PeerKey, PeerRecord, TCP_PROBE_PORT, Volume,
    device::{BARE, BY_RANGE, RESTING, SHARED},
};
use netvitals_ebpf::{KernelPointer, layout};

use crate::maps::{
    ARRIVALS, DEVICES, IF_ABSENT, KNOWN, PEERS, STRANGERS, await_ack, host_of, overflowed, own,
    take_ack,
};
use crate::own_ifindex;
use crate::packet::{
    Bytes, ETHERNET_HEADER, Ethernet, ICMPV6, Ip, Skb, TCP, Transport, UDP, ipip_source,
    is_multicast, outer_source, same_mac,
};

/// Goes on to the next program. `TC_ACT_OK` would skip the network plugin's.
const TCX_NEXT: i32 = -1;
/// A peer is sampled once in 2^5 jiffies on each CPU, which is 3 to 30 times a second.
const SAMPLE_SHIFT: u32 = 5;
/// Changes the number that a probe waits for, so that its answer does not pass for real traffic.
const OF_A_PROBE: u32 = 0x5555_5555;

#[classifier]
fn vxlan_egress(context: TcContext) -> i32 {
    // SAFETY: the context is valid while the program runs.
    let (ifindex, came_in_on) = unsafe {
        (
            (*context.skb.skb).ifindex,
            (*context.skb.skb).ingress_ifindex,
        )
    };
    if let Some(device) = own(DEVICES.get_ptr_mut(ifindex)) {
        let host = if device.flow_based == 0 || device.traits & BY_RANGE != 0 {
            Address::NONE
        } else {
            tunnel_destination(&context)
        };
        sent(
            &context,
            context.len(),
            ifindex,
            device,
            came_in_on != 0,
            host,
        );
    }
    TCX_NEXT
}

#[classifier]
fn vxlan_ingress(context: TcContext) -> i32 {
    // SAFETY: the context is valid while the program runs.
    let ifindex = unsafe { (*context.skb.skb).ifindex };
    if let Some(device) = own(DEVICES.get_ptr_mut(ifindex)) {
        received(&context, context.len(), ifindex, device);
    }
    TCX_NEXT
}

#[btf_tracepoint(function = "net_dev_start_xmit")]
fn net_dev_start_xmit(context: BtfTracePointContext) -> i32 {
    let skb = KernelPointer(context.arg(0));
    if let Some((ifindex, device)) = watched(KernelPointer(context.arg(1))) {
        let frame = Skb::around_data(skb, 0);
        sent(
            &frame,
            frame.length,
            ifindex,
            device,
            skb.load::<u32>(layout!(skb_iif)) != 0,
            Address::NONE,
        );
    }
    0
}

#[btf_tracepoint(function = "netif_receive_skb")]
fn netif_receive_skb(context: BtfTracePointContext) -> i32 {
    let skb = KernelPointer(context.arg(0));
    if let Some((ifindex, device)) = watched(KernelPointer(skb.load(layout!(skb_dev)))) {
        // The device has just taken the Ethernet header off.
        let frame = Skb::around_data(skb, link_header(device));
        received(&frame, frame.length, ifindex, device);
    }
    0
}

#[inline(always)]
fn watched<'a>(device: KernelPointer) -> Option<(u32, &'a mut DeviceRecord)> {
    let ifindex = own_ifindex(device)?;
    let record = own(DEVICES.get_ptr_mut(ifindex))?;
    (record.traits & RESTING == 0).then_some((ifindex, record))
}

#[inline(always)]
fn link_header(device: &DeviceRecord) -> u32 {
    if device.traits & BARE == 0 {
        ETHERNET_HEADER
    } else {
        0
    }
}

#[inline(always)]
fn sent(
    frame: &impl Bytes,
    length: u32,
    ifindex: u32,
    device: &mut DeviceRecord,
    forwarded: bool,
    host: Address,
) -> Option<()> {
    let header = link_header(device);
    let bytes = length.saturating_sub(header);
    add(&mut device.sent, bytes);
    let ethernet = Ethernet::of(frame, header)?;
    let host = match device.traits & BY_RANGE {
        0 => host,
        _ => host_of(Ip::parse(frame, header, ethernet.protocol)?.destination)?,
    };
    device.forwarded += u64::from(forwarded);
    // A flow-based device may have no table of peers, and we choose whom we send to.
    let peer = match device.flow_based {
        0 => record_of(&PeerKey::by_mac(ifindex, ethernet.destination), false)?,
        _ => record_of(&PeerKey { ifindex, id: host }, true)?,
    };
    add(&mut peer.sent, bytes);

    let ip = Ip::parse(frame, header, ethernet.protocol)?;
    let is_workload = match ip.transport(frame, TCP) {
        Some(tcp) => {
            let payload = length.saturating_sub(ip.transport + tcp.header_length());
            let is_probe = !forwarded
                && (tcp.destination_port() == TCP_PROBE_PORT
                    || tcp.source_port() == TCP_PROBE_PORT);
            let after_syn = tcp.sequence().wrapping_add(1);
            match tcp.flags() {
                Transport::SYN if is_probe => await_ack(after_syn ^ OF_A_PROBE),
                Transport::SYN => {
                    peer.syns_sent += 1;
                    device.forwarded_syns += u32::from(forwarded);
                    await_ack(after_syn);
                    // With Fast Open, the server may take the data too.
                    if payload > 0 {
                        await_ack(after_syn.wrapping_add(payload));
                    }
                }
                _ if is_probe => {}
                Transport::SYN_ACK => {
                    device.forwarded_syn_acks += u32::from(forwarded);
                    await_ack(after_syn)
                }
                Transport::ACK if payload > 0 && is_new_period(&mut peer.noted_at) => {
                    await_ack(tcp.sequence().wrapping_add(payload))
                }
                _ => {}
            }
            !is_probe
        }
        None => forwarded || ip.protocol == UDP,
    };
    peer.workload_packets += u32::from(is_workload);
    Some(())
}

#[inline(always)]
fn received(
    frame: &impl Bytes,
    length: u32,
    ifindex: u32,
    device: &mut DeviceRecord,
) -> Option<()> {
    let header = link_header(device);
    let bytes = length.saturating_sub(header);
    add(&mut device.received, bytes);
    let ethernet = Ethernet::of(frame, header)?;
    let flow_based = device.flow_based != 0;
    let key = if !flow_based {
        PeerKey::by_mac(ifindex, ethernet.source)
    } else if device.traits & BY_RANGE == 0 {
        let id = outer_source(frame);
        PeerKey { ifindex, id }
    } else {
        let id = match host_of(Ip::parse(frame, header, ethernet.protocol)?.source) {
            Some(host) => host,
            None if device.traits & SHARED != 0 => return None,
            None => Address::NONE,
        };
        PeerKey { ifindex, id }
    };
    let mut peer = record_of(&key, false);
    if let Some(peer) = &mut peer {
        add(&mut peer.received, bytes);
    }
    if is_multicast(ethernet.destination) {
        return None;
    }

    let ip = Ip::parse(frame, header, ethernet.protocol)?;
    if ip.is_expiring_probe() {
        return None;
    }
    let tcp = ip.transport(frame, TCP).unwrap_or(Transport::NONE);
    let (samples, is_due) = match peer {
        Some(peer) => {
            if flow_based || same_mac(ethernet.destination, device.mac) {
                count_answer(
                    peer,
                    tcp,
                    ip.transport(frame, ICMPV6)
                        .is_some_and(Transport::is_solicited_advert),
                );
            }
            (&ARRIVALS, is_new_period(&mut peer.sampled_at))
        }
        // A node that has left may still retransmit on its old connections.
        None if tcp.flags() != 0 && tcp.flags() & Transport::SYN == 0 => return None,
        None => {
            let now = jiffies();
            (
                &STRANGERS,
                core::mem::replace(&mut device.stranger_sampled_at, now) != now,
            )
        }
    };
    // A flow that fails shows as a few SYNs among the many packets of those that work.
    if is_due || tcp.flags() == Transport::SYN {
        let key = ArrivalKey {
            ifindex,
            source_mac: ethernet.source,
            destination_mac: ethernet.destination,
            source_block: ip.source.block(),
            host: if header == 0 {
                ipip_source(frame)
            } else {
                outer_source(frame)
            },
        };
        if samples.get_ptr(&key).is_none() {
            let _ = samples.insert(
                &key,
                &ArrivalSample {
                    source: ip.source,
                    destination: ip.destination,
                },
                IF_ABSENT,
            );
        }
    }
    Some(())
}

/// Counts a packet that can only be the answer to one of ours.
#[inline(always)]
fn count_answer(peer: &mut PeerRecord, tcp: Transport, is_advert: bool) {
    let step = |counter: &mut u16| *counter = counter.wrapping_add(1);
    match tcp.flags() {
        // A server repeats its SYN-ACK for half a minute when nothing of ours reaches it any more.
        Transport::SYN_ACK if take_ack(tcp.acknowledgement()) => peer.syn_acks_received += 1,
        Transport::SYN_ACK if take_ack(tcp.acknowledgement() ^ OF_A_PROBE) => {
            step(&mut peer.resets_received)
        }
        Transport::ACK if take_ack(tcp.acknowledgement()) => step(&mut peer.acks_received),
        Transport::RESET_ACK if tcp.source_port() == TCP_PROBE_PORT => {
            step(&mut peer.resets_received)
        }
        _ if is_advert => step(&mut peer.adverts_received),
        _ => {}
    }
}

#[inline(always)]
fn jiffies() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_jiffies64() }
}

#[inline(always)]
fn is_new_period(last: &mut u16) -> bool {
    let period = (jiffies() >> SAMPLE_SHIFT) as u16;
    core::mem::replace(last, period) != period
}

#[inline(always)]
fn add(volume: &mut Volume, bytes: u32) {
    volume.packets += 1;
    volume.bytes += u64::from(bytes);
}

#[inline(always)]
fn record_of<'a>(key: &PeerKey, trusted: bool) -> Option<&'a mut PeerRecord> {
    if let Some(record) = own(PEERS.get_ptr_mut(key)) {
        return Some(record);
    }
    if !trusted {
        KNOWN.get_ptr(key)?;
    }
    // Another CPU may win the race to insert, which is as good.
    let _ = PEERS.insert(key, &PeerRecord::zeroed(), IF_ABSENT);
    let record = own(PEERS.get_ptr_mut(key));
    if record.is_none() {
        overflowed(Overflow::Peers);
    }
    record
}

/// The helper was made for ingress, so on egress it gives the destination as the local address.
#[inline(always)]
fn tunnel_destination(context: &TcContext) -> Address {
    // SAFETY: zeros are a valid key, the helper writes no more than its size, and each union
    // member is read only after the call that fills it.
    unsafe {
        let mut key: bpf_tunnel_key = core::mem::zeroed();
        let size = size_of::<bpf_tunnel_key>() as u32;
        if bpf_skb_get_tunnel_key(context.skb.skb, &mut key, size, 0) == 0 {
            Address::mapped(key.__bindgen_anon_3.local_ipv4.to_be())
        } else if bpf_skb_get_tunnel_key(context.skb.skb, &mut key, size, BPF_F_TUNINFO_IPV6.into())
            == 0
        {
            Address(key.__bindgen_anon_3.local_ipv6)
        } else {
            Address::NONE
        }
    }
}
