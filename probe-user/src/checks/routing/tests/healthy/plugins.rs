//! Setups of real plugins that resemble a fault, each beside the real fault.

use std::net::IpAddr;

use ipnet::IpNet;

use super::is_healthy;
use crate::base::net::{Ifindex, address_at};
use crate::base::tables::*;
use crate::checks::routing::state::*;
use crate::checks::routing::tests::cluster::*;
use crate::checks::routing::topology::*;
use crate::contract::report::{Cause, State};

const CILIUM_HOST: Ifindex = Ifindex(20);
const INTERFACE: Ifindex = Ifindex(21);
const POD: Ifindex = Ifindex(30);
const OTHER_POD: Ifindex = Ifindex(31);
const POD_TABLE: u32 = 101;

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn add_link(cluster: &mut Cluster, index: Ifindex, name: &str, mtu: u32) {
    cluster.apply(Change::Link(
        index,
        Link {
            mtu,
            ..link(name, LinkKind::Other)
        },
    ));
}

fn add_pod(cluster: &mut Cluster, index: Ifindex, name: &str, master: Option<Ifindex>, mtu: u32) {
    let link = Link {
        far_end: Some(FarEnd {
            namespace: index.0,
            index,
        }),
        bridged: master.is_some(),
        master,
        mtu,
        ..link(name, LinkKind::Other)
    };
    cluster.apply(Change::Link(index, link));
}

fn add_routed_pod(cluster: &mut Cluster, name: &str, address: IpAddr, mtu: u32) {
    add_pod(cluster, POD, name, None, mtu);
    cluster.add_route(route(address.into(), POD, None));
}

/// An address from Cilium's own pool.
fn router(node: Node) -> IpAddr {
    address_at(
        IpNet::new_assert(address("10.200.0.0"), 16),
        256 * u32::from(node) + 77,
    )
    .unwrap()
}

fn pool(node: Node) -> IpNet {
    IpNet::new_assert(router(node), 24).trunc()
}

/// Cilium with native routing, two peers, and no route of its own.
fn add_cilium(cluster: &mut Cluster) {
    add_link(cluster, CILIUM_HOST, "cilium_host", 1450);
    cluster.apply(Change::Address(CILIUM_HOST, router(0).into()));
    let node = |node| MappedNode {
        host: host(node),
        router: router(node),
        health_endpoint: None,
        ranges: vec![pool(node)],
        skips_tunnel: false,
    };
    cluster.give(Input::PluginMap(Some(PluginMap {
        name: MapName::Ipcache,
        nodes: Ok(vec![node(1), node(2)]),
    })));
}

fn cilium() -> Cluster {
    let mut cluster = Cluster::without_overlay();
    add_cilium(&mut cluster);
    cluster
}

fn route_own_pool(cluster: &mut Cluster) {
    cluster.add_route(route(pool(0), CILIUM_HOST, Some(router(0))));
}

fn silence_routers(cluster: &mut Cluster) {
    (1..=2).for_each(|node| cluster.path(node).block_tunnel());
}

#[test]
fn chained_cilium_is_unknown_and_says_why() {
    let setups: [fn(&mut Cluster); 3] = [
        |_| {},
        |it| add_routed_pod(it, "azv1", address("172.16.9.9"), 1450),
        // Older releases route their pool and run a health endpoint all the same.
        |it| {
            add_routed_pod(it, "eni1", address("172.16.9.9"), 1450);
            add_pod(it, OTHER_POD, "lxc_health", None, 1450);
            route_own_pool(it);
        },
    ];
    for setup in setups {
        let mut cluster = cilium();
        setup(&mut cluster);
        silence_routers(&mut cluster);
        cluster.stays_quiet(3 * HOLD);
        assert_eq!((cluster.state, cluster.probes_sent), (State::Unknown, 0));
        let notes = &cluster.detail.notes;
        assert!(notes.iter().any(|it| it.contains("chained")), "{notes:?}");
    }
}

#[test]
fn plugin_under_a_chained_cilium_is_judged_by_its_own_peers() {
    let mut cluster = Cluster::of(2);
    add_pod(&mut cluster, POD, "veth1", Some(BRIDGE), 1450);
    add_cilium(&mut cluster);
    cluster.stays_quiet(HOLD);
    assert_eq!(Vec::from_iter(cluster.seen().overlays.keys()), [&DEVICE]);
    assert_eq!(cluster.state, State::Ok);
}

#[test]
fn cilium_network_that_never_worked_is_found() {
    let setups: [fn(&mut Cluster); 2] = [route_own_pool, |it| {
        add_routed_pod(it, "lxc1", address("172.16.9.9"), 1450)
    }];
    for setup in setups {
        let mut cluster = cilium();
        setup(&mut cluster);
        silence_routers(&mut cluster);
        cluster.finds(Cause::PodTrafficBlocked, "eth0");
        assert_eq!(cluster.state, State::Failed);
    }
}

/// Each setup makes a node whose pods send at most 1300 bytes to peer 1, though its devices allow
/// more.
const SMALLER_PODS: [fn() -> Cluster; 5] = [
    || {
        let mut cluster = Cluster::of(2);
        let to_peer = route(range(1), DEVICE, Some(gateway(1)));
        cluster.add_route(Route {
            mtu: Some(1300),
            ..to_peer
        });
        cluster
    },
    || {
        let mut cluster = flannel_with_a_bridge();
        add_pod(&mut cluster, POD, "veth1", Some(BRIDGE), 1300);
        cluster.apply(Change::Link(INTERFACE, link("docker0", LinkKind::Bridge)));
        add_pod(&mut cluster, OTHER_POD, "veth2", Some(INTERFACE), 1500);
        cluster
    },
    || {
        let mut cluster = Cluster::of(2);
        add_routed_pod(&mut cluster, "cali1", pod(0), 1300);
        cluster
    },
    || {
        let mut cluster = cilium();
        add_pod(&mut cluster, POD, "lxc1", None, 1450);
        let to_peer = route(pool(1), UPLINK, Some(host(1)));
        cluster.add_route(Route {
            mtu: Some(1300),
            ..to_peer
        });
        cluster.add_route(route(pool(2), UPLINK, Some(host(2))));
        cluster
    },
    || {
        let mut cluster = cilium();
        add_pod(&mut cluster, POD, "lxc1", None, 1450);
        cluster.apply(Change::Link(
            INTERFACE,
            Link {
                mtu: 1300,
                ..link("cilium_wg0", LinkKind::WireGuard)
            },
        ));
        cluster
    },
];

fn flannel_with_a_bridge() -> Cluster {
    let mut cluster = Cluster::of(2);
    cluster.apply(Change::Address(BRIDGE, "10.0.0.1/24".parse().unwrap()));
    cluster
}

#[test]
fn a_path_must_pass_what_pods_send_and_no_more() {
    for setup in SMALLER_PODS {
        let (mut fits, mut is_narrow) = (setup(), setup());
        fits.path(1).largest = Some(1300);
        is_healthy(fits, |_| {});
        is_narrow.path(1).largest = Some(1299);
        is_narrow.finds(Cause::MtuBlackhole, host(1));
    }
}

#[test]
fn narrow_path_matters_until_the_last_large_pod_is_gone() {
    let mut cluster = flannel_with_a_bridge();
    add_pod(&mut cluster, POD, "veth1", Some(BRIDGE), 1450);
    add_pod(&mut cluster, OTHER_POD, "veth2", Some(BRIDGE), 1300);
    cluster.path(1).largest = Some(1300);
    cluster.finds(Cause::MtuBlackhole, host(1));
    for index in [POD, OTHER_POD] {
        cluster.apply(Change::LinkGone {
            index,
            moved_away: false,
        });
        cluster.recovers();
    }
}

#[test]
fn pods_that_start_with_a_smaller_end_do_not_hide_a_narrow_path() {
    let mut cluster = flannel_with_a_bridge();
    cluster.path(1).largest = Some(1299);
    let mut links = (POD.0..).map(Ifindex);
    cluster.finds_while(Cause::MtuBlackhole, host(1), |cluster| {
        let link = links.next().unwrap();
        add_pod(
            cluster,
            link,
            &format!("veth{}", link.0),
            Some(BRIDGE),
            1450,
        );
        cluster.give(Input::Refresh);
        cluster.give(Input::PodMtu(link, 1300));
        cluster.give(Input::Refresh);
    });
    cluster.path(1).largest = Some(1300);
    cluster.recovers();
}

fn way_out() -> Route {
    let anywhere = "0.0.0.0/0".parse().unwrap();
    Route {
        table: POD_TABLE,
        ..route(anywhere, INTERFACE, Some(address("172.16.0.1")))
    }
}

/// A pod of AWS's plugin that leaves by an interface other than the first.
fn aws(interface: &str) -> Cluster {
    let mut cluster = Cluster::without_overlay();
    add_link(&mut cluster, INTERFACE, interface, 1450);
    cluster.add_route(way_out());
    add_routed_pod(&mut cluster, "eni1", pod(0), 1450);
    let pod = Some(pod(0).into());
    cluster.apply(Change::Rule(Rule {
        to: pod,
        ..Rule::to_table(false, 512, MAIN_TABLE)
    }));
    cluster.apply(Change::Rule(Rule {
        from: pod,
        ..Rule::to_table(false, 1536, POD_TABLE)
    }));
    cluster
}

#[test]
fn pod_with_a_security_group_needs_its_route_and_no_address() {
    let mut cluster = aws("vlan.eth.1");
    cluster.stays_quiet(3 * HOLD);
    cluster.apply(Change::RouteGone(way_out()));
    cluster.finds(Cause::PodLinkBroken, "table 101");
}

#[test]
fn interface_that_loses_its_routes_with_its_address_is_named() {
    let (mut cluster, own) = (aws("eth1"), "172.16.9.2/24".parse().unwrap());
    cluster.apply(Change::Address(INTERFACE, own));
    cluster.stays_quiet(HOLD);
    cluster.apply(Change::AddressGone(INTERFACE, own));
    cluster.apply(Change::RouteGone(way_out()));
    cluster.finds(Cause::PodLinkBroken, "eth1");
}

/// The device's first address stays the source of pings, and peers have no route back to it.
#[test]
fn answers_to_an_earlier_address_are_not_expected_after_renumbering() {
    let mut cluster = Cluster::running(2);
    cluster.stays_quiet(4 * HOLD);
    cluster.apply(Change::Address(DEVICE, gateway(9).into()));
    cluster.give(Input::Refresh);
    let mut paths = cluster.seen().overlays[&DEVICE].paths.iter();
    assert!(paths.all(|it| it.working().is_none()));
    (1..=2).for_each(|node| cluster.path(node).ignored.extend(IP_PROBES));
    is_healthy(cluster, |_| {});
}
