//! One machine of the lab: a network namespace and a mount namespace.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::{env, panic, thread};

use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Outcome, Process};

/// A handle to a host, which lives until the last clone is dropped or this process ends.
#[derive(Clone)]
pub struct Host(Arc<Namespaces>);

struct Namespaces {
    holder: Child,
    pid: u32,
    is_machine: bool,
    network: File,
    mounts: File,
}

impl Host {
    /// A host with only a loopback device, such as a pod's sandbox before CNI has run.
    pub fn sandbox() -> Self {
        Self::start("shared")
    }

    /// A host with an empty /run, /opt and /var/lib, and its own copy of /etc.
    pub fn with_private_files() -> Self {
        Self::start("private")
    }

    /// A host with its own processes, name and cgroups, and with files of its own in memory, apart
    /// from a view of /usr. `programs` appear in /usr/local/bin.
    pub(crate) fn machine(name: &str, programs: &[PathBuf]) -> Self {
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--mount", "--cgroup", "sh", "-c"])
            .args([include_str!("kube/machine.sh"), "lab-holder"])
            .args([include_str!("kube/boot.sh"), name])
            .args(programs);
        Self::hold(&mut unshare, true)
    }

    fn start(files: &str) -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--mount", "sh", "-c"]).args([
            include_str!("host.sh"),
            "lab-host",
            files,
        ]);
        Self::hold(&mut unshare, false)
    }

    /// Starts a script that prints the pid of a process in the new namespaces, and cleans up when
    /// its input closes.
    fn hold(unshare: &mut Command, is_machine: bool) -> Self {
        assert!(
            geteuid().is_root(),
            "the lab needs root; run `cargo xtask test`"
        );
        // Each command is a fork, which copies our page tables. So first return the memory that
        // earlier tests have freed.
        #[cfg(target_env = "gnu")]
        // SAFETY: it has no preconditions, and touches only memory that is free.
        unsafe {
            libc::malloc_trim(0);
        }
        // Many labs in one process need more than the usual 1,024 descriptors.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        )
        .expect("a soft limit may be raised");
        // Its own process group keeps Ctrl-C from the holder, which has to clean up afterwards.
        let mut holder = unshare
            .env("PATH", search_path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .expect("unshare, from util-linux, is installed");
        let output = BufReader::new(holder.stdout.take().expect("stdout is piped"));
        let greeting = output.lines().next().and_then(Result::ok);
        let pid: u32 = greeting
            .and_then(|line| line.parse().ok())
            .expect("cannot make a host; see stderr");

        let open = |kind| File::open(format!("/proc/{pid}/ns/{kind}")).expect("the host is alive");
        Self(Arc::new(Namespaces {
            network: open("net"),
            mounts: open("mnt"),
            holder,
            pid,
            is_machine,
        }))
    }

    /// A process of this host, for `ip link set netns` and the like.
    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    /// The network namespace, as a container runtime names it.
    pub fn netns(&self) -> String {
        format!("/proc/{}/ns/net", self.pid())
    }

    /// Where the host's `path` is seen from outside.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        format!("/proc/{}/root{}", self.pid(), path.as_ref().display()).into()
    }

    /// A command that runs on this host. If the host has its own PID namespace, a wrapper process
    /// starts the command, since it takes a fork to enter one.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        if self.0.is_machine {
            let mut command = Command::new("nsenter");
            command
                .args(["--all", &format!("--target={}", self.pid())])
                .arg(program)
                .env_clear()
                .env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin");
            return command;
        }
        let namespaces = Arc::clone(&self.0);
        let enter = move || {
            move_into_link_name_space(namespaces.network.as_fd(), None)?;
            move_into_link_name_space(namespaces.mounts.as_fd(), None)?;
            Ok(())
        };
        let mut command = Command::new(program);
        command.env("PATH", search_path());
        // SAFETY: between fork and exec, `enter` makes two system calls, and neither allocates
        // nor takes a lock.
        unsafe { command.pre_exec(enter) };
        command
    }

    /// Starts a program, given with its arguments, in the background.
    #[track_caller]
    pub fn spawn(&self, words: &[&str]) -> Process {
        Process::spawn(self.command(words[0]).args(&words[1..]))
    }

    /// Runs a program to its end, whether it succeeds or not.
    #[track_caller]
    pub fn run(&self, words: &[&str]) -> Outcome {
        self.spawn(words).wait()
    }

    /// Runs a shell script, every command of which must succeed, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: impl AsRef<str>) -> String {
        self.feed(script.as_ref(), b"")
    }

    /// Like [`Self::sh`], with `input` on the script's standard input.
    #[track_caller]
    pub fn feed(&self, script: &str, input: &[u8]) -> String {
        let outcome =
            Process::spawn_with_input(self.command("sh").args(["-ec", script]), input).wait();
        assert!(outcome.succeeded(), "`{script}` failed: {}", outcome.stderr);
        outcome.stdout
    }

    /// Gives many commands to one run of `ip` or `bridge`.
    #[track_caller]
    pub fn batch(&self, tool: &str, commands: &[String]) {
        if !commands.is_empty() {
            self.feed(
                &format!("exec {tool} -batch -"),
                (commands.join("\n") + "\n").as_bytes(),
            );
        }
    }

    /// Writes a file, and the folders above it.
    #[track_caller]
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let folder = Path::new(path)
            .parent()
            .expect("a file lies in a folder")
            .display();
        // A child writes, because a descriptor of ours could leak into another thread's fork, and
        // running the file would then fail with ETXTBSY.
        self.feed(
            &format!("mkdir -p '{folder}'; cat >'{path}'"),
            contents.as_ref(),
        );
    }

    #[track_caller]
    pub fn write_executable(&self, path: &str, contents: impl AsRef<[u8]>) {
        self.write(path, contents);
        self.sh(format!("chmod 755 '{path}'"));
    }

    /// Runs `action` in this host's network. Sockets that it opens stay there.
    pub fn within<T: Send>(&self, action: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let visitor = scope.spawn(|| {
                move_into_link_name_space(self.0.network.as_fd(), Some(LinkNameSpaceType::Network))
                    .expect("root may enter a namespace");
                action()
            });
            visitor
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause))
        })
    }

    /// Starts an idle process called `name`, to stand for an agent such as the kubelet.
    pub fn impersonate(&self, name: &str) -> Process {
        let path = format!("/opt/agents/{name}");
        self.write_executable(&path, "#!/bin/sh\nsleep 86400\nexit\n");
        self.spawn(&[&path])
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        // Waiting closes the holder's input first, which is its signal to clean up.
        let _ = self.holder.wait();
    }
}

/// `sudo` and `su` do not always put the administrator's tools on the path.
fn search_path() -> String {
    format!(
        "{}:/usr/sbin:/sbin",
        env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".into())
    )
}
