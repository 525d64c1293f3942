//! Faults that overlap in time: which finding stands, and since when.

use super::cluster::*;
use crate::base::tables::*;
use crate::checks::routing::delivery::{Dropped, DroppedSyn, Outcome, Packet, Reason};
use crate::checks::routing::state::Input;
use crate::checks::routing::topology::Arrival;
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
fn device_that_comes_back_is_not_ok_while_pods_are_quicker_than_its_tables() {
    let mut cluster = busy_cluster();
    cluster.start_pod();
    cluster.apply(Change::LinkGone {
        index: DEVICE,
        moved_away: false,
    });
    (1..=2).for_each(|node| cluster.path(node).unplug());
    (0..2 * HOLD).for_each(|_| cluster.tick(|_| {}));
    assert_eq!(cluster.brief(), [(Cause::DeviceMissing, "overlay0".into())]);
    cluster.make_device(0);
    cluster.tick(|it| it.dials(pod(1), Outcome::Connected));
    assert_ne!(cluster.state, State::Ok, "{:?}", cluster.detail);
}

#[test]
fn device_that_comes_back_whole_beside_a_dead_peer_never_reads_ok() {
    let mut cluster = busy_cluster();
    cluster.start_pod();
    cluster.apply(Change::LinkGone {
        index: DEVICE,
        moved_away: false,
    });
    cluster.path(2).unplug();
    cluster.finds(Cause::DeviceMissing, "overlay0");
    cluster.make_device(2);
    becomes(&mut cluster, &[about_peer(Cause::PeerUnreachable, 2)]);
}

#[test]
fn dead_host_stays_open_while_the_tunnels_to_the_others_come_back() {
    let mut cluster = Cluster::running(4);
    cluster.path(1).unplug();
    cluster.finds(Cause::PeerUnreachable, host(1));
    (2..=4).for_each(|node| cluster.path(node).block_tunnel());
    for second in 0..4 * HOLD {
        if second == 2 * HOLD {
            (2..=4).for_each(|node| cluster.path(node).repair());
        }
        cluster.tick(|_| {});
        let dead_host = about_peer(Cause::PeerUnreachable, 1);
        assert!(cluster.brief().contains(&dead_host), "{second}");
    }
}

#[test]
fn syns_for_our_old_mac_are_not_first_named_as_other_drops() {
    let mut cluster = Cluster::without_overlay_with_hold(3);
    cluster.apply(Change::Link(BRIDGE, link("cni0", LinkKind::Bridge)));
    cluster.add_route(route(range(0), BRIDGE, None));
    cluster.make_device(2);
    cluster.start_pod();
    cluster.stays_quiet(HOLD);
    let packet = Packet::Inner {
        device: DEVICE,
        forwarded: false,
        mac: Some(mac(1)),
        remote: Some(pod(1)),
        syn: Some(DroppedSyn {
            local: pod(0),
            on: DEVICE,
        }),
        datagram: None,
    };
    let dropped = Dropped {
        reason: Reason::FOR_ANOTHER_MAC,
        count: 4,
        inbound: true,
        packet,
    };
    let misaddressed = Arrival {
        destination_mac: mac(99),
        ..arrival(1)
    };
    for second in 0..HOLD {
        cluster.tick(|it| {
            it.give(Input::Dropped(dropped, None));
            // The capture takes a second to show anything.
            (second > 1).then(|| it.hears(misaddressed));
        });
        let mut causes = cluster.brief().into_iter().map(|it| it.0);
        assert!(causes.all(|it| it == Cause::VtepMacMismatch));
    }
    assert_eq!(cluster.findings.len(), 1);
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
