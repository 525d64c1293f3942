//! Incidents that users of other projects have reported, on idle clusters with witnesses.

use netvitals_lab::{Layout, Process};

use super::witness::expect_blame;
use super::*;

/// The fault is older than the daemons, as when netvitals is installed to find it.
fn install(lab: &Lab) -> (Vec<Process>, Vec<Daemon>) {
    let witnesses = lab.start_witnesses();
    let daemons = lab.all_nodes().iter().map(Node::serve_with_witnesses);
    (witnesses, daemons.collect())
}

/// terraform-aws-eks 2914: two node groups have a security group each, and neither admits the other.
#[test]
fn node_group_that_no_packet_reaches_is_never_ok() {
    let lab = Lab::new(Layout::AWS, 3);
    let b = lab.node(2);
    let _faults = [
        lab.drop_in_transit(b.with_pods_as_destination()),
        lab.drop_in_transit(b.as_source()),
    ];
    expect_cut_off(&lab, b);
    let (_witnesses, probes) = install(&lab);
    probes[0].expect_report("a word on the node", |report| {
        format!("{report:?}").contains(&b.name())
    });
    expect_never_ok(&probes[0]);
    expect_never_ok(&probes[1]);
}

/// terraform-aws-eks 2213: between nodes, the security group admits only DNS.
#[test]
#[ignore = "a long test"]
fn security_group_that_admits_only_dns_is_never_ok() {
    let lab = Lab::new(Layout::AWS, 3);
    let _fault = lab.router().firewall(
        "forward",
        "ct state established accept; th dport 53 accept; drop",
    );
    expect_isolated(&lab);
    let (_witnesses, probes) = install(&lab);
    expect_never_ok(&probes[0]);
    probes[0].expect_report("the port to allow", |report| {
        format!("{report:?}").contains("19481")
    });
}

/// terraform-aws-eks 2513: it admits DNS, and TCP from port 1025 up. That is the module's default.
#[test]
#[ignore = "a long test"]
fn security_group_that_admits_high_tcp_ports_raises_nothing() {
    let lab = Lab::new(Layout::AWS, 3);
    let _fault = lab.router().firewall(
        "forward",
        "ct state established accept; th dport 53 accept; tcp dport > 1024 accept; drop",
    );
    let (_witnesses, probes) = install(&lab);
    probes[0].stays_quiet_for(5 * HOLD);
    probes[0].expect_state(Check::Routing, State::Ok);
}

/// cilium 33258: on one node in Azure, the uplink's MTU has shrunk.
#[test]
#[ignore = "a long test"]
fn peer_whose_uplink_has_shrunk_is_named() {
    let lab = Lab::new(Layout::AZURE, 3);
    let [a, b, c] = lab.nodes();
    (lab.all_nodes().iter()).for_each(|it| drop(it.sh("ethtool --offload ens5 tx off gso off")));
    b.sh("ip link set ens5 mtu 1400");
    expect_reach(a, b);
    assert!(!a.reaches_with(b, 30_000), "the fault did not take");
    let (_witnesses, probes) = install(&lab);
    expect_blame(&probes[0], b, c);
    probes[0].expect_only(Cause::MtuBlackhole, b);
}

/// cilium 29998: the hosts reach each other, and nobody reaches one node's pods.
#[test]
#[ignore = "a long test"]
fn host_that_answers_while_its_pods_do_not_is_named() {
    let lab = Lab::new(Layout::CILIUM, 3);
    let [_, b, c] = lab.nodes();
    let _fault = lab.block_tunnel_to(b);
    expect_cut_off(&lab, b);
    let (_witnesses, probes) = install(&lab);
    expect_blame(&probes[0], b, c);
    probes[0].expect_only(Cause::TunnelBlocked, b);
}
