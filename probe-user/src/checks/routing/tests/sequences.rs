//! Faults that overlap in time: which finding stands, and since when.

use super::cluster::*;
use crate::base::tables::*;
use crate::contract::report::{Cause, State};

/// Lets time pass until the findings are `wanted`. The check never reads `ok` on the way.
#[track_caller]
fn becomes(cluster: &mut Cluster, wanted: &[(Cause, String)]) {
    for _ in 0..2 * HOLD {
        cluster.tick(|_| {});
        assert_ne!(cluster.state, State::Ok);
    }
    assert_eq!(cluster.brief(), wanted);
}

fn about_peer(cause: Cause, node: Node) -> (Cause, String) {
    (cause, host(node).to_string())
}

/// Two healthy peers, which our pods keep calling.
fn busy_cluster() -> Cluster {
    let mut cluster = Cluster::of(2);
    (1..=2).for_each(|node| cluster.path(node).dialled = true);
    cluster.stays_quiet(HOLD);
    assert_eq!(cluster.state, State::Ok);
    cluster
}

/// The kernel deletes a device's routes and neighbors when it goes down.
fn take_device_down(cluster: &mut Cluster) {
    let down = Link {
        up: false,
        ..device()
    };
    cluster.apply(Change::Link(DEVICE, down));
    (1..=2).for_each(|node| cluster.forget(node, &[Table::Route, Table::Neighbor]));
}

#[test]
fn two_faults_are_two_findings_that_close_apart() {
    let mut cluster = Cluster::running(3);
    cluster.path(1).block_tunnel();
    cluster.path(2).unplug();
    (0..2 * HOLD).for_each(|_| cluster.tick(|_| {}));
    let dead_host = about_peer(Cause::PeerUnreachable, 2);
    let mut found = cluster.brief();
    found.sort_by(|a, b| a.1.cmp(&b.1));
    assert_eq!(
        found,
        [about_peer(Cause::TunnelBlocked, 1), dead_host.clone()]
    );
    assert_eq!(cluster.state, State::Degraded);
    cluster.path(1).repair();
    becomes(&mut cluster, &[dead_host]);
}

#[test]
fn better_cause_replaces_a_symptom_and_keeps_its_start() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).block_tunnel();
    cluster.finds(Cause::TunnelBlocked, host(1));
    let since = cluster.findings[0].since;
    cluster.forget(1, &[Table::Neighbor]);
    for _ in 0..2 * HOLD {
        cluster.stays_open(1, since);
        let cause = cluster.findings[0].symptom.cause;
        assert!(matches!(
            cause,
            Cause::TunnelBlocked | Cause::NeighborMissing
        ));
    }
    assert_eq!(cluster.brief(), [about_peer(Cause::NeighborMissing, 1)]);
}

#[test]
fn cause_about_the_node_hides_the_peer_findings_that_it_explains() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).block_tunnel();
    cluster.finds(Cause::TunnelBlocked, host(1));
    take_device_down(&mut cluster);
    becomes(&mut cluster, &[(Cause::DeviceDown, "overlay0".into())]);
}

#[test]
fn device_that_comes_up_onto_a_blocked_tunnel_never_reads_ok() {
    let mut cluster = busy_cluster();
    take_device_down(&mut cluster);
    cluster.path(1).block_tunnel();
    cluster.finds(Cause::DeviceDown, "overlay0");
    cluster.make_device(2);
    becomes(&mut cluster, &[about_peer(Cause::TunnelBlocked, 1)]);
}

#[test]
fn narrow_hop_stays_open_across_an_outage() {
    let mut cluster = busy_cluster();
    cluster.path(1).largest = Some(1350);
    cluster.finds(Cause::MtuBlackhole, host(1));
    let (since, narrow) = (cluster.findings[0].since, cluster.path(1).clone());
    cluster.path(1).block_tunnel();
    cluster.stays_open(2 * HOLD, since);
    assert_eq!(cluster.brief(), [about_peer(Cause::TunnelBlocked, 1)]);
    *cluster.path(1) = narrow;
    cluster.stays_open(HOLD, since);
    for _ in 0..4 * HOLD {
        assert_eq!(cluster.brief(), [about_peer(Cause::MtuBlackhole, 1)]);
        cluster.stays_open(1, since);
    }
}

#[test]
fn of_two_lost_entries_the_first_on_the_packets_way_is_named() {
    let mut cluster = busy_cluster();
    cluster.forget(1, &[Table::Neighbor, Table::Fdb]);
    cluster.path(1).block_tunnel();
    cluster.finds(Cause::NeighborMissing, host(1));
    cluster.program(1, &[Table::Neighbor]);
    becomes(&mut cluster, &[about_peer(Cause::FdbMissing, 1)]);
}
