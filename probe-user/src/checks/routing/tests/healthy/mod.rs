//! For each cause, healthy setups that resemble it raise no alarm.

mod plugins;

use super::cluster::*;
use crate::base::net::{Ifindex, MacAddress};
use crate::base::tables::*;
use crate::checks::routing::delivery::*;
use crate::checks::routing::state::*;
use crate::checks::routing::topology::*;
use crate::contract::report::State;

#[track_caller]
fn is_healthy(mut cluster: Cluster, happen: impl FnMut(&mut Cluster)) {
    cluster.stays_quiet_while(6 * HOLD, happen);
    assert_eq!(cluster.state, State::Ok);
}

#[test]
fn device_that_moves_away_or_gives_way_to_direct_routes() {
    let mut moved = Cluster::running(2);
    moved.apply(Change::LinkGone {
        index: DEVICE,
        moved_away: true,
    });
    moved.stays_quiet(3 * HOLD);

    let mut migrated = Cluster::running(2);
    migrated.apply(Change::LinkGone {
        index: DEVICE,
        moved_away: false,
    });
    migrated.stays_quiet(2);
    (1..=2).for_each(|node| migrated.add_route(route(range(node), UPLINK, Some(host(node)))));
    migrated.stays_quiet(3 * HOLD);
    assert_eq!(
        (moved.state, migrated.state),
        (State::Unknown, State::Unknown)
    );
}

#[test]
fn unused_learning_and_bridged_devices_that_are_down_and_then_deleted() {
    let mut cluster = Cluster::running(2);
    let down = |vxlan| Link {
        up: false,
        ..link("other", LinkKind::Vxlan(vxlan))
    };
    let others = [
        down(vxlan()),
        down(Vxlan {
            learning: true,
            ..vxlan()
        }),
        Link {
            bridged: true,
            ..down(vxlan())
        },
    ];
    for (index, link) in (20..).zip(others) {
        cluster.apply(Change::Link(Ifindex(index), link));
    }
    (20..23).for_each(|index| cluster.apply(Change::Fdb(Ifindex(index), mac(1), host(1))));
    cluster.stays_quiet(3 * HOLD);
    (20..23).for_each(|index| {
        cluster.apply(Change::LinkGone {
            index: Ifindex(index),
            moved_away: false,
        })
    });
    is_healthy(cluster, |_| {});
}

#[test]
fn forwarding_that_is_off_on_a_node_with_no_peer() {
    let mut cluster = Cluster::of(0);
    cluster.set_sysctls(|it| it.forwarding_off = Some("net.ipv4.ip_forward".into()));
    cluster.stays_quiet(3 * HOLD);
}

#[test]
fn one_burst_of_drops_from_a_full_table() {
    let mut cluster = Cluster::running(2);
    cluster.stays_quiet_while(HOLD - 2, |cluster| {
        cluster.drops_outer(Reason::NO_ROOM_FOR_NEIGHBOR, Some(host(1)), 1);
        cluster.drops_inner(
            Reason::NETFILTER,
            1,
            true,
            Some(Conntrack { count: 64, max: 64 }),
        );
    });
    is_healthy(cluster, |cluster| {
        cluster.drops_inner(
            Reason::NETFILTER,
            1,
            true,
            Some(Conntrack {
                count: 9000,
                max: 10_000,
            }),
        )
    });
}

#[test]
fn policy_that_drops_one_way_or_for_one_peer_or_beside_allowed_traffic() {
    let drops = |cluster: &mut Cluster, drops: [(Node, bool); 2]| {
        drops.into_iter().for_each(|(node, inbound)| {
            cluster.drops_inner(Reason::NETFILTER, node, inbound, None)
        });
    };
    is_healthy(Cluster::running(2), |cluster| {
        drops(cluster, [(1, true), (2, true)])
    });
    is_healthy(Cluster::running(2), |cluster| {
        drops(cluster, [(1, true), (1, false)])
    });
    is_healthy(Cluster::running(2), |cluster| {
        drops(cluster, [(1, true), (2, false)]);
        cluster.give(Input::Forwarded(DEVICE));
    });
}

#[test]
fn tunnel_packets_of_strangers_that_are_dropped() {
    is_healthy(Cluster::running(2), |cluster| {
        for reason in [Reason::NETFILTER, Reason::CHECKSUM, Reason::UNKNOWN_VNI] {
            cluster.drops_outer(reason, None, 77);
        }
    });
}

#[test]
fn peer_that_works_while_some_of_its_packets_are_dropped() {
    is_healthy(Cluster::running(2), |cluster| {
        cluster.drops_outer(Reason::NETFILTER, Some(host(1)), 1);
        cluster.drops_outer(Reason::UNKNOWN_VNI, Some(host(2)), 77);
        cluster.is_rejected(1, host(1), true);
    });
}

#[test]
fn bad_checksum_now_and_then() {
    let mut second = 0;
    is_healthy(Cluster::running(2), |cluster| {
        second += 1;
        if second % 20 == 0 {
            cluster.drops_outer(Reason::CHECKSUM, Some(host(1)), 1);
        }
    });
}

#[test]
fn packets_for_a_node_that_had_our_address_before_us() {
    let stale = Arrival {
        destination_mac: MacAddress([2, 9, 9, 9, 9, 9]),
        destination: gateway(77),
        ..arrival(1)
    };
    is_healthy(Cluster::running(2), |cluster| cluster.hears(stale));
}

#[test]
fn peer_that_sends_from_its_second_interface() {
    is_healthy(Cluster::running(2), |cluster| {
        cluster.hears(Arrival {
            host: Some(host(600)),
            ..arrival(1)
        })
    });
}

#[test]
fn blackhole_over_a_host_that_a_policy_rule_goes_around() {
    let mut cluster = Cluster::running(2);
    cluster.add_route(Route {
        action: Action::Blackhole,
        ..route(host(1).into(), UPLINK, None)
    });
    is_healthy(cluster, |_| {});
}

#[test]
fn node_that_passes_on_the_packets_of_anothers_pod() {
    is_healthy(Cluster::running(2), |cluster| {
        cluster.hears(Arrival {
            source: pod(1),
            ..arrival(2)
        });
        cluster.hears(arrival(1));
    });
}

#[test]
fn packets_from_a_host_an_outside_client_or_a_removed_nodes_probe() {
    is_healthy(Cluster::running(2), |cluster| {
        cluster.hears(Arrival {
            source: host(1),
            ..arrival(1)
        });
        cluster.hears(Arrival {
            source: "203.0.113.5".parse().unwrap(),
            ..arrival(2)
        });
        cluster.hears(Arrival {
            source: gateway(9),
            destination: gateway(0),
            ..arrival(9)
        });
    });
}

#[test]
fn peer_that_is_routed_directly_or_has_left_only_its_fdb_entry() {
    let mut cluster = Cluster::running(3);
    cluster.add_route(route(range(1), UPLINK, Some(host(1))));
    cluster.forget(2, &[Table::Route, Table::Neighbor]);
    (1..=2).for_each(|node| cluster.path(node).unplug());
    is_healthy(cluster, |_| {});
}

#[test]
fn entries_that_an_agent_fills_in_on_demand() {
    let mut cluster = Cluster::running(3);
    cluster.apply(Change::Link(
        DEVICE,
        link(
            "overlay0",
            LinkKind::Vxlan(Vxlan {
                reports_misses: true,
                ..vxlan()
            }),
        ),
    ));
    cluster.forget(1, &[Table::Neighbor]);
    cluster.forget(2, &[Table::Fdb]);
    is_healthy(cluster, |_| {});
}

#[test]
fn misses_for_a_subnet_that_no_node_holds() {
    let mut cluster = Cluster::of(1);
    cluster.forget(1, &[Table::Route]);
    cluster.add_route(route("10.0.0.0/16".parse().unwrap(), DEVICE, None));
    cluster.set_sysctls(|it| it.solicits_agent = true);
    is_healthy(cluster, |cluster| {
        cluster.give(Input::Missed(DEVICE, pod(9), 1))
    });
}

#[test]
fn policy_that_denies_the_only_traffic_with_or_without_a_host_firewall() {
    for ignored in [Vec::new(), IP_PROBES.into()] {
        let mut cluster = Cluster::of(2);
        *cluster.path(1) = Wire {
            ignored,
            dialled: true,
            refuses_dials: true,
            ..Wire::default()
        };
        cluster.path(2).dialled = true;
        is_healthy(cluster, |_| {});
    }
}

#[test]
fn policy_that_begins_to_deny_a_peer_whose_firewall_admits_only_ping() {
    let mut cluster = Cluster::of(2);
    (1..=2).for_each(|node| cluster.path(node).dialled = true);
    cluster.path(1).ignored = vec![Method::Tcp];
    cluster.stays_quiet(10);
    cluster.path(1).refuses_dials = true;
    is_healthy(cluster, |_| {});
}

#[test]
fn without_probes_unanswered_syns_are_unknown() {
    let mut cluster = Cluster::of(2);
    cluster.active = false;
    (1..=2).for_each(|node| cluster.path(node).dialled = true);
    cluster.stays_quiet(6);
    assert_eq!(cluster.state, State::Ok);
    cluster.path(1).block_tunnel();
    cluster.stays_quiet(HOLD + 3);
    assert_eq!((cluster.state, cluster.probes_sent), (State::Unknown, 0));
}

#[test]
fn overlays_that_are_not_covered_are_named_in_words() {
    let mut cluster = Cluster::of(0);
    cluster.apply(Change::Link(
        Ifindex(8),
        link("genev_sys_6081", LinkKind::OtherTunnel("Geneve")),
    ));
    cluster.apply(Change::Link(
        Ifindex(9),
        Link {
            up: false,
            ..link("tunl0", LinkKind::OtherTunnel("IPIP"))
        },
    ));
    cluster.apply(Change::Link(
        Ifindex(10),
        link(
            "keyed",
            LinkKind::Vxlan(Vxlan {
                flow_based: true,
                ..vxlan()
            }),
        ),
    ));
    cluster.stays_quiet(1);
    let [geneve, keyed] = &cluster.detail.notes[..] else {
        panic!("{:?}", cluster.detail.notes)
    };
    assert!(geneve.contains("Geneve") && keyed.contains("keyed are not in the kernel's tables"));
    assert_eq!(cluster.state, State::Unknown);
}
