//! Counts inner frames for each device and peer, and samples who sends from which addresses.

use aya_ebpf::helpers::generated::bpf_jiffies64;
use bytemuck::Zeroable;
use netvitals_common::overlay::{
    ArrivalKey, ArrivalSample, DeviceRecord, Overflow, PeerKey, PeerRecord, TCP_PROBE_PORT, Volume,
    device::{BARE, BY_RANGE, SHARED},
};
use netvitals_common::{Address, WITNESS_PORT};

use crate::maps::{
    ARRIVALS, IF_ABSENT, KNOWN, PEERS, STRANGERS, await_ack, host_of, overflowed, own, take_ack,
};
use crate::packet::{
    ETHERNET_HEADER, Ethernet, Frame, ICMPV6, Ip, TCP, Transport, UDP, ipip_source, is_multicast,
    outer_source, same_mac,
};

/// A peer is sampled once in 2^5 jiffies on each CPU, which is 3 to 30 times a second.
const SAMPLE_SHIFT: u32 = 5;
/// Changes the number that a probe waits for, so that its answer does not pass for real traffic.
const OF_A_PROBE: u32 = 0x5555_5555;

#[inline(always)]
fn link_header(device: &DeviceRecord) -> u32 {
    if device.traits & BARE == 0 {
        ETHERNET_HEADER
    } else {
        0
    }
}

#[inline(always)]
pub fn sent(frame: Frame, device: &mut DeviceRecord, host: Address) -> Option<()> {
    let (length, ifindex, forwarded) = (frame.length(), frame.ifindex(), frame.is_forwarded());
    let frame = &frame;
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
    match ip.transport(frame, TCP) {
        Some(tcp) => {
            let payload = length.saturating_sub(ip.transport + tcp.header_length());
            let is_probe = !forwarded
                && (tcp.destination_port() == TCP_PROBE_PORT
                    || tcp.source_port() == TCP_PROBE_PORT);
            let after_syn = tcp.sequence().wrapping_add(1);
            match tcp.flags() {
                Transport::SYN if is_probe => await_ack(after_syn ^ OF_A_PROBE),
                Transport::SYN if tcp.destination_port() == WITNESS_PORT => {
                    device.forwarded_syns += 1
                }
                Transport::SYN => {
                    peer.syns_sent += 1;
                    device.forwarded_syns += u32::from(forwarded);
                    await_ack(after_syn);
                    // With Fast Open, the server may take the data too.
                    if payload > 0 {
                        await_ack(after_syn.wrapping_add(payload));
                    }
                }
                // The host's own connections may take another way than the pods'.
                _ if !forwarded => {}
                Transport::SYN_ACK => {
                    device.forwarded_syn_acks += 1;
                    await_ack(after_syn)
                }
                Transport::ACK if payload > 0 && is_new_period(&mut peer.noted_at) => {
                    await_ack(tcp.sequence().wrapping_add(payload))
                }
                _ => {}
            }
        }
        None => device.forwarded_datagrams += u64::from(forwarded && ip.protocol == UDP),
    }
    Some(())
}

#[inline(always)]
pub fn received(frame: Frame, device: &mut DeviceRecord) -> Option<()> {
    let (length, ifindex) = (frame.length(), frame.ifindex());
    let frame = &frame;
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
