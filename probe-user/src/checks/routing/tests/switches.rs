//! Antrea and Weave, and what resembles their faults. The recordings have the faults themselves.

use ipnet::IpNet;
use jiff::Timestamp;

use super::cluster::*;
use crate::base::net::{Ifindex, address_at};
use crate::base::tables::{Change, FarEnd, Link, LinkKind};
use crate::checks::routing::state::Input;
use crate::checks::routing::topology::roster::RosterChange;
use crate::contract::report::{Cause, State};
use crate::roster::Node as Object;

const DATAPATH: Ifindex = Ifindex(20);
const TUNNEL: Ifindex = Ifindex(21);
const ROUTER_LINKS: Ifindex = Ifindex(22);
const POD: Ifindex = Ifindex(30);
const OTHER_POD: Ifindex = Ifindex(31);

fn port(name: &str, kind: LinkKind, master: Option<Ifindex>) -> Link {
    Link {
        bridged: master.is_some(),
        master,
        ..link(name, kind)
    }
}

fn add_pod(cluster: &mut Cluster, index: Ifindex, master: Option<Ifindex>, address: &str) {
    let link = Link {
        far_end: Some(FarEnd {
            namespace: index.0,
            index,
        }),
        ..port(&format!("veth{}", index.0), LinkKind::Other, master)
    };
    cluster.apply(Change::Link(index, link));
    cluster.give(Input::PodAddresses(index, vec![address.parse().unwrap()]));
}

fn own_address() -> IpNet {
    "10.0.0.1/24".parse().unwrap()
}

fn antrea(gateway: &str) -> Cluster {
    let mut cluster = Cluster::without_overlay();
    cluster.apply(Change::Link(DATAPATH, link("ovs-system", LinkKind::Switch)));
    let tunnel = port(
        "genev_sys_6081",
        LinkKind::Geneve { port: 6081 },
        Some(DATAPATH),
    );
    cluster.apply(Change::Link(TUNNEL, tunnel));
    cluster.apply(Change::Link(DEVICE, link(gateway, LinkKind::Switch)));
    cluster.apply(Change::Address(DEVICE, own_address()));
    for node in 0..3 {
        let via = address_at(range(node), 1).filter(|_| node > 0);
        cluster.add_route(route(range(node), DEVICE, via));
    }
    add_pod(&mut cluster, POD, Some(DATAPATH), "10.0.0.9/24");
    cluster.stays_quiet(6);
    assert_eq!(cluster.state, State::Ok);
    cluster
}

fn add_weaves_bridge(cluster: &mut Cluster) {
    let address: IpNet = "10.32.0.1/12".parse().unwrap();
    cluster.apply(Change::Link(DATAPATH, link("weave", LinkKind::Bridge)));
    cluster.apply(Change::Address(DATAPATH, address));
    cluster.add_route(route(address.trunc(), DATAPATH, None));
}

/// Weave without its fast datapath, and with a roster of our own Node and four others.
fn weave(change: impl FnOnce(&mut [Object])) -> Cluster {
    let mut cluster = Cluster::without_overlay();
    add_weaves_bridge(&mut cluster);
    cluster.apply(Change::Link(
        ROUTER_LINKS,
        port("vethwe-bridge", LinkKind::Other, Some(DATAPATH)),
    ));
    add_pod(&mut cluster, POD, Some(DATAPATH), "10.32.0.9/12");
    let mut nodes = Vec::from_iter((0..5).map(|node| Object {
        name: format!("w{node}"),
        addresses: vec![host(node)],
        ready_since: Some(Timestamp::UNIX_EPOCH),
        ..Object::default()
    }));
    change(&mut nodes);
    cluster.give(Input::Roster(RosterChange::OwnName("w0".into())));
    for node in nodes {
        cluster.give(Input::Roster(RosterChange::Node(
            node.into(),
            Timestamp::MAX,
        )));
    }
    cluster
}

#[test]
fn renamed_gateway_stays_named_after_its_peers_are_forgotten() {
    let mut cluster = antrea("gw0");
    cluster.apply(Change::AddressGone(DEVICE, own_address()));
    for node in 0..3 {
        let via = address_at(range(node), 1).filter(|_| node > 0);
        cluster.apply(Change::RouteGone(route(range(node), DEVICE, via)));
    }
    cluster.finds(Cause::PodLinkBroken, "gw0");
    cluster.stays_open(700, cluster.findings[0].since);
}

#[test]
fn route_that_takes_the_hosts_packets_from_its_pods_is_named() {
    let mut cluster = antrea("antrea-gw0");
    cluster.add_route(route("10.0.0.0/25".parse().unwrap(), UPLINK, Some(host(9))));
    cluster.finds(Cause::RouteDiverted, "10.0.0.0/25");
}

#[test]
fn other_networks_on_the_switch_and_beside_it_are_healthy() {
    let mut cluster = antrea("antrea-gw0");
    add_pod(&mut cluster, OTHER_POD, Some(DATAPATH), "192.168.7.9/24");
    add_pod(&mut cluster, Ifindex(32), None, "192.168.7.10/24");
    cluster.apply(Change::Link(BRIDGE, link("docker0", LinkKind::Bridge)));
    add_pod(&mut cluster, Ifindex(33), Some(BRIDGE), "10.0.0.77/24");
    cluster.stays_quiet(3 * HOLD);
    assert_eq!(cluster.state, State::Ok);
}

#[test]
fn antrea_that_only_enforces_policies_is_healthy() {
    let mut cluster = Cluster::without_overlay();
    cluster.apply(Change::Link(DATAPATH, link("ovs-system", LinkKind::Switch)));
    cluster.apply(Change::Link(DEVICE, link("antrea-gw0", LinkKind::Switch)));
    add_pod(&mut cluster, POD, Some(DATAPATH), "172.16.9.9/16");
    let to_pod = route("172.16.9.9/32".parse().unwrap(), DEVICE, None);
    cluster.add_route(to_pod);
    cluster.stays_quiet(3 * HOLD);
    cluster.apply(Change::RouteGone(to_pod));
    cluster.finds(Cause::PodLinkBroken, "antrea-gw0");
}

#[test]
fn pods_that_each_get_their_address_before_their_port_are_healthy() {
    let mut cluster = antrea("antrea-gw0");
    for place in 40..100 {
        let address = format!("10.0.0.{place}/24");
        add_pod(&mut cluster, Ifindex(place), None, &address);
        cluster.stays_quiet(2);
        add_pod(&mut cluster, Ifindex(place), Some(DATAPATH), &address);
    }
}

#[test]
fn bridge_that_weave_has_left_behind_is_healthy() {
    let mut cluster = Cluster::running(3);
    add_weaves_bridge(&mut cluster);
    add_pod(&mut cluster, POD, None, "10.32.0.9/32");
    add_pod(&mut cluster, OTHER_POD, None, "10.32.0.10/12");
    cluster.add_route(route("10.32.0.10/32".parse().unwrap(), OTHER_POD, None));
    cluster.stays_quiet(3 * HOLD);
    assert_eq!(cluster.state, State::Ok);
}

#[test]
fn nodes_that_do_not_run_weave_are_no_peers() {
    let mut cluster = weave(|nodes| {
        (
            nodes[2].is_windows,
            nodes[3].ready_since,
            nodes[4].is_virtual,
        ) = (true, None, true);
    });
    (2..5).for_each(|node| cluster.path(node).block_tunnel());
    cluster.stays_quiet(3 * HOLD);
    assert_eq!(cluster.detail.summary, "1 peer reached");
}

#[test]
fn weave_with_strict_arp_is_unknown_and_says_why() {
    let mut cluster = weave(|_| {});
    (1..5).for_each(|node| cluster.path(node).block_tunnel());
    cluster.stays_quiet(1);
    let mut sysctls = cluster.seen().overlays[&DATAPATH].settings.clone();
    sysctls.ignores_arp_for_other_devices = true;
    cluster.give(Input::Sysctls(DATAPATH, sysctls));
    cluster.stays_quiet(3 * HOLD);
    assert_eq!(cluster.state, State::Unknown);
    assert!(
        cluster.detail.notes.concat().contains("arp_ignore"),
        "{:?}",
        cluster.detail
    );
}
