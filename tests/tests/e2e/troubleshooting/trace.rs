//! `trace` as text: filters, call trees, the summary and the capture file.

use netvitals_lab::{Lab, SUBNET_FILE, binary};
use rustix::process::Signal;

use super::*;

fn finish(trace: &Process) -> String {
    trace.signal(Signal::INT);
    let outcome = trace.wait();
    assert_eq!(outcome.code(), Some(0), "{outcome:#?}");
    outcome.stdout
}

#[test]
fn filters_leave_one_peer_and_port_and_the_summary_counts_it() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let peer = b.address().to_string();
    let trace = start_trace(a, &["--peer", &peer, "--port", "2380"]);
    for (node, port) in [(c, 2380), (b, 2379), (b, 2380)] {
        a.connect((node.address(), port)).unwrap_err();
    }
    expect_output(&trace, "refused");

    let text = finish(&trace);
    let (events, summary) = text.split_once("\n\n").unwrap();
    assert_eq!(events.lines().count(), 1, "{text}");
    assert!(
        events.contains(&format!("connect to {peer}:2380")),
        "{text}"
    );
    assert!(
        summary.contains("no events lost") && summary.contains("1 refused"),
        "{text}"
    );
}

#[test]
fn events_past_the_budget_are_owned_up_to() {
    let host = Host::sandbox();
    let trace = start_trace(&host, &["--duration", "4s"]);
    trace.signal(Signal::STOP);
    host.within(|| {
        for _ in 0..5000 {
            std::net::TcpStream::connect("127.0.0.1:2379").unwrap_err();
        }
    });
    trace.signal(Signal::CONT);
    let text = trace.wait().stdout;
    let shown = text.matches("ECONNREFUSED").count();
    let admission = format!("{} events LOST", 5000 - shown);
    assert!(text.contains(&admission), "{:?}", text.split_once("\n\n"));
}

#[test]
fn a_call_is_a_tree_of_its_delegates_and_failed_syscalls() {
    let lab = Lab::flannel(1);
    let a = lab.node(1);
    let network = a.install_flannel_cni();
    let trace = start_trace(a, &["--pod", "api"]);
    assert!(!a.cni(&network, "api-0").run("ADD").succeeded());
    expect_output(&trace, &format!("─ open {SUBNET_FILE}: ENOENT"));

    a.write_subnet_file();
    for pod in ["other-0", "api-1"] {
        assert!(a.cni(&network, pod).run("ADD").succeeded());
    }
    expect_output(&trace, "flannel ADD ok in");
    let text = finish(&trace);
    let indent = |program| text.lines().find_map(|line| line.find(program));
    assert!(
        indent("─ bridge ok").unwrap() < indent("─ host-local ok").unwrap(),
        "{text}"
    );
    assert!(!text.contains("other-0"), "{text}");
}

/// Each processor has its own numbers, and its C library prefers other forms of these calls.
#[test]
fn syscalls_of_a_plugin_are_decoded_with_their_paths() {
    let lab = Lab::flannel(1);
    let a = lab.node(1);
    let script = "#!/bin/sh\ncat /no/a; ls /no/b; test -r /no/c; /no/d; mkdir /no/e
        touch /run/f; mv /run/f /no/f; exit 1\n";
    a.write_executable("/opt/cni/bin/clumsy", script);
    let network = a.install_cni("clumsy", "192.168.77.0/24");
    let trace = start_trace(a, &["--output", "json"]);
    assert!(!a.cni(&network, "api-0").run("ADD").succeeded());
    let text = finish(&trace);
    let events = text.lines().map(serde_json::from_str::<serde_json::Value>);
    let events = Vec::from_iter(events.map(Result::unwrap));
    for (syscall, target) in [
        ("open", "/no/a"),
        ("stat", "/no/b"),
        ("access", "/no/c"),
        ("exec", "/no/d"),
        ("mkdir", "/no/e"),
        ("rename", "/run/f"),
    ] {
        let is_it = |it: &serde_json::Value| {
            it["syscall"] == syscall && it["target"] == target && it["errno"] == "ENOENT"
        };
        assert!(events.iter().any(is_it), "no {syscall} {target} in {text}");
    }
}

#[test]
fn tcpdump_reads_the_dropped_headers_and_the_file_holds_the_reason() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let (_sink, sink) = a.udp_sink();
    a.firewall("forward", format!("udp dport {} drop", sink.port()));
    let trace = start_trace(a, &["--kind", "drop", "--pcap", "/run/drops.pcapng"]);
    let socket = b.pod().udp_socket(0);
    socket.send_to(b"private payload", sink).unwrap();
    assert!(
        finish(&trace).contains("1 NETFILTER_DROP"),
        "the last second counts"
    );

    let packets = a.sh("tcpdump -nr - </run/drops.pcapng");
    let flow = format!("> {}.{}: UDP, length 15", sink.ip(), sink.port());
    assert!(packets.contains(&flow), "{packets}");
    let file = std::fs::read(a.path("/run/drops.pcapng")).unwrap();
    let file = String::from_utf8_lossy(&file);
    assert!(file.contains("NETFILTER_DROP") && !file.contains("private"));
}

#[test]
fn a_capture_on_stdout_streams_into_tcpdump() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    a.firewall("forward", format!("ip saddr {} drop", b.pod_address()));
    let _traffic = b.chatter(&[a]);
    let script = r#"{ "$0" trace --pcap -; echo "status $?" >&2; } | tcpdump -c 1 -nr -"#;
    let outcome = Process::spawn(a.command("sh").args(["-c", script]).arg(binary())).wait();
    assert!(
        outcome.stdout.contains(&b.pod_address().to_string()),
        "{outcome:#?}"
    );
    assert!(outcome.stderr.ends_with("status 0\n"), "{outcome:#?}");
}

#[test]
fn a_capture_that_cannot_be_written_is_named() {
    let outcome = Host::sandbox().run_netvitals(&["trace", "--pcap", "/dev/full"]);
    assert_eq!(outcome.code(), Some(2));
    assert!(outcome.stderr.contains("--pcap /dev/full"), "{outcome:#?}");
}
