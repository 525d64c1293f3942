//! Where Services led, for connections whose first packet died on this node.
//!
//! Conntrack lists a connection only once that packet has passed POSTROUTING. A packet for an
//! endpoint that has no route never gets there, nor one for an absent neighbor on its own bridge.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::BtfTracePointContext;
use netvitals_common::Address;
use netvitals_common::layout::ABSENT;
use netvitals_common::outcomes::{LostTranslation, MAX_LOST_TRANSLATIONS};
use netvitals_ebpf::{Argument, KernelPointer, OWN_NETNS, layout};

use crate::socket::AF_INET6;

const LOOPBACK: u32 = 1;
/// The low bits of a packet's pointer to its entry hold the packet's direction.
const ENTRY_MASK: u64 = !7;
const CONFIRMED: u64 = 1 << 3;
const DESTINATION_TRANSLATED: u64 = 1 << 5;

#[map]
static LOST_TRANSLATIONS: HashMap<LostTranslation, u8> =
    HashMap::with_max_entries(MAX_LOST_TRANSLATIONS, 0);

#[btf_tracepoint(function = "kfree_skb")]
pub fn kfree_skb(context: BtfTracePointContext) -> i32 {
    let packet = Argument::of(&context, 0);
    if packet.load::<u32>(layout!(came_in_on)) == LOOPBACK {
        return 0;
    }
    crate::strays::note_if_stray(&context, packet);
    if layout!(packets_entry) == ABSENT || layout!(entry_status) == ABSENT {
        return 0;
    }
    let entry = KernelPointer(packet.load::<u64>(layout!(packets_entry)) & ENTRY_MASK);
    if entry.is_null() || !is_ours_and_unlisted(entry) {
        return 0;
    }
    let original = KernelPointer(entry.0.wrapping_add(layout!(entry_directions).into()));
    let reply = KernelPointer(original.0.wrapping_add(layout!(direction_size).into()));
    let translation = LostTranslation {
        client: address(original, layout!(direction_source)),
        service: address(original, layout!(direction_destination)),
        endpoint: address(reply, layout!(direction_source)),
        service_port: u16::from_be(original.read(layout!(direction_port))),
        endpoint_port: u16::from_be(reply.read(layout!(direction_source_port))),
        protocol: original.read::<u8>(layout!(direction_protocol)).into(),
    };
    if LOST_TRANSLATIONS.get_ptr(&translation).is_none() {
        let _ = LOST_TRANSLATIONS.insert(&translation, &1, 0);
    }
    0
}

#[inline(always)]
fn is_ours_and_unlisted(entry: KernelPointer) -> bool {
    let status = entry.read::<u64>(layout!(entry_status));
    status & (CONFIRMED | DESTINATION_TRANSLATED) == DESTINATION_TRANSLATED
        && (entry.follow(layout!(entry_net))).read::<u32>(layout!(net_inode)) == OWN_NETNS.load()
}

#[inline(always)]
fn address(direction: KernelPointer, offset: u32) -> Address {
    match direction.read(layout!(direction_family)) {
        AF_INET6 => Address(direction.read(offset)),
        _ => Address::mapped(direction.read(offset)),
    }
}
