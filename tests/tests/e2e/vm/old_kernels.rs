//! What Linux 5.10 does differently. Each test says what it expects of newer kernels too.

use std::time::Duration;

use netvitals_lab::{
    Cause, Check, ECHO_PORT, Host, Lab, State, Subject, binary, eventually, kernel_is_older_than,
};

const CHART: &str = include_str!("../../../../deploy/chart/templates/_pod.tpl");

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn tunnel_address_taken_for_a_broadcast_is_named_there_and_blames_no_network() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    // As flanneld does when its settings change. The bridge is then the older of the two.
    b.sh("ip link set pods down; ip link set pods up");
    b.delete_device();
    b.create_device();
    let address = b.vtep().address;
    let is_broadcast = b
        .sh(format!("ip route get {address}"))
        .contains("broadcast");
    assert_eq!(is_broadcast, kernel_is_older_than([5, 14]));
    let (here, there) = (a.serve(), b.serve());
    here.expect_state(Check::Routing, State::Ok);
    assert!(a.reaches(b) && b.echoes((a.pod_address(), ECHO_PORT), 1));
    here.stays_quiet_for(Duration::from_secs(4));

    let report = there.report();
    let notes = &report.details[&Check::Routing].notes;
    let note = notes.iter().find(|it| it.contains("broadcast"));
    assert_eq!(note.is_some(), is_broadcast, "{report:#?}");
    assert_eq!(report.causes(), []);
    if let Some(note) = note {
        b.sh(note.split_once("to mend it: ").unwrap().1);
        a.sh(format!("ping -c 1 {address}"));
        there.expect_report("no such note", |report| {
            !(report.details[&Check::Routing].notes.concat()).contains("broadcast")
        });
    }
    lab.block_tunnel_to(b);
    here.expect_only(Cause::TunnelBlocked, b.address());
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn the_charts_capabilities_lift_a_runtimes_limit_on_locked_memory() {
    let (_, list) = CHART.split_once("add: [").unwrap();
    let list = list.split_once(']').unwrap().0.to_lowercase();
    let granted = format!("-all,+{}", list.replace(", ", ",+"));
    let doctor = |capabilities: &str| {
        let script = format!(
            "ulimit -l 64; exec setpriv --bounding-set={capabilities} '{}' doctor",
            binary().display()
        );
        Host::with_private_files().run(&["sh", "-c", &script])
    };
    let outcome = doctor(&granted);
    assert!(outcome.succeeded(), "{outcome:#?}");

    let outcome = doctor(&format!("{granted},-sys_resource"));
    let is_limited = kernel_is_older_than([5, 11]);
    assert_eq!(outcome.succeeded(), !is_limited, "{outcome:#?}");
    for words in ["1 problem", "locked memory, 64 KiB", "CAP_SYS_RESOURCE"] {
        assert_eq!(outcome.stdout.contains(words), is_limited, "{outcome:#?}");
    }
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn queue_that_drops_every_packet_for_a_pod_is_named_or_leaves_routing_blind() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let _traffic = b.chatter(&[a]);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let fault = a.fault(
        format!(
            "ip neigh replace {} dev pods nud permanent; tc qdisc add dev pod0 root pfifo limit 0",
            a.pod_address()
        ),
        "tc qdisc del dev pod0 root",
    );
    assert!(!b.reaches(a));
    if kernel_is_older_than([5, 18]) {
        probe.expect_report("the drops as a reason for blindness", |report| {
            (report.details[&Check::Routing].blind.concat()).contains("dropped on pod0")
        });
        let is_ok = || probe.report().checks[&Check::Routing] == State::Ok;
        assert!(!eventually(Duration::from_secs(5), is_ok));
    } else {
        probe.expect_only(Cause::PodPacketsDropped, Subject::Any);
    }
    fault.repair();
    probe.expect_state(Check::Routing, State::Ok);
}

/// A queued datagram has its length where its device was. Whether following that pointer would
/// panic the kernel depends on the other programs that are loaded, so there are several daemons.
#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn sockets_that_close_on_unread_datagrams_do_not_panic_the_kernel() {
    super::require_guest();
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let mut probes = Vec::new();
    for _ in 0..3 {
        probes.push(a.serve());
        let unread = a.udp_socket(5353);
        let sender = b.udp_socket(0);
        sender.send_to(&[0; 200], (a.address(), 5353)).unwrap();
        unread.peek(&mut [0]).unwrap();
    }
    for probe in &probes {
        probe.expect_state(Check::Routing, State::Ok);
    }
}
