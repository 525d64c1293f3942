//! The messages of sock_diag.
//!
//! A dump walks the kernel's whole table of connections, however few it returns. So this asks in
//! the original sock_diag format, which covers IPv4 and IPv6 in one walk, and has the kernel filter
//! by port. netlink-packet-sock-diag can do neither.

use std::net::{IpAddr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST};

const TCPDIAG_GETSOCK: u16 = 18;
const INET_DIAG_REQ_BYTECODE: u16 = 1;
pub const INET_DIAG_INFO: u16 = 2;
const INET_DIAG_BC_JMP: u8 = 1;
const INET_DIAG_BC_S_EQ: u8 = 11;
const INET_DIAG_BC_D_EQ: u8 = 12;
const TCP_ESTABLISHED: u8 = 1;
pub const TCP_SYN_SENT: u8 = 2;
pub const TCP_LISTEN: u8 = 10;
pub const PROBE_TIMER: u8 = 4;

/// `struct nlmsghdr`, `struct inet_diag_req`, and the header of the attribute that holds the filter.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Request {
    length: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
    family_and_prefixes: [u8; 3],
    extensions: u8,
    id: SocketId,
    states: u32,
    tables: u32,
    filter_length: u16,
    filter_kind: u16,
}

/// `struct inet_diag_bc_op`: a test, and how many bytes to go on when it holds and when not.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Step {
    code: u8,
    yes: u8,
    no: u16,
}

/// `struct inet_diag_sockid`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SocketId {
    pub source_port: [u8; 2],
    pub destination_port: [u8; 2],
    pub source: [u8; 16],
    pub destination: [u8; 16],
    pub interface: u32,
    pub cookie: [u32; 2],
}

/// `struct inet_diag_msg`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Reply {
    pub family: u8,
    pub state: u8,
    pub timer: u8,
    pub retries: u8,
    pub id: SocketId,
    pub expires: u32,
    pub receive_queue: u32,
    pub send_queue: u32,
    pub uid: u32,
    pub inode: u32,
}

/// The start of `struct tcp_info`, to which kernels only append.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TcpInfo {
    pub states: [u8; 2],
    pub retransmits: u8,
    pub probes: u8,
    pub backoff: u8,
    pub options: [u8; 3],
    pub before_times: [u32; 9],
    pub last_data_sent_ms: u32,
    pub last_ack_sent_ms: u32,
    pub last_data_received_ms: u32,
    pub last_ack_received_ms: u32,
    pub before_bytes: [u32; 15],
    /// The SYN counts as one.
    pub bytes_acknowledged: u64,
    pub bytes_received: u64,
}

pub fn request(ports: &[u16], local_port: Option<u16>) -> Vec<u8> {
    let filter = filter(ports, local_port);
    let filter: &[u8] = bytemuck::cast_slice(&filter);
    let request = Request {
        length: (size_of::<Request>() + filter.len()) as u32,
        kind: TCPDIAG_GETSOCK,
        flags: NLM_F_REQUEST | NLM_F_DUMP,
        extensions: 1 << (INET_DIAG_INFO - 1),
        states: 1 << TCP_ESTABLISHED | 1 << TCP_SYN_SENT | 1 << TCP_LISTEN,
        filter_length: 4 + filter.len() as u16,
        filter_kind: INET_DIAG_REQ_BYTECODE,
        ..Request::zeroed()
    };
    [bytemuck::bytes_of(&request), filter].concat()
}

/// Passes sockets whose remote port is one of `ports`, or 0 as a listener's is, and those on
/// `local_port`.
///
/// A jump to the very end of the program accepts, and a jump past it rejects.
fn filter(ports: &[u16], local_port: Option<u16>) -> Vec<Step> {
    let step = |code, yes, no| Step { code, yes, no };
    let mut steps = Vec::new();
    let remote = ports.iter().chain(&[0]).map(|&it| (INET_DIAG_BC_D_EQ, it));
    let tests = Vec::from_iter(remote.chain(local_port.map(|it| (INET_DIAG_BC_S_EQ, it))));
    for (index, &(test, port)) in tests.iter().enumerate() {
        let later = tests.len() - 1 - index;
        steps.extend([
            step(test, 8, 12),
            step(0, 0, port),
            step(INET_DIAG_BC_JMP, 4, 8 + 12 * later as u16),
        ]);
    }
    steps.push(step(INET_DIAG_BC_JMP, 4, 8));
    steps
}

impl Reply {
    pub fn address(&self, bytes: [u8; 16], port: [u8; 2]) -> SocketAddr {
        let [a, b, c, d, ..] = bytes;
        let address = match i32::from(self.family) {
            libc::AF_INET => IpAddr::from([a, b, c, d]),
            _ => IpAddr::from(bytes).to_canonical(),
        };
        SocketAddr::new(address, u16::from_be_bytes(port))
    }
}
