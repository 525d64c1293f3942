//! The `setup` check, with the reference CNI plugins wherever they can show the fault.

mod failures;
mod files;
mod hangs;
mod healthy;
mod overload;
mod pools;
mod runtimes;
mod sequels;
mod waiting;

use std::time::Duration;

use netvitals_lab::{
    CNI_BIN, CniCall, KUBELET_PACE, Lab, Layout, Node, Process, Repeat, repeat, wait_until,
};
use serde_json::Value;

const RANGE: &str = "192.168.77.0/24";
const IPAM_LOCK: &str = "/var/lib/cni/networks/lab/lock";

fn one_node() -> Lab {
    Lab::without_overlay(Layout::FLANNEL, 1)
}

/// Like [`keep_trying_every`], and far more often than a kubelet, to keep a test short.
fn keep_trying<const N: usize>(pods: [CniCall; N]) -> Repeat {
    keep_trying_every(Duration::from_millis(500), pods)
}

/// Tries to start each pod again and again, with the calls that containerd makes.
fn keep_trying_every<const N: usize>(pause: Duration, pods: [CniCall; N]) -> Repeat {
    repeat(pause, move || {
        for pod in &pods {
            pod.run("ADD");
            plugin(pod, "loopback").run("ADD");
            pod.run("DEL");
        }
    })
}

fn two_pods(node: &Node, network: &Value) -> [CniCall; 2] {
    ["api-0", "api-1"].map(|pod| node.cni(network, pod))
}

/// The same call, to another plugin.
fn plugin(call: &CniCall, name: &str) -> CniCall {
    let mut call = call.clone();
    call.network["type"] = name.into();
    call
}

/// Configures a plugin that runs `script` for an ADD, and succeeds at everything else.
fn install_script(node: &Node, name: &str, script: &str) -> Value {
    let script = format!("#!/bin/sh\n[ \"$CNI_COMMAND\" = ADD ] || exit 0\n{script}\n");
    node.write_executable(&format!("{CNI_BIN}/{name}"), script);
    node.install_cni(name, RANGE)
}

fn hold_lock(node: &Node, path: &str) -> Process {
    node.write(path, "");
    let holder = node.spawn(&["flock", "--no-fork", path, "sleep", "600"]);
    wait_until("the lock is held", || {
        !node.run(&["flock", "--nonblock", path, "true"]).succeeded()
    });
    holder
}

/// Waits until a child of `call` is blocked on a lock.
fn wait_until_queued(node: &Node, call: &Process) {
    let script = format!(
        "for child in $(cat /proc/{}/task/*/children); do grep -q -- \"-> FLOCK.* $child \" /proc/locks && exit 0; done; exit 1",
        call.pid()
    );
    wait_until("the delegate waits", || {
        node.run(&["sh", "-c", &script]).succeeded()
    });
}
