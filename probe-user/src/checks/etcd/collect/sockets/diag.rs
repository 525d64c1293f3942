//! A sock_diag request for the TCP sockets on a few ports.
//!
//! A dump walks the kernel's whole table of connections, however few it returns. So this asks in
//! the original sock_diag format, which covers IPv4 and IPv6 in one walk, and has the kernel filter
//! by port.

use netlink_bindings::inet_diag::{
    BytecodeOp, BytecodeOpCode, IterableReplyAttrs, Msg, OpTcpDiagDump, PushRequestAttrs, Req,
    TcpState,
};
use netlink_bindings::traits::{NetlinkRequest, Protocol};

use crate::sys::netlink::sock_diag::state_mask;

// From `linux/inet_diag.h`.
const TCPDIAG_GETSOCK: u16 = 18;
pub const INET_DIAG_INFO: u16 = 2;
/// The value of `timer` while a zero window is probed.
pub const PROBE_TIMER: u8 = 4;

pub struct PortDump(Vec<u8>);

impl PortDump {
    /// Asks for listeners, for connections to `ports`, and for those on `local_port`.
    pub fn new(ports: &[u16], local_port: Option<u16>) -> Self {
        let header = Req {
            ext: 1 << (INET_DIAG_INFO - 1),
            states: state_mask([TcpState::Established, TcpState::SynSent, TcpState::Listen]),
            ..Req::new()
        };
        let mut payload = header.as_slice().to_vec();
        PushRequestAttrs::new(&mut payload).push_bytecode(&filter(ports, local_port));
        Self(payload)
    }
}

impl NetlinkRequest for PortDump {
    type ReplyType<'a> = (Msg, IterableReplyAttrs<'a>);

    fn protocol(&self) -> Protocol {
        Protocol::Raw {
            protonum: libc::NETLINK_SOCK_DIAG as u16,
            request_type: TCPDIAG_GETSOCK,
        }
    }

    fn flags(&self) -> u16 {
        libc::NLM_F_DUMP as u16
    }

    fn payload(&self) -> &[u8] {
        &self.0
    }

    fn decode_reply(payload: &[u8]) -> Self::ReplyType<'_> {
        OpTcpDiagDump::decode_reply(payload)
    }
}

/// Passes sockets whose remote port is one of `ports`, or 0 as a listener's is, and those on
/// `local_port`.
///
/// Each step has a test, and how many bytes to skip when it holds and when not. A jump to the very
/// end of the program accepts, and a jump past it rejects.
fn filter(ports: &[u16], local_port: Option<u16>) -> Vec<u8> {
    use BytecodeOpCode::{DportEq, Jmp, Nop, SportEq};
    let mut program = Vec::new();
    let mut step = |code: BytecodeOpCode, yes, no| {
        let code = code as u8;
        program.extend(BytecodeOp { code, yes, no }.as_slice());
    };
    let remote = ports.iter().chain(&[0]).map(|&it| (DportEq, it));
    let tests = Vec::from_iter(remote.chain(local_port.map(|it| (SportEq, it))));
    for (index, &(test, port)) in tests.iter().enumerate() {
        let later = tests.len() - 1 - index;
        step(test, 8, 12);
        step(Nop, 0, port);
        step(Jmp, 4, 8 + 12 * later as u16);
    }
    step(Jmp, 4, 8);
    program
}
