//! What `trace`, `peers` and the daemon take from `why`.

use netvitals_lab::Cause;

use super::*;
use crate::troubleshooting::{expect_output, start_trace};

#[test]
fn a_drop_between_two_pods_of_one_node_has_its_pods_and_its_chain() {
    let lab = Lab::flannel(1);
    let a = lab.node(1);
    let (db, address) = add_pod(a);
    let _server = db.echo_server(ECHO_PORT);
    let _names = name_pods(a, &[("cart", a.pod()), ("db", &db)]);
    why(a, address, &[HOST_ROOT])
        .expect("accepted", &[&"shop/db"])
        .expect_steps(&[
            &"leaves shop/cart",
            &"crosses the bridge pods",
            &"enters shop/db by veth2",
        ]);

    a.sysctl("bridge/bridge-nf-call-iptables", 1);
    a.sh("iptables -N deny-db; iptables -A FORWARD -j deny-db; iptables -A deny-db -p tcp -j DROP");
    why(a, address, &[HOST_ROOT]).expect("dropped", &[&"in FORWARD by rule 1 of chain deny-db"]);
    let trace = start_trace(a, &["--kind=drop", "--pod=shop/db", HOST_ROOT]);
    assert!(!a.pod().echoes(address, 16));
    expect_output(&trace, "NETFILTER_DROP in chain deny-db");
    expect_output(&trace, &format!("(shop/cart) > {address} (shop/db)"));
}

#[test]
fn trace_names_the_chain_that_drops_a_tunnels_packets() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    a.sh(format!("iptables -N host-fw; iptables -A INPUT -j host-fw; iptables -A host-fw -p udp --dport {} -j DROP", a.overlay().port));
    let trace = start_trace(a, &["--kind=drop"]);
    let _traffic = b.chatter(&[a]);
    expect_output(&trace, "NETFILTER_DROP in chain host-fw");
}

#[test]
fn peers_says_what_a_ping_proves_and_leaves_ports_to_why() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let tested = a.run_netvitals(&["peers", &b.pod_address().to_string()]);
    let hint = format!("netvitals why NAMESPACE/POD {}:PORT", b.pod_address());
    assert!(
        tested.stdout.contains("not that a pod may") && tested.stdout.contains(&hint),
        "{tested:#?}"
    );
    let refused = a.run_netvitals(&["peers", &echo_of(b).to_string()]);
    assert!(refused.stderr.contains("netvitals why"), "{refused:#?}");
}

#[test]
fn a_finding_without_a_known_cause_gets_the_end_of_a_witnesses_packet() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let _witnesses = lab.start_witnesses();
    let probes = Vec::from_iter(lab.all_nodes().iter().map(Node::serve_with_witnesses));
    b.pod().add_route(format!("blackhole {}", a.pod_address()));
    probes[0].expect(Cause::PodTrafficBlocked, b);
    let ending = format!(
        "was followed: leaves node-1 for {}:19481 in a tunnel to",
        b.pod_address()
    );
    probes[0].expect_report(&ending, |report| {
        report.findings.iter().any(|it| it.text().contains(&ending))
    });
    let ending = "was followed: dropped inside pod";
    probes[1].expect_report(ending, |report| {
        report.findings.iter().any(|it| it.text().contains(ending))
    });
}
