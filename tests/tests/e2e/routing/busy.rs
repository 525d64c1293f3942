//! A node whose tunnel carries so much that the packet programs must stay off it until there is a doubt.
//!
//! The load goes to `c`, so that it tells nothing of the fault, which concerns `b`.

use std::time::Duration;

use netvitals_lab::{Cause, Daemon, ECHO_PORT, Lab, Node, Repeat, Table, repeat, wait_until};

const HOOKS: [&[&str]; 2] = [&[], &["--disable-hooks", "tcx"]];
const AT_REST: &str = "netvitals_packets_skimmed";

/// Several thousand datagrams a second.
fn load(from: &Node, to: &Node) -> Repeat {
    let (socket, (sink, address)) = (from.pod().udp_socket(0), to.udp_sink());
    repeat(Duration::from_millis(40), move || {
        let _keeps_the_port = &sink;
        (0..250).try_for_each(|_| socket.send_to(&[0; 64], address).map(drop))
    })
}

fn at_rest(node: &Node) -> [Daemon; 2] {
    let probes = HOOKS.map(|flags| node.serve_with(flags));
    expect_no_capture(&probes);
    probes
}

fn expect_no_capture(probes: &[Daemon]) {
    for probe in probes {
        probe.expect_metric(AT_REST, 1.0..=1.0);
    }
}

#[test]
fn faults_that_only_a_few_packets_show_are_named_among_many() {
    let lab = Lab::flannel(4);
    let [a, b, c, stranger] = lab.nodes();
    let (_load, _few) = (load(a, c), a.chatter(&[b]));
    let probes = at_rest(a);

    let fault = lab.block_tunnelled_tcp_to(b);
    for probe in &probes {
        probe.expect_only(Cause::TunnelTcpBlocked, b.address());
    }
    fault.repair();
    probes.iter().for_each(Daemon::expect_clear);
    expect_no_capture(&probes);

    a.remove_entries(stranger, &Table::ALL);
    let _callers = stranger.chatter(&[a]);
    for probe in &probes {
        probe.expect_only(Cause::RouteMissing, stranger.address());
    }
}

#[test]
fn a_policy_raises_nothing_and_the_counters_stay_exact() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    b.firewall("forward", format!("tcp dport {ECHO_PORT} drop"));
    let probes = HOOKS.map(|flags| a.serve_with(flags));
    let on_device = |what: &str| -> f64 {
        let count = a.sh(format!(
            "cat /sys/class/net/{}/statistics/tx_{what}",
            a.device()
        ));
        count.trim().parse().unwrap()
    };
    let counted = |probe: &Daemon, what: &str| {
        probe.metric(&format!(
            r#"netvitals_vxlan_{what}_total{{direction="tx"}}"#
        ))
    };
    let before = ["packets", "bytes"].map(|what| (what, on_device(what)));

    let (load, denied) = (load(a, c), a.chatter(&[b]));
    expect_no_capture(&probes);
    probes[0].stays_quiet();
    probes[1].stays_quiet_for(Duration::ZERO);
    expect_no_capture(&probes);
    drop((load, denied));

    for (what, before) in before {
        let carried = on_device(what) - before;
        for probe in &probes {
            wait_until("every packet is counted", || {
                counted(probe, what) >= carried
            });
            assert!(counted(probe, what) <= on_device(what), "{what}");
        }
    }
}

#[test]
fn on_default_flags_a_certain_fault_is_named_before_one_that_may_pass() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve_with_default_hold();
    probe.expect_metric(r#"netvitals_peers{state="ok"}"#, 2.0..=2.0);
    a.remove_fdb_entry(b);
    a.disable_forwarding();
    let first = probe.expect_report("a finding", |report| !report.findings.is_empty());
    assert_eq!(first.causes(), [Cause::ForwardingDisabled]);
}
