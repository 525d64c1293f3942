//! Calico's direct routes, where only a scan finds an address that answers.

use ipnet::IpNet;

use super::cluster::*;
use crate::base::net::address_at;
use crate::base::tables::{Action, Route};
use crate::checks::routing::delivery::{Activity, Method, Outcome};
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
        connects: Some((Outcome::Unanswered, 1)),
        ..Activity::default()
    };
    cluster.give(Input::Traffic(UPLINK, Counterpart::Host(host(1)), activity));
}

#[test]
fn silent_blocks_may_be_empty_unless_our_own_pod_addresses_are_refused_too() {
    let mut cluster = calico();
    cluster.path(1).ignored.push(Method::RangeScan);
    cluster.doubts_while("its last pod may have gone", fail_to_connect);
    cluster.path(1).ignored.push(Method::RangeBounce);
    cluster.finds_while(Cause::PodTrafficBlocked, host(1), fail_to_connect);
}

#[test]
fn silent_blocks_are_not_empty_while_a_service_leads_there() {
    let mut cluster = calico();
    cluster.path(1).ignored.push(Method::RangeScan);
    cluster.doubts_while("its last pod may have gone", fail_to_connect);
    cluster.comes_to_find(Cause::PodTrafficBlocked, 1, |cluster| {
        fail_to_connect(cluster);
        cluster.calls_service_in_vain(1);
    });
}

#[test]
fn late_acknowledgement_does_not_excuse_silent_blocks() {
    let mut cluster = calico();
    cluster.stays_quiet_while(5, fail_to_connect);
    let late = Activity {
        has_acks: true,
        ..Activity::default()
    };
    cluster.give(Input::Traffic(UPLINK, Counterpart::Host(host(1)), late));
    cluster.path(1).ignored.push(Method::RangeScan);
    cluster.doubts_while("its last pod may have gone", fail_to_connect);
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
