//! TCP segments that found no socket. The daemon asks conntrack whether one should have been translated.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::BtfTracePointContext;
use netvitals_common::Address;
use netvitals_common::layout::ABSENT;
use netvitals_common::outcomes::{MAX_STRAY_SEGMENTS, StraySegment};
use netvitals_ebpf::{Argument, layout};

const TCP: u8 = 6;
/// Of FIN, SYN, RST and ACK, a segment in the midst of a connection has only the last.
const FLAGS: u8 = 0x17;
const ACK: u8 = 0x10;

#[map]
static STRAY_SEGMENTS: HashMap<StraySegment, u8> = HashMap::with_max_entries(MAX_STRAY_SEGMENTS, 0);

#[inline(always)]
pub fn note_if_stray(context: &BtfTracePointContext, packet: Argument) {
    if layout!(no_socket_drop) == ABSENT || context.arg::<u32>(2) != layout!(no_socket_drop) {
        return;
    }
    let head = packet.follow(layout!(packet_head));
    let transport = u32::from(packet.load::<u16>(layout!(transport_header)));
    if head.read::<u8>(transport + 13) & FLAGS != ACK {
        return;
    }
    let network = u32::from(packet.load::<u16>(layout!(network_header)));
    let [source, destination] = match head.read::<u8>(network) >> 4 {
        4 if head.read::<u8>(network + 9) == TCP => [
            Address::mapped(head.read(network + 12)),
            Address::mapped(head.read(network + 16)),
        ],
        6 if head.read::<u8>(network + 6) == TCP => [
            Address(head.read(network + 8)),
            Address(head.read(network + 24)),
        ],
        _ => return,
    };
    let segment = StraySegment {
        source,
        destination,
        source_port: u16::from_be(head.read(transport)),
        destination_port: u16::from_be(head.read(transport + 2)),
    };
    let _ = STRAY_SEGMENTS.insert(&segment, &1, 0);
}
