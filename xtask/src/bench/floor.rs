//! Programs that do nothing, on the hooks that netvitals uses: the least that they cost while attached.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use super::bpf::{self, PROG_LOAD, RAW_TRACEPOINT_OPEN, address};

/// What a daemon on a quiet node has attached.
const TRACEPOINTS: [&CStr; 9] = [
    c"kfree_skb",
    c"tcp_retransmit_synack",
    c"neigh_timer_handler",
    c"inet_sock_set_state",
    c"tcp_retransmit_skb",
    c"tcp_destroy_sock",
    c"sched_process_exec",
    c"sched_process_fork",
    c"sched_process_exit",
];

// From include/uapi/linux/bpf.h.
const PROG_TYPE_RAW_TRACEPOINT: u32 = 17;

/// `r0 = -1; exit`, in either byte order.
static NOTHING: [[u8; 8]; 2] = [
    [0xb7, 0, 0, 0, 0xff, 0xff, 0xff, 0xff],
    [0x95, 0, 0, 0, 0, 0, 0, 0],
];

/// Returns the links, which keep the programs attached.
pub fn attach() -> io::Result<Vec<OwnedFd>> {
    let tracer = load(PROG_TYPE_RAW_TRACEPOINT)?;
    let on_tracepoints = TRACEPOINTS.map(|name| {
        let fields = [
            &address(name.as_ptr())[..],
            &tracer.as_raw_fd().to_ne_bytes(),
        ];
        bpf::open(RAW_TRACEPOINT_OPEN, &fields.concat())
    });
    on_tracepoints.into_iter().collect()
}

fn load(kind: u32) -> io::Result<OwnedFd> {
    let head = [kind, NOTHING.len() as u32].map(u32::to_ne_bytes);
    let pointers = [NOTHING.as_flattened(), c"GPL".to_bytes()].map(|it| address(it.as_ptr()));
    bpf::open(
        PROG_LOAD,
        &[head.as_flattened(), pointers.as_flattened()].concat(),
    )
}
