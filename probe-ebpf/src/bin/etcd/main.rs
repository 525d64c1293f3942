//! Connections from the daemon's network namespace to etcd's ports.
//!
//! | Hook | Sees |
//! |---|---|
//! | `inet_sock_set_state` | a connect's start and outcome, which side ends a young connection, and who connects to the peer port |
//! | `tcp_retransmit_skb` | that an endpoint is slow to answer, which has the daemon look closer |
//! | `tcp_destroy_sock` | a connect that failed before it sent anything |
//!
//! Everything is summed in `SUMS`. The outcomes of connects also go to `RECORDS`, within a budget.
#![no_std]
#![no_main]

mod connect;
mod output;
#[path = "../../socket.rs"]
mod socket;

use aya_ebpf::Global;
use aya_ebpf::helpers::generated::{
    bpf_get_current_pid_tgid, bpf_get_current_task, bpf_ktime_get_ns,
};
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::BtfTracePointContext;
use bytemuck::Zeroable;
use netvitals_common::Address;
use netvitals_common::etcd::{EtcdLayout, Kind, MAX_PORTS, PEER_PORT, Process, Sample, Topic};
use netvitals_ebpf::{Argument, KernelPointer, layout, patched};

use socket::{ESTABLISHED, SYN_RECV, SYN_SENT, Socket};

netvitals_ebpf::object!(EtcdLayout);

const CLOSE_WAIT: i32 = 8;
const ECONNRESET: u16 = 104;

/// A connection counts as young for this many nanoseconds.
#[unsafe(no_mangle)]
static ETCD_YOUTH: Global<u64> = Global::new(0);

/// The ports to watch, and then zeros. The verifier knows them, so a look costs no lookup.
#[unsafe(no_mangle)]
static ETCD_PORTS: [u32; MAX_PORTS] = [0; MAX_PORTS];

/// By the socket's address. A connect whose entry was evicted is still counted, without a process.
#[map]
static DIALS: LruHashMap<u64, Dial> = LruHashMap::with_max_entries(4096, 0);

/// The port that each IPv6 address was last dialled on.
#[map]
static IPV6_PORTS: LruHashMap<Address, u16> = LruHashMap::with_max_entries(256, 0);

/// What is known only while the client's own task runs: the outcome arrives in a softirq.
#[repr(C)]
#[derive(Clone, Copy)]
struct Dial {
    began: u64,
    process: Process,
    unused: u32,
}

#[btf_tracepoint(function = "inet_sock_set_state")]
pub fn inet_sock_set_state(context: BtfTracePointContext) -> i32 {
    let (old, new): (i32, i32) = (context.arg(1), context.arg(2));
    let socket = Socket(Argument::of(&context, 0));
    if old == SYN_RECV && new == ESTABLISHED {
        accepted(socket);
        return 0;
    }
    if !(new == SYN_SENT || old == SYN_SENT || old == ESTABLISHED)
        || !is_watched(socket, socket.port())
    {
        return 0;
    }
    if new == SYN_SENT {
        begin(socket);
        return 0;
    }
    let mut sample = sample(socket);
    let kind = match (old, new) {
        (SYN_SENT, ESTABLISHED) => Some(Kind::Connected),
        (SYN_SENT, _) => failed_dial(socket, &mut sample),
        _ => ended_connection(socket, &sample, new),
    };
    if new != ESTABLISHED {
        let _ = DIALS.remove(socket.id());
    }
    if let Some(kind) = kind {
        output::report(kind, &topic(socket.remote(), socket.port(), kind), &sample);
    }
    0
}

#[btf_tracepoint(function = "tcp_retransmit_skb")]
pub fn tcp_retransmit_skb(context: BtfTracePointContext) -> i32 {
    let socket = Socket(Argument::of(&context, 0));
    if is_watched(socket, socket.port()) {
        let kind = Kind::Retransmitted;
        output::report(
            kind,
            &topic(socket.remote(), socket.port(), kind),
            &sample(socket),
        );
    }
    0
}

/// Runs in the task that closes the socket, which for a failed connect is the client.
#[btf_tracepoint(function = "tcp_destroy_sock")]
pub fn tcp_destroy_sock(context: BtfTracePointContext) -> i32 {
    let socket = Socket(Argument::of(&context, 0));
    if !socket.is_the_hosts() || socket.has_sent() {
        return 0;
    }
    let (address, mut port) = socket.intended();
    if port == 0 {
        // SAFETY: the value is copied at once, and any bytes are a port.
        port = unsafe { IPV6_PORTS.get(address) }.copied().unwrap_or(0);
    }
    if is_watched(socket, port) {
        let sample = Sample {
            at: now(),
            process: current_process(),
            ..Sample::zeroed()
        };
        output::report(
            Kind::NeverSent,
            &topic(address, port, Kind::NeverSent),
            &sample,
        );
    }
    0
}

#[inline(always)]
fn is_watched(socket: Socket, port: u16) -> bool {
    let mut ports = ETCD_PORTS.iter().map(patched).take_while(|it| *it != 0);
    ports.any(|it| it == port.into()) && socket.is_tcp() && socket.is_the_hosts()
}

/// A member that is turned away stays for milliseconds, so no listing of sockets finds it.
#[inline(always)]
fn accepted(socket: Socket) {
    if socket.local_port() == PEER_PORT && is_watched(socket, PEER_PORT) {
        let kind = Kind::Accepted;
        output::report(
            kind,
            &topic(socket.remote(), PEER_PORT, kind),
            &sample(socket),
        );
    }
}

#[inline(always)]
fn begin(socket: Socket) {
    let dial = Dial {
        began: now(),
        process: current_process(),
        unused: 0,
    };
    let _ = DIALS.insert(socket.id(), dial, 0);
    let remote = socket.remote();
    if !remote.is_ipv4() {
        let _ = IPV6_PORTS.insert(remote, socket.port(), 0);
    }
}

#[inline(always)]
fn failed_dial(socket: Socket, sample: &mut Sample) -> Option<Kind> {
    // With no local port left, a socket passes through SYN_SENT. `tcp_destroy_sock` reports it.
    if !socket.has_sent() {
        return None;
    }
    sample.errno = match socket.error() {
        0 => socket.soft_error(),
        error => error,
    };
    Some(Kind::of_failed_dial(
        sample.errno,
        socket.has_heard(),
        sample.elapsed,
    ))
}

#[inline(always)]
fn ended_connection(socket: Socket, sample: &Sample, new: i32) -> Option<Kind> {
    if sample.elapsed == 0 || sample.elapsed >= ETCD_YOUTH.load() {
        None
    } else if new == CLOSE_WAIT || socket.error() == ECONNRESET {
        Some(Kind::HungUp)
    } else {
        (sample.bytes_received != 0 && !socket.is_retransmitting()).then_some(Kind::Served)
    }
}

#[inline(always)]
fn sample(socket: Socket) -> Sample {
    let is_to_self = socket.is_to_self().into();
    let mut sample = Sample {
        at: now(),
        bytes_received: socket.bytes_received(),
        is_to_self,
        ..Sample::zeroed()
    };
    // SAFETY: the value is copied at once, and any bytes are a `Dial`.
    if let Some(dial) = unsafe { DIALS.get(socket.id()) } {
        sample.elapsed = sample.at.saturating_sub(dial.began);
        sample.process = dial.process;
    }
    sample
}

#[inline(always)]
fn topic(address: Address, port: u16, kind: Kind) -> Topic {
    Topic {
        address: bytemuck::cast(address.0),
        port,
        kind: kind as u16,
    }
}

/// Named after its main thread, as `ps` names it.
#[inline(always)]
fn current_process() -> Process {
    // SAFETY: these helpers have no preconditions.
    let (ids, task) = unsafe { (bpf_get_current_pid_tgid(), bpf_get_current_task()) };
    let leader = KernelPointer(task).follow(layout!(group_leader));
    Process {
        pid: (ids >> 32) as u32,
        name: leader.read(layout!(task_name)),
    }
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}
