//! What every object shares: the licence, the globals that the daemon fills in, and reading
//! kernel memory.
#![no_std]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "core has no atomic add for this target")]

use core::intrinsics::{AtomicOrdering, atomic_xadd};
use core::mem::{MaybeUninit, size_of};
use core::ops::Deref;

use aya_ebpf::programs::BtfTracePointContext;
use aya_ebpf::{Global, helpers::generated::bpf_probe_read_kernel};
use bytemuck::Pod;

/// Declares an object's licence, panic handler and `LAYOUT`, which [`layout!`] reads.
#[macro_export]
macro_rules! object {
    ($layout:ty) => {
        #[unsafe(link_section = "license")]
        #[unsafe(no_mangle)]
        static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

        #[unsafe(no_mangle)]
        static LAYOUT: $layout = <$layout>::UNSET;

        /// Never linked in: the verifier would refuse the loop.
        #[panic_handler]
        fn panic(_: &core::panic::PanicInfo) -> ! {
            loop {}
        }
    };
}

/// One answer of the object's layout, as a constant that the verifier knows.
#[macro_export]
#[expect(
    clippy::crate_in_macro_def,
    reason = "each object has a LAYOUT of its own"
)]
macro_rules! layout {
    ($field:ident) => {
        $crate::patched(&crate::LAYOUT.$field)
    };
}

/// Reads a global that the daemon overwrites, so the compiler must not fold it.
#[inline(always)]
pub fn patched(global: &u32) -> u32 {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(global) }
}

/// The inode number of the network namespace that the daemon runs in.
#[unsafe(no_mangle)]
pub static OWN_NETNS: Global<u32> = Global::new(0);

/// An address in kernel memory. Reads never fault: a bad address reads as zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KernelPointer(pub u64);

impl KernelPointer {
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Copies a value of any size from `offset`, through a helper call.
    #[inline(always)]
    pub fn read<T: Pod>(self, offset: u32) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        let source = self.0.wrapping_add(offset.into());
        // SAFETY: the helper fills all of `value`, with zeros if it fails, and any bytes are a `Pod`.
        unsafe {
            bpf_probe_read_kernel(
                value.as_mut_ptr().cast(),
                size_of::<T>() as u32,
                source as _,
            );
            value.assume_init()
        }
    }

    /// The pointer that is stored at `offset`.
    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.read(offset))
    }
}

/// A tracepoint's argument, which the kernel vouches for, or an object that it holds a reference to. No
/// other pointer may be loaded from.
///
/// The verifier would allow it, and promises to catch a fault. But before Linux 6.4 that fault
/// can panic the kernel, if the program calls a function of its own, such as `memset`. And a member
/// need not hold what its type says: a queued datagram has a length where its device was.
#[derive(Clone, Copy)]
pub struct Argument(KernelPointer);

impl Argument {
    /// It must be one that is never null.
    #[inline(always)]
    pub fn of(context: &BtfTracePointContext, position: usize) -> Self {
        Self(KernelPointer(context.arg(position)))
    }

    /// Loads one member with a single instruction, for hot paths.
    #[inline(always)]
    pub fn load<T: Pod>(self, offset: u32) -> T {
        // SAFETY: the object is live, and the verifier checks the access against the kernel's BTF.
        unsafe { core::ptr::read_volatile(self.0.0.wrapping_add(offset.into()) as *const T) }
    }

    /// The object that the member at `offset` keeps alive, such as a socket's route or namespace.
    #[inline(always)]
    pub fn held(self, offset: u32) -> Option<Self> {
        let pointer = KernelPointer(self.load(offset));
        (!pointer.is_null()).then_some(Self(pointer))
    }
}

impl Deref for Argument {
    type Target = KernelPointer;

    #[inline(always)]
    fn deref(&self) -> &KernelPointer {
        &self.0
    }
}

/// Adds one to a counter that CPUs share. With its result unused this is a plain atomic add,
/// which kernels before 5.12 also know.
///
/// # Safety
///
/// `counter` must point into a map's value.
#[inline(always)]
pub unsafe fn add_one(counter: *mut u64) {
    // SAFETY: a map's value is aligned, and lives until the program ends.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, 1) };
}
