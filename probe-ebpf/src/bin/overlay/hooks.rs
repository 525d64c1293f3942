//! Where a device's packets reach the programs: at TCX, or before Linux 6.6 in the filter of a
//! packet socket. Both see one device only, and end with the daemon.

use core::mem::{MaybeUninit, size_of};

use aya_ebpf::bindings::bpf_hdr_start_off::BPF_HDR_START_NET;
use aya_ebpf::bindings::{__sk_buff, BPF_F_TUNINFO_IPV6, bpf_tunnel_key};
use aya_ebpf::helpers::generated::{bpf_skb_get_tunnel_key, bpf_skb_load_bytes_relative};
use aya_ebpf::macros::{classifier, socket_filter};
use aya_ebpf::programs::{SkBuffContext, TcContext};
use bytemuck::Pod;
use netvitals_common::Address;
use netvitals_common::overlay::device::BY_RANGE;

use crate::maps::{DEVICES, is_skimming, own};
use crate::packet::{Frame, IPV4, IPV6, TCP, UDP};
use crate::traffic::{received, sent};

/// Goes on to the next program. `TC_ACT_OK` would skip the network plugin's.
const TCX_NEXT: i32 = -1;
/// The socket gets no byte of the packet.
const KEEP_NOTHING: i64 = 0;
const PACKET_OUTGOING: u32 = 4;
const SYN_OR_RESET: u8 = 0x06;

#[classifier]
fn vxlan_egress(context: TcContext) -> i32 {
    let frame = Frame(context.skb.skb);
    if !is_skipped(frame)
        && let Some(device) = own(DEVICES.get_ptr_mut(frame.ifindex()))
    {
        let host = if device.flow_based == 0 || device.traits & BY_RANGE != 0 {
            Address::NONE
        } else {
            tunnel_destination(frame.0)
        };
        sent(frame, device, host);
    }
    TCX_NEXT
}

#[classifier]
fn vxlan_ingress(context: TcContext) -> i32 {
    let frame = Frame(context.skb.skb);
    if !is_skipped(frame)
        && let Some(device) = own(DEVICES.get_ptr_mut(frame.ifindex()))
    {
        received(frame, device);
    }
    TCX_NEXT
}

#[socket_filter]
fn packet_socket(context: SkBuffContext) -> i64 {
    let frame = Frame(context.skb.skb);
    if !is_skipped(frame)
        && let Some(device) = own(DEVICES.get_ptr_mut(frame.ifindex()))
    {
        // SAFETY: the context is valid while the program runs.
        match unsafe { (*frame.0).pkt_type } {
            PACKET_OUTGOING => sent(frame, device, Address::NONE),
            _ => received(frame, device),
        };
    }
    KEEP_NOTHING
}

#[inline(always)]
fn is_skipped(frame: Frame) -> bool {
    is_skimming() && is_bulk(frame).unwrap_or(false)
}

/// UDP, and TCP that neither opens nor refuses a connection: nearly all packets of a busy node.
#[inline(always)]
fn is_bulk(frame: Frame) -> Option<bool> {
    let start: [u8; 10] = from_ip_header(frame, 0)?;
    // SAFETY: the context is valid while the program runs.
    let (protocol, header_length) = match unsafe { (*frame.0).protocol } as u16 {
        IPV4 => (start[9], u32::from(start[0] & 0xf) * 4),
        IPV6 => (start[6], 40),
        _ => return None,
    };
    Some(match protocol {
        TCP => from_ip_header::<u8>(frame, header_length + 13)? & SYN_OR_RESET == 0,
        other => other == UDP,
    })
}

/// Needs no lookup of the device, whose link header may have any length.
#[inline(always)]
fn from_ip_header<T: Pod>(frame: Frame, offset: u32) -> Option<T> {
    let mut value = MaybeUninit::<T>::uninit();
    let (to, length) = (value.as_mut_ptr().cast(), size_of::<T>() as u32);
    // SAFETY: the helper fills all of `value` when it succeeds, and any bytes are a `Pod`.
    unsafe {
        (bpf_skb_load_bytes_relative(frame.0.cast(), offset, to, length, BPF_HDR_START_NET) == 0)
            .then(|| value.assume_init())
    }
}

/// The helper was made for ingress, so on egress it gives the destination as the local address.
#[inline(always)]
fn tunnel_destination(skb: *mut __sk_buff) -> Address {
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
