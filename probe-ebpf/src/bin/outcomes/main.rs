//! What happens to the TCP connections of this node's pods. No program here runs for a packet that passes.
//!
//! | Hook | Sees |
//! |---|---|
//! | `inet_sock_set_state` | a connection that opens, is refused, or is given up |
//! | `tcp_retransmit_skb` | a SYN that got no answer, and data that is sent again and again |
//! | `tcp_retransmit_synack` | an answer to a SYN that does not get through |
//! | `kfree_skb` | where a Service led, if the connection died on this node, and segments that find no socket |
//!
//! Answers and failures are summed in maps of their own, so that neither crowds out the other.
#![no_std]
#![no_main]

mod links;
#[path = "../../socket.rs"]
mod socket;
mod strays;
mod translations;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::{HashMap, PerCpuArray, ProgramArray};
use aya_ebpf::programs::BtfTracePointContext;
use bytemuck::Contiguous;
use netvitals_common::WITNESS_PORT;
use netvitals_common::outcomes::{Kind, MAX_SUMS, OutcomesLayout, PROBE_TIMEOUT, Sum, SumKey};
use netvitals_ebpf::{Argument, add_one, layout};

use socket::{ESTABLISHED, SYN_RECV, SYN_SENT, Socket};

netvitals_ebpf::object!(OutcomesLayout);

/// The retransmission timeout has doubled this often by the third retransmission in a row.
const STALLED_BACKOFF: u8 = 2;

#[map]
static ANSWERS: HashMap<SumKey, Sum> = HashMap::with_max_entries(MAX_SUMS, 0);
#[map]
static FAILURES: HashMap<SumKey, Sum> = HashMap::with_max_entries(MAX_SUMS, 0);

/// By kind. These stay exact when the two maps above are full.
#[map]
static TOTALS: PerCpuArray<u64> = PerCpuArray::with_max_entries(Kind::MAX_VALUE + 1, 0);

/// The program that follows the host's own sockets. A second program on the tracepoint would run for
/// each of a pod's changes of state too, and double what they cost.
#[map]
static FOR_THE_HOST: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[btf_tracepoint(function = "inet_sock_set_state")]
pub fn inet_sock_set_state(context: BtfTracePointContext) -> i32 {
    let (old, new): (i32, i32) = (context.arg(1), context.arg(2));
    let socket = Socket(Argument::of(&context, 0));
    if socket.is_the_hosts() {
        // SAFETY: nothing is left to do here, whether or not there is a program to go on with.
        unsafe { FOR_THE_HOST.tail_call(&context, 0) };
        return 0;
    }
    let kind = match (old, new) {
        (SYN_SENT, ESTABLISHED) => Kind::Connected,
        (SYN_RECV, ESTABLISHED) => Kind::Accepted,
        (SYN_SENT, _) if socket.has_heard() => Kind::Refused,
        (SYN_SENT, _) if socket.has_sent() && retransmitted(socket) == 0 => Kind::Unanswered,
        _ => return 0,
    };
    count_tcp(socket, kind);
    0
}

#[btf_tracepoint(function = "tcp_retransmit_skb")]
pub fn tcp_retransmit_skb(context: BtfTracePointContext) -> i32 {
    let socket = Socket(Argument::of(&context, 0));
    let kind = match socket.0.read::<u8>(layout!(state)).into() {
        SYN_SENT if retransmitted(socket) == 1 => Kind::Unanswered,
        ESTABLISHED if socket.0.read::<u8>(layout!(backoff)) >= STALLED_BACKOFF => Kind::Stalled,
        _ => return 0,
    };
    count_tcp(socket, kind);
    0
}

#[btf_tracepoint(function = "tcp_retransmit_synack")]
pub fn tcp_retransmit_synack(context: BtfTracePointContext) -> i32 {
    let request = Socket(Argument::of(&context, 1));
    if let Some(link) = links::of_request(request) {
        count(request, link, Kind::HalfOpen);
    }
    0
}

/// The kernel counts a retransmission before its tracepoint fires.
#[inline(always)]
fn retransmitted(socket: Socket) -> u32 {
    socket.0.read(layout!(segments_retransmitted))
}

#[inline(always)]
fn count_tcp(socket: Socket, kind: Kind) -> Option<()> {
    let link = links::of_socket(socket)?;
    socket.is_tcp().then(|| count(socket, link, kind))?
}

#[inline(always)]
fn count(socket: Socket, link: u32, kind: Kind) -> Option<()> {
    // The daemon knows what becomes of its own probes, and they are no application's.
    if socket.port() == WITNESS_PORT || socket.local_port() == WITNESS_PORT {
        return None;
    }
    let sums = match kind {
        Kind::Connected | Kind::Refused | Kind::Accepted => &ANSWERS,
        Kind::Unanswered | Kind::Stalled | Kind::HalfOpen => &FAILURES,
    };
    let key = SumKey {
        link,
        kind: kind as u32,
        remote: socket.remote(),
    };
    let sum = sums.get_ptr_mut(&key);
    // No probe starts a sum, so the witness has none, and a pod's later connects need not be asked.
    if sum.is_none() && socket.0.read::<u32>(layout!(user_timeout)) == PROBE_TIMEOUT {
        return None;
    }
    // SAFETY: a map's value lives until the program ends.
    unsafe { add_one(TOTALS.get_ptr_mut(kind as u32)?) };
    if let Some(sum) = sum {
        // SAFETY: as above, and a sum starts with its count.
        unsafe { add_one(sum.cast()) };
        return Some(());
    }
    let first = Sum {
        count: 1,
        local: socket.local(),
        local_port: socket.local_port(),
        remote_port: socket.port(),
        unused: 0,
    };
    sums.insert(&key, &first, BPF_NOEXIST.into()).ok()
}
