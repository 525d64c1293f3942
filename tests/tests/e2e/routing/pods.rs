//! This node's own pods, and what the network plugin says of them.

use netvitals_lab::{
    Cause, Check, HOLD, Lab, Layout, Node, SUBNET_FILE, State, Subject, wait_until,
};

use crate::layouts::on_layouts;

fn edit_subnet_file(node: &Node, from: &str, to: &str) {
    node.sh(format!("sed -i 's|{from}|{to}|' {SUBNET_FILE}"));
}

on_layouts!(deleted_bridge_is_named_until_its_pods_are_back: FLANNEL, IPV6);
fn deleted_bridge_is_named_until_its_pods_are_back(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let gateway = a.vtep().pod_gateway();
    a.sh("ip link del pods");
    assert!(!b.reaches(a));
    probe
        .expect_only(Cause::PodLinkBroken, "pods")
        .expect_mention(a.pod_address());
    probe.expect_state(Check::Routing, State::Failed);
    a.sh(format!(
        "ip link add pods up type bridge; ip address add {gateway} dev pods"
    ));
    probe.stays_open(Cause::PodLinkBroken, HOLD);
    a.sh("ip link set pod0 master pods");
    probe.expect_clear();
}

#[test]
fn bridge_that_is_down_or_has_no_address_is_named() {
    let lab = Lab::flannel(3);
    let a = lab.node(1);
    let gateway = a.vtep().pod_gateway();
    let probe = a.serve();
    for (damage, repair, words) in [
        (
            "ip link set pods down".to_owned(),
            "ip link set pods up".to_owned(),
            "is down",
        ),
        (
            format!("ip address del {gateway} dev pods"),
            format!("ip address add {gateway} dev pods"),
            "lost its address",
        ),
    ] {
        probe.expect_state(Check::Routing, State::Ok);
        let fault = a.fault(damage, repair);
        probe
            .expect_only(Cause::PodLinkBroken, "pods")
            .expect_mention(words);
        fault.repair();
        probe.expect_clear();
    }
}

/// As NetworkManager and systemd-networkd do to links that they take for their own.
#[test]
fn pod_whose_route_was_removed_is_named() {
    let lab = Lab::new(Layout::CALICO, 3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    a.sh(format!("ip route del {}", a.pod_address()));
    assert!(!b.reaches(a));
    probe
        .expect_only(Cause::PodLinkBroken, Subject::Any)
        .expect_mention("pod0");
    a.add_route(format!("{} dev pod0", a.pod_address()));
    probe.expect_clear();
}

on_layouts!(drained_node_is_healthy: FLANNEL, CALICO);
fn drained_node_is_healthy(lab: &Lab) {
    let a = lab.node(1);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    a.sh("ip link del pod0; ip link del pods || true");
    probe.stays_quiet();
    probe.expect_state(Check::Routing, State::Ok);
}

#[test]
fn subnet_outside_flannels_network_is_named() {
    let lab = Lab::flannel(3);
    let a = lab.node(1);
    let network = a.overlay().pods().to_string();
    a.write_subnet_file();
    edit_subnet_file(a, &network, "192.168.0.0/16");
    let probe = a.serve();
    probe
        .expect_only(Cause::PodRangeMismatch, a.vtep().blocks[0].to_string())
        .expect_mention("192.168.0.0/16");
    a.write_subnet_file();
    probe.expect_clear();
}

/// The node came back with another range, and its pods have kept the old one.
#[test]
fn pods_outside_the_nodes_subnet_are_named() {
    let lab = Lab::flannel(3);
    let a = lab.node(1);
    a.write_subnet_file();
    a.pod()
        .sh("ip address flush dev eth0; ip address add 10.42.200.5/24 dev eth0");
    a.sh("ip address flush dev pods; ip address add 10.42.200.1/24 dev pods");
    a.serve()
        .expect_only(Cause::PodRangeMismatch, Subject::Any)
        .expect_mention("10.42.200.5");
}

#[test]
fn lost_masquerade_rule_is_named_in_either_iptables() {
    for tool in ["iptables-nft", "iptables-legacy"] {
        let lab = Lab::flannel(2);
        let (a, network) = (lab.node(1), lab.node(1).overlay().pods());
        a.write_subnet_file();
        edit_subnet_file(a, "IPMASQ=false", "IPMASQ=true");
        let rule = format!("FLANNEL-POSTRTG -s {network} ! -d {network} -j MASQUERADE");
        a.sh(format!(
            "{tool} -t nat -N FLANNEL-POSTRTG; {tool} -t nat -A POSTROUTING -j FLANNEL-POSTRTG
             {tool} -t nat -A POSTROUTING -s 172.17.0.0/16 -j MASQUERADE
             {tool} -t nat -A {rule}"
        ));
        let probe = a.serve();
        probe.expect_state(Check::Routing, State::Ok);
        probe.stays_quiet();
        let fault = a.fault(
            format!("{tool} -t nat -D {rule}"),
            format!("{tool} -t nat -A {rule}"),
        );
        probe.expect_only(Cause::MasqueradeMissing, Subject::Any);
        fault.repair();
        probe.expect_clear();
    }
}

#[test]
fn bridge_that_bypasses_netfilter_is_named_once_there_are_services() {
    let lab = Lab::flannel(3);
    let a = lab.node(1);
    let fault = a.sysctl("bridge/bridge-nf-call-iptables", 0);
    let probe = a.serve();
    probe.stays_quiet();
    a.sh(
        "iptables-nft -t nat -N KUBE-SERVICES; iptables-nft -t nat -A PREROUTING -j KUBE-SERVICES",
    );
    probe.expect_only(
        Cause::BridgeNetfilterOff,
        "net.bridge.bridge-nf-call-iptables",
    );
    fault.repair();
    probe.expect_clear();
}

#[test]
fn bridge_that_bypasses_netfilter_is_unknown_while_services_are_masqueraded() {
    for tool in ["iptables-nft", "iptables-legacy"] {
        let lab = Lab::flannel(3);
        let a = lab.node(1);
        a.sysctl("bridge/bridge-nf-call-iptables", 0);
        let mark = "-d 10.43.0.1 -j KUBE-MARK-MASQ";
        a.sh(format!(
            "for chain in SERVICES SVC-API MARK-MASQ; do {tool} -t nat -N KUBE-$chain; done
             {tool} -t nat -A KUBE-SVC-API {mark}"
        ));
        let probe = a.serve();
        wait_until("the note", || {
            probe.get("/findings").body.contains("may masquerade all")
        });
        probe.expect_state(Check::Routing, State::Unknown);
        let pods = a.overlay().pods();
        a.sh(format!("{tool} -t nat -I KUBE-SVC-API ! -s {pods} {mark}"));
        probe.expect_only(Cause::BridgeNetfilterOff, Subject::Any);
    }
}

#[test]
fn absent_agent_is_a_note_and_part_of_the_evidence() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    a.write_subnet_file();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let says_so = || {
        probe
            .get("/findings")
            .body
            .contains("flanneld is not running")
    };
    wait_until("the note", says_so);
    a.remove_route(b);
    probe
        .expect_only(Cause::RouteMissing, Subject::Any)
        .expect_mention("flanneld is not running");
    let _agent = a.impersonate("flanneld");
    wait_until("the note to go", || !says_so());
}

#[test]
fn fault_of_one_family_says_that_the_other_works() {
    let lab = Lab::new(Layout::DUAL_STACK, 3);
    let a = lab.node(1);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    lab.block_tunnel_to(&lab.node(2).on_overlay(1));
    probe
        .expect_only(Cause::TunnelBlocked, Subject::Any)
        .expect_mention("IPv4 works");
}
