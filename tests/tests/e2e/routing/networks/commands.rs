//! `peers`, `trace` and recordings on other networks, and what is hooked to the uplink.

use std::time::Duration;
use std::{fs, ptr};

use libbpf_rs::libbpf_sys::{BPF_TCX_EGRESS, BPF_TCX_INGRESS, bpf_prog_query};
use netvitals_lab::{Layout, Process, Report, Transport, UPLINK};
use serde_json::Value;

use super::*;

/// Cuts node 1's pod off from node 2's, while the hosts still talk. Returns the name for that.
fn block_pods(lab: &Lab) -> Cause {
    let b = lab.node(2);
    let (cause, _fault) = match b.overlay().transport {
        Transport::Direct => (Cause::PodTrafficBlocked, lab.check_addresses_of(b)),
        _ => (Cause::TunnelBlocked, lab.block_tunnel_to(b)),
    };
    expect_cut_off(lab, b);
    cause
}

on_layouts!(peers_has_the_lost_one_first_and_tests_one_path: HOST_GW; long: CALICO_BGP, CILIUM;
    guest: KUBE_ROUTER_TUNNELS, FLANNEL_WIREGUARD, CALICO_IPIP);
fn peers_has_the_lost_one_first_and_tests_one_path(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let (cause, _traffic) = (block_pods(lab).to_string(), chatter(lab));
    let table = a.run_netvitals(&["peers", "--output=json"]);
    assert_eq!(table.code(), Some(1), "{table:#?}");
    let rows: Vec<Value> = table.json();
    let summary =
        |row: &Value| ["host", "verdict"].map(|key| row[key].as_str().unwrap().to_owned());
    let expected =
        [(b, "lost"), (c, "ok")].map(|(peer, it)| [peer.address().to_string(), it.into()]);
    assert_eq!(
        Vec::from_iter(rows.iter().map(summary)),
        expected,
        "{rows:#?}"
    );
    assert_eq!(rows[0]["cause"], cause);
    assert_eq!(rows[1]["ranges"][0], c.vtep().blocks[0].to_string());

    for (peer, status) in [(b, 1), (c, 0)] {
        let path = a.run_netvitals(&["peers", &peer.pod_address().to_string()]);
        assert_eq!(path.code(), Some(status), "{path:#?}");
        assert_eq!(path.stdout.contains(&cause), status == 1, "{path:#?}");
    }
}

on_layouts!(check_names_the_fault_and_its_recording_replays_the_same:; long: CALICO_BGP, CILIUM;
    guest: CALICO_IPIP, FLANNEL_WIREGUARD, GENEVE_ROUTED);
fn check_names_the_fault_and_its_recording_replays_the_same(lab: &Lab) {
    let a = lab.node(1);
    let (cause, _traffic) = (block_pods(lab), chatter(lab));
    let live = a.run_netvitals(&["check", "--output=json", "--record=/run/a.rec"]);
    assert_eq!(live.json::<Report>().causes(), [cause], "{live:#?}");
    let played = a.run_netvitals(&["replay", "/run/a.rec", "--output=json"]);
    assert_eq!(played.json::<Value>(), live.json::<Value>());
}

on_layouts!(trace_shows_a_peers_traffic_and_a_pods_dropped_packet: HOST_GW; long: CALICO_BGP_V6;
    guest: CALICO_IPIP, KUBE_ROUTER_TUNNELS, GENEVE_FLOW_BASED, FLANNEL_WIREGUARD);
fn trace_shows_a_peers_traffic_and_a_pods_dropped_packet(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let (_sink, sink) = a.udp_sink();
    a.firewall("forward", format!("udp dport {} drop", sink.port()));
    let _traffic = (a.chatter(&[c]), b.pod().stream_udp(sink));
    let trace = crate::troubleshooting::start_trace(a, &[]);
    for words in [
        c.address().to_string(),
        "NETFILTER_DROP".into(),
        b.pod_address().to_string(),
    ] {
        let is_shown = eventually(netvitals_lab::PATIENCE, || trace.stdout().contains(&words));
        assert!(is_shown, "no {words:?} in:\n{}", trace.stdout());
    }
}

/// How many TCX programs, filters and packet sockets see the IP packets of the uplink.
fn hooks_on_uplink(node: &Node) -> usize {
    let index = node.index_of(UPLINK);
    let programs = [BPF_TCX_INGRESS, BPF_TCX_EGRESS].map(|direction| {
        node.within(|| {
            let (mut count, none) = (0, ptr::null_mut());
            // SAFETY: with no place for the IDs only the count is written. Without TCX it stays 0.
            unsafe { bpf_prog_query(index.cast_signed(), direction, 0, none, none, &mut count) };
            count as usize
        })
    });
    let filters = node.sh(format!(
        "tc filter show dev {UPLINK} ingress; tc filter show dev {UPLINK} egress"
    ));
    let sockets = fs::read_to_string(format!("/proc/{}/net/packet", node.pid())).unwrap();
    let sees_ip = |line: &&str| {
        let fields = Vec::from_iter(line.split_whitespace());
        ["0003", "0800", "86dd"].contains(&fields[3])
            && ["0", &index.to_string()].contains(&fields[4])
    };
    programs[0] + programs[1] + filters.lines().count() + sockets.lines().filter(sees_ip).count()
}

#[test]
fn uplink_has_packet_hooks_during_a_trace_and_none_at_rest() {
    let lab = Lab::new(Layout::HOST_GW, 3);
    let a = lab.node(1);
    let trace = Process::spawn(&mut a.netvitals(&["trace"]));
    wait_until("the trace has its hooks", || hooks_on_uplink(a) > 0);
    drop(trace);

    let (probe, _traffic) = watch_busy(&lab);
    wait_until("the uplink is free", || hooks_on_uplink(a) == 0);
    let came_back = eventually(Duration::from_secs(12), || hooks_on_uplink(a) > 0);
    assert!(!came_back, "a hook is on the uplink of a healthy node");
    probe.expect_state(Check::Routing, State::Ok);
}
