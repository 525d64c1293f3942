//! Packets that die on the client's node.

use netvitals_lab::Layout;

use super::*;

#[test]
fn the_rule_is_named_with_either_iptables() {
    for iptables in ["iptables-nft", "iptables-legacy"] {
        let lab = Lab::flannel(2);
        let [a, b] = lab.nodes();
        a.sh(format!(
            "{iptables} -N deny-db; {iptables} -A FORWARD -j deny-db
             {iptables} -A deny-db -p tcp --dport 81 -j DROP
             {iptables} -A deny-db -p tcp --dport {ECHO_PORT} -m comment --comment 'Policy shop/deny-db egress' -j DROP"
        ));
        why(a, echo_of(b), &[])
            .expect(
                "dropped",
                &[&"on node-1 in FORWARD by rule 2 of chain deny-db in table filter"],
            )
            .expect_in("next", "kubectl -n shop describe networkpolicy deny-db");
    }
}

#[test]
fn among_rules_that_cannot_be_evaluated_the_counter_that_moves_decides() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    a.firewall(
        "forward",
        "meta length 9 counter packets 7 bytes 63 drop comment \"innocent\"; \
         meta length 40-99 counter drop comment \"guilty\"",
    );
    why(a, echo_of(b), &[]).expect("dropped", &[&"by rule 2", &"guilty"]);
}

#[test]
fn each_hook_and_each_direction_is_told_apart() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let (request, answer) = (
        format!("tcp dport {ECHO_PORT} drop"),
        format!("tcp sport {ECHO_PORT} drop"),
    );
    let tunnel = format!("{} drop", a.tunnel_packets());
    let (request, answer, tunnel) = (&*request, &*answer, &*tunnel);
    let inside = format!("inside pod {}", a.pod_address());
    for (host, hook, rule, place) in [
        (
            a.pod(),
            "output",
            request,
            format!("dropped {inside} in OUTPUT by rule 1"),
        ),
        (
            a,
            "prerouting",
            request,
            "dropped on node-1 in PREROUTING by rule 1".into(),
        ),
        (
            a,
            "postrouting",
            request,
            "dropped on node-1 in POSTROUTING by rule 1".into(),
        ),
        (
            a,
            "output",
            tunnel,
            "dropped on node-1 in OUTPUT by rule 1".into(),
        ),
        (
            a,
            "input",
            tunnel,
            "the answer is dropped on node-1 in INPUT by rule 1".into(),
        ),
        (
            a,
            "forward",
            answer,
            "the answer is dropped on node-1 in FORWARD by rule 1".into(),
        ),
        (
            a.pod(),
            "input",
            answer,
            format!("the answer is dropped {inside} in INPUT by rule 1"),
        ),
    ] {
        let fault = host.firewall(hook, rule);
        why(a, echo_of(b), &[]).expect("dropped", &[&place]);
        fault.repair();
    }
}

#[test]
fn a_rule_that_rejects_is_no_closed_port() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    for reject in ["reject", "reject with tcp reset"] {
        let fault = a.firewall("forward", format!("tcp dport {ECHO_PORT} {reject}"));
        why(a, echo_of(b), &[]).expect("dropped", &[&"FORWARD", &"which rejects it"]);
        fault.repair();
    }
    b.firewall(
        "forward",
        "meta l4proto tcp reject with icmpx admin-prohibited",
    );
    why(a, echo_of(b), &[]).expect("dropped", &[&"rejected by", &"prohibited"]);
}

on_layouts!(a_route_or_a_table_entry_that_is_wrong_is_named: FLANNEL; long: IPV6);
fn a_route_or_a_table_entry_that_is_wrong_is_named(lab: &Lab) {
    let [a, b] = lab.nodes();
    for kind in ["blackhole", "unreachable"] {
        let route = format!("{kind} {}", b.pod_address());
        let fault = a.add_route(&route);
        why(a, echo_of(b), &[]).expect("dropped", &[&"on node-1 by the route", &route]);
        fault.repair();
        let fault = a.pod().add_route(&route);
        why(a, echo_of(b), &[]).expect("dropped", &[&"inside pod", &route]);
        fault.repair();
    }
    let fault = a.disable_forwarding();
    why(a, echo_of(b), &[]).expect("dropped", &[&"on node-1"]);
    fault.repair();
    a.remove_fdb_entry(b);
    why(a, echo_of(b), &[]).expect("dropped", &[&a.device(), &"no FDB entry"]);
}

#[test]
fn a_pod_that_is_gone_does_not_answer_arp() {
    let lab = Lab::new(Layout::FLANNEL, 1);
    let a = lab.node(1);
    let gone = a.vtep().blocks[0].hosts().nth(77).unwrap();
    why(a, SocketAddr::new(gone, 80), &[]).expect("dropped", &[&gone, &"does not answer ARP"]);
}

#[test]
fn an_answer_that_a_bridge_keeps_from_netfilter_is_not_translated_back() {
    let lab = Lab::flannel(1);
    let a = lab.node(1);
    let (db, address) = add_pod(a);
    let _server = db.echo_server(ECHO_PORT);
    add_service(a, "iptables", address);
    a.sysctl("bridge/bridge-nf-call-iptables", 1);
    why(a, SERVICE, &[])
        .expect("accepted", &[])
        .expect_steps(&[&"Service shop/db", &"by veth2"]);
    a.sysctl("bridge/bridge-nf-call-iptables", 0);
    why(a, SERVICE, &[])
        .expect(
            "dropped",
            &[&format!("from {address} in place of {SERVICE}")],
        )
        .expect_in("next", "bridge_netfilter_off");
}
