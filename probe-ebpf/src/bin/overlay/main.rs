//! The overlay programs. Each does bounded work for a packet, and only a probe's answer makes an event.
//!
//! | Hook | Fills |
//! |---|---|
//! | TCX egress and ingress, or a packet socket | `DEVICES`, `PEERS`, `ARRIVALS`, `STRANGERS` |
//! | `kfree_skb` | `DROP_TOTALS`, `OUTER_DROPS`, `INNER_DROPS`, `REPLIES` |
//! | `neigh_timer_handler` | `MISSES` |
#![no_std]
#![no_main]

mod drops;
mod hooks;
mod maps;
mod misses;
#[path = "../../packet.rs"]
mod packet;
mod traffic;

use netvitals_common::overlay::OverlayLayout;
use netvitals_ebpf::{KernelPointer, OWN_NETNS, layout};

netvitals_ebpf::object!(OverlayLayout);

/// The index of a `net_device`, if it is one, and is in our network namespace.
#[inline(always)]
fn own_ifindex(device: KernelPointer) -> Option<u32> {
    let namespace: u32 = device.follow(layout!(dev_net)).read(layout!(net_inum));
    (namespace == OWN_NETNS.load()).then(|| device.read(layout!(dev_ifindex)))
}
