//! Loads BPF objects, attaches their programs and reads their maps. What the records mean is left to
//! the checks, each of which has one object.

pub mod batch;
pub mod btf;
mod hooks;
pub mod loader;
pub mod obstacle;
pub mod pinned;
pub mod rights;
mod syscall;

use std::net::{IpAddr, Ipv6Addr};

use netvitals_common::Address;

pub use self::hooks::{Hooks, Refusal, RefusalKind};
pub use self::loader::{BTF_PATH, Loader, Object};
use crate::base::net::as_ipv6;

/// Lets aya's typed maps hold a record that bytemuck has proven to be plain data.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks for, and the wrapper is transparent.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub fn kernel_address(address: IpAddr) -> Address {
    bytemuck::cast(as_ipv6(address).octets())
}

/// An address of a kernel program, with IPv4 as IPv4.
pub fn plain_address(address: Address) -> IpAddr {
    Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(address)).to_canonical()
}

/// The kernel's version, as `uname -r` prints it.
pub fn release() -> String {
    let names = rustix::system::uname();
    names.release().to_string_lossy().into_owned()
}
