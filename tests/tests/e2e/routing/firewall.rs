//! Pods' packets that die on this node, and the policies that are meant to drop them.

use std::time::Duration;

use netvitals_lab::{Cause, Check, ECHO_PORT, Lab, State, Subject, repeat, wait_until};

/// The rule that Red Hat's and Oracle's images end the chain with.
#[test]
fn host_firewall_that_rejects_forwarded_tcp_is_named_with_its_rule() {
    for tool in ["iptables-nft", "iptables-legacy"] {
        let lab = Lab::flannel(3);
        let [a, b, c] = lab.nodes();
        let _traffic = a.chatter(&[b, c]);
        let probe = a.serve();
        probe.expect_state(Check::Routing, State::Ok);
        let fault = a.fault(
            format!("{tool} -A FORWARD -p icmp -j ACCEPT; {tool} -A FORWARD -j REJECT --reject-with icmp-host-prohibited"),
            format!("{tool} -F FORWARD"),
        );
        let finding = probe.expect_only(Cause::ForwardDropped, a.device());
        finding.expect_mention("rule 2 of the chain FORWARD");
        assert_eq!(
            finding.next.contains("iptables-legacy"),
            tool.ends_with("legacy")
        );
        probe.expect_state(Check::Routing, State::Failed);
        fault.repair();
        probe.expect_clear();
    }
}

/// ufw lets ping by, and leaves the rest to the chain's policy.
#[test]
fn policy_of_the_forward_chain_is_named() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let _traffic = b.chatter(&[a, c]);
    a.sh(
        "iptables-nft -N ufw-before-forward; iptables-nft -A FORWARD -j ufw-before-forward
          iptables-nft -A ufw-before-forward -p icmp -j ACCEPT; iptables-nft -P FORWARD DROP",
    );
    a.serve()
        .expect_only(Cause::ForwardDropped, a.device())
        .expect_mention("the policy of the chain FORWARD");
}

#[test]
fn default_that_drops_only_udp_is_named_until_some_udp_passes() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let (_sink, allowed) = c.udp_sink();
    let _traffic = (
        a.chatter(&[b, c]),
        a.pod().stream_udp((b.pod_address(), 53)),
    );
    a.sh(format!(
        "iptables-nft -A FORWARD -p tcp -j ACCEPT; iptables-nft -A FORWARD -d {} -j ACCEPT
         iptables-nft -P FORWARD DROP",
        allowed.ip()
    ));
    let probe = a.serve();
    probe
        .expect_only(Cause::ForwardDropped, a.device())
        .expect_mention("UDP");
    probe.expect_state(Check::Routing, State::Degraded);
    let _passing = a.pod().stream_udp(allowed);
    probe.expect_clear();
    probe.stays_quiet();
}

#[test]
fn policy_engine_that_denies_everything_is_healthy() {
    let labs = [("iptables-nft", "cali-tw-pod0"), ("iptables-legacy", "KUBE-POD-FW-A")].map(|(tool, chain)| {
        let lab = Lab::flannel(3);
        let [a, b, c] = lab.nodes();
        a.sh(format!("{tool} -P FORWARD DROP; {tool} -N {chain}; {tool} -A FORWARD -j {chain}; {tool} -A {chain} -j DROP"));
        let traffic = [a.chatter(&[b, c]), b.chatter(&[a]), c.chatter(&[a])];
        assert!(!a.reaches(b));
        (a.serve(), traffic, lab)
    });
    for (probe, ..) in &labs {
        probe.stays_quiet();
        probe.expect_state(Check::Routing, State::Ok);
    }
}

#[test]
fn host_firewall_that_admits_the_ports_in_use_is_healthy() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let port = ECHO_PORT;
    a.sh(format!(
        "iptables-nft -A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT
         iptables-nft -A FORWARD -p tcp --dport {port} -j ACCEPT; iptables-nft -A FORWARD -j REJECT"
    ));
    let (from, to) = (b.clone(), a.pod_address());
    let _denied = repeat(Duration::from_millis(300), move || {
        from.pod().echoes((to, port + 1), 1)
    });
    let _traffic = [a.chatter(&[b, c]), b.chatter(&[a])];
    let probe = a.serve();
    probe.stays_quiet();
    probe.expect_state(Check::Routing, State::Ok);
}

#[test]
fn host_firewall_that_lists_other_ports_than_those_in_use_is_unknown() {
    let labs = ["iptables-nft", "iptables-legacy"].map(|tool| {
        let lab = Lab::flannel(3);
        let [a, b, _] = lab.nodes();
        a.sh(format!(
            "{tool} -A FORWARD -p tcp --dport 443 -j ACCEPT; {tool} -P FORWARD DROP"
        ));
        (b.chatter(&[a]), a.serve(), lab)
    });
    for (_, probe, _) in &labs {
        wait_until("the note", || {
            probe.get("/findings").body.contains("a list of ports")
        });
        probe.stays_quiet();
        probe.expect_state(Check::Routing, State::Unknown);
    }
}

/// An IPsec policy that another program has left behind.
#[test]
fn drops_that_no_other_cause_explains_are_named_with_their_reason() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let _traffic = b.chatter(&[a]);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let fault = a.fault(
        format!(
            "ip xfrm policy add dst {} dir fwd action block",
            a.pod_address()
        ),
        "ip xfrm policy flush",
    );
    assert!(!b.reaches(a));
    probe
        .expect_only(Cause::PodPacketsDropped, Subject::Any)
        .expect_mention("XFRM_POLICY")
        .expect_mention(a.pod_address());
    fault.repair();
    probe.expect_clear();
}
