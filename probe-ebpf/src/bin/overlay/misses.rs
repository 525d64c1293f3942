//! Counts neighbors on VXLAN devices that could not be resolved: L3 misses that nobody answered.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::debug;
use netvitals_common::Address;
use netvitals_common::overlay::{MissKey, Overflow};
use netvitals_ebpf::{KernelPointer, layout};

use crate::maps::{DEVICES, IF_ABSENT, MISSES, add_one, overflowed};
use crate::own_ifindex;

const NUD_FAILED: u8 = 0x20;

#[btf_tracepoint(function = "neigh_timer_handler")]
fn neigh_timer_handler(context: BtfTracePointContext) -> i32 {
    let neighbor = KernelPointer(context.arg(0));
    if neighbor.read::<u8>(layout!(neighbor_state)) & NUD_FAILED == 0 {
        return 0;
    }
    let device = own_ifindex(neighbor.follow(layout!(neighbor_dev)));
    let Some(ifindex) = device.filter(|ifindex| DEVICES.get_ptr(ifindex).is_some()) else {
        return 0;
    };

    let id = match neighbor
        .follow(layout!(neighbor_table))
        .read::<u32>(layout!(table_key_length))
    {
        4 => Address::mapped(neighbor.read(layout!(neighbor_key))),
        _ => neighbor.read(layout!(neighbor_key)),
    };
    let key = MissKey { ifindex, id };
    if let Some(count) = MISSES.get_ptr_mut(&key) {
        add_one(count);
    } else if MISSES.insert(&key, 1, IF_ABSENT).is_ok() {
        debug!(&context, "a neighbor failed on interface {}", ifindex);
    } else {
        overflowed(Overflow::Misses);
    }
    0
}
