//! When netvitals cannot see, it says so.

use std::{fs, io, thread};

use libbpf_rs::btf::Btf;
use libbpf_rs::btf::types::Typedef;
use netvitals_lab::{Cause, Check, Lab, PATIENCE, Process, State, eventually, wait_until};

const HOOKS: &str = "netvitals_hook_attached";

#[test]
fn without_any_one_hook_the_rest_runs_and_its_check_is_never_ok() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    a.write_subnet_file();
    let pod = a.cni(&a.install_flannel_cni(), "api-0");
    let _etcd = b.echo_server(2379);
    let _session = a.connect((b.address(), 2379)).unwrap();
    let _traffic = a.chatter(&[b]);

    // With TCX off, the hooks that stand in for it are in use, and so is every other.
    let metrics = a.serve_with(&["--disable-hooks", "tcx"]).metrics();
    let kernel = Btf::from_vmlinux().unwrap();
    let is_tracepoint = |hook: &&str| {
        kernel
            .type_by_name::<Typedef>(&format!("btf_trace_{hook}"))
            .is_some()
    };
    let hooks: Vec<_> = metrics
        .select(HOOKS)
        .filter_map(|(series, _)| series.split('"').nth(1))
        .filter(is_tracepoint)
        .collect();
    assert!(hooks.len() >= 10, "{hooks:?}");
    for hook in hooks {
        let probe = a.serve_with(&["--disable-hooks", &format!("tcx,{hook}")]);
        assert_eq!(probe.metric(&format!("{HOOKS}{{hook=\"{hook}\"}}")), 0.0);
        assert!(
            probe
                .log()
                .contains(&format!("hook {hook} is not attached: disabled")),
            "{}",
            probe.log()
        );
        assert!(pod.cycle());
        let report = probe.expect_report(&format!("two checks ok without {hook}"), |report| {
            report
                .checks
                .values()
                .filter(|state| **state == State::Ok)
                .count()
                >= 2
        });
        let blind = report
            .details
            .iter()
            .filter(|(_, detail)| detail.blind.concat().contains(hook));
        let states: Vec<_> = blind.map(|(check, _)| report.checks[check]).collect();
        assert_eq!(states, [State::Unknown], "without {hook}: {report:#?}");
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
