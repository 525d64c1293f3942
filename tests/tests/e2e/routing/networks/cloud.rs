//! AWS, Azure and GKE, as a node sees them without the API server: it has no peers to judge, but it
//! can prove what is wrong with itself.

use netvitals_lab::{AWS_SECOND_UPLINK, Finding, Layout, Locus};

use super::*;

on_layouts!(healthy_node_is_unknown_and_names_the_flag_that_would_help:; long: AWS, AZURE, GKE);
pub fn healthy_node_is_unknown_and_names_the_flag_that_would_help(lab: &Lab) {
    let probe = lab.node(1).serve();
    probe.stays_quiet();
    probe.expect_state(Check::Routing, State::Unknown);
    let report = probe.get("/findings").body;
    assert!(report.contains("--roster"), "{report}");
    let _traffic = chatter(lab);
    probe.stays_quiet();
}

on_layouts!(pods_that_talk_prove_a_node_without_peers: AWS; long: AZURE, GKE);
fn pods_that_talk_prove_a_node_without_peers(lab: &Lab) {
    let (probe, _traffic) = (lab.node(1).serve(), chatter(lab));
    probe.expect_state(Check::Routing, State::Ok);
    let faults = [2, 3].map(|it| lab.unplug(lab.node(it)));
    expect_never_ok(&probe);
    faults.into_iter().for_each(Fault::repair);
    expect_recovery(&probe);
}

/// Cuts node 1's pod off with `damage` while a daemon watches. Returns its finding, once cleared.
#[track_caller]
pub fn expect_local_fault(lab: &Lab, cause: Cause, damage: impl FnOnce(&Node) -> Fault) -> Finding {
    let [a, b, _] = lab.nodes();
    let (probe, _traffic) = (a.serve(), chatter(lab));
    probe.stays_quiet_for(HOLD);
    let fault = damage(a);
    expect_isolated(lab);
    let finding = probe.expect_only(cause, Subject::Any);
    finding.expect_locus(Locus::Local);
    fault.repair();
    expect_reach(a, b);
    probe.expect_clear();
    finding
}

on_layouts!(disabled_forwarding_is_named:; long: GKE, AWS, AZURE);
fn disabled_forwarding_is_named(lab: &Lab) {
    expect_local_fault(lab, Cause::ForwardingDisabled, Node::disable_forwarding);
}

on_layouts!(pod_whose_route_is_gone_is_named:; long: AZURE, AWS, GKE);
fn pod_whose_route_is_gone_is_named(lab: &Lab) {
    expect_local_fault(lab, Cause::PodLinkBroken, |node| {
        let route = node.sh(format!("ip route show {}", node.pod_address()));
        delete(node, "route", route.trim())
    })
    .expect_mention(lab.node(1).pod_link());
}

on_layouts!(pod_link_that_is_down_is_named:; long: AZURE, GKE);
fn pod_link_that_is_down_is_named(lab: &Lab) {
    expect_local_fault(lab, Cause::PodLinkBroken, |node| {
        let (link, pod) = (node.pod_link(), node.pod_address());
        node.fault(
            format!("ip link set {link} down"),
            format!("ip link set {link} up; ip route replace {pod} dev {link}"),
        )
    });
}

/// The rules of the pod on the second interface, as systemd-networkd deletes them.
fn delete_rules(node: &Node) -> Fault {
    let pod = node.pod_address();
    let edit = |verb| {
        format!(
            "ip rule {verb} pref 512 to {pod} lookup main; ip rule {verb} pref 1536 from {pod} lookup 2"
        )
    };
    node.fault(edit("del"), edit("add"))
}

#[test]
fn aws_pod_whose_rules_are_deleted_is_named() {
    let lab = Lab::new(Layout::AWS, 3);
    expect_local_fault(&lab, Cause::PodLinkBroken, delete_rules)
        .expect_mention(lab.node(1).pod_address())
        .expect_mention("rule");
}

#[test]
#[ignore = "a long test"]
fn aws_rules_that_were_deleted_before_the_start_are_named() {
    let lab = Lab::new(Layout::AWS, 3);
    let a = lab.node(1);
    delete_rules(a);
    expect_isolated(&lab);
    a.serve()
        .expect_only(Cause::PodLinkBroken, Subject::Any)
        .expect_mention(a.pod_address());
}

/// Only the Node objects could say that a range which is silent is a peer's.
#[test]
#[ignore = "a long test"]
fn range_that_the_cloud_no_longer_routes_never_reads_ok() {
    let lab = Lab::new(Layout::GKE, 3);
    let (probe, _traffic) = (lab.node(1).serve(), chatter(&lab));
    lab.node(2).remove_cloud_route();
    expect_cut_off(&lab, lab.node(2));
    expect_never_ok(&probe);
}

/// The pod's packets then leave by the first interface, which does not own their source.
#[test]
#[ignore = "a long test"]
fn aws_second_interface_without_its_default_route_is_named() {
    let lab = Lab::new(Layout::AWS, 3);
    expect_local_fault(&lab, Cause::PodLinkBroken, |node| {
        let gateway = node.gateway();
        delete(
            node,
            "route",
            format!("default via {gateway} dev {AWS_SECOND_UPLINK} table 2"),
        )
    })
    .expect_mention(AWS_SECOND_UPLINK);
}

/// The kernel removes the interface's routes with its address.
#[test]
#[ignore = "a long test"]
fn aws_second_interface_without_its_address_is_named() {
    let lab = Lab::new(Layout::AWS, 3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    probe.stays_quiet_for(HOLD);
    a.sh(format!("ip -4 address flush dev {AWS_SECOND_UPLINK}"));
    expect_isolated(&lab);
    probe.expect_only(Cause::PodLinkBroken, AWS_SECOND_UPLINK);
    (a.serve().expect_only(Cause::PodLinkBroken, Subject::Any)).expect_mention(AWS_SECOND_UPLINK);
    a.configure_second_uplink();
    expect_reach(a, b);
    probe.expect_clear();
}

on_layouts!(forward_policy_of_drop_is_named:; long: AWS, AZURE, GKE; guest: WEAVE);
fn forward_policy_of_drop_is_named(lab: &Lab) {
    expect_local_fault(lab, Cause::ForwardDropped, |node| {
        node.firewall("forward", "policy drop")
    });
}

/// Docker sets that policy when it starts. Nothing calls this node's pods.
#[test]
#[ignore = "a long test"]
fn dockers_forward_policy_is_named_from_outgoing_connections_alone() {
    let lab = Lab::new(Layout::GKE, 3);
    let [a, b, _] = lab.nodes();
    a.sh("iptables-nft -P FORWARD DROP");
    expect_isolated(&lab);
    let (probe, _traffic) = (a.serve(), a.chatter(&[b]));
    (probe.expect_only(Cause::ForwardDropped, Subject::Any)).expect_mention("the policy");
}

on_layouts!(firewalls_that_drop_on_purpose_are_healthy:; long: AWS);
fn firewalls_that_drop_on_purpose_are_healthy(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let (denied, allowed) = (c.pod_address(), b.pod_address());
    let (probe, _denied) = (a.serve(), a.chatter(&[c]));
    a.sh(format!("iptables-nft -A FORWARD -d {denied} -j DROP"));
    expect_cut_off(lab, c);
    probe.stays_quiet();

    let _allowed = a.chatter(&[b]);
    a.sh(format!(
        "iptables-nft -F FORWARD; iptables-nft -A FORWARD -d {allowed} -j ACCEPT
         iptables-nft -A FORWARD -s {allowed} -j ACCEPT; iptables-nft -P FORWARD DROP"
    ));
    expect_cut_off(lab, c);
    probe.stays_quiet();
}

on_layouts!(network_policy_that_denies_everything_is_healthy:; long: AZURE);
fn network_policy_that_denies_everything_is_healthy(lab: &Lab) {
    let a = lab.node(1);
    a.sh(
        "iptables-nft -N AZURE-NPM; iptables-nft -A AZURE-NPM -j DROP
          iptables-nft -A FORWARD -j AZURE-NPM",
    );
    expect_isolated(lab);
    let (probe, _traffic) = (a.serve(), chatter(lab));
    probe.stays_quiet();
}

// udev gives the link a new MAC, and the pod goes on sending to the old one.
on_layouts!(pod_link_whose_mac_changed_is_named:; long: AWS, AZURE);
fn pod_link_whose_mac_changed_is_named(lab: &Lab) {
    let link = lab.node(1).pod_link();
    expect_local_fault(lab, Cause::PodLinkBroken, |node| {
        let before = node.sh(format!("cat /sys/class/net/{link}/address"));
        let set = |mac| format!("ip link set {link} address {mac}");
        node.fault(set("8e:41:07:c2:55:19"), set(before.trim()))
    })
    .expect_mention(link)
    .expect_mention("MACAddressPolicy");
}

#[test]
#[ignore = "a long test"]
fn range_that_the_cloud_no_longer_routes_is_named_with_the_roster() {
    let lab = Lab::new(Layout::GKE, 3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve_with_roster();
    expect_peers_ok(&probe, 2);
    let fault = b.remove_cloud_route();
    expect_cut_off(&lab, b);
    probe.expect_only(Cause::PodTrafficBlocked, b.address());
    fault.repair();
    expect_recovery(&probe);
}

/// Every peer's pods still answer this host's own address.
#[test]
#[ignore = "a long test"]
fn own_range_that_the_cloud_no_longer_routes_is_named_with_the_roster() {
    let lab = Lab::new(Layout::GKE, 3);
    let a = lab.node(1);
    let probe = a.serve_with_roster();
    expect_peers_ok(&probe, 2);
    let fault = a.remove_cloud_route();
    expect_isolated(&lab);
    probe.expect_only(Cause::PodTrafficBlocked, a.device());
    fault.repair();
    expect_recovery(&probe);
}
