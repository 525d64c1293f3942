//! Events for tests, read from the JSON that `trace` prints.

use serde_json::{Value, json};

use super::Event;

pub const TIME: &str = "2026-03-01T04:10:03.250Z";

/// Some of each kind.
pub fn all() -> Vec<Event> {
    let network = [
        json!({"kind": "vxlan", "device": "flannel.1", "peer": "10.0.0.2", "direction": "tx",
               "packets": 41, "bytes": 3034, "handshakes": 41}),
        json!({"kind": "vxlan", "device": "flannel.1", "mac": "0a:58:0a:f4:03:00",
               "direction": "rx", "packets": 1, "bytes": 98, "handshakes": 0}),
        json!({"kind": "miss", "device": "flannel.1", "layer": "l3", "address": "10.244.2.0",
               "peer": "10.0.0.2", "count": 1}),
        json!({"kind": "drop", "reason": "NETFILTER_DROP", "count": 12, "packet": "inner",
               "direction": "rx", "peer": "10.0.0.2", "protocol": "tcp", "length": 60,
               "source": "10.244.2.7", "source_port": 40312,
               "destination": "10.244.1.5", "destination_port": 8080}),
        json!({"kind": "connect", "endpoint": "10.0.0.2:2379", "result": "refused",
               "errno": "ECONNREFUSED", "duration_seconds": 0.0004,
               "pid": 812, "process": "kube-apiserver"}),
    ];
    let network = network.into_iter().map(event);
    network.chain(failed_call()).collect()
}

/// A call whose innermost delegate fails, which fails the whole call.
pub fn failed_call() -> Vec<Event> {
    let reservations = "/var/lib/cni/networks/pods";
    vec![
        start(0, "flannel"),
        start(1, "bridge"),
        syscall(1, "open", "/etc/localtime", Some("ENOENT"), true, 8e-6),
        start(2, "host-local"),
        syscall(
            2,
            "flock",
            &format!("{reservations}/lock"),
            None,
            false,
            1.2,
        ),
        syscall(2, "open", reservations, Some("EROFS"), false, 2e-5),
        syscall(2, "open", reservations, Some("EROFS"), false, 2e-5),
        end(2, "host-local", 1, None),
        end(1, "bridge", 1, None),
        start(1, "iptables"),
        end(1, "iptables", 0, None),
        end(0, "flannel", 1, Some("read-only file system")),
    ]
}

pub fn start(depth: u32, plugin: &str) -> Event {
    step(depth, plugin, json!({"phase": "start"}))
}

pub fn end(depth: u32, plugin: &str, status: u8, message: Option<&str>) -> Event {
    let phase = json!({
        "phase": "end", "result": if status == 0 { "ok" } else { "error" },
        "exit": {"status": status}, "duration_seconds": 1.5 - 0.1 * f64::from(depth),
        "message": message, "failed_syscalls": [],
    });
    step(depth, plugin, phase)
}

fn step(depth: u32, plugin: &str, mut fields: Value) -> Event {
    merge(
        &mut fields,
        json!({
            "kind": "cni", "call": 900, "pid": 900 + depth, "depth": depth, "plugin": plugin,
            "path": format!("/opt/cni/bin/{plugin}"), "command": "ADD", "pod": "shop/web-0",
            "container": "4be1", "parent": (depth > 0).then(|| 899 + depth),
        }),
    );
    event(fields)
}

fn syscall(
    depth: u32,
    name: &str,
    target: &str,
    errno: Option<&str>,
    routine: bool,
    seconds: f64,
) -> Event {
    let plugin = ["flannel", "bridge", "host-local"][depth as usize];
    event(json!({
        "kind": "syscall", "call": 900, "pid": 900 + depth, "depth": depth, "pod": "shop/web-0",
        "plugin": plugin, "syscall": name, "target": target, "errno": errno, "routine": routine,
        "duration_seconds": seconds,
    }))
}

fn event(mut fields: Value) -> Event {
    merge(&mut fields, json!({"time": TIME}));
    serde_json::from_value(fields).unwrap()
}

fn merge(fields: &mut Value, mut more: Value) {
    let (fields, more) = (fields.as_object_mut(), more.as_object_mut());
    fields.unwrap().append(more.unwrap());
}
