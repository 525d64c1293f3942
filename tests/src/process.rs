//! A child process whose output can be read at any time.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, MutexGuard};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use serde::de::DeserializeOwned;

use crate::PATIENCE;

/// A running program. Dropping it kills the program and its children.
#[must_use = "the process is killed when this is dropped"]
pub struct Process {
    child: Mutex<Child>,
    pid: Pid,
    /// Readable once the program has ended.
    end: OwnedFd,
    description: String,
    stdout: File,
    stderr: File,
}

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_input(command, b"")
    }

    #[track_caller]
    pub fn spawn_with_input(command: &mut Command, input: &[u8]) -> Self {
        // Files, unlike pipes, never block either side.
        let [mut stdin, stdout, stderr] =
            [(); 3].map(|()| tempfile::tempfile().expect("a temporary file"));
        stdin
            .write_all(input)
            .and_then(|()| stdin.rewind())
            .expect("room for the input");
        let share = |file: &File| file.try_clone().expect("a free descriptor");
        command
            .stdin(stdin)
            .stdout(share(&stdout))
            .stderr(share(&stderr))
            .process_group(0);

        let description = format!("{:?} {:?}", command.get_program(), command.get_args());
        let child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {description}: {error}"),
        };
        let pid = Pid::from_child(&child);
        Self {
            pid,
            end: pidfd_open(pid, PidfdFlags::empty()).expect("a free descriptor"),
            child: Mutex::new(child),
            description,
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child().id()
    }

    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// Signals this process only, not its children.
    pub fn signal(&self, signal: Signal) {
        if self.is_running() {
            kill_process(self.pid, signal).expect("an unreaped child takes signals");
        }
    }

    #[track_caller]
    pub fn resident_kib(&self) -> u64 {
        self.status_figure("VmRSS:")
    }

    /// The size of the heap and stacks. Unlike the binary's pages, the kernel cannot evict these.
    #[track_caller]
    pub fn anonymous_kib(&self) -> u64 {
        self.status_figure("RssAnon:") + self.status_figure("VmSwap:")
    }

    #[track_caller]
    pub fn peak_resident_kib(&self) -> u64 {
        self.status_figure("VmHWM:")
    }

    #[track_caller]
    fn status_figure(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap_or_default();
        let mut words = status.split_whitespace().skip_while(|word| *word != name);
        words
            .nth(1)
            .and_then(|size| size.parse().ok())
            .expect("the process is alive")
    }

    #[track_caller]
    pub fn descriptors(&self) -> u64 {
        fs::read_dir(format!("/proc/{}/fd", self.pid()))
            .expect("the process is alive")
            .count() as u64
    }

    /// The CPU time of every thread, living or not.
    pub fn cpu_seconds(&self) -> f64 {
        let (mut clock, mut time) = (0, libc::timespec::default());
        // SAFETY: each call writes only to the variable that it is given.
        let failed = unsafe {
            libc::clock_getcpuclockid(self.pid() as i32, &raw mut clock) != 0
                || libc::clock_gettime(clock, &raw mut time) != 0
        };
        assert!(!failed, "the process has ended: {}", self.stderr());
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    }

    pub fn stdout(&self) -> String {
        read_shared(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read_shared(&self.stderr)
    }

    /// Waits for the end, and panics if it does not come.
    #[track_caller]
    pub fn wait(&self) -> Outcome {
        let limit = (2 * PATIENCE).try_into().ok();
        retry_on_intr(|| poll(&mut [PollFd::new(&self.end, PollFlags::IN)], limit.as_ref()))
            .expect("a pidfd can be polled");
        let Some(status) = self.status() else {
            panic!("{} is still running:\n{}", self.description, self.stderr());
        };
        Outcome {
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// Waits for the end, which must be a success, and returns the standard output.
    #[track_caller]
    pub fn output(&self) -> String {
        let Outcome {
            status,
            stdout,
            stderr,
        } = self.wait();
        let description = &self.description;
        assert!(status.success(), "{description}: {stdout}{stderr}");
        stdout
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child().try_wait().expect("the process is our child")
    }

    fn child(&self) -> MutexGuard<'_, Child> {
        self.child.lock().expect("no panic holds this lock")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once the child is reaped its id may be another's. Orphans end with their host instead.
        if self.is_running() {
            let _ = kill_process_group(self.pid, Signal::KILL);
            let _ = self.child().wait();
        }
    }
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.status.success()
    }

    /// The exit status, or `None` after a signal.
    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// The standard output, parsed.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

/// Reads without moving the offset, which the child shares.
fn read_shared(file: &File) -> String {
    let length = file.metadata().expect("an open file has a size").len();
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, 0)
        .expect("the file only grows");
    String::from_utf8_lossy(&bytes).into_owned()
}
