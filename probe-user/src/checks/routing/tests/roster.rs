//! The rules that need the roster, and their healthy look-alikes.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::cluster::*;
use crate::base::clock::Span;
use crate::base::net::Ifindex;
use crate::base::tables::{Change, FarEnd, Link, LinkKind};
use crate::checks::routing::delivery::{Method, Probe, Size};
use crate::checks::routing::state::{Input, PeerId};
use crate::checks::routing::topology::roster::RosterChange;
use crate::checks::routing::topology::{FlannelLease, PeerName};
use crate::contract::report::{Cause, State};
use crate::roster::{Leaving, Node as Object, Plugin};

/// The API server's time whenever a Node is read.
const NOW: Timestamp = Timestamp::constant(1_700_000_000, 0);

fn object(node: Node) -> Object {
    let a_month_ago = NOW - Duration::from_secs(30 * 24 * 3600);
    Object {
        name: format!("w{node}"),
        addresses: vec![host(node)],
        ranges: vec![range(node)],
        created: a_month_ago,
        ready_since: Some(a_month_ago),
        plugin: Some(Plugin::Flannel),
        ..Object::default()
    }
}

/// Our own Node, and the Nodes of the peers 1 to `peers`.
fn objects(peers: Node) -> Vec<Object> {
    (0..=peers).map(object).collect()
}

fn tell(cluster: &mut Cluster, change: RosterChange) {
    cluster.give(Input::Roster(change));
    cluster.give(Input::Refresh);
}

/// The watcher says that the roster is complete.
fn heartbeat(cluster: &mut Cluster) {
    let until = cluster.now + Duration::from_millis(1);
    tell(cluster, RosterChange::CompleteUntil(until));
}

fn lose_the_watcher(cluster: &mut Cluster) {
    tell(cluster, RosterChange::Stale(Some("refused".into())));
}

fn read(cluster: &mut Cluster, objects: &[Object]) {
    let roster = &cluster.seen().roster;
    let own_name = (roster.own_name().is_empty()).then(|| RosterChange::OwnName("w0".into()));
    let names = roster.members().iter().map(|it| it.name().to_owned());
    let gone = names.filter(|name| objects.iter().all(|it| it.name != *name));
    let changes = own_name.into_iter().chain(gone.map(RosterChange::Removed));
    let nodes = objects
        .iter()
        .map(|it| RosterChange::Node(it.clone().into(), NOW));
    for change in Vec::from_iter(changes.chain(nodes)) {
        cluster.give(Input::Roster(change));
    }
    heartbeat(cluster);
}

fn with_roster(peers: Node, objects: &[Object]) -> Cluster {
    let mut cluster = Cluster::running(peers);
    read(&mut cluster, objects);
    cluster
}

/// Peer 3 breaks, and the roster is read once the failure has been noticed.
fn after_outage(objects: &[Object], outage: fn(&mut Wire)) -> Cluster {
    let mut cluster = with_roster(3, &self::objects(3));
    outage(cluster.path(3));
    cluster.stays_quiet(6);
    read(&mut cluster, objects);
    cluster
}

pub fn write_subnet_file(cluster: &mut Cluster) {
    cluster.give(Input::Flannel(Some(FlannelLease {
        agent: None,
        networks: vec!["10.0.0.0/16".parse().unwrap()],
        subnets: vec![range(0)],
        mtu: 1450,
        masquerades: false,
    })));
}

#[track_caller]
fn opens(cluster: &mut Cluster, cause: Cause, subject: impl ToString) {
    (0..HOLD + 8).for_each(|_| cluster.tick(|_| {}));
    assert_eq!(cluster.brief(), [(cause, subject.to_string())]);
}

#[track_caller]
fn stays_ok_with_note(cluster: &mut Cluster, words: &str) {
    cluster.stays_quiet(4 * HOLD);
    let notes = cluster.detail.notes.join("\n");
    assert!(notes.contains(words), "{notes}");
    assert_eq!(cluster.state, State::Ok);
}

#[test]
fn a_finding_names_the_node_and_keeps_its_subject() {
    let mut cluster = with_roster(3, &objects(3));
    cluster.path(2).block_tunnel();
    let found = cluster.finds(Cause::TunnelBlocked, host(2));
    assert!(
        found.summary.starts_with("w2 (172.16.0.18) answers"),
        "{found:#?}"
    );
    assert!(found.next.starts_with("allow UDP"), "{found:#?}");
}

#[test]
fn a_dead_node_yields_its_name_to_the_one_that_has_its_address() {
    let mut nodes = objects(3);
    nodes.push(object(2));
    (nodes[4].name, nodes[4].ready_since) = ("old".into(), None);
    let mut cluster = with_roster(3, &nodes);
    cluster.path(2).unplug();
    let found = cluster.finds_while(Cause::PeerUnreachable, host(2), |it| read(it, &nodes));
    assert!(found.summary.contains("w2"), "{found:#?}");
}

#[test]
fn a_node_that_the_agent_never_added_is_found_before_any_traffic() {
    let mut cluster = with_roster(2, &objects(3));
    let found = cluster.finds(Cause::RouteMissing, host(3));
    assert_eq!(
        found.summary,
        "w3 (172.16.0.19) is a Ready node, but nothing here routes 10.0.3.0/24 to it"
    );
    assert_eq!(cluster.state, State::Degraded);
    cluster.program(3, &TABLES);
    cluster.recovers();
}

#[test]
fn a_node_that_has_just_joined_gets_two_minutes() {
    let mut nodes = objects(4);
    for node in &mut nodes[3..] {
        (node.created, node.ready_since) = (NOW, Some(NOW));
    }
    // One new node is not in the tables yet, and the other does not answer yet.
    let mut cluster = after_outage(&nodes, Wire::block_tunnel);
    stays_ok_with_note(&mut cluster, "has just started: w3");
    cluster.stays_quiet_while(55, heartbeat);
    (0..HOLD).for_each(|_| cluster.tick(heartbeat));
    let expected = [(Cause::RouteMissing, 4), (Cause::TunnelBlocked, 3)];
    assert_eq!(
        cluster.brief(),
        expected.map(|(cause, node)| (cause, host(node).to_string()))
    );
}

#[test]
fn the_new_node_is_told_of_the_peers_agent_before_any_firewall() {
    let mut nodes = objects(3);
    nodes[0].created = NOW - Duration::from_secs(300);
    let mut cluster = Cluster::of(3);
    cluster.path(2).block_tunnel();
    read(&mut cluster, &nodes);
    opens(&mut cluster, Cause::TunnelBlocked, host(2));
    let next = &cluster.findings[0].symptom.next;
    assert!(
        next.starts_with("see whether the network plugin's agent on w2"),
        "{next}"
    );
}

#[test]
fn entries_that_go_before_we_hear_of_the_deletion_are_no_fault() {
    let mut cluster = with_roster(3, &objects(3));
    cluster.stays_quiet(1);
    cluster.forget(3, &TABLES);
    cluster.stays_quiet(4 * HOLD);
}

#[test]
fn nodes_that_rightly_have_no_route_raise_no_alarm() {
    let changes: [fn(&mut Object); 5] = [
        |it| it.is_virtual = true,
        |it| it.plugin = None,
        |it| it.ready_since = None,
        |it| it.leaving = Some(Leaving::BeingDeleted),
        |it| it.ranges.clear(),
    ];
    for change in changes {
        let mut nodes = objects(3);
        change(&mut nodes[3]);
        with_roster(2, &nodes).stays_quiet(2 * HOLD);
    }
    // If the tables list no peer at all, no node is expected to have a route.
    with_roster(0, &objects(3)).stays_quiet(2 * HOLD);
}

#[test]
fn without_annotations_only_a_node_like_those_in_the_tables_is_missed() {
    let cluster = |change: fn(&mut Object)| {
        let mut nodes = objects(3);
        nodes.iter_mut().for_each(|it| it.plugin = None);
        change(&mut nodes[3]);
        with_roster(2, &nodes)
    };
    cluster(|_| {}).finds(Cause::RouteMissing, host(3));
    cluster(|it| it.is_virtual = true).stays_quiet(2 * HOLD);
    cluster(|it| it.is_windows = true).stays_quiet(2 * HOLD);
    // The plugin hands out blocks of its own.
    cluster(|it| it.ranges = vec!["10.9.0.0/22".parse().unwrap()]).stays_quiet(2 * HOLD);

    // The plugin routes only the nodes of this subnet.
    let mut near_only = cluster(|_| {});
    for node in [1, 2] {
        near_only.add_route(route(host(node).into(), UPLINK, None));
    }
    near_only.stays_quiet(2 * HOLD);

    let mut by_hand = cluster(|_| {});
    by_hand.add_route(route(range(3), UPLINK, "172.16.0.1".parse().ok()));
    by_hand.stays_quiet(2 * HOLD);
}

#[test]
fn calico_is_judged_by_its_tunnel_address_and_never_by_pod_cidr() {
    let cluster = |has_tunnel: bool| {
        let mut nodes = objects(3);
        for (it, node) in nodes.iter_mut().zip(0..) {
            let tunnel_address = has_tunnel.then(|| gateway(node));
            it.plugin = Some(Plugin::Calico { tunnel_address });
            it.ranges = vec![range((node + 2) % 4)];
        }
        with_roster(2, &nodes)
    };
    cluster(true).finds(Cause::RouteMissing, host(3));
    // Plain BGP has no route for a node without pods.
    cluster(false).stays_quiet(2 * HOLD);
}

#[test]
fn a_node_on_another_interface_is_known_by_its_range() {
    let mut nodes = objects(3);
    nodes[3].addresses = vec![host(99)];
    with_roster(3, &nodes).stays_quiet(2 * HOLD);
}

#[test]
fn a_node_made_anew_at_another_address_is_missed_though_its_range_is_routed() {
    let mut nodes = objects(3);
    nodes[3].addresses = vec![host(99)];
    let seen_before = after_outage(&nodes, Wire::unplug);
    let mut started_later = Cluster::of(3);
    started_later.path(3).unplug();
    started_later.path(3).dialled = true;
    started_later.stays_quiet(2);
    read(&mut started_later, &nodes);
    for mut cluster in [seen_before, started_later] {
        opens(&mut cluster, Cause::RouteMissing, host(99));
        let evidence = cluster.findings[0].symptom.evidence.join("\n");
        assert!(evidence.contains("still go to 172.16.0.19"), "{evidence}");
    }
}

#[test]
fn a_node_made_anew_with_another_range_is_missed_though_its_address_is_held() {
    let mut nodes = objects(3);
    nodes[3].ranges = vec![range(9)];
    let mut cluster = after_outage(&nodes, Wire::block_tunnel);
    write_subnet_file(&mut cluster);
    read(&mut cluster, &nodes);
    opens(&mut cluster, Cause::RouteMissing, host(3));
    assert!(cluster.findings[0].symptom.summary.contains("10.0.9.0/24"));

    // Another plugin has replaced flannel, and left its annotations.
    with_roster(3, &nodes).stays_quiet(2 * HOLD);
}

#[test]
fn a_node_that_is_leaving_raises_no_alarm() {
    for (leaving, words) in [
        (Leaving::BeingDeleted, "being deleted: w3"),
        (Leaving::ShutDown, "shut down: w3"),
    ] {
        let mut nodes = objects(3);
        nodes[3].leaving = Some(leaving);
        for outage in [Wire::unplug, Wire::block_tunnel] {
            stays_ok_with_note(&mut after_outage(&nodes, outage), words);
        }
    }
}

#[test]
fn a_node_that_is_not_ready_may_be_silent_but_not_blocked() {
    let mut nodes = objects(3);
    nodes[3].ready_since = None;
    stays_ok_with_note(&mut after_outage(&nodes, Wire::unplug), "not Ready: w3");
    opens(
        &mut after_outage(&nodes, Wire::block_tunnel),
        Cause::TunnelBlocked,
        host(3),
    );
}

#[test]
fn a_silent_node_is_excused_while_it_is_not_ready() {
    let mut nodes = objects(3);
    let mut cluster = after_outage(&nodes, Wire::unplug);
    opens(&mut cluster, Cause::PeerUnreachable, host(3));
    nodes[3].ready_since = None;
    read(&mut cluster, &nodes);
    cluster.recovers();
    assert_eq!(cluster.seen().roster.pod_ranges().count(), 3);
    read(&mut cluster, &objects(3));
    opens(&mut cluster, Cause::PeerUnreachable, host(3));
}

#[test]
fn a_stale_rosters_excuse_ends_once_the_node_has_answered_again() {
    let mut nodes = objects(3);
    nodes[3].leaving = Some(Leaving::ShutDown);
    let mut cluster = after_outage(&nodes, Wire::unplug);
    lose_the_watcher(&mut cluster);
    cluster.path(3).repair();
    cluster.stays_quiet(HOLD);
    cluster.path(3).block_tunnel();
    cluster.finds(Cause::TunnelBlocked, host(3));
}

#[test]
fn a_node_that_is_shut_down_does_not_keep_this_one_from_failing() {
    let mut nodes = objects(3);
    nodes[3].leaving = Some(Leaving::ShutDown);
    let mut cluster = after_outage(&nodes, Wire::unplug);
    (1..=2).for_each(|node| cluster.path(node).block_tunnel());
    cluster.finds(Cause::TunnelBlocked, "overlay0");
    assert_eq!(cluster.state, State::Failed);
}

#[test]
fn a_deleted_nodes_entries_raise_no_alarm_until_its_address_is_used_again() {
    let mut cluster = after_outage(&objects(2), Wire::unplug);
    stays_ok_with_note(&mut cluster, "no Node any more: w3 (172.16.0.19)");
    cluster.forget(3, &[Table::Route]);
    cluster.stays_quiet(2);
    read(&mut cluster, &objects(2));
    stays_ok_with_note(&mut cluster, "no Node any more");
    read(&mut cluster, &objects(3));
    opens(&mut cluster, Cause::RouteMissing, host(3));
}

#[test]
fn a_host_that_was_never_a_node_is_excused_only_if_nothing_needs_it() {
    let cluster = |nodes: &[Object], dialled| {
        let mut cluster = Cluster::of(3);
        cluster.path(3).unplug();
        cluster.path(3).dialled = dialled;
        cluster.stays_quiet(2);
        read(&mut cluster, nodes);
        cluster
    };
    stays_ok_with_note(
        &mut cluster(&objects(2), false),
        "no Node any more: 172.16.0.19",
    );
    opens(
        &mut cluster(&objects(2), true),
        Cause::PeerUnreachable,
        host(3),
    );

    // The host is another address of a Node.
    let mut nodes = objects(3);
    nodes[3].addresses.insert(0, host(99));
    opens(&mut cluster(&nodes, false), Cause::PeerUnreachable, host(3));
}

#[test]
fn a_windows_node_is_judged_only_by_pods_traffic() {
    let mut nodes = objects(3);
    nodes[3].is_windows = true;
    let mut cluster = after_outage(&nodes, |it| it.ignored.extend(TUNNEL_PROBES));
    stays_ok_with_note(&mut cluster, "Windows");
    cluster.path(3).dialled = true;
    cluster.stays_quiet(4 * HOLD);
    cluster.path(3).refuses_dials = true;
    opens(&mut cluster, Cause::TunnelBlocked, host(3));
}

#[test]
fn a_stale_roster_says_so_and_a_node_that_is_off_stays_excused() {
    let mut shut_down = objects(3);
    shut_down[3].leaving = Some(Leaving::ShutDown);
    for nodes in [shut_down, objects(2)] {
        let mut cluster = after_outage(&nodes, Wire::unplug);
        lose_the_watcher(&mut cluster);
        stays_ok_with_note(&mut cluster, "the roster is stale, for 60 s: refused");
        cluster.stays_quiet(900);
    }
}

#[test]
fn a_stale_roster_does_not_hide_a_blocked_node_that_has_stayed() {
    let mut nodes = objects(3);
    nodes[3].leaving = Some(Leaving::BeingDeleted);
    let mut cluster = after_outage(&nodes, Wire::block_tunnel);
    lose_the_watcher(&mut cluster);
    cluster.stays_quiet(600);
    opens(&mut cluster, Cause::TunnelBlocked, host(3));
    assert!(cluster.findings[0].symptom.summary.contains("w3"));
    tell(&mut cluster, RosterChange::Stale(None));
    cluster.recovers();
}

#[test]
fn a_finding_outlasts_the_watcher() {
    let mut cluster = with_roster(2, &objects(3));
    cluster.finds(Cause::RouteMissing, host(3));
    lose_the_watcher(&mut cluster);
    cluster.stays_open(900, cluster.findings[0].since);
}

#[test]
fn a_node_that_was_joining_when_the_watcher_was_lost_is_not_missed() {
    let mut nodes = objects(3);
    (nodes[3].created, nodes[3].ready_since) = (NOW, Some(NOW));
    with_roster(2, &nodes).stays_quiet(300);
}

#[test]
fn a_deleted_node_keeps_its_name_while_the_tables_hold_it() {
    let mut cluster = with_roster(3, &objects(3));
    read(&mut cluster, &objects(2));
    assert_eq!(cluster.seen().roster.name_of(host(3)), Some("w3"));
}

#[test]
fn a_witness_comes_with_its_node_and_may_move() {
    let mut nodes = objects(2);
    nodes[2].witness = vec![pod(2)];
    let mut cluster = with_roster(2, &nodes);
    let witness = |it: &Cluster| {
        it.seen()
            .roster
            .member_at(host(2))
            .unwrap()
            .witness()
            .to_vec()
    };
    assert_eq!(witness(&cluster), [pod(2)]);
    tell(
        &mut cluster,
        RosterChange::Witness("w2".into(), vec![pod(1)]),
    );
    assert_eq!(witness(&cluster), [pod(1)]);
}

#[test]
fn an_old_recordings_list_keeps_the_details_that_were_read_before() {
    let list = |is_ready| {
        let row = |node, is_ready| json!({"name": format!("w{node}"), "addresses": [host(node)], "is_ready": is_ready, "is_windows": false});
        json!({"listed": [row(0, true), row(3, is_ready)]})
    };
    let age = json!({"secs": 9000, "nanos": 0});
    let details = json!({"described": ["w3", {
        "addresses": [host(3)], "ranges": [range(3)], "age": age, "ready_for": age, "is_virtual": false,
    }]});
    let mut cluster = Cluster::running(3);
    cluster.path(3).unplug();
    for change in [json!({"own_name": "w0"}), list(true), details, list(false)] {
        tell(&mut cluster, serde_json::from_value(change).unwrap());
    }
    stays_ok_with_note(&mut cluster, "not Ready: w3");
    assert_eq!(cluster.seen().roster.pod_ranges().count(), 1);
}

#[test]
fn under_a_wrong_name_the_roster_only_gives_names() {
    let mut cluster = with_roster(2, &objects(3)[1..]);
    stays_ok_with_note(&mut cluster, "no Node is named w0");
}

#[test]
fn pods_outside_the_nodes_range_are_a_fault_only_where_flannel_uses_it() {
    let cluster = |plugin| {
        let mut cluster = Cluster::running(2);
        let (pod_link, namespace, index) = (Ifindex(9), 1, Ifindex(2));
        let veth = Link {
            master: Some(BRIDGE),
            far_end: Some(FarEnd { namespace, index }),
            ..link("veth0", LinkKind::Other)
        };
        cluster.apply(Change::Link(pod_link, veth));
        cluster.give(Input::PodAddresses(pod_link, vec![pod(0).into()]));
        write_subnet_file(&mut cluster);
        let mut nodes = objects(2);
        nodes.iter_mut().for_each(|it| it.plugin = plugin);
        (nodes[0].ranges, nodes[0].plugin) = (vec![range(7)], None);
        read(&mut cluster, &nodes);
        cluster
    };
    let mut made_anew = cluster(Some(Plugin::Flannel));
    made_anew.finds(Cause::PodRangeMismatch, range(0));
    assert_eq!(made_anew.state, State::Failed);
    read(&mut made_anew, &objects(2));
    made_anew.recovers();

    cluster(None).stays_quiet(2 * HOLD);
    let tunnel_address = None;
    cluster(Some(Plugin::Calico { tunnel_address })).stays_quiet(2 * HOLD);
}

/// Peers 1 and 2 by direct routes. The test gives the probes' results.
fn host_gw() -> Cluster {
    let mut cluster = Cluster::of(0);
    cluster.active = false;
    let (index, moved_away) = (DEVICE, true);
    cluster.apply(Change::LinkGone { index, moved_away });
    cluster.apply(Change::Address(BRIDGE, "10.0.0.1/24".parse().unwrap()));
    write_subnet_file(&mut cluster);
    for node in [1, 2] {
        cluster.add_route(route(range(node), UPLINK, Some(host(node))));
    }
    cluster.stays_quiet(1);
    cluster
}

#[test]
fn a_direct_route_that_was_never_added_is_missed() {
    let mut cluster = host_gw();
    read(&mut cluster, &objects(3));
    cluster.finds(Cause::RouteMissing, host(3));
}

#[test]
fn an_idle_direct_route_that_goes_is_missed_until_its_node_is_deleted() {
    let mut cluster = host_gw();
    read(&mut cluster, &objects(2));
    cluster.apply(Change::RouteGone(route(range(2), UPLINK, Some(host(2)))));
    // The Node may have been deleted, until the watcher says that it has not.
    cluster.stays_quiet(4 * HOLD);
    heartbeat(&mut cluster);
    opens(&mut cluster, Cause::RouteMissing, host(2));
    read(&mut cluster, &objects(1));
    cluster.recovers();
}

#[test]
fn a_leaving_node_is_excused_though_its_host_still_answers_on_a_direct_route() {
    let only_the_host_answers = |cluster: &mut Cluster| {
        let (device, name) = (UPLINK, PeerName::Host(host(2)));
        let (id, waited) = (PeerId { device, name }, Span::at(cluster.now));
        cluster.give(Input::Answered(
            id,
            Probe::of(Method::Echo, Size::Small),
            waited,
        ));
        cluster.give(Input::Lost(
            id,
            Probe::of(Method::RangeScan, Size::Small),
            waited,
        ));
    };
    let (mut cluster, mut nodes) = (host_gw(), objects(2));
    read(&mut cluster, &nodes);
    cluster.finds_while(Cause::PodTrafficBlocked, host(2), only_the_host_answers);
    nodes[2].leaving = Some(Leaving::BeingDeleted);
    read(&mut cluster, &nodes);
    cluster.stays_quiet_while(2 * HOLD, only_the_host_answers);
}

#[test]
fn where_the_network_routes_no_node_is_missed() {
    let mut cluster = host_gw();
    cluster.give(Input::Flannel(None));
    for node in [1, 2] {
        cluster.apply(Change::RouteGone(route(
            range(node),
            UPLINK,
            Some(host(node)),
        )));
    }
    let mut nodes = objects(3);
    nodes.iter_mut().for_each(|it| it.plugin = None);
    nodes[3].is_virtual = true;
    // The routes are forgotten after ten minutes.
    cluster.stays_quiet(610);
    read(&mut cluster, &nodes);
    cluster.stays_quiet(2 * HOLD);
    assert_eq!(cluster.seen().overlays[&UPLINK].paths.len(), 2);
}
