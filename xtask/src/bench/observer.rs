//! The tools whose costs are compared.
//!
//! - netvitals is `serve` with default flags and no boot grace. No program runs for a packet.
//! - "Before Linux 6.6" makes it use a packet socket in place of TCX.
//! - "Every packet" is `--active off`, which keeps those programs attached. It stands in for a suspected fault.
//! - bpftrace runs `signals.bt`, which counts the same four signals and diagnoses nothing.
//! - tcpdump writes the first 128 bytes of each tunnel packet to /dev/null.

use std::any::Any;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::Duration;
use std::{fs, io, process};

use netvitals_lab::{Node, Process, wait_until};

use super::tracepoints::Tracepoints;
use super::{daemon, floor};

/// The kernel goes on working for a moment after programs are attached or detached.
const SETTLE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Observer {
    /// Shows how large an effect the method invents.
    Nothing,
    Floor,
    Netvitals,
    Fallback,
    /// As while a fault is looked into.
    EveryPacket,
    FallbackEveryPacket,
    Bpftrace,
    Tcpdump,
}

/// An observer on each of some nodes, with the process that holds its hooks, until this is dropped.
pub struct Running(Vec<(Box<dyn Any>, u32)>);

impl Observer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "nothing (the control)",
            Self::Floor => "empty programs (the floor)",
            Self::Netvitals => "netvitals",
            Self::Fallback => "netvitals before Linux 6.6",
            Self::EveryPacket => "netvitals, looking at every packet",
            Self::FallbackEveryPacket => "the same before Linux 6.6",
            Self::Bpftrace => "bpftrace",
            Self::Tcpdump => "tcpdump",
        }
    }

    pub fn start(self, nodes: &[&Node]) -> Running {
        let running = Running(nodes.iter().map(|node| self.start_on(node)).collect());
        thread::sleep(SETTLE);
        running
    }

    fn start_on(self, node: &Node) -> (Box<dyn Any>, u32) {
        let held_by = |process: Process| (process.pid(), Box::new(process) as Box<dyn Any>);
        let netvitals = |flags: &[&str]| {
            let daemon = daemon::start(node, flags);
            (daemon.process().pid(), Box::new(daemon) as Box<dyn Any>)
        };
        let ours = |links: Box<dyn Any>| (process::id(), links);
        let (pid, guard) = match self {
            Self::Nothing => ours(Box::new(())),
            Self::Floor => ours(Box::new(floor::attach().expect("the tracepoints exist"))),
            Self::Netvitals => netvitals(&[]),
            Self::Fallback => netvitals(&["--disable-hooks=tcx"]),
            Self::EveryPacket => netvitals(&["--active=off"]),
            Self::FallbackEveryPacket => netvitals(&["--active=off", "--disable-hooks=tcx"]),
            Self::Bpftrace => held_by(bpftrace(node)),
            Self::Tcpdump => held_by(tcpdump(node)),
        };
        (guard, pid)
    }
}

impl Running {
    /// `host` is one of the nodes.
    pub fn tracepoints(&self, host: &Node) -> io::Result<Vec<Tracepoints>> {
        let mut pids = Vec::from_iter(self.0.iter().map(|(_, pid)| *pid));
        pids.dedup();
        (pids.into_iter().map(|pid| Tracepoints::of(pid, host))).collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.clear();
        thread::sleep(SETTLE);
    }
}

fn bpftrace(node: &Node) -> Process {
    // The node has mounts of its own, so this is gone with it.
    node.sh("mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing");
    let namespace = fs::metadata(node.netns())
        .expect("the node is alive")
        .ino()
        .to_string();
    let script = include_str!("signals.bt");
    ready(
        node.spawn(&[
            "bpftrace",
            "-B",
            "none",
            "-e",
            script,
            node.device(),
            &namespace,
        ]),
        "attached\n",
    )
}

/// Captures headers only and stores nothing, which is the cheapest that it can be.
fn tcpdump(node: &Node) -> Process {
    let filter = format!("udp port {}", node.overlay().port);
    ready(
        node.spawn(&[
            "tcpdump",
            "-npi",
            "ens5",
            "-s",
            "128",
            "-w",
            "/dev/null",
            &filter,
        ]),
        "listening on",
    )
}

fn ready(process: Process, announcement: &str) -> Process {
    wait_until("the tool is ready", || {
        assert!(process.is_running(), "{}", process.stderr());
        (process.stdout() + &process.stderr()).contains(announcement)
    });
    process
}
