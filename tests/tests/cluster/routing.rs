//! Faults between the nodes.

use ipnet::Ipv4Net;
use netvitals_lab::{Cause, Check, State};

use crate::probe::Probe;
use crate::workload::Deployment;
use crate::{Turn, fleet, whole};

const CONDITION: &str = "OverlayRoutingFailed";

#[test]
fn a_blocked_tunnel_fails_its_node_and_only_degrades_the_others() {
    let whole = whole(Turn::BlockedTunnel);
    let (cluster, [a, b]) = (&whole.cluster, [&whole.workers[0], &whole.workers[1]]);
    let [blocked, other] = [a, b].map(|node| Probe::on(cluster, node));
    let [client, server] = [a, b].map(|node| Deployment::start(cluster, node, "tunnel", 1));
    a.wait_until("pods reach each other", || client.reaches(&server));

    let rule = format!("ip daddr {} udp dport 8472 drop", a.address());
    let fault = cluster.router().firewall("forward", rule);
    assert!(!client.reaches(&server));
    blocked
        .expect(Check::Routing, Cause::TunnelBlocked, State::Failed)
        .expect_mention("8472");
    blocked.expect_taint(CONDITION, "TunnelBlocked");
    other.wait_for_finding(Check::Routing, Cause::TunnelBlocked, State::Degraded);
    other.expect_event("OverlayRoutingDegraded tunnel_blocked");
    assert!(!other.is_tainted());
    fleet::expect_blame(cluster, a, b);

    fault.repair();
    blocked.expect_no_taint(CONDITION);
    other.expect_event("OverlayRoutingRecovered");
}

#[test]
fn a_pod_range_over_a_host_is_named_where_it_is_routed() {
    let whole = whole(Turn::PodRange);
    let (cluster, [a, b]) = (&whole.cluster, [&whole.workers[0], &whole.workers[1]]);
    let probe = Probe::on(cluster, a);
    probe.wait_for_state(Check::Routing, State::Ok);

    // The entry that an agent makes for a block of the control plane's that lies over `b`.
    let range = Ipv4Net::new_assert(b.address(), 24).trunc();
    let owner = cluster.get(&format!("/api/v1/nodes/{}", cluster.control_plane().name()));
    let owner: Ipv4Net = owner["spec"]["podCIDR"].as_str().unwrap().parse().unwrap();
    let fault = a.add_route(format!("{range} via {} dev flannel.1 onlink", owner.addr()));
    let finding = probe.expect(Check::Routing, Cause::CidrOverlap, State::Degraded);
    finding.expect_mention(range).expect_mention(b.address());
    probe.expect_event("OverlayRoutingDegraded cidr_overlap");

    fault.repair();
    for node in [a, b] {
        Probe::on(cluster, node).wait_for_state(Check::Routing, State::Ok);
    }
}
