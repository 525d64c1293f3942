//! What is under deploy/ and what `cargo xtask dist` packs, with the real programs that use them.

mod agreement;
pub mod cgroup;
mod cluster;
mod credentials;
mod faults;
mod fleet;
mod package;
mod prometheus;
mod rules;
mod source;

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use netvitals_lab::kube::in_repository;
use netvitals_lab::{Cause, Daemon, ECHO_PORT, Host, Lab, Process, Report, binary};
use serde_json::Value;

/// The daemon's default port, which every packaging keeps.
const PORT: u16 = 19480;
const RULES: &str = "deploy/chart/files/rules.yaml";

fn text(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// A file of `cargo xtask dist`, which must have packed the binary under test.
fn artifact(name: &str) -> Vec<u8> {
    let read = |name| {
        fs::read(in_repository("target/dist").join(name))
            .unwrap_or_else(|error| panic!("{name}: {error}; run `cargo xtask dist`"))
    };
    assert!(
        read("netvitals") == fs::read(binary()).unwrap(),
        "target/dist holds another build; run `cargo xtask dist`, and set NETVITALS_BINARY"
    );
    read(name)
}

/// Takes over a daemon that `process` runs on the default port.
#[track_caller]
fn adopt(process: Process, host: &Host) -> Daemon {
    Daemon::adopt(process, host, (Ipv4Addr::LOCALHOST, PORT).into())
}

/// Runs `why` and `check` from `program`, which is installed on the first node.
#[track_caller]
fn expect_commands_work(lab: &Lab, program: &str) {
    let [node, peer] = lab.nodes();
    let pid = node.pod().pid().to_string();
    let destination = format!("{}:{ECHO_PORT}", peer.pod_address());
    let why = node.run(&[program, "why", "--pid", &pid, &destination, "--output=json"]);
    assert_eq!(why.json::<Value>()["outcome"], "accepted", "{why:#?}");

    lab.block_tunnel_to(peer);
    let check = node.run(&[program, "check", "--boot-grace=0s", "--output=json"]);
    assert_eq!(check.json::<Report>().causes(), [Cause::TunnelBlocked]);
}

/// The standard output of a command that must succeed.
#[track_caller]
fn stdout(command: &mut Command) -> String {
    Process::spawn(command).output()
}

#[track_caller]
fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).expect("valid YAML")
}

/// The items of a JSON list; none if it is absent.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn string(value: &Value) -> &str {
    value.as_str().expect("a string")
}
