//! Each cause opens alone, in time, and closes on repair.

use super::cluster::*;
use crate::base::clock::Span;
use crate::base::net::{Ifindex, MacAddress};
use crate::base::tables::*;
use crate::checks::routing::delivery::*;
use crate::checks::routing::state::*;
use crate::checks::routing::topology::*;
use crate::contract::report::{Cause, Locus, State};

#[test]
fn deleted_device_is_missed_until_it_is_made_again() {
    let mut cluster = Cluster::running(2);
    cluster.start_pod();
    cluster.apply(Change::LinkGone {
        index: DEVICE,
        moved_away: false,
    });
    cluster.finds(Cause::DeviceMissing, "overlay0");
    assert_eq!(cluster.state, State::Failed);
    cluster.make_device(2);
    cluster.recovers();
}

#[test]
fn device_that_comes_up_without_its_routes_is_not_repaired() {
    let mut cluster = Cluster::running(2);
    cluster.apply(Change::Link(
        DEVICE,
        Link {
            up: false,
            ..device()
        },
    ));
    (1..=2).for_each(|node| cluster.forget(node, &[Table::Neighbor]));
    cluster.finds(Cause::DeviceDown, "overlay0");
    cluster.apply(Change::Link(DEVICE, device()));
    cluster.tick(|_| {});
    assert_eq!(
        (cluster.brief(), cluster.state),
        (
            vec![(Cause::RouteMissing, "overlay0".into())],
            State::Failed
        )
    );
    cluster.make_device(2);
    cluster.recovers();
}

#[test]
fn disabled_forwarding_fails_the_node_though_probes_are_answered() {
    let mut cluster = Cluster::running(2);
    cluster.set_sysctls(|it| it.forwarding_off = Some("net.ipv4.ip_forward".into()));
    cluster.finds(Cause::ForwardingDisabled, "net.ipv4.ip_forward");
    assert_eq!(cluster.state, State::Failed);
    cluster.set_sysctls(|it| it.forwarding_off = None);
    cluster.recovers();
}

#[test]
fn full_neighbor_table_hides_the_peers_that_it_silences() {
    let mut cluster = Cluster::running(3);
    cluster.path(1).unplug();
    cluster.finds_while(Cause::NeighborTableFull, "gc_thresh3", |cluster| {
        cluster.drops_outer(Reason::NO_ROOM_FOR_NEIGHBOR, Some(host(1)), 1);
    });
    cluster.path(1).repair();
    cluster.recovers();
}

#[test]
fn full_conntrack_table_is_not_taken_for_a_forward_policy() {
    let mut cluster = Cluster::running(2);
    cluster.finds_while(Cause::ConntrackFull, "nf_conntrack_max", |cluster| {
        for (node, inbound) in [(1, true), (2, false)] {
            cluster.drops_inner(
                Reason::NETFILTER,
                node,
                inbound,
                Some(Conntrack {
                    count: 131_070,
                    max: 131_072,
                }),
            );
        }
    });
    cluster.recovers();
}

#[test]
fn own_firewall_is_about_the_node_unless_it_spares_a_peer() {
    for (victims, subject, state) in [
        (1..=3, "overlay0".into(), State::Failed),
        (2..=2, host(2).to_string(), State::Degraded),
    ] {
        let mut cluster = Cluster::running(3);
        victims
            .clone()
            .for_each(|node| cluster.path(node).block_tunnel());
        cluster.finds_while(Cause::LocalFirewall, subject, |cluster| {
            cluster.drops_outer(Reason::NETFILTER, Some(host(2)), 1)
        });
        assert_eq!(cluster.state, state);
        victims.for_each(|node| cluster.path(node).repair());
        cluster.recovers();
    }
}

#[test]
fn packets_for_our_former_mac_name_both() {
    let (mut cluster, former) = (Cluster::running(2), MacAddress([2, 9, 9, 9, 9, 9]));
    (1..=2).for_each(|node| cluster.path(node).block_tunnel());
    let misaddressed = Arrival {
        destination_mac: former,
        ..arrival(1)
    };
    let finding = cluster.finds_while(Cause::VtepMacMismatch, "overlay0", |cluster| {
        cluster.hears(misaddressed)
    });
    assert!(
        finding.summary.contains(&former.to_string())
            && finding.summary.contains(&mac(0).to_string())
    );
    (1..=2).for_each(|node| cluster.path(node).repair());
    cluster.recovers();
}

#[test]
fn silent_peer_that_sends_from_another_mac_has_the_mismatch() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).block_tunnel();
    let from_new_mac = Arrival {
        source_mac: MacAddress([2, 9, 9, 9, 9, 9]),
        ..arrival(1)
    };
    let finding = cluster.finds_while(Cause::VtepMacMismatch, host(1), |cluster| {
        cluster.hears(from_new_mac)
    });
    assert_eq!(
        (finding.locus, cluster.state),
        (Locus::Peer, State::Degraded)
    );
}

#[test]
fn forward_chain_that_drops_both_ways_is_named_until_a_packet_passes() {
    let mut cluster = Cluster::running(2);
    cluster.finds_while(Cause::ForwardDropped, "overlay0", |cluster| {
        cluster.drops_inner(Reason::NETFILTER, 1, true, None);
        cluster.drops_inner(Reason::NETFILTER, 2, false, None);
    });
    cluster.tick(|cluster| cluster.give(Input::Forwarded(DEVICE)));
    assert_eq!(cluster.brief(), []);
}

#[test]
fn peer_that_published_our_address_or_another_peers_is_named() {
    for wrong in [host(0), host(2)] {
        let mut cluster = Cluster::running(2);
        cluster.apply(Change::Fdb(DEVICE, mac(1), wrong));
        cluster.finds(Cause::VtepAddressWrong, gateway(1));
        cluster.program(1, &TABLES);
        cluster.recovers();
    }
}

#[test]
fn loss_of_our_own_address_is_about_the_device() {
    let mut cluster = Cluster::running(2);
    cluster.apply(Change::AddressGone(UPLINK, host(0).into()));
    (1..=2).for_each(|node| cluster.path(node).unplug());
    cluster.finds(Cause::VtepAddressWrong, "overlay0");
    cluster.apply(Change::Address(UPLINK, host(0).into()));
    (1..=2).for_each(|node| cluster.path(node).repair());
    cluster.recovers();
}

#[test]
fn host_inside_a_pod_range_a_blackhole_or_a_bridge_is_an_overlap() {
    let to = host(1).into();
    let into_tunnel = route(to, DEVICE, Some(gateway(2)));
    for overlap in [
        into_tunnel,
        Route {
            action: Action::Blackhole,
            ..into_tunnel
        },
        route(to, BRIDGE, None),
    ] {
        let mut cluster = Cluster::running(2);
        cluster.add_route(overlap);
        cluster.path(1).unplug();
        // The host's own packets come by the tunnel, from an address that is routed to another node.
        cluster.finds_while(Cause::CidrOverlap, host(1), |cluster| {
            cluster.hears(Arrival {
                source: host(1),
                ..arrival(1)
            })
        });
        cluster.apply(Change::RouteGone(overlap));
        cluster.path(1).repair();
        cluster.recovers();
    }
}

#[test]
fn range_heard_from_a_second_node_is_a_conflict() {
    let mut cluster = Cluster::running(2);
    cluster.finds_while(Cause::SubnetConflict, range(1), |cluster| {
        cluster.hears(Arrival {
            source: pod(1),
            ..arrival(7)
        });
        cluster.hears(arrival(1));
    });
    cluster.recovers();
}

#[test]
fn reverse_path_drops_are_named_with_their_source() {
    let mut cluster = Cluster::running(2);
    let finding = cluster.finds_while(Cause::RpFilter, host(1), |cluster| {
        cluster.drops_inner(Reason::REVERSE_PATH, 1, true, None)
    });
    assert!(finding.summary.contains(&pod(1).to_string()));
    cluster.recovers();
}

#[test]
fn each_lost_entry_is_named_with_or_without_probes() {
    let causes = [
        Cause::NeighborMissing,
        Cause::FdbMissing,
        Cause::RouteMissing,
    ];
    for ((table, cause), active) in TABLES
        .into_iter()
        .zip(causes)
        .flat_map(|pair| [(pair, true), (pair, false)])
    {
        let mut cluster = Cluster::running(2);
        cluster.active = active;
        cluster.forget(1, &[table]);
        assert_eq!(cluster.finds(cause, host(1)).locus, Locus::Local);
        cluster.program(1, &[table]);
        cluster.recovers();
    }
}

#[test]
fn entry_lost_before_the_start_is_named_by_what_is_left() {
    let mut cluster = Cluster::of(3);
    cluster.forget(1, &[Table::Fdb]);
    cluster.finds(Cause::FdbMissing, mac(1));
    let since = cluster.findings[0].since;
    // The first SYN starts a capture, which sees the second.
    (0..2).for_each(|_| cluster.tick(|cluster| cluster.hears(arrival(1))));
    assert_eq!(
        (cluster.brief(), cluster.findings[0].since),
        (vec![(Cause::FdbMissing, host(1).to_string())], since)
    );
}

#[test]
fn node_that_no_table_knows_shows_by_its_packets() {
    let mut cluster = Cluster::running(2);
    cluster.finds_while(Cause::RouteMissing, host(9), |cluster| {
        cluster.hears(arrival(9))
    });
    cluster.program(9, &TABLES);
    cluster.tick(|_| {});
    assert_eq!(cluster.brief(), []);
}

#[test]
fn misses_that_no_agent_answers_are_named() {
    let mut cluster = Cluster::of(2);
    (1..=2).for_each(|node| cluster.forget(node, &[Table::Route, Table::Neighbor]));
    cluster.add_route(route("10.0.0.0/16".parse().unwrap(), DEVICE, None));
    cluster.set_sysctls(|it| it.solicits_agent = true);
    cluster.finds_while(Cause::NeighborMissing, pod(1), |cluster| {
        cluster.give(Input::Missed(DEVICE, pod(1), 1))
    });
    cluster.apply(Change::Neighbor(
        DEVICE,
        pod(1),
        Some(Neighbor {
            mac: mac(1),
            permanent: false,
        }),
    ));
    cluster.recovers();
}

#[test]
fn foreign_vni_is_named_whether_or_not_the_kernel_gives_the_reason() {
    for reason in [Reason::UNKNOWN_VNI, Reason::UNSPECIFIED] {
        let mut cluster = Cluster::running(2);
        cluster.path(1).block_tunnel();
        let finding = cluster.finds_while(Cause::VniMismatch, host(1), |cluster| {
            cluster.drops_outer(reason, Some(host(1)), 77)
        });
        assert!(finding.summary.contains("VNI 77"));
        cluster.path(1).repair();
        cluster.recovers();
    }
}

#[test]
fn port_is_closed_only_if_the_peer_itself_says_so() {
    for (by, cause) in [
        (host(1), Cause::PeerPortClosed),
        (host(500), Cause::TunnelBlocked),
    ] {
        let mut cluster = Cluster::running(2);
        cluster.path(1).block_tunnel();
        cluster.finds_while(cause, host(1), |cluster| cluster.is_rejected(1, by, true));
        cluster.path(1).repair();
        cluster.recovers();
    }
}

#[test]
fn bad_checksums_from_every_peer_degrade_a_node_whose_traffic_flows() {
    let mut cluster = Cluster::running(2);
    cluster.finds_while(Cause::ChecksumErrors, "overlay0", |cluster| {
        (1..=2).for_each(|node| cluster.drops_outer(Reason::CHECKSUM, Some(host(node)), 1));
    });
    assert_eq!(cluster.state, State::Degraded);
    cluster.recovers();
}

#[test]
fn blocked_tunnel_becomes_a_dead_host_and_keeps_its_start() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).block_tunnel();
    cluster.finds(Cause::TunnelBlocked, host(1));
    let since = cluster.findings[0].since;
    cluster.path(1).unplug();
    cluster.stays_open(8, since);
    assert_eq!(
        cluster.brief(),
        [(Cause::PeerUnreachable, host(1).to_string())]
    );
}

#[test]
fn host_that_is_dead_on_two_overlays_is_one_finding() {
    let (mut cluster, second) = (Cluster::running(2), Ifindex(9));
    let via = "10.200.1.0".parse().unwrap();
    cluster.apply(Change::Link(
        second,
        link(
            "storage",
            LinkKind::Vxlan(Vxlan {
                port: 4789,
                ..vxlan()
            }),
        ),
    ));
    cluster.apply(Change::Neighbor(
        second,
        via,
        Some(Neighbor {
            mac: mac(1),
            permanent: true,
        }),
    ));
    cluster.apply(Change::Fdb(second, mac(1), host(1)));
    cluster.add_route(route("10.200.1.0/24".parse().unwrap(), second, Some(via)));
    cluster.path(1).unplug();
    cluster.finds(Cause::PeerUnreachable, host(1));
}

#[test]
fn peers_lost_in_different_ways_fail_the_node_together() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).unplug();
    cluster.finds(Cause::PeerUnreachable, host(1));
    cluster.path(2).block_tunnel();
    for _ in 0..HOLD {
        cluster.tick(|_| {});
        assert_eq!(cluster.state, State::Degraded);
    }
    (0..8).for_each(|_| cluster.tick(|_| {}));
    assert_eq!((cluster.findings.len(), cluster.state), (2, State::Failed));
}

#[test]
fn peer_that_ignores_every_probe_is_judged_by_real_syns() {
    let mut cluster = Cluster::of(2);
    *cluster.path(1) = Wire {
        ignored: TUNNEL_PROBES.into(),
        dialled: true,
        ..Wire::default()
    };
    cluster.stays_quiet(60);
    cluster.path(1).refuses_dials = true;
    cluster.finds(Cause::TunnelBlocked, host(1));
    cluster.path(1).refuses_dials = false;
    cluster.recovers();
}

#[test]
fn range_that_is_routed_via_another_peer_is_a_conflict_and_no_missing_route() {
    let mut cluster = Cluster::running(2);
    cluster.add_route(route(range(1), DEVICE, Some(gateway(2))));
    cluster.finds_while(Cause::SubnetConflict, range(1), |cluster| {
        cluster.hears(arrival(1))
    });
}

#[test]
fn filter_that_drops_a_directly_routed_peers_tunnel_packets_is_named() {
    let mut cluster = Cluster::running(2);
    cluster.add_route(route(range(1), UPLINK, Some(host(1))));
    cluster.finds_while(Cause::RpFilter, host(1), |cluster| {
        cluster.drops_inner(Reason::REVERSE_PATH, 1, true, None)
    });
    assert_eq!(cluster.state, State::Degraded);
}

#[test]
fn our_own_foreign_vni_explains_the_peers_that_are_only_silent() {
    let mut cluster = Cluster::running(3);
    (1..=3).for_each(|node| cluster.path(node).block_tunnel());
    cluster.finds_while(Cause::VniMismatch, "overlay0", |cluster| {
        cluster.drops_outer(Reason::UNKNOWN_VNI, Some(host(1)), 77)
    });
    assert_eq!(cluster.state, State::Failed);
}

#[test]
fn repair_that_uncovers_another_fault_gives_no_all_clear() {
    let mut cluster = Cluster::running(2);
    cluster.start_pod();
    cluster.forget(1, &[Table::Fdb]);
    cluster.path(1).block_tunnel();
    cluster.finds(Cause::FdbMissing, host(1));
    let since = cluster.findings[0].since;
    cluster.program(1, &TABLES);
    cluster.stays_open(8, since);
    assert_eq!(
        cluster.brief(),
        [(Cause::TunnelBlocked, host(1).to_string())]
    );
    cluster.apply(Change::LinkGone {
        index: DEVICE,
        moved_away: false,
    });
    cluster.stays_open(HOLD + 2, since);
    assert_eq!(cluster.brief(), [(Cause::DeviceMissing, "overlay0".into())]);
}

#[test]
fn overlap_is_named_without_probes_though_the_peer_worked_a_moment_before() {
    let mut cluster = Cluster::of(2);
    (cluster.active, cluster.path(1).dialled) = (false, true);
    cluster.stays_quiet(5);
    cluster.add_route(route(host(1).into(), DEVICE, Some(gateway(2))));
    cluster.stays_quiet(1);
    cluster.path(1).unplug();
    cluster.finds(Cause::CidrOverlap, host(1));
}

#[test]
fn peer_that_sends_from_anothers_range_may_be_a_relay_and_stays_in_doubt() {
    let mut cluster = Cluster::running(2);
    cluster.doubts_while("may only pass these packets on", |cluster| {
        cluster.hears(Arrival {
            source: pod(1),
            ..arrival(2)
        });
        cluster.hears(Arrival {
            source: gateway(1),
            ..arrival(1)
        });
    });
}

#[test]
fn node_that_knows_none_of_those_who_send_to_it_has_failed() {
    let mut cluster = Cluster::of(0);
    cluster.finds_while(Cause::RouteMissing, "overlay0", |cluster| {
        (1..=2).for_each(|node| cluster.hears(arrival(node)))
    });
    assert_eq!(cluster.state, State::Failed);
}

#[test]
fn finding_about_every_peer_keeps_the_advice_for_one() {
    let mut cluster = Cluster::running(2);
    (1..=2).for_each(|peer| cluster.path(peer).block_tunnel());
    let finding = cluster.finds(Cause::TunnelBlocked, "overlay0");
    let for_one = finding.next_per_peer.unwrap();
    assert!(finding.next.ends_with(&for_one) && finding.next != for_one);
    assert_eq!(cluster.detail.peers, Some(2));
}

#[test]
fn host_that_rejects_everything_is_alive() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).unplug();
    let finding = cluster.finds_while(Cause::TunnelBlocked, host(1), |cluster| {
        cluster.is_rejected(1, host(1), false)
    });
    assert_eq!(finding.locus, Locus::Peer);
}

#[test]
fn stale_mac_on_one_peer_is_to_be_fixed_there() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).block_tunnel();
    let misaddressed = Arrival {
        destination_mac: MacAddress([2, 9, 9, 9, 9, 9]),
        ..arrival(1)
    };
    let finding = cluster.finds_while(Cause::VtepMacMismatch, host(1), |cluster| {
        cluster.hears(misaddressed)
    });
    assert_eq!(finding.locus, Locus::Peer);
}

#[test]
fn lost_block_is_missed_though_it_lay_far_from_the_others() {
    let mut cluster = Cluster::of(2);
    let block = route("192.168.7.0/26".parse().unwrap(), DEVICE, Some(gateway(1)));
    cluster.add_route(block);
    cluster.stays_quiet(2);
    cluster.apply(Change::RouteGone(block));
    let from_block = Arrival {
        source: "192.168.7.9".parse().unwrap(),
        ..arrival(1)
    };
    cluster.finds_while(Cause::RouteMissing, host(1), |cluster| {
        cluster.hears(from_block)
    });
}

#[test]
fn only_other_node_of_a_dual_stack_device_is_one_lost_peer() {
    let (mut cluster, via) = (Cluster::of(1), "fd00:1::".parse().unwrap());
    cluster.apply(Change::Address(DEVICE, "fd00::/128".parse().unwrap()));
    cluster.apply(Change::Neighbor(
        DEVICE,
        via,
        Some(Neighbor {
            mac: mac(1),
            permanent: true,
        }),
    ));
    cluster.add_route(route("fd00:1::/64".parse().unwrap(), DEVICE, Some(via)));
    cluster.path(1).block_tunnel();
    cluster.finds(Cause::TunnelBlocked, host(1));
    assert_eq!(
        (cluster.state, &*cluster.detail.summary),
        (State::Degraded, "1 of 1 peer lost")
    );
}

#[test]
fn tunnel_that_opens_onto_a_narrow_path_gives_no_all_clear() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).block_tunnel();
    cluster.finds(Cause::TunnelBlocked, host(1));
    let since = cluster.findings[0].since;
    *cluster.path(1) = Wire {
        largest: Some(1300),
        ..Wire::default()
    };
    cluster.stays_open(8, since);
    assert_eq!(
        cluster.brief(),
        [(Cause::MtuBlackhole, host(1).to_string())]
    );
}

#[test]
fn own_firewall_does_not_hide_a_dead_host() {
    let mut cluster = Cluster::running(3);
    (1..=2).for_each(|node| cluster.path(node).block_tunnel());
    cluster.path(3).unplug();
    for _ in 0..2 * HOLD {
        cluster.tick(|cluster| cluster.drops_outer(Reason::NETFILTER, Some(host(1)), 1));
    }
    assert_eq!(
        cluster.brief(),
        [
            (Cause::LocalFirewall, "overlay0".into()),
            (Cause::PeerUnreachable, host(3).to_string())
        ]
    );
}

#[test]
fn refused_range_is_an_overlap_and_a_refused_host_is_unreachable() {
    for (length, cause) in [(31, Cause::CidrOverlap), (32, Cause::PeerUnreachable)] {
        let mut cluster = Cluster::running(2);
        let to = ipnet::IpNet::new_assert(host(2), length);
        cluster.add_route(Route {
            action: Action::Refuse,
            ..route(to, UPLINK, None)
        });
        cluster.path(2).unplug();
        assert_eq!(cluster.finds(cause, host(2)).locus, Locus::Local);
    }
}

#[test]
fn repair_that_an_old_connection_notices_first_opens_no_other_finding() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).dialled = true;
    cluster.path(1).block_tunnel();
    cluster.finds_while(Cause::PeerPortClosed, host(1), |cluster| {
        cluster.is_rejected(1, host(1), true)
    });
    cluster.path(1).ignored.clear();
    let acknowledged = Activity {
        has_acks: true,
        ..Activity::default()
    };
    cluster.tick(|cluster| cluster.sees(1, acknowledged));
    assert_eq!(cluster.brief(), []);
    cluster.path(1).repair();
    cluster.recovers();
}

#[test]
fn one_round_trip_amid_an_outage_does_not_excuse_the_rest_of_it() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).block_tunnel();
    cluster.stays_quiet(10);
    let lucky = Activity {
        has_acks: true,
        ..Activity::default()
    };
    cluster.tick(|it| it.sees(1, lucky));
    cluster.finds(Cause::TunnelBlocked, host(1));
}

#[test]
fn tcp_probe_that_left_just_before_a_repair_does_not_excuse_the_next_block() {
    let mut cluster = Cluster::running(2);
    cluster.path(1).block_tcp();
    cluster.finds(Cause::TunnelTcpBlocked, host(1));

    // The probe is given up only after the pods' SYNs are seen to be answered again.
    let waited = Span {
        first: cluster.now,
        last: cluster.now + PROBE_PATIENCE,
    };
    cluster.path(1).repair();
    cluster.active = false;
    cluster.tick(|_| {});
    cluster.active = true;
    let id = cluster.seen().peers_for(host(1))[0];
    let probe = Probe::of(Method::Tcp, Size::Small);
    cluster.give(Input::Lost(id, probe, waited));
    cluster.recovers();

    cluster.path(1).block_tcp();
    cluster.finds(Cause::TunnelTcpBlocked, host(1));
}

#[test]
fn syn_drops_that_a_known_fault_explained_start_a_new_hold_after_its_repair() {
    let mut cluster = Cluster::running(2);
    cluster.start_pod();
    let dropped = Dropped {
        reason: Reason("XFRM_POLICY"),
        count: 1,
        inbound: false,
        packet: Packet::Inner {
            device: DEVICE,
            forwarded: true,
            mac: Some(mac(1)),
            remote: Some(pod(1)),
            syn: Some(DroppedSyn {
                local: pod(0),
                on: DEVICE,
            }),
            datagram: None,
        },
    };
    let reports_drops = |cluster: &mut Cluster| {
        cluster.tick(|it| it.give(Input::Dropped(dropped, None)));
        (cluster.brief().iter()).any(|(cause, _)| *cause == Cause::PodPacketsDropped)
    };

    cluster.set_sysctls(|it| it.forwarding_off = Some("net.ipv4.ip_forward".into()));
    assert!(!(0..3 * HOLD).any(|_| reports_drops(&mut cluster)));
    cluster.set_sysctls(|it| it.forwarding_off = None);
    let found_after = (1..3 * HOLD).find(|_| reports_drops(&mut cluster));
    assert_eq!(found_after, Some(HOLD + 1));
}
