//! When netvitals cannot see, it says so.

use std::net::Ipv4Addr;
use std::{fs, io, thread};

use netvitals_lab::packet::{self, ETHERTYPE_IPV4, UDP, v4};
use netvitals_lab::{Cause, Check, Lab, PATIENCE, Process, State, eventually, wait_until};

use super::packets::send_frames;

/// What to disable, the hook that is then reported, and the check that needs it.
const HOOKS: [(&str, &str, Check); 11] = [
    ("tcx,packet_socket", "vxlan", Check::Routing),
    same("pod_sockets", Check::Routing),
    same("kfree_skb", Check::Routing),
    same("neigh_timer_handler", Check::Routing),
    same("sched_process_exec", Check::Setup),
    same("sched_process_fork", Check::Setup),
    same("sched_process_exit", Check::Setup),
    same("sys_exit", Check::Setup),
    same("inet_sock_set_state", Check::Etcd),
    same("tcp_retransmit_skb", Check::Etcd),
    same("tcp_destroy_sock", Check::Etcd),
];

const fn same(hook: &str, check: Check) -> (&str, &str, Check) {
    (hook, hook, check)
}

#[test]
fn without_any_one_hook_the_rest_runs_and_its_check_is_never_ok() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    a.write_subnet_file();
    let pod = a.cni(&a.install_flannel_cni(), "api-0");
    let _etcd = b.echo_server(2379);
    let _session = a.connect((b.address(), 2379)).unwrap();
    let _traffic = a.chatter(&[b]);

    for (disabled, hook, check) in HOOKS {
        let probe = a.serve_with(&["--disable-hooks", disabled]);
        let attached = format!("netvitals_hook_attached{{hook=\"{hook}\"}}");
        let values: Vec<_> = probe
            .metrics()
            .select(&attached)
            .map(|(_, value)| value)
            .collect();
        assert_eq!(values, [0.0], "{hook}");
        let reason = format!("hook {hook} is not attached: ");
        assert!(probe.log().contains(&reason), "{hook}");

        assert!(pod.cycle());
        let report = probe.expect_report(&format!("the others ok without {hook}"), |report| {
            // This lab has no Services.
            let mut others =
                (report.checks.iter()).filter(|it| ![check, Check::Services].contains(it.0));
            others.all(|(_, state)| *state == State::Ok)
        });
        assert_eq!(report.checks[&check], State::Unknown, "{report:#?}");
        assert!(
            report.details[&check].blind.concat().contains(&reason),
            "{report:#?}"
        );
        assert_eq!(probe.get("/healthz").status, 200);
    }
}

/// Stops one thread during `action`, as a read from a dead network mount would.
fn while_stuck(process: &Process, name: &str, action: impl FnOnce() + Send) {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
    let has_name = |thread: &fs::DirEntry| {
        fs::read_to_string(thread.path().join("comm")).is_ok_and(|actual| actual.trim() == name)
    };
    let victim = threads.flatten().find(has_name).unwrap().file_name();
    let victim: libc::pid_t = victim.to_str().unwrap().parse().unwrap();
    // The kernel lets the victim go when its tracer ends, also by a panic.
    thread::scope(|scope| {
        scope.spawn(|| {
            for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
                // SAFETY: these requests touch no memory of ours.
                let status = unsafe { libc::ptrace(request, victim, 0usize, 0usize) };
                assert_eq!(status, 0, "{}", io::Error::last_os_error());
            }
            action();
        });
    });
}

#[test]
fn stuck_watch_fails_healthz_and_its_check_while_the_others_go_on() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let _etcd = b.echo_server(2379);
    let _session = a.connect((b.address(), 2379)).unwrap();
    let probe = a.serve();
    probe.expect_state(Check::Etcd, State::Ok);

    while_stuck(probe.process(), "etcd", || {
        a.remove_route(b);
        assert!(eventually(2 * PATIENCE, || probe.get("/healthz").status == 503));
        assert!(
            probe
                .get("/healthz")
                .body
                .contains("the etcd watch has been stuck")
        );
        probe.expect_state(Check::Etcd, State::Unknown);
        probe.expect(Cause::RouteMissing, b);
    });
    wait_until("the daemon is well again", || {
        probe.get("/healthz").status == 200
    });
    probe.expect_state(Check::Etcd, State::Ok);
}

#[test]
fn netlink_overflow_is_counted_and_followed_by_a_new_snapshot() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let churn = ["add", "del"].map(|verb| format!("route {verb} blackhole 192.0.2.0/24"));
    probe.while_stopped(|| {
        a.batch(
            "ip",
            &std::iter::repeat_n(churn, 20_000)
                .flatten()
                .collect::<Vec<_>>(),
        );
        a.remove_route(b);
    });
    probe.expect_only(Cause::RouteMissing, b.address());
    probe.expect_metric(r#"netvitals_events_lost_total{source="netlink"}"#, 1.0..);
}

#[test]
fn full_map_is_counted_and_routing_is_not_ok() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    a.firewall("forward", "udp dport 9009 drop");
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    probe.while_stopped(|| {
        // Each source is in another block, so each drop wants an entry of its own.
        let frames = (0..2000).map(|block| {
            let source = Ipv4Addr::from_bits(0x0a80_0001 + (block << 8));
            let datagram = packet::udp(9009, 0, b"scan");
            let inner = packet::ipv4(source, v4(a.pod_address()), UDP, &datagram);
            packet::ethernet(b.vtep().mac, a.vtep().mac, ETHERTYPE_IPV4, &inner)
        });
        send_frames(b, a, frames);
    });
    probe.expect_metric(r#"netvitals_events_lost_total{source="drops_map"}"#, 1.0..);
    probe.expect_state(Check::Routing, State::Unknown);
    assert!(probe.log().contains("drops_map is past its limit"));
}
