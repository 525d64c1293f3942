//! Routes and policy rules that take pods' packets, and those that leave them alone.

use netvitals_lab::{
    Cause, Check, Family, Fault, Lab, Layout, Locus, Node, State, Subject, wait_until,
};

use crate::layouts::on_layouts;

fn ip(node: &Node) -> &'static str {
    match node.overlay().family {
        Family::V4 => "ip -4",
        Family::V6 => "ip -6",
    }
}

fn add_rule(node: &Node, rule: &str) -> Fault {
    let ip = ip(node);
    node.fault(
        format!("{ip} rule add {rule}"),
        format!("{ip} rule del {rule}"),
    )
}

/// A VPN's device, behind which there is nothing.
fn add_dead_link(node: &Node) {
    node.sh(
        "ip link add vpn0 up type veth peer vpn1; ip link set vpn1 up; ip link set vpn0 arp off",
    );
}

on_layouts!(route_that_takes_one_pod_of_a_peer_is_named: FLANNEL, IPV6; long: CALICO);
fn route_that_takes_one_pod_of_a_peer_is_named(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let fault = a.add_route(format!("blackhole {}", b.pod_address()));
    assert!(!a.reaches(b) && a.reaches(c));
    probe
        .expect_only(Cause::RouteDiverted, Subject::Any)
        .expect_locus(Locus::Local)
        .expect_mention("blackhole")
        .expect_mention(b.pod_address());
    probe.expect_state(Check::Routing, State::Degraded);
    fault.repair();
    probe.expect_clear();
}

on_layouts!(vpn_with_a_default_route_in_its_own_table_is_named: FLANNEL; long: IPV6);
/// As Tailscale does for an exit node. A `throw` route for the pods is the usual cure.
fn vpn_with_a_default_route_in_its_own_table_is_named(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    add_dead_link(a);
    let (ip, own_pods) = (ip(a), a.vtep().blocks[0]);
    a.sh(format!(
        "{ip} route add default dev vpn0 table 52; {ip} route add throw {own_pods} table 52"
    ));
    for node in lab.all_nodes() {
        a.add_route(format!("throw {} table 52", node.address()));
    }
    a.add_route(format!("throw {} table 52", a.gateway()));
    add_rule(a, "pref 5270 lookup 52");
    assert!(!a.reaches(b));
    probe
        .expect_only(Cause::RouteDiverted, Subject::Any)
        .expect_mention("52")
        .expect_mention("vpn0");
    probe.expect_state(Check::Routing, State::Failed);
    for node in &lab.all_nodes()[1..] {
        a.add_route(format!("throw {} table 52", node.vtep().blocks[0]));
    }
    probe.expect_clear();
    assert!(a.reaches(b));
}

/// As nm-cloud-setup does. The kubelet's probes fail, while pods still reach each other.
#[test]
fn rule_that_keeps_the_host_from_its_own_pods_is_named() {
    let lab = Lab::new(Layout::CALICO, 3);
    let a = lab.node(1);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    a.add_route(format!("default via {} table 30400", a.gateway()));
    let fault = add_rule(a, &format!("pref 30400 from {} lookup 30400", a.address()));
    probe
        .expect(Cause::RouteDiverted, Subject::Any)
        .expect_mention("30400")
        .expect_mention(a.pod_address());
    fault.repair();
    probe.expect_clear();
}

on_layouts!(flushed_rule_for_the_local_table_is_named: FLANNEL, IPV6);
fn flushed_rule_for_the_local_table_is_named(lab: &Lab) {
    let a = lab.node(1);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let ip = ip(a);
    let fault = a.fault(
        format!("{ip} rule del pref 0"),
        format!("{ip} rule add pref 0 lookup local"),
    );
    // Without the rule, not even 127.0.0.1 can be reached.
    wait_until("the finding in the log", || {
        probe.log().contains("local_rule_missing")
    });
    fault.repair();
    probe.expect_clear();
}

on_layouts!(rules_that_leave_pods_alone_are_healthy: FLANNEL; long: CALICO);
/// Rules of the AWS VPC plugin and of WireGuard's tools, and a blackhole for the whole pod network.
fn rules_that_leave_pods_alone_are_healthy(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    add_dead_link(a);
    a.add_route("default dev vpn0 table 200");
    a.add_route(format!("blackhole {}", a.overlay().pods()));
    add_rule(a, &format!("pref 512 to {} lookup main", a.pod_address()));
    add_rule(a, "pref 600 fwmark 0x200/0xf00 lookup 200");
    add_rule(a, "pref 700 from 192.0.2.0/24 lookup 200");
    add_rule(a, "pref 800 lookup main suppress_prefixlength 0");
    add_rule(
        a,
        &format!("pref 900 from {} lookup 200", a.overlay().pods()),
    );
    let _traffic = a.chatter(&[b, c]);
    let probe = a.serve();
    assert!(a.reaches(b));
    probe.expect_state(Check::Routing, State::Ok);
    probe.stays_quiet();
}

#[test]
fn route_around_the_tunnel_that_works_is_healthy() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    for (node, peer) in [(a, b), (b, a)] {
        lab.router()
            .add_route(format!("{} via {}", peer.vtep().blocks[0], peer.address()));
        node.add_route(format!(
            "{} via {} table 9",
            peer.vtep().blocks[0],
            node.gateway()
        ));
        add_rule(node, "pref 9 lookup 9");
    }
    let _traffic = a.chatter(&[b, c]);
    let probe = a.serve();
    assert!(a.reaches(b));
    probe.expect_state(Check::Routing, State::Ok);
    probe.stays_quiet();
}
