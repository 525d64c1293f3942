//! Connections to etcd's ports.

use bytemuck::{Contiguous, Pod, Zeroable};

pub const MAX_PORTS: usize = 16;
/// Where the members of a cluster reach each other.
pub const PEER_PORT: u16 = 2380;

crate::kernel_layout! {
    pub struct EtcdLayout {
        remote_port: "sock.__sk_common.skc_dport",
        local_port: "sock.__sk_common.skc_num",
        family: "sock.__sk_common.skc_family",
        remote_ipv4: "sock.__sk_common.skc_daddr",
        local_ipv4: "sock.__sk_common.skc_rcv_saddr",
        remote_ipv6: "sock.__sk_common.skc_v6_daddr?",
        local_ipv6: "sock.__sk_common.skc_v6_rcv_saddr?",
        net: "sock.__sk_common.skc_net.net",
        net_inode: "net.ns.inum",
        protocol: "sock.sk_protocol",
        error: "sock.sk_err",
        soft_error: "sock.sk_err_soft",
        queued_errors: "sock.sk_error_queue.qlen",
        first_error: "sock.sk_error_queue.next",
        control_block: "sk_buff.cb",
        queued_errno: "sock_exterr_skb.ee.ee_errno",
        flow_ipv4: "inet_sock.cork.fl.u.ip4.daddr",
        flow_ipv4_port: "inet_sock.cork.fl.u.ip4.uli.ports.dport",
        flow_ipv6_port: "inet_sock.cork.fl.u.ip6.uli.ports.dport",
        retransmits: "inet_connection_sock.icsk_retransmits",
        write_sequence: "tcp_sock.write_seq",
        segments_received: "tcp_sock.segs_in",
        bytes_received: "tcp_sock.bytes_received",
        group_leader: "task_struct.group_leader",
        task_name: "task_struct.comm",
    }
}

/// How many topics the kernel sums at once. The daemon removes those that have gone quiet.
pub const MAX_TOPICS: u32 = 1024;
/// Past this many connects in a second, the rest are only summed.
pub const RECORDS_PER_SECOND: u64 = 500;

/// A client that waits this long has waited for the second SYN, which leaves after one second.
/// The margin is for deadlines of one second, which start a little before the connect does.
const PATIENCE_NANOS: u64 = 900_000_000;

const ECONNABORTED: u16 = 103;
const ETIMEDOUT: u16 = 110;
const ECONNREFUSED: u16 = 111;

#[repr(u16)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
pub enum Kind {
    Connected,
    /// Refused by a TCP reset.
    Reset,
    /// Refused by ICMP.
    Rejected,
    TimedOut,
    Unreachable,
    /// `connect` failed before it sent a SYN.
    NeverSent,
    Cancelled,
    /// The server ended a young connection.
    HungUp,
    /// The client ended a young connection that had brought it data.
    Served,
    Retransmitted,
    /// A connection came to this host's [`PEER_PORT`], from the topic's address.
    Accepted,
}

impl Kind {
    /// How a dial ended that never connected, from the error on its socket.
    pub const fn of_failed_dial(errno: u16, is_answered: bool, waited_nanos: u64) -> Self {
        match errno {
            ECONNREFUSED if is_answered => Self::Reset,
            ECONNREFUSED => Self::Rejected,
            ETIMEDOUT => Self::TimedOut,
            0 | ECONNABORTED if waited_nanos >= PATIENCE_NANOS => Self::TimedOut,
            0 | ECONNABORTED => Self::Cancelled,
            _ => Self::Unreachable,
        }
    }

    /// Whether it is the outcome of a connect.
    pub const fn ends_a_dial(self) -> bool {
        !matches!(
            self,
            Self::HungUp | Self::Served | Self::Retransmitted | Self::Accepted
        )
    }
}

/// One [`Kind`] of thing, at one endpoint.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Topic {
    /// IPv4 addresses are mapped into IPv6.
    pub address: [u8; 16],
    pub port: u16,
    pub kind: u16,
}

/// All zeros where the connect was not seen.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Process {
    pub pid: u32,
    pub name: [u8; 16],
}

/// The particulars of one occurrence.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub at: u64,
    /// Nanoseconds since the connect began.
    pub elapsed: u64,
    pub bytes_received: u64,
    pub process: Process,
    pub errno: u16,
    /// 1 if the socket's own address is the endpoint's.
    pub is_to_self: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sum {
    pub count: u64,
    pub latest: Sample,
}

/// The outcome of one connect, in the ring buffer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Record {
    pub sample: Sample,
    pub topic: Topic,
    pub unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Accounts {
    /// The second, since boot, in which `records` were sent.
    pub second: u64,
    pub records: u64,
    pub lost_records: u64,
    pub lost_sums: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dial_is_judged_by_its_error_and_else_by_its_patience() {
        let (brief, second) = (1_000_000, 999_000_000);
        assert_eq!(Kind::of_failed_dial(ECONNREFUSED, true, brief), Kind::Reset);
        assert_eq!(
            Kind::of_failed_dial(ECONNREFUSED, false, second),
            Kind::Rejected
        );
        assert_eq!(Kind::of_failed_dial(113, false, second), Kind::Unreachable);
        assert_eq!(Kind::of_failed_dial(0, false, second), Kind::TimedOut);
        assert_eq!(Kind::of_failed_dial(0, false, brief), Kind::Cancelled);
    }
}
