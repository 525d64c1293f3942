//! What the hooks need to know of a `task_struct`.

use aya_ebpf::Global;
use aya_ebpf::helpers::generated::{bpf_get_current_pid_tgid, bpf_get_current_task};
use netvitals_common::cni::FIRST_PIDNS;
use netvitals_ebpf::{KernelPointer, OWN_NETNS, layout};

/// How deep the daemon's PID namespace may be nested, as it is where nodes are containers.
const MAX_PIDNS_DEPTH: u32 = 4;

/// The inode number of the PID namespace that the daemon runs in.
#[unsafe(no_mangle)]
static OWN_PIDNS: Global<u32> = Global::new(0);

#[derive(Clone, Copy)]
pub struct Task(KernelPointer);

impl Task {
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(KernelPointer(address))
    }

    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self::at(unsafe { bpf_get_current_task() })
    }

    /// The same as `current().process_id()`, and cheaper.
    #[inline(always)]
    pub fn current_process_id() -> u32 {
        if OWN_PIDNS.load() == FIRST_PIDNS {
            // SAFETY: the helper has no preconditions.
            return (unsafe { bpf_get_current_pid_tgid() } >> 32) as u32;
        }
        Self::current().process_id()
    }

    /// The pid under which the daemon sees this task's process, or 0 if it cannot.
    ///
    /// No `Option`: the compiler may leave a pointer as the value of `None`, and the verifier
    /// refuses to store half of one.
    #[inline(always)]
    pub fn process_id(self) -> u32 {
        if OWN_PIDNS.load() == FIRST_PIDNS {
            return self.0.read(layout!(task_tgid));
        }
        let leader = self.0.follow(layout!(task_leader));
        let pid = leader.follow(layout!(task_thread_pid));
        let deepest: u32 = pid.read(layout!(pid_level));
        for level in 1..MAX_PIDNS_DEPTH + 1 {
            let entry = layout!(pid_numbers) + level * layout!(upid_size);
            let namespace = pid.follow(entry + layout!(upid_ns));
            if level <= deepest && namespace.read::<u32>(layout!(pidns_inum)) == OWN_PIDNS.load() {
                return pid.read(entry + layout!(upid_nr));
            }
        }
        0
    }

    #[inline(always)]
    pub fn is_thread(self) -> bool {
        self.0.read::<u32>(layout!(task_pid)) != self.0.read::<u32>(layout!(task_tgid))
    }

    /// An exiting thread has already taken itself off this count.
    #[inline(always)]
    pub fn has_live_threads(self) -> bool {
        let signal = self.0.follow(layout!(task_signal));
        signal.read::<u32>(layout!(signal_live)) != 0
    }

    /// Every thread of a process that exits or is killed as a whole holds the same status.
    #[inline(always)]
    pub fn wait_status(self) -> i32 {
        self.0.read(layout!(task_exit_code))
    }

    #[inline(always)]
    pub fn is_in_own_network(self) -> bool {
        let namespaces = self.0.follow(layout!(task_nsproxy));
        let network = namespaces.follow(layout!(nsproxy_net));
        network.read::<u32>(layout!(net_inum)) == OWN_NETNS.load()
    }

    /// The user addresses between which the environment lies.
    #[inline(always)]
    pub fn environment(self) -> (u64, u64) {
        let memory = self.0.follow(layout!(task_mm));
        let start = memory.read(layout!(mm_env_start));
        (start, memory.read(layout!(mm_env_end)))
    }

    /// The inode of an open file.
    #[inline(always)]
    pub fn file(self, descriptor: u32) -> Inode {
        let files = self.0.follow(layout!(task_files));
        let table = files.follow(layout!(files_table));
        if descriptor >= table.read(layout!(table_size)) {
            return Inode(KernelPointer(0));
        }
        let slot = descriptor.wrapping_mul(size_of::<u64>() as u32);
        let file = table.follow(layout!(table_files)).follow(slot);
        Inode(file.follow(layout!(file_inode)))
    }
}

/// That of a closed descriptor reads as zeros.
#[derive(Clone, Copy)]
pub struct Inode(KernelPointer);

impl Inode {
    #[inline(always)]
    pub fn number(self) -> u64 {
        self.0.read(layout!(inode_number))
    }

    /// 0 unless the file is a device.
    #[inline(always)]
    pub fn device_major(self) -> u32 {
        const MINOR_BITS: u32 = 20;
        self.0.read::<u32>(layout!(inode_device)) >> MINOR_BITS
    }
}
