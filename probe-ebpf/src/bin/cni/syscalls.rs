//! The syscalls of a call's processes. Every process on the host pays for these hooks, so the
//! daemon attaches them only while it needs them.

use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_probe_read_user_str};
use aya_ebpf::helpers::{self, bpf_get_current_pid_tgid, bpf_ktime_get_ns};
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::{LruHashMap, PerCpuArray};
use aya_ebpf::programs::BtfTracePointContext;
use netvitals_common::cni::{MAX_PATH, MAX_TEXT, SYSCALL_NUMBERS, kind, lost, shape};
use netvitals_common::layout::ABSENT;
use netvitals_ebpf::{Argument, layout};

use crate::member;
use crate::records::{Draft, at_most, count_lost, header};
use crate::task::Task;

/// `sizeof(struct sockaddr_storage)`.
const MAX_ADDRESS: usize = 128;
/// C libraries flush a stream with two buffers.
const MAX_BUFFERS: u64 = 2;

/// The [`shape`] of each syscall, by this machine's numbers.
#[unsafe(no_mangle)]
static SYSCALL_SHAPES: [u8; SYSCALL_NUMBERS] = [0; SYSCALL_NUMBERS];

#[map]
static CNI_DRAFT: PerCpuArray<Draft<MAX_TEXT>> = PerCpuArray::with_max_entries(1, 0);

/// When each thread entered the syscall that it is in.
#[map]
static CNI_ENTERED: LruHashMap<u32, u64> = LruHashMap::with_max_entries(2048, 0);

#[btf_tracepoint(function = "sys_enter")]
fn sys_enter(context: BtfTracePointContext) -> i32 {
    if shape_of(context.arg(1)).is_some() && member(Task::current_process_id()).is_some() {
        // SAFETY: the helper has no preconditions.
        let _ = CNI_ENTERED.insert(thread_id(), unsafe { bpf_ktime_get_ns() }, 0);
    }
    0
}

#[btf_tracepoint(function = "sys_exit")]
fn sys_exit(context: BtfTracePointContext) -> i32 {
    on_return(Registers(Argument::of(&context, 0)), context.arg(1));
    0
}

#[inline(always)]
fn on_return(registers: Registers, result: i64) -> Option<()> {
    let number = registers.syscall_number();
    let shape = shape_of(number)?;
    let pid = Task::current_process_id();
    let member = member(pid).filter(|member| member.is_compat == 0 && member.is_muted == 0)?;
    let entered = take_entry_time();
    let [first, second, third] = registers.arguments();
    let is_output = result > 0 && (shape == shape::WRITE || shape == shape::WRITE_VECTOR);
    if is_output && Task::current().file(first as u32).number() != member.output {
        return None;
    }
    spend(if is_output {
        &mut member.writes_left
    } else {
        &mut member.syscalls_left
    })?;

    // SAFETY: the entry is this CPU's own, and a program never runs twice at once on one CPU.
    let draft = unsafe { &mut *CNI_DRAFT.get_ptr_mut(0)? };
    let kind = if is_output {
        kind::OUTPUT
    } else {
        kind::SYSCALL
    };
    draft.header = header(kind, member.call, pid);
    draft.header.duration = entered.map_or(0, |entered| draft.header.time.wrapping_sub(entered));
    draft.header.syscall = number as u16;
    draft.header.value = result as i32;
    draft.header.descriptor = first as i32;
    match shape {
        shape::PATH_FIRST => send_path(draft, first),
        shape::PATH_SECOND => send_path(draft, second),
        shape::ADDRESS => send_bytes(draft, second, (third as usize).min(MAX_ADDRESS)),
        shape::WRITE if is_output => send_bytes(draft, second, result as usize),
        shape::WRITE_VECTOR if is_output => send_buffers(draft, second, third),
        _ => draft.send(0),
    }
    Some(())
}

#[inline(always)]
fn shape_of(number: u32) -> Option<u8> {
    let shape = SYSCALL_SHAPES.get(at_most(number as usize, SYSCALL_NUMBERS - 1))?;
    // SAFETY: a reference is valid for reads. The daemon overwrites the table.
    Some(unsafe { core::ptr::read_volatile(shape) }).filter(|&shape| shape != 0)
}

#[inline(always)]
fn spend(budget: &mut u16) -> Option<()> {
    let Some(left) = budget.checked_sub(1) else {
        count_lost(lost::DETAIL);
        return None;
    };
    *budget = left;
    Some(())
}

#[inline(always)]
fn thread_id() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

#[inline(always)]
fn take_entry_time() -> Option<u64> {
    // SAFETY: the value is copied at once, and only this thread writes its entry.
    let entered = unsafe { *CNI_ENTERED.get(thread_id())? };
    let _ = CNI_ENTERED.remove(thread_id());
    Some(entered)
}

#[inline(always)]
fn send_path(draft: &mut Draft<MAX_TEXT>, address: u64) {
    let text = draft.text.as_mut_ptr().cast();
    // SAFETY: the text is longer than `MAX_PATH`.
    let copied = unsafe { bpf_probe_read_user_str(text, MAX_PATH as u32, address as _) };
    draft.send(copied.max(0) as usize);
}

#[inline(always)]
fn send_bytes(draft: &mut Draft<MAX_TEXT>, address: u64, length: usize) {
    let (text, length) = (draft.text.as_mut_ptr().cast(), at_most(length, MAX_TEXT));
    // SAFETY: the text holds `MAX_TEXT` bytes.
    let failed = unsafe { bpf_probe_read_user(text, length as u32, address as _) } != 0;
    draft.send(if failed { 0 } else { length });
}

#[inline(always)]
fn send_buffers(draft: &mut Draft<MAX_TEXT>, vector: u64, count: u64) {
    for index in 0..MAX_BUFFERS {
        let buffer = (vector as *const [u64; 2]).wrapping_add(index as usize);
        // SAFETY: any bytes are two words, and the helper catches faults.
        if let Ok([address, length]) = unsafe { helpers::bpf_probe_read_user(buffer) }
            && index < count
        {
            send_bytes(draft, address, length as usize);
        }
    }
}

/// A `pt_regs`, as it is when a syscall returns.
#[derive(Clone, Copy)]
struct Registers(Argument);

impl Registers {
    #[inline(always)]
    fn syscall_number(self) -> u32 {
        self.0.load(layout!(syscall_number))
    }

    #[inline(always)]
    fn arguments(self) -> [u64; 3] {
        let (second, third) = match layout!(register_array) {
            ABSENT => (layout!(second_argument), layout!(third_argument)),
            array => (array + 8, array + 16),
        };
        let first = self.0.read(layout!(first_argument));
        [first, self.0.read(second), self.0.read(third)]
    }
}
