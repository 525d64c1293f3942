//! Another process's tracepoint programs, to be switched on and off.
//!
//! A tracepoint fires for every namespace, so an unwatched twin pays for it too. These are taken
//! over while their owner runs, and outlive it with their maps as it left them.
//!
//! They are then attached in random turns. Each turn is timed against a read of /proc, which shows
//! how fast the machine is at that moment.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{fs, io, ptr};

use netvitals_lab::Host;

use super::bpf::{
    self, ENABLE_STATS, MAP_GET_FD_BY_ID, PROG_GET_FD_BY_ID, RAW_TRACEPOINT_OPEN, TASK_FD_QUERY,
    address,
};

// From include/uapi/linux/bpf.h and perf_event.h.
const FD_TYPE_RAW_TRACEPOINT: u32 = 0;
const MAP_TYPE_PROG_ARRAY: u32 = 3;
const PERF_TYPE_TRACEPOINT: u64 = 2;
const PERF_EVENT_IOC_SET_BPF: libc::c_ulong = 0x4004_2408;

pub struct Tracepoints {
    programs: Vec<(OwnedFd, Hook)>,
    /// The kernel empties an array of programs when its last descriptor closes.
    _arrays: Vec<OwnedFd>,
}

enum Hook {
    Raw(CString),
    /// A perf event, by its number in tracefs.
    Event(u64),
}

impl Tracepoints {
    /// `host` has tracefs mounted, if the process uses perf events.
    pub fn of(pid: u32, host: &Host) -> io::Result<Self> {
        let (mut programs, mut arrays) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
            let descriptor = entry?.file_name().to_string_lossy().parse().ok();
            arrays.extend(descriptor.and_then(|it| program_array(pid, it)));
            let Some((id, kind, name)) = descriptor.and_then(|it| query(pid, it)) else {
                continue;
            };
            let hook = if kind == FD_TYPE_RAW_TRACEPOINT {
                Hook::Raw(name)
            } else {
                let name = name.to_string_lossy();
                let number = host.sh(format!("cat /sys/kernel/tracing/events/*/{name}/id"));
                Hook::Event(number.trim().parse().map_err(io::Error::other)?)
            };
            programs.push((bpf::open(PROG_GET_FD_BY_ID, &id.to_ne_bytes())?, hook));
        }
        Ok(Self {
            programs,
            _arrays: arrays,
        })
    }

    /// How often they run during `action`. `None` if some are perf events, since those for
    /// syscalls slow every syscall, whether or not a program runs.
    pub fn runs_during(&self, action: impl FnOnce()) -> io::Result<Option<u64>> {
        if self
            .programs
            .iter()
            .any(|(_, it)| matches!(it, Hook::Event(_)))
        {
            return Ok(None);
        }
        let runs_of = |(program, _): &(OwnedFd, Hook)| {
            let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", program.as_raw_fd()))?;
            let count = facts.lines().find_map(|it| it.strip_prefix("run_cnt:"));
            (count.unwrap_or_default().trim().parse::<u64>()).map_err(io::Error::other)
        };
        let runs = || self.programs.iter().map(runs_of).sum::<io::Result<u64>>();
        let (_counting, _links) = (bpf::open(ENABLE_STATS, &[0; 4])?, self.attach()?);
        let before = runs()?;
        action();
        Ok(Some(runs()? - before))
    }

    /// They are on until the descriptors are dropped.
    pub fn attach(&self) -> io::Result<Vec<OwnedFd>> {
        let attach = |(program, hook): &(OwnedFd, Hook)| match hook {
            Hook::Raw(name) => {
                let open = |name| {
                    let fields = [&address(name)[..], &program.as_raw_fd().to_ne_bytes()];
                    bpf::open(RAW_TRACEPOINT_OPEN, &fields.concat())
                };
                // A program that was verified against BTF knows its tracepoint, and refuses a name.
                open(name.as_ptr()).or_else(|_| open(ptr::null()))
            }
            Hook::Event(number) => attach_to_event(program, *number),
        };
        self.programs.iter().map(attach).collect()
    }
}

/// Our own descriptor for the map. `None` unless it is an array of programs.
fn program_array(pid: u32, descriptor: u32) -> Option<OwnedFd> {
    let facts = fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}")).ok()?;
    let fact = |name| {
        facts
            .lines()
            .find_map(|it| it.strip_prefix(name)?.trim().parse::<u32>().ok())
    };
    let id = fact("map_id:").filter(|_| fact("map_type:") == Some(MAP_TYPE_PROG_ARRAY))?;
    bpf::open(MAP_GET_FD_BY_ID, &id.to_ne_bytes()).ok()
}

/// The program's id, the kind of hook, and its name. `None` unless the descriptor is a tracepoint's.
fn query(pid: u32, descriptor: u32) -> Option<(u32, u32, CString)> {
    let mut name = [0_u8; 128];
    let head = [pid, descriptor, 0, name.len() as u32].map(u32::to_ne_bytes);
    let mut fields = [head.as_flattened(), &address(name.as_mut_ptr()), &[0; 24]].concat();
    // SAFETY: the command writes to `name`, and no more than its length.
    unsafe { bpf::call(TASK_FD_QUERY, &mut fields) }.ok()?;
    let word = |at: usize| Some(u32::from_ne_bytes(*fields[at..].first_chunk()?));
    let name = CStr::from_bytes_until_nul(&name).ok()?;
    Some((word(24)?, word(28)?, name.into()))
}

/// The program then runs on every CPU, though the event is opened on one.
fn attach_to_event(program: &OwnedFd, number: u64) -> io::Result<OwnedFd> {
    let mut settings = [0; 8];
    let size = size_of_val(&settings) as u64;
    (settings[0], settings[1], settings[2]) = (size << 32 | PERF_TYPE_TRACEPOINT, number, 1);
    // SAFETY: `settings` is a `perf_event_attr` of the size that it states. The call returns a new
    // descriptor, and the ioctl takes another by value.
    unsafe {
        let event = match libc::syscall(libc::SYS_perf_event_open, &settings, -1, 0, -1, 0) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => OwnedFd::from_raw_fd(descriptor as i32),
        };
        match libc::ioctl(
            event.as_raw_fd(),
            PERF_EVENT_IOC_SET_BPF,
            program.as_raw_fd(),
        ) {
            0 => Ok(event),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
