//! The ring buffer, and who gives way when it fills.

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use bytemuck::Zeroable;
use netvitals_common::cni::{CallId, Header, MAX_TEXT, RING_BYTES, kind, lost};

/// The daemon drains the ring each second. It is woken sooner only past this many bytes, and by
/// the start and the end of a call, so that it does not compete with the plugin for a core.
#[unsafe(no_mangle)]
static WAKE_AT_BYTES: Global<u32> = Global::new(0);

#[map]
static CNI_RECORDS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

#[map]
static CNI_LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(lost::KINDS, 0);

/// A record being written. Too large for the stack, so it lives in a per-CPU map: one for each
/// program, since newer kernels let one program preempt another.
#[repr(C)]
pub struct Draft<const ROOM: usize> {
    pub header: Header,
    pub text: [u8; ROOM],
}

impl<const ROOM: usize> Draft<ROOM> {
    /// Sends the header and the first `length` bytes of the text.
    #[inline(always)]
    pub fn send(&self, length: usize) {
        const { assert!(ROOM >= MAX_TEXT) };
        let size = size_of::<Header>() + at_most(length, MAX_TEXT);
        // SAFETY: the text follows the header without padding, and holds `MAX_TEXT` bytes.
        let bytes = unsafe { core::slice::from_raw_parts((&raw const *self).cast(), size) };
        send(&self.header, bytes);
    }
}

/// `value.min(limit)` in a form that the verifier follows. Left alone, the compiler may test one
/// copy of the value and use another.
#[inline(always)]
pub fn at_most(value: usize, limit: usize) -> usize {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(&value) }.min(limit)
}

#[inline(always)]
pub fn header(kind: u16, call: CallId, pid: u32) -> Header {
    Header {
        // SAFETY: the helper has no preconditions.
        time: unsafe { bpf_ktime_get_ns() },
        call,
        pid,
        kind,
        ..Header::zeroed()
    }
}

#[inline(always)]
pub fn send_bare(header: &Header) {
    send(header, bytemuck::bytes_of(header));
}

#[inline(always)]
fn send(header: &Header, bytes: &[u8]) {
    let kind = header.kind;
    let waiting = CNI_RECORDS.query(BPF_RB_AVAIL_DATA.into());
    // Syscalls give way first, then error messages. Verdicts rest on the others.
    let is_detail = kind == kind::SYSCALL || kind == kind::OUTPUT;
    let room = if kind == kind::SYSCALL {
        RING_BYTES / 2
    } else {
        RING_BYTES / 4 * 3
    };
    if is_detail && waiting > room.into() {
        return count_lost(lost::DETAIL);
    }
    let is_end = kind == kind::EXIT && header.pid == header.call.pid();
    let wakeup = match kind == kind::START || is_end || waiting >= WAKE_AT_BYTES.load().into() {
        true => BPF_RB_FORCE_WAKEUP,
        false => BPF_RB_NO_WAKEUP,
    };
    if CNI_RECORDS.output::<[u8]>(bytes, wakeup.into()).is_err() {
        count_lost(if is_detail {
            lost::DETAIL
        } else {
            lost::LIFECYCLE
        });
    }
}

#[inline(always)]
pub fn count_lost(counter: u32) {
    if let Some(count) = CNI_LOST.get_ptr_mut(counter) {
        // SAFETY: the entry is this CPU's own.
        unsafe { *count += 1 };
    }
}
