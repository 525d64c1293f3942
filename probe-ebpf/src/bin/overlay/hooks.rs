//! Where a device's packets reach the programs: at TCX, or in the filter of a packet socket. Both see
//! one device only, and end with the daemon.

use core::mem::size_of;

use aya_ebpf::bindings::{BPF_F_TUNINFO_IPV6, bpf_tunnel_key};
use aya_ebpf::helpers::generated::bpf_skb_get_tunnel_key;
use aya_ebpf::macros::{classifier, socket_filter};
use aya_ebpf::programs::{SkBuffContext, TcContext};
use netvitals_common::Address;
use netvitals_common::layout::ABSENT;
use netvitals_common::overlay::DeviceRecord;
use netvitals_common::overlay::device::BY_RANGE;
use netvitals_ebpf::{KernelPointer, layout};

use crate::maps::{DEVICES, own};
use crate::packet::Frame;
use crate::traffic::{received, sent};

/// Goes on to the next program. `TC_ACT_OK` would skip the network plugin's.
const TCX_NEXT: i32 = -1;
/// The socket gets no byte of the packet.
const KEEP_NOTHING: i64 = 0;
const PACKET_OUTGOING: u32 = 4;
const DST_METADATA: u16 = 0x80;
const IP_TUNNEL_INFO_IPV6: u8 = 2;

#[classifier]
fn vxlan_egress(context: TcContext) -> i32 {
    let frame = Frame(context.skb.skb);
    if let Some(device) = own(DEVICES.get_ptr_mut(frame.ifindex())) {
        let host = match has_tunnel_keys(device) {
            true => destination_by_helper(frame),
            false => Address::NONE,
        };
        sent(frame, device, host);
    }
    TCX_NEXT
}

#[classifier]
fn vxlan_ingress(context: TcContext) -> i32 {
    let frame = Frame(context.skb.skb);
    if let Some(device) = own(DEVICES.get_ptr_mut(frame.ifindex())) {
        received(frame, device);
    }
    TCX_NEXT
}

#[socket_filter]
fn packet_socket(context: SkBuffContext) -> i64 {
    let frame = Frame(context.skb.skb);
    let Some(device) = own(DEVICES.get_ptr_mut(frame.ifindex())) else {
        return KEEP_NOTHING;
    };
    // SAFETY: the context is valid while the program runs.
    if unsafe { (*frame.0).pkt_type } == PACKET_OUTGOING {
        let host = match has_tunnel_keys(device) {
            true => destination_by_route(frame),
            false => Address::NONE,
        };
        sent(frame, device, host);
    } else {
        received(frame, device);
    }
    KEEP_NOTHING
}

#[inline(always)]
fn has_tunnel_keys(device: &DeviceRecord) -> bool {
    device.flow_based != 0 && device.traits & BY_RANGE == 0
}

/// The helper was made for ingress, so on egress it gives the destination as the local address.
#[inline(always)]
fn destination_by_helper(Frame(skb): Frame) -> Address {
    // SAFETY: zeros are a valid key, the helper writes no more than its size, and each union
    // member is read only after the call that fills it.
    unsafe {
        let mut key: bpf_tunnel_key = core::mem::zeroed();
        let size = size_of::<bpf_tunnel_key>() as u32;
        if bpf_skb_get_tunnel_key(skb, &mut key, size, 0) == 0 {
            Address::mapped(key.__bindgen_anon_3.local_ipv4.to_be())
        } else if bpf_skb_get_tunnel_key(skb, &mut key, size, BPF_F_TUNINFO_IPV6.into()) == 0 {
            Address(key.__bindgen_anon_3.local_ipv6)
        } else {
            Address::NONE
        }
    }
}

/// A socket filter has no such helper. A program or a switch leaves the key in place of a route, and
/// a route with an encapsulation carries it.
#[inline(always)]
fn destination_by_route(frame: Frame) -> Address {
    if layout!(key_ipv4) == ABSENT || layout!(metadata_key) == ABSENT {
        return Address::NONE;
    }
    // The lowest bit of the route pointer is a flag.
    let route = KernelPointer(KernelPointer(frame.0 as u64).read::<u64>(layout!(skb_dst)) & !1);
    let (holder, offset) = match route.read::<u16>(layout!(dst_flags)) & DST_METADATA {
        0 => (route.follow(layout!(dst_encap)), layout!(encap_key)),
        _ => (route, layout!(metadata_key)),
    };
    let key = KernelPointer(holder.0.wrapping_add(offset.into()));
    if holder.is_null() {
        Address::NONE
    } else if key.read::<u8>(layout!(key_mode)) & IP_TUNNEL_INFO_IPV6 == 0 {
        Address::mapped(key.read(layout!(key_ipv4)))
    } else {
        key.read(layout!(key_ipv6))
    }
}
