//! How many peers a fault reaches, and for how long, decides its finding and the node's state.

use super::cluster::*;
use crate::contract::report::{Cause, State};

#[test]
fn losing_the_only_peer_degrades_the_node_but_does_not_fail_it() {
    let mut cluster = Cluster::of(1);
    cluster.path(1).unplug();
    cluster.finds(Cause::PeerUnreachable, host(1));
    assert_eq!(cluster.state, State::Degraded);
}

#[test]
fn isolated_node_has_one_finding_about_its_device() {
    let mut cluster = Cluster::of(3);
    (1..=3).for_each(|node| cluster.path(node).block_tunnel());
    cluster.finds(Cause::TunnelBlocked, "overlay0");
    assert_eq!(cluster.state, State::Failed);
    (1..=3).for_each(|node| cluster.path(node).repair());
    cluster.recovers();
}

#[test]
fn flushed_fdb_is_one_finding_about_the_device() {
    let mut cluster = Cluster::running(3);
    (1..=3).for_each(|node| cluster.forget(node, &[Table::Fdb]));
    cluster.finds(Cause::FdbMissing, "overlay0");
    assert_eq!(cluster.state, State::Failed);
    (1..=3).for_each(|node| cluster.program(node, &TABLES));
    cluster.recovers();
}

#[test]
fn outage_shorter_than_the_hold_is_no_finding() {
    for seconds in 1..HOLD - 5 {
        let mut cluster = Cluster::running(2);
        (1..=2).for_each(|node| cluster.path(node).dialled = true);
        cluster.path(1).unplug();
        cluster.stays_quiet(seconds);
        cluster.path(1).repair();
        cluster.stays_quiet(3 * HOLD);
    }
}
