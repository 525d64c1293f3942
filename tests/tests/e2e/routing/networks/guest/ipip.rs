//! Incidents of Calico's and kube-router's IPIP.

use std::net::SocketAddr;

use ipnet::IpNet;
use netvitals_lab::{Etcd, Layout};

use super::*;

/// A cloud's security group admits TCP, UDP and ICMP, and nothing else.
#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn network_that_drops_protocol_4_is_one_finding_about_the_device() {
    let lab = Lab::new(Layout::CALICO_IPIP, 3);
    let fault = lab.drop_in_transit("meta l4proto != { tcp, udp, icmp }");
    expect_isolated(&lab);
    let probe = lab.node(1).serve();
    probe
        .expect_only(Cause::TunnelBlocked, "tunl0")
        .expect_mention("protocol 4");
    probe.expect_state(Check::Routing, State::Failed);
    fault.repair();
    expect_recovery(&probe);
}

/// Starts a member of a cluster of `members`, with timeouts that an emulated CPU can meet.
fn start_member(node: &Node, members: &[&Node], state: &str) -> Etcd {
    let member = |node: &&Node| format!("{}={}", node.name(), peer_url(node));
    let members = Vec::from_iter(members.iter().map(member)).join(",");
    let flags = [
        &format!("--listen-peer-urls={}", peer_url(node)),
        &format!("--initial-advertise-peer-urls={}", peer_url(node)),
        &format!("--initial-cluster={members}"),
        &format!("--initial-cluster-state={state}"),
        "--heartbeat-interval=500",
        "--election-timeout=5000",
    ];
    node.start_etcd_with(2379, &flags)
}

fn peer_url(node: &Node) -> String {
    format!("http://{}", SocketAddr::new(node.address(), 2380))
}

/// Calico's default pool covers the hosts' own network. Node 2 is given a block that holds the
/// address of node 3, which is about to join the control plane.
#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn pod_block_that_covers_a_host_keeps_an_etcd_member_from_joining() {
    let lab = Lab::new(Layout::CALICO_IPIP, 3);
    let [a, b, c] = lab.nodes();
    let first = start_member(a, &[a], "new");
    let url = format!("--peer-urls={}", peer_url(c));
    wait_until("the new member is announced", || {
        let add = ["member", "add", &c.name(), "--learner", &url];
        let outcome = a.etcdctl(first.endpoint, &add).wait();
        outcome.succeeded() || outcome.stderr.contains("already exists")
    });

    let block = IpNet::new_assert(c.address(), 26).trunc();
    let owner = b.add_route(format!("blackhole {block} proto bird"));
    let route = a.add_route(format!(
        "{block} via {} dev tunl0 onlink proto bird",
        b.address()
    ));
    expect_cut_off(&lab, c);
    let refusal = start_member(c, &[a, c], "existing").process.wait();
    assert!(
        refusal.stderr.contains("cannot fetch cluster info"),
        "{refusal:#?}"
    );

    let probe = a.serve();
    probe
        .expect(Cause::CidrOverlap, c.address())
        .expect_mention(block)
        .expect_mention("tunl0");

    [owner, route].into_iter().for_each(Fault::repair);
    let _second = start_member(c, &[a, c], "existing");
    wait_until("the member has joined", || {
        let members = a.etcdctl(first.endpoint, &["member", "list"]).wait();
        members.stdout.contains(&format!("started, {}", c.name()))
    });
    probe.expect_state(Check::Routing, State::Ok);
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn tunnel_left_behind_by_a_deleted_node_is_healthy() {
    let lab = Lab::new(Layout::KUBE_ROUTER_TUNNELS, 3);
    let [a, b, c] = lab.nodes();
    a.remove_route(c);
    lab.unplug(c);
    expect_cut_off(&lab, c);
    let _traffic = a.chatter(&[b]);
    expect_healthy(&a.serve());
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn one_peers_tunnel_that_goes_down_is_named() {
    let lab = Lab::new(Layout::KUBE_ROUTER_TUNNELS, 3);
    let [a, b, _] = lab.nodes();
    let (probe, _traffic) = watch_busy(&lab);
    let device = a.device_to(b);
    let fault = take_down(a, &device);
    expect_cut_off(&lab, b);
    probe
        .expect_only(Cause::DeviceDown, Subject::Any)
        .expect_mention(device);
    probe.expect_state(Check::Routing, State::Degraded);
    fault.repair();
    a.program(b);
    expect_recovery(&probe);
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn three_hundred_tunnel_devices_are_all_watched() {
    let lab = Lab::new(Layout::KUBE_ROUTER_TUNNELS, 3);
    let [a, b, _] = lab.nodes();
    let _crowd = lab.ipip_crowd(a, 300);
    // This peer's device now comes after all the others.
    a.forget(b);
    a.program(b);
    let (probe, _traffic) = (a.serve(), chatter(&lab));
    expect_peers_ok(&probe, 302);
    let series = probe.metrics().samples().count();
    assert!(series <= 300, "{series} series");
    lab.block_tunnel_to(b);
    expect_cut_off(&lab, b);
    probe.expect_only(Cause::TunnelBlocked, b.address());
}
