//! Calico's direct routes, where only a scan finds an address that answers.

use ipnet::IpNet;

use super::cluster::*;
use crate::base::net::address_at;
use crate::base::tables::{Action, Route};
use crate::checks::routing::delivery::{Activity, Method};
use crate::checks::routing::state::{Counterpart, Input};
use crate::contract::report::{Cause, State};

pub const BIRD: u8 = 12;

fn calico() -> Cluster {
    let mut cluster = Cluster::without_overlay();
    for (node, start) in (0..3).flat_map(|node| [0, 64, 128, 192].map(|it| (node, it))) {
        let block = IpNet::new_assert(address_at(range(node), start).unwrap(), 26);
        let route = route(block, UPLINK, Some(host(node)));
        cluster.add_route(Route {
            protocol: BIRD,
            action: if node == 0 {
                Action::Blackhole
            } else {
                route.action
            },
            ..route
        });
    }
    cluster.stays_quiet(10);
    assert_eq!(cluster.state, State::Ok);
    cluster
}

pub fn fail_to_connect(cluster: &mut Cluster) {
    let activity = Activity {
        workload: 1,
        syns_sent: 1,
        ..Activity::default()
    };
    cluster.give(Input::Traffic(UPLINK, Counterpart::Host(host(1)), activity));
}

#[test]
fn filtered_blocks_are_not_ok_while_the_scan_goes_on() {
    let mut cluster = calico();
    cluster.path(1).ignored.push(Method::RangeScan);
    let mut states = Vec::new();
    while cluster.findings.is_empty() && states.len() < 120 {
        cluster.tick(fail_to_connect);
        states.push(cluster.state);
    }
    assert_eq!(
        cluster.brief(),
        [(Cause::PodTrafficBlocked, host(1).to_string())]
    );
    let overdue = &states[HOLD as usize + 3..];
    assert!(
        overdue.contains(&State::Unknown) && !overdue.contains(&State::Ok),
        "{states:?}"
    );
}

#[test]
fn idle_peer_without_pods_and_a_policy_that_denies_stay_ok() {
    let mut cluster = calico();
    cluster.path(2).ignored.push(Method::RangeScan);
    for _ in 0..120 {
        cluster.stays_quiet_while(1, fail_to_connect);
        assert_eq!(cluster.state, State::Ok);
    }
}
