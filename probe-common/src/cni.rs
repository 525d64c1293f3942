//! CNI calls: the processes that belong to each, and the records of what they do.

use bytemuck::{Pod, Zeroable};

use crate::kernel_layout;

/// Room for 5,000 queued calls of three processes each.
pub const MAX_MEMBERS: u32 = 16_384;
pub const RING_BYTES: u32 = 512 * 1024;
/// The most of a path that is copied, with its NUL.
pub const MAX_PATH: usize = 256;
/// The most of one variable that is copied, with its name and NUL.
pub const MAX_VARIABLE: usize = 768;
/// The most text that follows one [`Header`].
pub const MAX_TEXT: usize = 4096;
/// How many syscalls one program may report, and how many writes to the runtime.
pub const DETAIL_BUDGET: u16 = 2048;
/// Syscall numbers from here on are never reported.
pub const SYSCALL_NUMBERS: usize = 512;

/// With [`PROXY_VARIABLES`], the only variables that leave a plugin's environment.
pub const VARIABLES: [&[u8]; 4] = [
    b"CNI_COMMAND=",
    b"CNI_ARGS=",
    b"CNI_CONTAINERID=",
    b"CNI_PATH=",
];

/// The daemon keeps only their host and port.
pub const PROXY_VARIABLES: [&[u8]; 4] = [
    b"HTTPS_PROXY=",
    b"https_proxy=",
    b"HTTP_PROXY=",
    b"http_proxy=",
];
/// A longer one is left out, so that these never take the room of the others, and none is cut.
pub const MAX_PROXY_VARIABLE: usize = 192;

/// The inode number of the kernel's first PID namespace, `PROC_PID_INIT_INO`.
pub const FIRST_PIDNS: u32 = 0xEFFF_FFFC;

/// Names a call by its first process and its start, since pids alone are reused.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct CallId(u64);

impl CallId {
    /// `PID_MAX_LIMIT` is 2^22.
    const PID_MASK: u64 = (1 << 22) - 1;

    /// Ids sort by their start, to within 4 ms.
    pub const fn new(pid: u32, started_ns: u64) -> Self {
        Self(started_ns & !Self::PID_MASK | pid as u64 & Self::PID_MASK)
    }

    pub const fn pid(self) -> u32 {
        (self.0 & Self::PID_MASK) as u32
    }
}

/// A process of a call. The key is its pid in the daemon's namespace.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Member {
    pub call: CallId,
    /// The inode from which the runtime reads the result. Writes to any other file stay unread:
    /// a pipe to a delegate carries the plugin's input.
    pub output: u64,
    /// What is left of [`DETAIL_BUDGET`]. The error message comes last, and must not fall to a
    /// budget that a retry loop has spent.
    pub syscalls_left: u16,
    pub writes_left: u16,
    /// Nonzero for a 32-bit program, whose syscalls have other numbers.
    pub is_compat: u16,
    /// Nonzero for a daemon that a call left behind. It and its children make no records, and
    /// start no calls with the variables that they inherited.
    pub is_muted: u16,
}

impl Member {
    pub const fn new(call: CallId, output: u64) -> Self {
        Self {
            call,
            output,
            syscalls_left: DETAIL_BUDGET,
            writes_left: DETAIL_BUDGET,
            is_compat: 0,
            is_muted: 0,
        }
    }
}

/// Whether a device of this major number is a terminal. A runtime gives a plugin its input through
/// a pipe, so a program that reads a terminal is a person's.
pub const fn is_terminal(major: u32) -> bool {
    matches!(major, 4 | 5 | 136..=143)
}

/// The start of every record.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    pub time: u64,
    pub call: CallId,
    /// How long a syscall took, or 0 if its entry was not seen.
    pub duration: u64,
    pub pid: u32,
    /// One of [`kind`].
    pub kind: u16,
    pub syscall: u16,
    /// A parent's pid, a wait status or a syscall's result.
    pub value: i32,
    /// A syscall's first argument.
    pub descriptor: i32,
}

/// What a record says, and the text that follows its header.
pub mod kind {
    /// A call's first exec. The path, then each of the [`VARIABLES`](super::VARIABLES) that is
    /// set, each with a NUL.
    pub const START: u16 = 1;
    /// Any later exec, with the same text.
    pub const EXEC: u16 = 2;
    pub const FORK: u16 = 3;
    pub const EXIT: u16 = 4;
    /// A path or a socket address, if the syscall takes one.
    pub const SYSCALL: u16 = 5;
    /// Bytes that were written to the runtime.
    pub const OUTPUT: u16 = 6;
}

/// Where a syscall names what it acts on. The daemon gives one for each number; 0 ignores it.
pub mod shape {
    pub const PATH_FIRST: u8 = 1;
    pub const PATH_SECOND: u8 = 2;
    pub const DESCRIPTOR: u8 = 3;
    pub const ADDRESS: u8 = 4;
    pub const WRITE: u8 = 5;
    pub const WRITE_VECTOR: u8 = 6;
}

/// Indexes of the counters of what did not fit.
pub mod lost {
    /// An exec, fork or exit met a full ring.
    pub const LIFECYCLE: u32 = 0;
    /// A syscall or write met a ring that was filling up, or a spent budget.
    pub const DETAIL: u32 = 1;
    pub const MEMBER: u32 = 2;
    /// A plugin of our network ran outside our PID namespace, where it has no pid to follow.
    pub const HIDDEN: u32 = 3;
    pub const KINDS: u32 = 4;
}

kernel_layout! {
    pub struct CniLayout {
        task_pid: "task_struct.pid",
        task_tgid: "task_struct.tgid",
        task_leader: "task_struct.group_leader",
        task_thread_pid: "task_struct.thread_pid",
        task_exit_code: "task_struct.exit_code",
        task_signal: "task_struct.signal",
        task_mm: "task_struct.mm",
        task_files: "task_struct.files",
        task_nsproxy: "task_struct.nsproxy",
        signal_live: "signal_struct.live",
        mm_env_start: "mm_struct.env_start",
        mm_env_end: "mm_struct.env_end",
        nsproxy_net: "nsproxy.net_ns",
        net_inum: "net.ns.inum",
        pid_level: "pid.level",
        pid_numbers: "pid.numbers",
        upid_size: "sizeof upid",
        upid_nr: "upid.nr",
        upid_ns: "upid.ns",
        pidns_inum: "pid_namespace.ns.inum",
        files_table: "files_struct.fdt",
        table_size: "fdtable.max_fds",
        table_files: "fdtable.fd",
        file_inode: "file.f_inode",
        inode_number: "inode.i_ino",
        inode_device: "inode.i_rdev",
        binprm_filename: "linux_binprm.filename",
        /// x86-64, then arm64.
        syscall_number: "pt_regs.orig_ax | pt_regs.syscallno?",
        /// arm64 overwrites the register with the result, and keeps this copy.
        first_argument: "pt_regs.di | pt_regs.orig_x0?",
        second_argument: "pt_regs.si?",
        third_argument: "pt_regs.dx?",
        /// arm64 keeps its registers in an array.
        register_array: "pt_regs.regs?",
    }
}
