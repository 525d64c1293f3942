//! What only the etcd programs read of a `struct sock`.

use netvitals_common::Address;
use netvitals_ebpf::layout;

use crate::socket::Socket;

impl Socket {
    #[inline(always)]
    pub fn id(self) -> u64 {
        (*self.0).0
    }

    #[inline(always)]
    pub fn is_to_self(self) -> bool {
        let (Address(remote), Address(local)) = (self.remote(), self.local());
        (remote[0] ^ local[0])
            | (remote[1] ^ local[1])
            | (remote[2] ^ local[2])
            | (remote[3] ^ local[3])
            == 0
    }

    /// Where a connect that failed at once was going, from the flow of its route lookup.
    ///
    /// Older kernels keep an IPv6 flow on the stack. There the port reads as 0.
    #[inline(always)]
    pub fn intended(self) -> (Address, u16) {
        let remote = self.remote();
        if remote.is_ipv4() {
            let address = Address::mapped(self.0.read(layout!(flow_ipv4)));
            (address, u16::from_be(self.0.read(layout!(flow_ipv4_port))))
        } else {
            (remote, u16::from_be(self.0.read(layout!(flow_ipv6_port))))
        }
    }

    #[inline(always)]
    pub fn bytes_received(self) -> u64 {
        self.0.read(layout!(bytes_received))
    }

    #[inline(always)]
    pub fn is_retransmitting(self) -> bool {
        self.0.read::<u8>(layout!(retransmits)) != 0
    }

    #[inline(always)]
    pub fn error(self) -> u16 {
        self.0.read::<u32>(layout!(error)) as u16
    }

    /// ICMP that arrives while `connect` still runs, as a local firewall's does, is only a soft
    /// error. A client that polls reads it and so clears it, but a copy stays in the error queue.
    #[inline(always)]
    pub fn soft_error(self) -> u16 {
        let error = self.0.read::<u32>(layout!(soft_error));
        if error != 0 || self.0.read::<u32>(layout!(queued_errors)) == 0 {
            return error as u16;
        }
        let copy = self.0.follow(layout!(first_error));
        copy.read::<u32>(layout!(control_block) + layout!(queued_errno)) as u16
    }
}
