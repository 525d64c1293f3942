//! Healthy situations with the signs of a fault, each beside that fault.

use super::blocks::{BIRD, fail_to_connect};
use super::cluster::*;
use super::roster::write_subnet_file;
use crate::base::clock::Moment;
use crate::base::tables::*;
use crate::checks::routing::delivery::*;
use crate::checks::routing::state::*;
use crate::checks::routing::topology::WireGuardDevice;
use crate::contract::report::{Cause, State};

#[test]
fn part_of_a_range_is_diverted_only_if_its_packets_go_nowhere() {
    let part = "10.0.1.128/25".parse().unwrap();
    let to_another_link = route(part, UPLINK, "172.16.0.1".parse().ok());
    let mut cluster = Cluster::running(2);
    cluster.add_route(to_another_link);
    cluster.doubts_while("on purpose", |_| {});
    cluster.add_route(Route {
        action: Action::Blackhole,
        ..to_another_link
    });
    cluster.finds(Cause::RouteDiverted, part);
}

fn direct_route(node: Node) -> Route {
    let block = ipnet::IpNet::new_assert(gateway(node), 26);
    Route {
        protocol: BIRD,
        ..route(block, UPLINK, Some(host(node)))
    }
}

/// Calico's direct routes to two peers, of which `removed` have just lost theirs.
fn without_direct_routes_to(removed: &[Node]) -> Cluster {
    let mut cluster = Cluster::without_overlay();
    cluster.add_route(Route {
        action: Action::Blackhole,
        ..direct_route(0)
    });
    (1..=2).for_each(|node| cluster.add_route(direct_route(node)));
    cluster.stays_quiet(10);
    assert_eq!(cluster.state, State::Ok);
    for &node in removed {
        cluster.apply(Change::RouteGone(direct_route(node)));
    }
    cluster
}

#[test]
fn node_without_a_route_has_been_removed_unless_its_pods_still_send() {
    let mut cluster = without_direct_routes_to(&[1]);
    cluster.doubts_while("may have been removed", fail_to_connect);
    cluster.finds_while(Cause::RouteMissing, host(1), |cluster| {
        fail_to_connect(cluster);
        cluster.give(Input::Arrival(UPLINK, arrival(1)));
    });
}

/// A BGP session that is down takes the routes on both nodes, so none of the peer's packets arrive.
#[test]
fn node_without_a_route_has_not_been_removed_while_a_service_leads_there() {
    without_direct_routes_to(&[1]).comes_to_find(Cause::RouteMissing, 1, |cluster| {
        fail_to_connect(cluster);
        cluster.calls_service_in_vain(1);
    });
}

#[test]
fn node_whose_pods_answered_until_its_route_went_was_not_drained() {
    let mut cluster = without_direct_routes_to(&[]);
    cluster.stays_quiet_while(5, |it| it.dials(pod(1), Outcome::Connected));
    cluster.apply(Change::RouteGone(direct_route(1)));
    cluster.finds_while(Cause::RouteMissing, host(1), fail_to_connect);
}

#[test]
fn last_packets_of_a_removed_nodes_pods_prove_nothing() {
    let mut cluster = without_direct_routes_to(&[1]);
    cluster.stays_quiet_while(5, |it| it.give(Input::Arrival(UPLINK, arrival(1))));
    cluster.stays_quiet_while(4 * HOLD, fail_to_connect);
    assert_eq!(cluster.state, State::Unknown);
}

#[test]
fn removed_wireguard_peer_is_missed_only_if_pods_talked_to_it_until_then() {
    let with_peers = |nodes: &[Node]| {
        let peers = nodes.iter().map(|&it| (Some(host(it)), vec![range(it)]));
        let peers = peers.collect();
        Input::WireGuard(DEVICE, WireGuardDevice { port: PORT, peers })
    };
    let dial = |cluster: &mut Cluster, outcome| cluster.dials(pod(1), outcome);
    let removed_after = |drained_for| {
        let mut cluster = Cluster::without_overlay();
        cluster.apply(Change::Link(DEVICE, link("wg0", LinkKind::WireGuard)));
        cluster.apply(Change::Address(DEVICE, gateway(0).into()));
        cluster.add_route(route("10.0.0.0/16".parse().unwrap(), DEVICE, None));
        cluster.apply(Change::Link(BRIDGE, link("cni0", LinkKind::Bridge)));
        cluster.apply(Change::Address(BRIDGE, "10.0.0.1/24".parse().unwrap()));
        cluster.add_route(route(range(0), BRIDGE, None));
        write_subnet_file(&mut cluster);
        cluster.give(with_peers(&[1, 2]));
        cluster.stays_quiet_while(10, |it| dial(it, Outcome::Connected));
        cluster.stays_quiet_while(drained_for, |it| dial(it, Outcome::Unanswered));
        cluster.give(with_peers(&[2]));
        cluster
    };
    removed_after(5).doubts_while("may have been removed", |it| dial(it, Outcome::Unanswered));
    removed_after(0).finds_while(Cause::RouteMissing, host(1), |it| {
        dial(it, Outcome::Unanswered)
    });
}

#[test]
fn all_peers_may_be_removed_at_once_unless_the_kernel_flushed_their_routes() {
    without_direct_routes_to(&[1, 2]).doubts_while("may have been removed", |_| {});

    let mut bounced = without_direct_routes_to(&[1, 2]);
    for up in [false, true] {
        bounced.apply(Change::Link(
            UPLINK,
            Link {
                up,
                ..link("eth0", LinkKind::Other)
            },
        ));
    }
    bounced.finds(Cause::RouteMissing, "eth0");
}

/// A rule of the `filter` table whose counter grows with the clock.
fn rule(cluster: &Cluster, chain: &str, position: Option<usize>) -> FirewallRule {
    FirewallRule {
        hook: Hook::Forward,
        table: FirewallTable {
            family: "ip".into(),
            name: "filter".into(),
            is_legacy: false,
        },
        chain: chain.into(),
        position,
        effect: Effect::Drop,
        packets: Some(4 * cluster.now.since(Moment::BOOT).as_secs()),
        source: None,
        tests_mark: false,
    }
}

fn drop_both_ways(cluster: &mut Cluster, reading: Result<Vec<FirewallRule>, String>) {
    cluster.drops_inner(Reason::NETFILTER, 1, true, None);
    cluster.drops_inner(Reason::NETFILTER, 2, false, None);
    cluster.give(Input::DroppingRules(reading));
}

#[test]
fn drops_in_an_unknown_chain_may_be_a_policy_and_those_of_a_default_are_not() {
    let mut cluster = Cluster::running(2);
    cluster.doubts_while("may be a network policy", |it| {
        drop_both_ways(it, Ok(vec![rule(it, "GUARD-POD-1", Some(2))]))
    });
    cluster.doubts_while("cannot read", |it| {
        drop_both_ways(it, Err("it is too large".into()))
    });
    cluster.tick(|it| it.give(Input::Forwarded(DEVICE)));
    assert_eq!(cluster.state, State::Ok);
    cluster.finds_while(Cause::ForwardDropped, "overlay0", |it| {
        drop_both_ways(it, Ok(vec![rule(it, "pods", None)]))
    });
}

/// The default of FORWARD drops SYNs for our pod. The chain `with_ports` accepts some ports.
fn drop_syns(cluster: &mut Cluster, with_ports: &str) {
    let packet = Packet::Inner {
        device: DEVICE,
        forwarded: true,
        mac: Some(mac(1)),
        remote: Some(pod(1)),
        syn: Some(DroppedSyn {
            local: pod(0),
            on: DEVICE,
        }),
        datagram: None,
    };
    let dropped = Dropped {
        reason: Reason::NETFILTER,
        count: 4,
        inbound: true,
        packet,
    };
    cluster.give(Input::Dropped(dropped, None));
    let ports = FirewallRule {
        effect: Effect::AcceptPorts,
        ..rule(cluster, with_ports, Some(1))
    };
    cluster.give(Input::DroppingRules(Ok(vec![
        rule(cluster, "FORWARD", None),
        ports,
    ])));
}

#[test]
fn firewall_that_lists_ports_may_be_meant_to_drop_the_others() {
    let [mut listing, mut beside_docker] = [2, 2].map(Cluster::running);
    listing.start_pod();
    listing.doubts_while("a list of ports", |it| drop_syns(it, "ufw-user-forward"));
    beside_docker.start_pod();
    beside_docker.finds_while(Cause::ForwardDropped, "overlay0", |it| {
        drop_syns(it, "DOCKER")
    });
}

/// One rule drops our pod's UDP, while its TCP passes.
fn drop_udp(cluster: &mut Cluster, chain: &str, position: Option<usize>) {
    let packet = Packet::Inner {
        device: DEVICE,
        forwarded: true,
        mac: None,
        remote: Some(pod(1)),
        syn: None,
        datagram: Some(pod(0)),
    };
    let dropped = Dropped {
        reason: Reason::NETFILTER,
        count: 4,
        inbound: false,
        packet,
    };
    cluster.give(Input::Dropped(dropped, None));
    cluster.give(Input::Forwarded(DEVICE));
    cluster.give(Input::DroppingRules(Ok(vec![rule(
        cluster, chain, position,
    )])));
}

#[test]
fn dropped_udp_is_a_fault_only_if_the_hosts_default_drops_all_of_it() {
    let with_a_pod = || {
        let mut cluster = Cluster::running(2);
        cluster.start_pod();
        cluster
    };
    let healthy: [fn(&mut Cluster); 3] = [
        |it| drop_udp(it, "cali-fw-pod0", Some(3)),
        |it| drop_udp(it, "GUARD-POD-1", Some(2)),
        |it| {
            drop_udp(it, "FORWARD", None);
            it.give(Input::ForwardedUdp(DEVICE));
        },
    ];
    for happen in healthy {
        let mut cluster = with_a_pod();
        cluster.stays_quiet_while(4 * HOLD, happen);
        assert_eq!(cluster.state, State::Ok);
    }
    for chain in ["FORWARD", "transit"] {
        let mut cluster = with_a_pod();
        let drop_all = |it: &mut Cluster| drop_udp(it, chain, None);
        let finding = cluster.finds_while(Cause::ForwardDropped, "overlay0", drop_all);
        assert!(finding.summary.contains("UDP"), "{finding:?}");
        assert_eq!(cluster.state, State::Degraded);
        cluster.recovers();
    }
}

#[test]
fn tcp_of_one_pod_is_blocked_only_if_it_has_ever_crossed() {
    let mut cluster = Cluster::of(2);
    cluster.path(1).block_tcp();
    cluster.doubts_while("no TCP has ever crossed", |_| {});
    cluster.path(1).repair();
    cluster.stays_quiet(HOLD);
    assert_eq!(cluster.state, State::Ok);
    cluster.path(1).block_tcp();
    cluster.finds(Cause::TunnelTcpBlocked, host(1));
}

/// A fault of checksum offload is there from the node's first packet.
#[test]
fn tcp_that_never_crossed_is_blocked_if_several_pods_fail_towards_several() {
    let mut cluster = Cluster::of(2);
    cluster.path(1).block_tcp();
    cluster.comes_to_find(Cause::TunnelTcpBlocked, 1, |it| it.loses(1));
}

#[test]
fn deleted_device_is_missed_only_while_a_pod_or_an_agent_needs_it() {
    let needs: [fn(&mut Cluster); 2] = [Cluster::start_pod, |it| {
        it.give(Input::Agents(Some(vec!["calico-node".into()])))
    }];
    for need in needs {
        let mut cluster = Cluster::running(2);
        cluster.apply(Change::LinkGone {
            index: DEVICE,
            moved_away: false,
        });
        cluster.stays_quiet(4 * HOLD);
        assert_eq!(
            (cluster.state, &*cluster.detail.summary),
            (State::Unknown, "the overlay's device is gone")
        );
        need(&mut cluster);
        cluster.finds(Cause::DeviceMissing, "overlay0");
    }
}

#[test]
fn peer_without_a_route_may_have_left_unless_it_answers() {
    for leave in [Wire::unplug, Wire::block_tunnel] {
        let mut cluster = Cluster::running(2);
        cluster.forget(1, &[Table::Route]);
        leave(cluster.path(1));
        cluster.doubts_while("may have left", |_| {});
        cluster.path(1).repair();
        cluster.finds(Cause::RouteMissing, host(1));
    }
}

#[test]
fn bridge_may_bypass_netfilter_where_kube_proxy_masquerades_everything() {
    const SYSCTL: &str = "net.bridge.bridge-nf-call-iptables";
    let nat = |marks_every_source| {
        Input::Nat(Some(Nat {
            has_services: true,
            marks_every_source,
            ..Nat::default()
        }))
    };
    let mut cluster = Cluster::running(2);
    cluster.set_sysctls(|it| it.bridge_filter_off = Some(SYSCTL.into()));
    cluster.give(nat(true));
    cluster.doubts_while("may masquerade all", |_| {});
    cluster.give(nat(false));
    cluster.finds(Cause::BridgeNetfilterOff, SYSCTL);
}
