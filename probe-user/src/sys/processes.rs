//! Finds processes by name, cheaply enough to ask every few seconds.

use std::cmp::Ordering;
use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use procfs::process::Stat;
use procfs::{Current, FromRead, LoadAverage};
use rustix::fs::Dir;
use rustix::time::{ClockId, clock_gettime};

use super::bpf::rights;
use crate::base::clock::Moment;

/// A new process may still exec another program, so its name is read at every scan for this long.
const SETTLING: Duration = Duration::from_secs(5);
/// A script can exec at any age, so the names of older processes are read again at this interval.
const RECHECK: Duration = Duration::from_secs(60);
const MAX_COMMAND_LINE: u64 = 64 * 1024;
/// The kernel's limit for the arguments and the environment together.
const MAX_ENVIRONMENT: u64 = 6 << 20;
/// The kernel cuts a process's name to this length.
const NAME_LENGTH: usize = 15;

pub const OWN_PID_NAMESPACE: &str =
    "the host's processes are outside this PID namespace; set hostPID: true";

/// A live process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    /// The name that was asked for.
    pub name: String,
    /// When it started, counted from boot.
    pub started: Duration,
    /// Any user can give a process any name, so a name means little without this.
    pub is_root: bool,
}

/// Most scans look only at the processes that it has found, and at those that have just started.
#[derive(Debug)]
pub struct ProcessScan {
    names: Vec<String>,
    wants_own_network: bool,
    found: Vec<u32>,
    /// The kernel's latest pid at each recent scan, oldest first. Pids are handed out in order.
    marks: VecDeque<(Instant, u32)>,
    all_read: Option<Instant>,
}

impl ProcessScan {
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            names: names.into_iter().map(Into::into).collect(),
            wants_own_network: true,
            found: Vec::new(),
            marks: VecDeque::new(),
            all_read: None,
        }
    }

    pub fn in_other_networks(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            wants_own_network: false,
            ..Self::new(names)
        }
    }

    /// The processes that have one of the names, oldest first.
    pub fn running(&mut self) -> io::Result<Vec<Process>> {
        let network = own_network()?;
        let pids = self.pids_to_read(Instant::now())?.into_iter();
        let running = pids.filter_map(|pid| self.identify(pid, network).transpose());
        let running: io::Result<Vec<_>> = running.collect();
        let mut running = running.inspect_err(|_| self.all_read = None)?;
        running.sort_by_key(|process| (process.started, process.pid));
        self.found = running.iter().map(|process| process.pid).collect();
        Ok(running)
    }

    fn pids_to_read(&mut self, now: Instant) -> io::Result<BTreeSet<u32>> {
        let latest = LoadAverage::current().map_err(io::Error::other)?.latest_pid;
        let settled = self.marks.partition_point(|it| now - it.0 >= SETTLING);
        // Pids up to the first mark have settled, and an earlier scan has read them since.
        let oldest = self.marks.front().map_or(latest, |it| it.1);
        let has_just_begun = settled == 0;
        self.marks.drain(..settled.saturating_sub(1));
        self.marks.push_back((now, latest));
        if has_just_begun || self.all_read.is_none_or(|at| now - at >= RECHECK) {
            self.all_read = Some(now);
            return Ok(list()?.collect());
        }
        let young = young_pids(oldest, latest)?.into_iter();
        Ok(young.chain(self.found.iter().copied()).collect())
    }

    fn identify(&self, pid: u32, network: u64) -> io::Result<Option<Process>> {
        let Some(actual) = name_of(pid) else {
            return Ok(None);
        };
        let Some(name) = self.names.iter().find(|name| is_named(&actual, name)) else {
            return Ok(None);
        };
        match network_of(pid) {
            Ok(theirs) if (theirs == network) == self.wants_own_network => {}
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && is_root(pid) => {
                let why = format!("cannot inspect {name} (pid {pid}); this needs CAP_SYS_PTRACE");
                return Err(io::Error::new(error.kind(), why));
            }
            _ => return Ok(None),
        }
        Ok(stat_of(pid).map(|stat| Process {
            pid,
            name: name.clone(),
            started: start_of(&stat),
            is_root: is_root(pid),
        }))
    }
}

/// The processes whose pids were handed out after `oldest`, up to `latest`.
fn young_pids(oldest: u32, latest: u32) -> io::Result<Vec<u32>> {
    Ok(match oldest.cmp(&latest) {
        Ordering::Equal => Vec::new(),
        Ordering::Less => list_after(oldest)?.take_while(|it| *it <= latest).collect(),
        // The numbers have wrapped around.
        Ordering::Greater => list()?.filter(|it| *it > oldest || *it <= latest).collect(),
    })
}

impl Process {
    /// Its command line, without the program. Empty once it has ended.
    pub fn arguments(&self) -> Vec<String> {
        command_line(self.pid).into_iter().skip(1).collect()
    }
}

/// Why the host's processes cannot be seen, if that is certain. /proc omits them without an error.
pub fn blindness() -> Option<String> {
    if std::process::id() == 1 {
        Some(OWN_PID_NAMESPACE.into())
    } else if rights::SYS_PTRACE.is_held().is_ok_and(|is_held| !is_held) {
        Some("cannot inspect other processes; this needs CAP_SYS_PTRACE".into())
    } else {
        None
    }
}

fn is_named(actual: &str, wanted: &str) -> bool {
    actual == wanted || (actual.len() == NAME_LENGTH && wanted.starts_with(actual))
}

/// Each pid, lowest first.
pub fn list() -> io::Result<impl Iterator<Item = u32>> {
    list_after(0)
}

fn list_after(pid: u32) -> io::Result<impl Iterator<Item = u32>> {
    let mut folder = File::open("/proc")?;
    // A process's position in /proc is a little above its pid, so the kernel skips most lower ones.
    folder.seek(SeekFrom::Start(pid.into()))?;
    let entries = Dir::new(folder)?.map_while(Result::ok);
    let pids = entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok());
    Ok(pids.filter(move |it| *it > pid))
}

/// The first `limit` bytes of a file under /proc/PID. `None` once the process has ended.
pub fn read(pid: u32, file: &str, limit: u64) -> Option<Vec<u8>> {
    let file = File::open(format!("/proc/{pid}/{file}")).ok()?;
    let mut bytes = Vec::with_capacity(limit.min(4096) as usize);
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

pub fn name_of(pid: u32) -> Option<String> {
    let name = read(pid, "comm", 64)?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

pub fn command_line(pid: u32) -> Vec<String> {
    let bytes = read(pid, "cmdline", MAX_COMMAND_LINE).unwrap_or_default();
    String::from_utf8_lossy(&bytes)
        .split_terminator('\0')
        .map(String::from)
        .collect()
}

/// The `NAME=value` strings that a process started with, separated by zero bytes.
pub fn environment(pid: u32) -> Option<Vec<u8>> {
    read(pid, "environ", MAX_ENVIRONMENT)
}

/// The value of one environment variable of a process.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    variable_in(&environment(pid)?, name)
}

pub fn variable_in(environment: &[u8], name: &str) -> Option<String> {
    let mut variables = environment.split(|&byte| byte == 0);
    let value = variables.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into())
}

pub fn stat_of(pid: u32) -> Option<Stat> {
    Stat::from_read(read(pid, "stat", 4096)?.as_slice()).ok()
}

/// When a process started, counted from boot.
pub fn start_of(stat: &Stat) -> Duration {
    Duration::from_millis(stat.starttime.saturating_mul(1000) / procfs::ticks_per_second())
}

/// Converts a start time from /proc, which counts the time that the host was suspended, to a
/// [`Moment`], which does not.
pub fn moment_of(since_boot: Duration) -> Moment {
    let now = Moment::now();
    let up = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    now - up.saturating_sub(since_boot)
}

/// Whether root started it. The real user counts, since anyone can run a set-user-ID program.
pub fn is_root(pid: u32) -> bool {
    let status = read(pid, "status", 1024).unwrap_or_default();
    let mut lines = status.split(|&byte| byte == b'\n');
    lines.any(|line| line.starts_with(b"Uid:\t0\t"))
}

/// The inode of a process's network namespace. A zombie has none.
pub fn network_of(pid: u32) -> io::Result<u64> {
    Ok(fs::metadata(format!("/proc/{pid}/ns/net"))?.ino())
}

pub fn shares_our_mounts(pid: u32) -> bool {
    let namespace = |folder: &str| fs::read_link(format!("/proc/{folder}/ns/mnt")).ok();
    namespace("self").is_some_and(|ours| namespace(&pid.to_string()) == Some(ours))
}

pub fn own_network() -> io::Result<u64> {
    Ok(fs::metadata("/proc/thread-self/ns/net")?.ino())
}

/// The value of a flag, given after `=` or as the next word.
pub fn flag<'a>(arguments: &'a [String], names: &[&str]) -> Option<&'a str> {
    arguments
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, word)| match word.split_once('=') {
            Some((name, value)) => names.contains(&name).then_some(value),
            None => arguments
                .get(index + 1)
                .filter(|_| names.contains(&word.as_str()))
                .map(String::as_str),
        })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::process::{Command, Stdio};

    use super::*;

    /// A scan that has run for some time, and so no longer reads every name.
    fn settled_scan(name: &str) -> ProcessScan {
        let mut scan = ProcessScan::new([name]);
        assert_eq!(scan.running().unwrap(), []);
        scan.marks[0].0 -= SETTLING;
        scan
    }

    #[test]
    fn only_young_pids_are_listed_even_after_a_wrap() {
        let own = std::process::id();
        let has_own = |oldest, latest| young_pids(oldest, latest).unwrap().contains(&own);
        assert!(has_own(own - 1, own) && !has_own(own, own) && !has_own(0, own - 1));
        assert!(has_own(own - 1, own + 1000) && !has_own(own, own + 1000));
        assert!(has_own(own + 1, own) && !has_own(own, own - 1));
    }

    #[test]
    fn a_process_is_found_by_its_long_name_until_it_ends() {
        let name = format!("{}-with-a-long-name", std::process::id());
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join(&name);
        symlink("/bin/sh", &program).unwrap();
        let mut scan = settled_scan(&name);

        let mut child = Command::new(program)
            .args(["-c", "echo; read line"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let found = scan.running().unwrap();
        let arguments: Vec<_> = found.iter().map(Process::arguments).collect();
        child.wait().unwrap();

        assert_eq!(arguments, [["-c", "echo; read line"]]);
        assert_eq!((found[0].pid, &found[0].name), (child.id(), &name));
        assert_eq!(scan.running().unwrap(), []);
    }
}
