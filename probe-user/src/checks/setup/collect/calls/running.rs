//! Finds in /proc the calls whose start the kernel programs did not see.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use netvitals_common::cni::{MAX_PATH, is_terminal};
use procfs::process::Stat;

use crate::base::clock::Moment;
use crate::base::text::printable;
use crate::checks::setup::state::Request;
use crate::sys::descriptors::Descriptor;
use crate::sys::processes;

/// A script's path is among the first three words: the interpreter, one option and the script.
const WORDS_UP_TO_SCRIPT: usize = 3;
/// Two readings of a process's start time may differ by this much, since each converts between
/// clocks.
const START_TOLERANCE: Duration = Duration::from_secs(1);
const INIT: u32 = 1;

/// A process of root, in our network namespace, with `CNI_COMMAND` in its environment.
#[derive(Clone, Debug)]
pub struct CniProcess {
    pub pid: u32,
    pub parent: u32,
    pub started: Moment,
    pub path: String,
    pub request: Request,
    pub role: Role,
    /// The inode of its standard output, or 0 if the output is a device.
    pub output: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The child of another CNI process.
    Child,
    /// A plugin that a runtime is waiting for.
    Plugin,
    /// A delegate whose parent plugin is gone.
    OrphanedDelegate,
    /// A process that only inherited the variables from a call that has ended.
    Daemon,
}

/// Lists the CNI processes, each parent before its children.
pub fn find() -> io::Result<Vec<CniProcess>> {
    let network = processes::own_network()?;
    let mut all: Vec<_> = processes::list()?
        .filter_map(|pid| read(pid, network))
        .collect();
    let pids: HashSet<_> = all.iter().map(|process| process.pid).collect();
    let mut files_of_parents = HashMap::new();
    for process in all.iter_mut().filter(|it| !pids.contains(&it.parent)) {
        process.role = role_of_topmost(process, &mut files_of_parents);
    }
    all.sort_by_key(|process| (process.role == Role::Child, process.started, process.pid));
    Ok(all)
}

/// Whether the process that had this pid at `then` still runs.
pub fn is_alive(pid: u32, then: Moment) -> bool {
    processes::stat_of(pid)
        .is_some_and(|stat| !has_ended(&stat) && started(&stat) <= then + START_TOLERANCE)
}

fn read(pid: u32, network: u64) -> Option<CniProcess> {
    if processes::network_of(pid).ok()? != network {
        return None;
    }
    let environment = processes::environment(pid)?;
    let request = Request::parse(environment.split(|&byte| byte == 0))?;
    let stream = |number| fs::metadata(format!("/proc/{pid}/fd/{number}")).ok();
    let reads_terminal =
        stream(0).is_some_and(|input| is_terminal(rustix::fs::major(input.rdev())));
    if reads_terminal || !processes::is_root(pid) {
        return None;
    }
    let stat = processes::stat_of(pid)?;
    let words = processes::command_line(pid);
    let script = words
        .iter()
        .take(WORDS_UP_TO_SCRIPT)
        .find(|word| request.is_plugin(word));
    Some(CniProcess {
        pid,
        parent: stat.ppid.try_into().ok()?,
        started: started(&stat),
        path: printable(script.or(words.first())?, MAX_PATH),
        request,
        role: Role::Child,
        output: stream(1)
            .filter(|output| output.rdev() == 0)
            .map_or(0, |output| output.ino()),
    })
}

/// The role of a process whose parent is not a CNI process. A runtime holds the read end of a
/// plugin's stdout. An orphan's stdout has no reader, and a daemon has no stdin or stdout.
fn role_of_topmost(process: &CniProcess, files: &mut HashMap<u32, HashSet<PathBuf>>) -> Role {
    let Some(output) = Descriptor::of(process.pid, 1) else {
        return Role::Daemon;
    };
    let list = |parent: &u32| Descriptor::all_of(*parent).map(|it| it.target).collect();
    // A systemd service writes to the journal's socket, which init also holds.
    let has_parent = process.parent != INIT;
    let is_read = has_parent
        && process.output != 0
        && files
            .entry(process.parent)
            .or_insert_with_key(list)
            .contains(&output.target);
    let has_input =
        || Descriptor::of(process.pid, 0).is_some_and(|input| !input.target.starts_with("/dev"));
    if is_read {
        Role::Plugin
    } else if output.is_pipe() && process.request.is_plugin(&process.path) {
        Role::OrphanedDelegate
    } else if has_parent && !output.is_pipe() && has_input() {
        Role::Plugin
    } else {
        Role::Daemon
    }
}

/// A process whose main thread has ended shows as a zombie, though other threads may still run.
fn has_ended(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

fn started(stat: &Stat) -> Moment {
    processes::moment_of(processes::start_of(stat))
}
