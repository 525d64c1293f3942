//! Loads the kernel programs that watch CNI calls, and decodes their records. It does not read or
//! change the check's state.

mod decode;
mod numbers;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData, PerCpuArray, RingBuf};
use aya::programs::tp_btf::BtfTracePointLinkId;
use netvitals_common::cni::{CallId, CniLayout, Member, RING_BYTES, lost};

pub use self::decode::{decode, socket_address};
use crate::checks::setup::state::Record;
use crate::sys::bpf::{Hooks, Loader, Object, Plain};

/// Calls can be followed only if all of these hooks are attached.
const PROCESS_HOOKS: [&str; 3] = [
    "sched_process_exit",
    "sched_process_fork",
    "sched_process_exec",
];
const SYS_EXIT: &str = "sys_exit";
const SYS_ENTER: &str = "sys_enter";
/// The hooks without which the check is blind.
pub const HOOKS: [&str; 4] = [
    PROCESS_HOOKS[0],
    PROCESS_HOOKS[1],
    PROCESS_HOOKS[2],
    SYS_EXIT,
];

/// Flags of a map update.
const IF_PRESENT: u64 = 2;
const ALWAYS: u64 = 0;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../bpf/cni.bpf.o");

pub struct CniPrograms {
    object: Object,
    hooks: Hooks,
    members: HashMap<MapData, u32, Plain<Member>>,
    records: RingBuf<MapData>,
    lost: PerCpuArray<MapData, u64>,
    reported: Lost,
    /// The syscall hooks that the kernel has accepted, and their links while they are attached.
    syscall_hooks: Vec<(&'static str, Option<BtfTracePointLinkId>)>,
}

/// Counts of what the kernel programs could not record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lost {
    /// Execs, forks and exits.
    pub lifecycle: u64,
    /// Syscalls and output.
    pub details: u64,
    pub processes: u64,
    /// Plugins that ran outside our PID namespace.
    pub hidden: u64,
}

impl CniPrograms {
    /// `None` if calls cannot be followed; `hooks` then says why. With `tracing`, each record wakes
    /// the reader, and syscalls are timed.
    pub fn attach(loader: &mut Loader, hooks: &Hooks, tracing: bool) -> Option<Self> {
        let mut object = load(loader, tracing)
            .inspect_err(|error| hooks.record_all(&HOOKS, error))
            .ok()?;
        for hook in PROCESS_HOOKS {
            if hooks
                .record(hook, loader.attach(&mut object, hook))
                .is_none()
            {
                hooks.record_failed_dependency(&HOOKS, hook);
                return None;
            }
        }
        let syscall_hooks = [SYS_EXIT].into_iter().chain(tracing.then_some(SYS_ENTER));
        let syscall_hooks = syscall_hooks
            .filter(|hook| {
                hooks
                    .record(hook, loader.prepare(&mut object, hook))
                    .is_some()
            })
            .map(|hook| (hook, None))
            .collect();
        let with_maps = || -> Result<Self> {
            Ok(Self {
                members: object.take_map("CNI_MEMBERS")?,
                records: object.take_map("CNI_RECORDS")?,
                lost: object.take_map("CNI_LOST")?,
                object,
                hooks: hooks.clone(),
                reported: Lost::default(),
                syscall_hooks,
            })
        };
        with_maps()
            .inspect_err(|error| hooks.record_all(&HOOKS, error))
            .ok()
    }

    /// Becomes readable when a call starts or ends, or when many records are waiting.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }

    pub fn next_record(&mut self) -> Option<Record> {
        loop {
            if let Some(record) = decode(&self.records.next()?) {
                return Some(record);
            }
        }
    }

    /// Attaches or detaches the syscall hooks. While attached, they slow every syscall on the host.
    pub fn watch_syscalls(&mut self, wanted: bool) {
        for (hook, link) in &mut self.syscall_hooks {
            if link.is_some() == wanted {
                continue;
            }
            let outcome = self
                .object
                .tracepoint(hook)
                .and_then(|program| match link.take() {
                    Some(link) => Ok(program.detach(link).map(|()| None)?),
                    None => Ok(Some(program.attach()?)),
                });
            *link = self.hooks.record(hook, outcome).flatten();
        }
    }

    /// Follows a process whose start was missed. `output` is the inode of the plugin's stdout.
    pub fn follow(&mut self, pid: u32, call: CallId, output: u64) -> Result<()> {
        Ok(self
            .members
            .insert(pid, Plain(Member::new(call, output)), ALWAYS)?)
    }

    /// Stops following a process whose exit was missed.
    pub fn unfollow(&mut self, pid: u32, call: CallId) {
        if self.member(pid, call).is_some() {
            let _ = self.members.remove(&pid);
        }
    }

    /// Stops the records of a process that has outlived its call, and of its future children.
    pub fn mute(&mut self, pid: u32, call: CallId) {
        if let Some(member) = self.member(pid, call) {
            // The update fails only if the process has just ended.
            let _ = self.members.insert(
                pid,
                Plain(Member {
                    is_muted: 1,
                    ..member
                }),
                IF_PRESENT,
            );
        }
    }

    /// The losses since the previous call of this method.
    pub fn newly_lost(&mut self) -> Lost {
        let total = |counter| {
            self.lost
                .get(&counter, 0)
                .map_or(0, |counts| counts.iter().sum())
        };
        let now = Lost {
            lifecycle: total(lost::LIFECYCLE),
            details: total(lost::DETAIL),
            processes: total(lost::MEMBER),
            hidden: total(lost::HIDDEN),
        };
        let before = std::mem::replace(&mut self.reported, now);
        Lost {
            lifecycle: now.lifecycle.saturating_sub(before.lifecycle),
            details: now.details.saturating_sub(before.details),
            processes: now.processes.saturating_sub(before.processes),
            hidden: now.hidden.saturating_sub(before.hidden),
        }
    }

    fn member(&self, pid: u32, call: CallId) -> Option<Member> {
        let Plain(member) = self.members.get(&pid, 0).ok()?;
        (member.call == call).then_some(member)
    }
}

fn load(loader: &mut Loader, tracing: bool) -> Result<Object> {
    let namespace =
        std::fs::metadata("/proc/self/ns/pid").context("cannot read /proc/self/ns/pid")?;
    loader.set_global("OWN_PIDNS", u32::try_from(namespace.ino())?);
    loader.set_global("SYSCALL_SHAPES", numbers::argument_shapes());
    loader.set_global("WAKE_AT_BYTES", if tracing { 0 } else { RING_BYTES / 8 });
    loader.load::<CniLayout>(OBJECT)
}
