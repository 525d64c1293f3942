//! A witness in each node's pod, confined as the chart confines it.

use std::fmt::Write;

use crate::{Daemon, Lab, Node, Process, binary, wait_until};

const LIST: &str = "/run/witnesses";
const SOCKET: &str = "/run/netvitals-witness.sock";

impl Node {
    /// Starts the witness as an ordinary user, and waits until it listens.
    #[track_caller]
    pub fn start_witness(&self) -> Process {
        let pod = self.pod();
        // The build folder may be closed to that user, so the binary is bound into the pod's /run.
        pod.sh(format!(
            "test -e /run/witness || {{
                 mount -t tmpfs -o mode=1777 lab /run
                 touch /run/witness && mount --bind {} /run/witness
             }}
             rm -f {SOCKET}",
            binary().display()
        ));
        let user = ["--reuid=65532", "--regid=65532", "--clear-groups"];
        let witness = Process::spawn((pod.command("setpriv").args(user)).args([
            "--no-new-privs",
            "/run/witness",
            "witness",
        ]));
        wait_until("the witness listens", || pod.path(SOCKET).exists());
        witness
    }

    /// Starts the daemon with the list that [`Lab::start_witnesses`] wrote.
    #[track_caller]
    pub fn serve_with_witnesses(&self) -> Daemon {
        self.serve_with_witnesses_and(&[])
    }

    #[track_caller]
    pub fn serve_with_witnesses_and(&self, flags: &[&str]) -> Daemon {
        self.serve_with(&[&["--witness-file", LIST], flags].concat())
    }
}

impl Lab {
    /// Starts a witness on each node, and gives each node the list of them.
    #[track_caller]
    pub fn start_witnesses(&self) -> Vec<Process> {
        let mut list = String::new();
        for node in self.all_nodes() {
            for index in 0..node.layout.overlays.len() {
                let node = node.on_overlay(index);
                let (name, host, pod) = (node.name(), node.address(), node.pod_address());
                let _ = writeln!(list, "{name} {host} {pod}");
            }
        }
        let start = |node: &Node| {
            node.write(LIST, &list);
            node.start_witness()
        };
        self.all_nodes().iter().map(start).collect()
    }
}
