//! The tools whose costs are compared.

use std::any::Any;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::Duration;

use netvitals_lab::{Node, Process, wait_until};

use super::{daemon, floor};

/// The kernel goes on working for a moment after programs are attached or detached.
const SETTLE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Observer {
    /// Shows how large an effect the method invents.
    Nothing,
    Floor,
    Netvitals,
    Fallback,
    Bpftrace,
    Tcpdump,
}

/// An observer on each of some nodes, until this is dropped.
pub struct Running(Vec<Box<dyn Any>>);

impl Observer {
    pub const ALL: [Self; 6] = [
        Self::Nothing,
        Self::Floor,
        Self::Netvitals,
        Self::Fallback,
        Self::Bpftrace,
        Self::Tcpdump,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "no probe (the noise)",
            Self::Floor => "empty programs (the floor)",
            Self::Netvitals => "netvitals",
            Self::Fallback => "netvitals, hooks before Linux 6.6",
            Self::Bpftrace => "bpftrace",
            Self::Tcpdump => "tcpdump",
        }
    }

    pub fn start(self, nodes: &[&Node]) -> Running {
        let running = Running(nodes.iter().map(|node| self.start_on(node)).collect());
        thread::sleep(SETTLE);
        running
    }

    fn start_on(self, node: &Node) -> Box<dyn Any> {
        match self {
            Self::Nothing => Box::new(()),
            Self::Floor => Box::new(floor::attach(node).expect("the floor needs Linux 6.6")),
            Self::Netvitals => Box::new(daemon::start(node, &[])),
            Self::Fallback => Box::new(daemon::start(node, &["--disable-hooks", "tcx"])),
            Self::Bpftrace => Box::new(bpftrace(node)),
            Self::Tcpdump => Box::new(tcpdump(node)),
        }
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
