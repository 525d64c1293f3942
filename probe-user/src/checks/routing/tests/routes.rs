//! Unusual routes and links: those that cut pods off, and those that only look as if they did.

use ipnet::IpNet;

use super::cluster::*;
use crate::base::net::Ifindex;
use crate::base::tables::*;
use crate::checks::routing::state::Input;
use crate::checks::routing::topology::Arrival;
use crate::contract::report::{Cause, State};
use crate::engine::assessment::Symptom;

fn blackhole(to: IpNet) -> Route {
    Route {
        action: Action::Blackhole,
        ..route(to, UPLINK, None)
    }
}

#[track_caller]
fn assert_mentions(finding: &Symptom, words: impl ToString) {
    let text = [&*finding.summary, &finding.evidence.join("\n")].join("\n");
    assert!(text.contains(&words.to_string()), "{finding:#?}");
}

#[test]
fn one_lost_block_among_several_is_a_missing_route() {
    let mut cluster = Cluster::of(2);
    let lost = route("10.0.77.0/26".parse().unwrap(), DEVICE, Some(gateway(1)));
    let from_lost_block = Arrival {
        source: "10.0.77.9".parse().unwrap(),
        ..arrival(1)
    };
    let finding = cluster.finds_while(Cause::RouteMissing, host(1), |cluster| {
        cluster.hears(from_lost_block)
    });
    assert_mentions(&finding, from_lost_block.source);
    cluster.add_route(lost);
    cluster.recovers();
}

/// Calico adds a blackhole for each of the node's own blocks.
#[test]
fn own_block_that_covers_a_host_is_an_overlap() {
    let mut cluster = Cluster::of(2);
    let block = IpNet::new_assert(host(2), 31);
    cluster.add_route(blackhole(block));
    cluster.path(2).unplug();
    assert_mentions(&cluster.finds(Cause::CidrOverlap, host(2)), block);
    cluster.apply(Change::RouteGone(blackhole(block)));
    cluster.path(2).repair();
    cluster.recovers();
}

#[test]
fn blackhole_behind_more_specific_routes_to_the_hosts_is_healthy() {
    let mut cluster = Cluster::of(2);
    for node in 1..=2 {
        cluster.add_route(route(host(node).into(), UPLINK, "172.16.0.1".parse().ok()));
    }
    cluster.add_route(blackhole("172.16.0.0/12".parse().unwrap()));
    cluster.stays_quiet(3 * HOLD);
    assert_eq!(cluster.state, State::Ok);
}

#[test]
fn peer_routed_by_a_policy_rule_is_healthy() {
    let mut cluster = Cluster::of(2);
    cluster.forget(1, &[Table::Route]);
    cluster.add_route(Route {
        table: 90,
        ..route(range(1), DEVICE, Some(gateway(1)))
    });
    cluster.apply(Change::Rule(Rule {
        to: Some(range(1)),
        ..Rule::to_table(false, 32_765, 90)
    }));
    cluster.path(1).dialled = true;
    cluster.stays_quiet_while(3 * HOLD, |cluster| cluster.hears(arrival(1)));
    assert_eq!(cluster.state, State::Ok);
}

#[test]
fn narrow_path_with_a_device_mtu_to_match_is_healthy() {
    let mut cluster = Cluster::running(2);
    let mtu = 1350;
    cluster.apply(Change::Link(DEVICE, Link { mtu, ..device() }));
    cluster.path(1).largest = Some(mtu);
    cluster.stays_quiet(3 * HOLD);
    assert_eq!(cluster.state, State::Ok);
}

#[test]
fn name_of_a_link_is_quoted_in_a_suggested_command() {
    let (mut cluster, pod_link) = (Cluster::running(2), Ifindex(30));
    let to_pod = Link {
        far_end: Some(FarEnd {
            namespace: 1,
            index: pod_link,
        }),
        bridged: true,
        master: Some(BRIDGE),
        ..link("veth1", LinkKind::Other)
    };
    cluster.apply(Change::Link(pod_link, to_pod));
    cluster.give(Input::PodAddresses(pod_link, vec![pod(0).into()]));
    let down = Link {
        up: false,
        ..link("x;id", LinkKind::Bridge)
    };
    cluster.apply(Change::Link(BRIDGE, down));
    let finding = cluster.finds(Cause::PodLinkBroken, "x;id");
    assert_eq!(finding.next, "ip link set 'x;id' up");
}
