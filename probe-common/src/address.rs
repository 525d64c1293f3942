//! An IP address of either family, as the kernel programs compare it.

use bytemuck::{Pod, Zeroable};

const MAPPED: u32 = 0xffff_u32.to_be();

/// An IPv6 address, or an IPv4 address mapped into one, in network order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Address(pub [u32; 4]);

impl Address {
    pub const NONE: Self = Self([0; 4]);

    #[inline(always)]
    pub const fn mapped(ipv4: u32) -> Self {
        Self([0, 0, MAPPED, ipv4])
    }

    #[inline(always)]
    pub const fn is_ipv4(self) -> bool {
        self.0[0] | self.0[1] == 0 && self.0[2] == MAPPED
    }

    /// Its block of 64 addresses: the smallest range that plugins commonly give a node.
    #[inline(always)]
    pub const fn block(self) -> Self {
        Self([
            self.0[0],
            self.0[1],
            self.0[2],
            self.0[3] & (!63_u32).to_be(),
        ])
    }
}
