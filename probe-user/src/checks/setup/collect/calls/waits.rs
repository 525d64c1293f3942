//! Finds out from /proc what a slow call is waiting for.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use netvitals_common::cni::MAX_PATH;

use crate::base::errno::Errno;
use crate::base::text::printable;
use crate::checks::setup::collect::programs::socket_address;
use crate::checks::setup::state::{Call, Obstacle, Owner, Wait};
use crate::contract::event::SyscallName;
use crate::sys::descriptors::{Descriptor, identity};
use crate::sys::{processes, sockets};

const MAX_THREADS: usize = 64;
const MAX_SOCKETS: usize = 4;
/// Descriptors 0 to 2 are inherited from the runtime, and are not the plugin's own sockets.
const STANDARD_STREAMS: u64 = 3;

/// One inspection of some calls. The owner of each lock or socket is searched for only once.
#[derive(Default)]
pub struct Inspection {
    owners: HashMap<String, Option<Owner>>,
}

/// The syscall that a thread is blocked in.
struct BlockedThread {
    number: libc::c_long,
    arguments: [u64; 3],
}

impl Inspection {
    /// The most informative obstacle among the call's processes. In a tie, the youngest process
    /// wins.
    pub fn wait_of(&mut self, call: &Call) -> Option<Wait> {
        let waits = call.running().filter_map(|process| {
            let obstacle = self.obstacle(call, process.pid)?;
            Some(Wait {
                pid: process.pid,
                obstacle,
            })
        });
        waits.reduce(|best, wait| {
            if wait.obstacle <= best.obstacle {
                wait
            } else {
                best
            }
        })
    }

    fn obstacle(&mut self, call: &Call, pid: u32) -> Option<Obstacle> {
        let state = processes::stat_of(pid)?.state;
        if is_stopped(state) {
            return Some(Obstacle::Stopped);
        }
        let threads = fs::read_dir(format!("/proc/{pid}/task"))
            .ok()?
            .flatten()
            .take(MAX_THREADS);
        let threads: Vec<u32> = threads
            .filter_map(|it| it.file_name().to_str()?.parse().ok())
            .collect();
        let mut obstacles: Vec<_> = threads
            .iter()
            .filter_map(|&thread| self.of_thread(thread))
            .collect();
        if call
            .process(pid)
            .is_some_and(|process| call.is_plugin(process))
        {
            obstacles.extend(self.polled_lock(call, pid));
        }
        obstacles.extend(self.socket(call, pid));
        Some(obstacles.into_iter().min().unwrap_or(Obstacle::Unknown))
    }

    /// /proc/TID exists for each thread, though a listing of /proc shows only processes.
    fn of_thread(&mut self, thread: u32) -> Option<Obstacle> {
        let state = processes::stat_of(thread)?.state;
        if state == 'R' {
            return Some(Obstacle::Busy);
        }
        let blocked = BlockedThread::read(thread);
        if state == 'D' {
            let function = printable(processes::read(thread, "wchan", 128)?, 64);
            let path = blocked.and_then(|blocked| blocked.path(thread));
            return Some(Obstacle::Kernel { function, path });
        }
        let blocked = blocked?;
        let [first, second, third] = blocked.arguments;
        let waits_for_lock = matches!(second as i32, libc::F_SETLKW | libc::F_OFD_SETLKW);
        match blocked.number {
            libc::SYS_fcntl if !waits_for_lock => None,
            libc::SYS_flock | libc::SYS_fcntl => {
                let file = Descriptor::of(thread, first)?;
                Some(self.lock(&file.target, &file.link()))
            }
            libc::SYS_connect => {
                let address = socket_address(&memory(thread, second, third as usize)?)?;
                Some(Obstacle::Socket {
                    address,
                    server: None,
                })
            }
            _ => blocked.path(thread).map(Obstacle::File),
        }
    }

    /// Finds a lock that the program keeps retrying instead of blocking on it.
    fn polled_lock(&mut self, call: &Call, pid: u32) -> Option<Obstacle> {
        let mut failed = call.syscalls.failed();
        let busy =
            failed.find(|it| (it.name, it.errno) == (SyscallName::Flock, Errno(libc::EAGAIN)))?;
        let inside = format!("/proc/{pid}/root/{}", busy.target);
        let lock = self.lock(busy.target.as_ref(), inside.as_ref());
        matches!(
            lock,
            Obstacle::Lock {
                holder: Some(_),
                ..
            }
        )
        .then_some(lock)
    }

    /// `path` is the file's name as the waiting process sees it. `link` is a path that we can open.
    fn lock(&mut self, path: &Path, link: &Path) -> Obstacle {
        let shown = printable(path.as_os_str().as_bytes(), MAX_PATH);
        let holder = self.owner(&shown, |it| {
            it.target.file_name() == path.file_name()
                && it.holds_lock()
                && identity(it.link()) == identity(link)
        });
        Obstacle::Lock {
            path: shown,
            holder,
        }
    }

    /// A Go program always waits in `epoll` or `futex`, which name no socket. So this prefers the
    /// socket that the call connected last.
    fn socket(&mut self, call: &Call, pid: u32) -> Option<Obstacle> {
        let sockets = Descriptor::all_of(pid)
            .filter(|it| it.number >= STANDARD_STREAMS && it.socket_inode().is_some());
        let ends = sockets
            .take(MAX_SOCKETS)
            .filter_map(|socket| sockets::far_end(&socket));
        let end = ends.max_by_key(|end| call.syscalls.last_connect() == Some(&end.address))?;
        let server = end
            .server
            .and_then(|inode| self.owner(&end.address, |it| it.socket_inode() == Some(inode)));
        Some(Obstacle::Socket {
            address: end.address,
            server,
        })
    }

    fn owner(&mut self, thing: &str, owns: impl Fn(&Descriptor) -> bool) -> Option<Owner> {
        let find = || {
            let pid = Descriptor::all().find(owns)?.pid;
            let stat = processes::stat_of(pid)?;
            Some(Owner {
                pid,
                name: printable(stat.comm, 64),
                is_stopped: is_stopped(stat.state),
            })
        };
        self.owners.entry(thing.into()).or_insert_with(find).clone()
    }
}

impl BlockedThread {
    fn read(thread: u32) -> Option<Self> {
        let line = String::from_utf8(processes::read(thread, "syscall", 256)?).ok()?;
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Some(Self {
            number,
            arguments: [argument()?, argument()?, argument()?],
        })
    }

    /// The file that the syscall acts on, if it has a path.
    fn path(&self, thread: u32) -> Option<String> {
        let path = match self.number {
            libc::SYS_openat | libc::SYS_newfstatat | libc::SYS_statx | libc::SYS_mkdirat => {
                let bytes = memory(thread, self.arguments[1], MAX_PATH)?;
                bytes.split(|&byte| byte == 0).next()?.to_vec()
            }
            libc::SYS_read | libc::SYS_write | libc::SYS_fsync => {
                let file = Descriptor::of(thread, self.arguments[0])
                    .filter(|it| it.target.is_absolute())?;
                file.target.as_os_str().as_bytes().to_vec()
            }
            _ => return None,
        };
        (!path.is_empty()).then(|| printable(path, MAX_PATH))
    }
}

/// Reads a blocked syscall's argument from the thread's memory, as far as that is mapped.
fn memory(thread: u32, address: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length.min(MAX_PATH)];
    let read = File::open(format!("/proc/{thread}/mem"))
        .ok()?
        .read_at(&mut bytes, address)
        .ok()?;
    bytes.truncate(read);
    Some(bytes)
}

fn is_stopped(state: char) -> bool {
    matches!(state, 'T' | 't')
}
