//! What conntrack gets wrong.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use netvitals_lab::services::Service;
use netvitals_lab::{ECHO_PORT, repeat};

use super::*;

const PAUSE: Duration = Duration::from_millis(200);

#[test]
fn answers_that_outlast_their_entry_are_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (probe, _errands) = busy(&lab, lab.client());
    let _flusher = {
        let node = lab.client().clone();
        repeat(Duration::from_millis(700), move || {
            node.run(&["conntrack", "-D", "-p", "udp", "--dport", "53"])
        })
    };
    lab.dns_servers
        .iter()
        .for_each(|it| it.delay(Duration::from_millis(150)));
    probe.expect(Cause::ConntrackEntriesLost, Subject::Any);
}

#[test]
fn one_stuck_flow_is_named_in_a_table_far_larger_than_any_reading() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (node, address) = (lab.client(), SocketAddr::from(([10, 143, 0, 88], 8125)));
    node.fill_conntrack(60_000);
    let lead_to = |number| {
        let endpoint = SocketAddr::new(lab.lab.node(number).pod_address(), address.port());
        let statsd = Service {
            is_udp: true,
            ..Service::tcp("shop/statsd", address, vec![endpoint])
        };
        (lab.backend).write(node, &[&lab.api, &lab.dns, &lab.web, &statsd]);
        endpoint
    };
    let (gone, socket) = (lead_to(1), node.pod().udp_socket(0));
    socket.send_to(&[0], address).unwrap();
    let _client = repeat(PAUSE, move || socket.send_to(&[0], address));
    lead_to(2);
    // More healthy flows than the check follows.
    let others = Vec::from_iter((0..600).map(|_| node.pod().udp_socket(0)));
    let _others = repeat(PAUSE, move || {
        others.iter().for_each(|it| _ = it.send_to(&[0], address))
    });

    let (_errands, probe) = (lab.errands(node), node.serve());
    let finding = probe.expect_only(Cause::UdpFlowStuck, Subject::Any);
    finding.expect_mention(gone);
    node.sh(finding.next.split_once(": ").unwrap().1);
    probe.expect_clear();
}

#[test]
fn invalid_packets_that_a_rule_drops_are_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let node = lab.client();
    let (probe, _errands) = busy(&lab, node);
    // Conntrack misses the SYN, as it does when that takes another way into the pod.
    let (peer, address) = (
        lab.lab.node(1).pod().clone(),
        (node.pod_address(), ECHO_PORT),
    );
    node.sh(format!(
        "iptables -t raw -A PREROUTING -d {} -p tcp --dport {ECHO_PORT} -j CT --notrack
         iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP",
        address.0
    ));
    let _clients = [0; 2].map(|_| {
        let peer = peer.clone();
        repeat(PAUSE, move || peer.echoes(address, 16))
    });
    probe
        .expect(Cause::ConntrackInvalid, Subject::Any)
        .expect_mention("of chain FORWARD");
}

#[test]
fn invalid_segments_that_reach_a_pod_untranslated_are_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let node = lab.client();
    let (probe, _errands) = busy(&lab, node);
    // To NAT an untracked segment is the same as an INVALID one. The client's resets are left out, so
    // that one connection is enough.
    node.sh(format!("iptables -t raw -A PREROUTING -p tcp --sport {ECHO_PORT} -m length --length 1000: -j CT --notrack"));
    let _quiet = node.pod().firewall("output", "tcp flags rst drop");
    let (pod, address, mut open) = (node.pod().clone(), lab.web.address, Vec::new());
    let _client = repeat(PAUSE, move || {
        let mut stream = pod.connect(address)?;
        stream.write_all(&[0; 1200])?;
        stream.set_read_timeout(Some(PAUSE))?;
        let _ = stream.read(&mut [0]);
        open.push(stream);
        std::io::Result::Ok(())
    });
    probe
        .expect(Cause::ConntrackInvalid, Subject::Any)
        .expect_mention(lab.web.address);
}

#[test]
fn masquerading_that_runs_out_of_ports_is_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let (node, address) = (lab.client(), (lab.outside_address, ECHO_PORT));
    node.sh(format!(
        "iptables -t nat -I POSTROUTING -d {} -p tcp -j MASQUERADE --to-ports 40000-40003",
        address.0
    ));
    let _held = [0; 4].map(|_| node.pod().connect(address));
    let (probe, _errands) = busy(&lab, node);
    probe
        .expect_only(Cause::SnatPortsExhausted, "SNAT ports")
        .expect_mention(address.0);
}
