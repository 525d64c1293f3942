//! The savings that keep the check cheap and quick must not change any verdict.

use std::net::Ipv4Addr;
use std::time::Duration;

use ipnet::IpNet;

use super::cluster::*;
use crate::base::net::Ifindex;
use crate::base::tables::*;
use crate::checks::routing::delivery::*;
use crate::checks::routing::state::*;
use crate::checks::routing::topology::*;
use crate::contract::report::{Cause, State};

const MANY: Node = 1000;
const BIRD: u8 = 12;

fn at_rest() -> Cluster {
    let mut cluster = Cluster::running(3);
    cluster.path(2).dialled = true;
    cluster.stays_quiet_while(130, |it| assert!(!it.is_capturing()));
    cluster
}

#[test]
fn neither_a_policy_nor_a_host_firewall_starts_a_capture() {
    for ignored in [vec![], IP_PROBES.into()] {
        let mut cluster = at_rest();
        cluster.path(2).ignored = ignored;
        (cluster.path(1).dialled, cluster.path(1).refuses_dials) = (true, true);
        cluster.stays_quiet_while(130, |it| assert!(!it.is_capturing()));
    }
}

#[test]
fn a_silent_peer_and_an_unknown_sender_start_a_capture_that_ends_with_them() {
    let mut cluster = at_rest();
    cluster.path(1).block_tunnel();
    cluster.stays_quiet(6);
    assert!(cluster.is_capturing());
    cluster.path(1).repair();
    cluster.stays_quiet(5);
    assert!(!cluster.is_capturing());

    cluster.stays_quiet_while(2, |it| it.hears(arrival(9)));
    assert!(cluster.is_capturing());
    cluster.stays_quiet(12);
    assert!(!cluster.is_capturing());
}

#[test]
fn a_dead_node_that_is_still_dialled_costs_only_short_captures() {
    let mut cluster = at_rest();
    cluster.path(2).unplug();
    cluster.finds(Cause::PeerUnreachable, host(2));
    let is_captured = |_: &u64| {
        cluster.tick(|_| {});
        cluster.is_capturing()
    };
    assert_eq!((0..120).filter(is_captured).count(), 6);
}

/// How many seconds pass until there is a finding, with the daemon's default holds.
fn seconds_to_find(fault: impl FnOnce(&mut Cluster), mut happen: impl FnMut(&mut Cluster)) -> u64 {
    let mut cluster = Cluster::running(3).with_short_hold(Duration::from_secs(3));
    fault(&mut cluster);
    let opens = |_: &u64| {
        cluster.tick(&mut happen);
        !cluster.findings.is_empty()
    };
    let seconds = (1..60).find(opens).expect("a finding");
    let found = cluster.brief();
    for _ in 0..HOLD {
        cluster.tick(|_| {});
        assert_eq!(cluster.brief(), found, "it closed before the whole hold");
    }
    seconds
}

#[test]
fn what_the_nodes_own_state_proves_is_found_within_five_seconds() {
    let down = Link {
        up: false,
        ..device()
    };
    let blackhole = Route {
        action: Action::Blackhole,
        ..route(IpNet::new_assert(gateway(1), 25), DEVICE, None)
    };
    let forwarding = |it: &mut Sysctls| it.forwarding_off = Some("net.ipv4.ip_forward".into());
    let found_after = [
        seconds_to_find(|it| it.set_sysctls(forwarding), |_| {}),
        seconds_to_find(|it| it.apply(Change::Link(DEVICE, down)), |_| {}),
        seconds_to_find(|it| it.add_route(blackhole), |_| {}),
        seconds_to_find(
            |it| it.forget(1, &[Table::Fdb]),
            |it| it.drops_inner(Reason::NO_FDB_ENTRY, 1, false, None),
        ),
        seconds_to_find(
            |it| it.forget(1, &[Table::Route]),
            |it| it.hears(arrival(1)),
        ),
        seconds_to_find(
            |it| it.forget(1, &[Table::Neighbor]),
            |it| it.give(Input::Missed(DEVICE, gateway(1), 1)),
        ),
    ];
    assert_eq!(found_after, [4; 6]);
}

#[test]
fn a_peer_that_stops_forwarding_is_found_as_soon_as_a_blocked_tunnel() {
    let mut cluster = Cluster::running(3);
    cluster.path(1).dialled = true;
    cluster.stays(State::Ok, |_| {});
    cluster.path(1).refuses_dials = true;
    cluster.path(1).ignored.push(Method::RangeBounce);
    let opens = |_: &u64| {
        cluster.tick(|_| {});
        !cluster.findings.is_empty()
    };
    let seconds = (1..60).find(opens).expect("a finding");
    assert!(seconds <= HOLD + 2, "{seconds}");
}

#[test]
fn what_may_be_a_step_of_an_agents_work_waits_for_the_whole_hold() {
    let deleted = Change::LinkGone {
        index: DEVICE,
        moved_away: false,
    };
    let found_after = [
        seconds_to_find(
            |it| {
                it.start_pod();
                it.apply(deleted)
            },
            |_| {},
        ),
        seconds_to_find(|it| it.forget(1, &[Table::Fdb]), |_| {}),
        seconds_to_find(
            |it| it.program(9, &[Table::Neighbor, Table::Route]),
            |it| it.drops_inner(Reason::NO_FDB_ENTRY, 9, false, None),
        ),
    ];
    assert_eq!(found_after, [HOLD + 1; 3]);
}

#[test]
fn pods_and_foreign_routes_leave_the_peers_of_large_tables_for_later() {
    let mut cluster = Cluster::running(MANY);
    let (veth, router) = (Ifindex(50), Ipv4Addr::new(172, 16, 0, 1).into());
    cluster.apply(Change::Link(veth, link("veth1", LinkKind::Other)));
    cluster.add_route(route("fe80::/64".parse().unwrap(), veth, None));
    cluster.add_route(Route {
        protocol: BIRD,
        ..route("32.0.5.0/24".parse().unwrap(), UPLINK, Some(router))
    });
    assert!(cluster.seen().needs_refresh() && !cluster.seen().are_peers_stale());
    let become_stale = |_: &u64| {
        cluster.tick(|_| {});
        cluster.seen().are_peers_stale()
    };
    assert_eq!((1..10).find(become_stale), Some(7));
}

#[test]
fn a_change_that_concerns_a_peer_never_waits() {
    let router = Some(Ipv4Addr::new(172, 16, 0, 1).into());
    let via_router = |to: IpNet| Change::Route {
        route: route(to, UPLINK, router),
        replacing: false,
    };
    let uplink_down = Link {
        up: false,
        ..link("eth0", LinkKind::Other)
    };
    for change in [
        via_router(host(7).into()),
        via_router(IpNet::new_assert(gateway(7), 25)),
        via_router("8.0.0.0/6".parse().unwrap()),
        Change::Link(UPLINK, uplink_down),
        Change::AddressGone(UPLINK, host(0).into()),
        Change::FdbGone(DEVICE, mac(7), host(7)),
    ] {
        let mut cluster = Cluster::of(MANY);
        cluster.give(Input::Refresh);
        cluster.apply(change.clone());
        assert!(cluster.seen().are_peers_stale(), "{change:?}");
    }
}

#[test]
fn a_diversion_among_many_peers_is_found_in_time() {
    let mut cluster = Cluster::running(MANY);
    let part = IpNet::new_assert(gateway(7), 25);
    cluster.add_route(Route {
        action: Action::Blackhole,
        ..route(part, DEVICE, None)
    });
    cluster.finds(Cause::RouteDiverted, part);
}
