//! CNI calls, and what their processes do.
//!
//! | Hook | Records |
//! |---|---|
//! | `sched_process_exec` | a root process of our network with `CNI_COMMAND` starts a call; any exec within one |
//! | `sched_process_fork` | a child joins its parent's call |
//! | `sched_process_exit` | a member's last thread ends |
//! | `sys_exit` | a member's setup syscalls, and what it writes to the runtime |
//! | `sys_enter` | nothing, but gives those syscalls a duration |
//!
//! A process outside any call makes no record.
#![no_std]
#![no_main]

mod environment;
mod records;
mod syscalls;
mod task;

use aya_ebpf::helpers::{bpf_get_current_uid_gid, bpf_ktime_get_ns};
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::BtfTracePointContext;
use netvitals_common::cni::{CallId, CniLayout, MAX_MEMBERS, Member, is_terminal, kind, lost};
use netvitals_ebpf::{KernelPointer, layout};

use crate::records::{count_lost, header};
use crate::task::Task;

netvitals_ebpf::object!(CniLayout);

const STANDARD_INPUT: u32 = 0;
const STANDARD_OUTPUT: u32 = 1;

#[map]
static CNI_MEMBERS: HashMap<u32, Member> = HashMap::with_max_entries(MAX_MEMBERS, 0);

#[btf_tracepoint(function = "sched_process_exec")]
fn sched_process_exec(context: BtfTracePointContext) -> i32 {
    let binprm = KernelPointer(context.arg(2));
    on_exec(Task::at(context.arg(0)), binprm);
    0
}

#[btf_tracepoint(function = "sched_process_fork")]
fn sched_process_fork(context: BtfTracePointContext) -> i32 {
    on_fork(Task::at(context.arg(0)), Task::at(context.arg(1)));
    0
}

#[btf_tracepoint(function = "sched_process_exit")]
fn sched_process_exit(context: BtfTracePointContext) -> i32 {
    on_exit(Task::at(context.arg(0)));
    0
}

#[inline(always)]
fn on_exec(task: Task, binprm: KernelPointer) -> Option<()> {
    let pid = task.process_id();
    let known = member(pid).copied();
    let is_root = bpf_get_current_uid_gid() as u32 == 0;
    match known {
        Some(member) if member.is_muted != 0 => return None,
        None if !(is_root && task.is_in_own_network()) => return None,
        _ => {}
    }
    let (start, end) = task.environment();
    let scan = environment::scan(binprm.follow(layout!(binprm_filename)), start, end)?;
    let (kind, call, output) = match known {
        Some(member) => (kind::EXEC, member.call, member.output),
        None if scan.has_command() && !is_terminal(task.file(STANDARD_INPUT).device_major()) => {
            if pid == 0 {
                count_lost(lost::HIDDEN);
                return None;
            }
            // SAFETY: the helper has no preconditions.
            let call = CallId::new(pid, unsafe { bpf_ktime_get_ns() });
            // A plugin may send anything to /dev/null, its input included.
            let output = task.file(STANDARD_OUTPUT);
            let inode = if output.device_major() == 0 {
                output.number()
            } else {
                0
            };
            (kind::START, call, inode)
        }
        None => return None,
    };
    let member = Member {
        // The environment lies at the very top of the address space.
        is_compat: (end >> 32 == 0).into(),
        ..Member::new(call, output)
    };
    admit(pid, &member)?;
    scan.send(header(kind, call, pid));
    Some(())
}

#[inline(always)]
fn on_fork(parent: Task, child: Task) -> Option<()> {
    if child.is_thread() {
        return None;
    }
    let (parent, child) = (parent.process_id(), child.process_id());
    let Some(&mut inherited) = member(parent) else {
        // Had we missed the exit of this pid's last owner, a stranger would inherit its call.
        if member(child).is_some() {
            let _ = CNI_MEMBERS.remove(child);
        }
        return None;
    };
    admit(child, &inherited)?;
    if inherited.is_muted != 0 {
        return None;
    }
    let mut record = header(kind::FORK, inherited.call, child);
    record.value = parent as i32;
    records::send_bare(&record);
    Some(())
}

#[inline(always)]
fn on_exit(task: Task) -> Option<()> {
    let pid = task.process_id();
    let Member { call, is_muted, .. } = *member(pid)?;
    if task.has_live_threads() {
        return None;
    }
    // Two threads that end together both see none left. Only one of them can remove the entry.
    CNI_MEMBERS.remove(pid).ok()?;
    if is_muted != 0 {
        return None;
    }
    let mut record = header(kind::EXIT, call, pid);
    record.value = task.wait_status();
    records::send_bare(&record);
    Some(())
}

#[inline(always)]
fn member(pid: u32) -> Option<&'static mut Member> {
    // SAFETY: the map is preallocated, so an entry's memory stays valid. Threads of one process
    // may race for its budget, which then lasts a little longer.
    CNI_MEMBERS.get_ptr_mut(pid).map(|it| unsafe { &mut *it })
}

#[inline(always)]
fn admit(pid: u32, member: &Member) -> Option<()> {
    let inserted = CNI_MEMBERS.insert(pid, member, 0);
    inserted.inspect_err(|_| count_lost(lost::MEMBER)).ok()
}
