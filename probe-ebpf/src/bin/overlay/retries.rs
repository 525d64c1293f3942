//! Counts the SYNs and SYN-ACKs that are sent again, in any namespace. They say when to look closer,
//! and cost nothing while connections open.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use netvitals_ebpf::{KernelPointer, layout};

use crate::maps::{RETRIES, own};

const SYN_SENT: u8 = 2;

#[btf_tracepoint(function = "tcp_retransmit_skb")]
fn tcp_retransmit_skb(context: BtfTracePointContext) -> i32 {
    if KernelPointer(context.arg(0)).read::<u8>(layout!(socket_state)) == SYN_SENT {
        count();
    }
    0
}

#[btf_tracepoint(function = "tcp_retransmit_synack")]
fn tcp_retransmit_synack(_: BtfTracePointContext) -> i32 {
    count();
    0
}

#[inline(always)]
fn count() {
    if let Some(retries) = own(RETRIES.get_ptr_mut(0)) {
        *retries += 1;
    }
}
