//! The routing check on pod networks other than routed VXLAN.
//!
//! In each test, pods' own TCP first shows that the lab works, and then that the fault has effect.
//! CI runs a few of these. `cargo xtask release lab guests --only networks::` runs the rest.

mod bgp;
mod cilium;
mod cloud;
mod commands;
mod guest;
mod healthy;
mod lab;
mod node;
mod path;
mod recordings;
mod witness;
mod witness_incidents;

use netvitals_lab::{
    Cause, Check, Daemon, Fault, HOLD, Lab, Node, Repeat, State, Subject, eventually, wait_until,
};

use crate::layouts::on_layouts;

/// Pods' TCP from node 1 to both peers, and from node 2 to node 1.
fn chatter(lab: &Lab) -> [Vec<Repeat>; 2] {
    let [a, b, c] = lab.nodes();
    [a.chatter(&[b, c]), b.chatter(&[a])]
}

/// A daemon on node 1 that has found both peers healthy, and the traffic that it sees.
#[track_caller]
fn watch_busy(lab: &Lab) -> (Daemon, [Vec<Repeat>; 2]) {
    let (probe, traffic) = (lab.node(1).serve(), chatter(lab));
    expect_peers_ok(&probe, 2);
    (probe, traffic)
}

#[track_caller]
fn expect_peers_ok(probe: &Daemon, count: u16) {
    let count = f64::from(count);
    probe.expect_metric(r#"netvitals_peers{state="ok"}"#, count..=count);
    probe.expect_state(Check::Routing, State::Ok);
}

#[track_caller]
fn expect_healthy(probe: &Daemon) {
    probe.stays_quiet();
    probe.expect_state(Check::Routing, State::Ok);
}

#[track_caller]
fn expect_recovery(probe: &Daemon) {
    probe.expect_clear();
    probe.expect_state(Check::Routing, State::Ok);
}

#[track_caller]
fn expect_reach(from: &Node, to: &Node) {
    wait_until("the pods talk", || from.reaches(to));
}

/// Requires that node 1's pod has lost the pod of `lost`, and not the other peer's.
#[track_caller]
fn expect_cut_off(lab: &Lab, lost: &Node) {
    let [a, b, c] = lab.nodes();
    assert!(!a.reaches(lost), "the fault did not take");
    expect_reach(a, if lost.number() == b.number() { c } else { b });
}

/// Requires that node 1's pod has lost both peers' pods.
#[track_caller]
fn expect_isolated(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    // Open vSwitch forwards by its cached flows for a moment after they are deleted.
    wait_until("the fault takes", || !a.reaches(b) && !a.reaches(c));
}

/// Makes the change that `ip {object} add {entry}` would undo.
fn delete(node: &Node, object: &str, entry: impl AsRef<str>) -> Fault {
    let edit = |verb| format!("ip {object} {verb} {}", entry.as_ref());
    node.fault(edit("del"), edit("add"))
}

fn take_down(node: &Node, link: &str) -> Fault {
    let set = |state| format!("ip link set {link} {state}");
    node.fault(set("down"), set("up"))
}

fn detach(node: &Node, link: &str, bridge: &str) -> Fault {
    node.fault(
        format!("ip link set {link} nomaster"),
        format!("ip link set {link} master {bridge}"),
    )
}

/// Requires that `routing` leaves `ok`, if it was that, and does not come back to it.
#[track_caller]
fn expect_never_ok(probe: &Daemon) {
    let is_ok = || probe.report().checks[&Check::Routing] == State::Ok;
    wait_until("routing is not ok", || !is_ok());
    assert!(!eventually(3 * HOLD, is_ok), "ok while pods are cut off");
}
