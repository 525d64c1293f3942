//! netvitals runs as root on every node, during outages: it must not harm its host, read healthy
//! while blind, or be thrown by what it is sent.

mod blindness;
mod clients;
mod coexistence;
mod confinement;
mod crash;
mod host;
mod log;
mod offsets;
mod packets;
mod reuse;
mod without_openat2;
pub mod without_programs;

use netvitals_lab::{Daemon, Node, Process, binary};

const ADDRESS: &str = "127.0.0.1:7100";

/// Starts the daemon through the shell words in `wrapper`.
fn serve_within(node: &Node, wrapper: &str) -> Daemon {
    let script = format!(
        "exec {wrapper} '{}' serve --listen {ADDRESS} --hold 1s --boot-grace 0s",
        binary().display()
    );
    let process = Process::spawn(node.command("sh").args(["-c", &script]));
    Daemon::adopt(process, node, ADDRESS.parse().unwrap())
}
