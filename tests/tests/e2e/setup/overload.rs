//! Lost hooks, lost records and floods: the check stays right, or says that it is blind.

use netvitals_lab::{Cause, Check, State};
use rustix::process::Signal;

use super::*;

const LOST: &str = "netvitals_events_lost_total";

#[test]
fn without_any_one_hook_the_check_is_never_ok_and_still_finds_a_hang() {
    let lab = one_node();
    let a = lab.node(1);
    let network = a.install_cni("bridge", RANGE);
    let hooks = [
        "sched_process_exec",
        "sched_process_fork",
        "sched_process_exit",
        "sys_exit",
    ];
    let probes = hooks.map(|hook| (hook, a.serve_with(&["--disable-hooks", hook])));
    let sighted = a.serve();
    assert!(a.cni(&network, "api-0").cycle());
    sighted.expect_state(Check::Setup, State::Ok);

    let holder = hold_lock(a, IPAM_LOCK);
    let pod = a.cni(&network, "api-1");
    let call = pod.start("ADD");
    for (hook, probe) in &probes {
        probe.expect_metric(
            &format!("netvitals_hook_attached{{hook=\"{hook}\"}}"),
            0.0..=0.0,
        );
        assert!(
            probe
                .log()
                .contains(&format!("hook {hook} is not attached: disabled"))
        );
        probe.expect_report("the lock", |report| {
            report
                .findings
                .iter()
                .any(|it| it.text().contains(IPAM_LOCK))
        });
    }
    drop(holder);
    assert!(call.wait().succeeded());
    sighted.expect_state(Check::Setup, State::Ok);
    for (_, probe) in &probes {
        probe.expect_clear();
        assert_eq!(probe.report().checks[&Check::Setup], State::Unknown);
    }
}

#[test]
fn a_full_ring_is_counted_and_the_calls_are_found_again() {
    let lab = one_node();
    let a = lab.node(1);
    let stuck = a.cni(&install_script(a, "stuck", "exec sleep 600"), "ends-unseen");
    let pod = a.cni(&a.install_cni("bridge", RANGE), "starts-unseen");
    let probe = a.serve();
    assert!(pod.cycle());
    probe.expect_state(Check::Setup, State::Ok);
    let first = stuck.start("ADD");
    probe.expect(Cause::CniStalled, "stuck");

    let (holder, mut second) = (hold_lock(a, IPAM_LOCK), None);
    probe.while_stopped(|| {
        // Large records fill the ring with few execs; then small ones leave no gap.
        a.sh("x=$(printf %800s); export CNI_ARGS=\"$x\" CNI_PATH=\"$x\" CNI_CONTAINERID=\"$x\"
            CNI_COMMAND=VERSION sh -c 'for n in $(seq 300); do /bin/true; done; for n in $(seq 50); do (:); done'");
        first.signal(Signal::KILL);
        first.wait();
        second = Some(pod.start("ADD"));
    });
    probe.expect_metric(&format!("{LOST}{{source=\"cni_events\"}}"), 1.0..);
    probe
        .expect_only(Cause::CniStalled, "bridge")
        .expect_mention("starts-unseen");
    drop(holder);
    probe.expect_metric(
        r#"netvitals_cni_calls_total{command="ADD",result="ok"}"#,
        2.0..=2.0,
    );
    probe.expect_clear();
    assert_eq!(probe.report().checks[&Check::Setup], State::Unknown);
}

#[test]
fn a_queue_of_calls_is_one_finding_and_each_is_counted() {
    const QUEUED: u32 = 200;
    let lab = one_node();
    let a = lab.node(1);
    install_script(a, "queuer", &format!("exec flock {IPAM_LOCK} true"));
    let holder = hold_lock(a, IPAM_LOCK);
    let probe = a.serve();
    let _runtime = a.spawn(&["sh", "-c", &format!(
        "for n in $(seq {QUEUED}); do
            CNI_COMMAND=ADD CNI_PATH={CNI_BIN} CNI_CONTAINERID=$n CNI_ARGS=K8S_POD_NAME=p$n {CNI_BIN}/queuer &
        done; wait"
    )]);
    let all = format!("{QUEUED} pods cannot start");
    probe.expect_report(&all, |report| {
        report.causes() == [Cause::CniStalled] && report.findings[0].text().contains(&all)
    });
    drop(holder);
    probe.expect_metric(
        r#"netvitals_cni_calls_total{result="ok"}"#,
        f64::from(QUEUED)..=f64::from(QUEUED),
    );
    probe.expect_state(Check::Setup, State::Ok);
}

#[test]
fn other_programs_make_no_record() {
    let lab = one_node();
    let a = lab.node(1);
    let probe = a.serve();
    // With nobody reading, a record for each exec would overflow the ring.
    probe.while_stopped(|| {
        a.sh(
            "x=$(printf %800s); export CNI_ARGS=\"$x\" CNI_PATH=\"$x\" CNI_CONTAINERID=\"$x\"
            for n in $(seq 400); do /bin/true; done",
        );
    });
    assert!(a.cni(&a.install_cni("bridge", RANGE), "api-0").cycle());
    probe.expect_state(Check::Setup, State::Ok);
    assert_eq!(
        probe.metric(&format!("{LOST}{{source=\"cni_events\"}}")),
        0.0
    );
    assert_eq!(probe.metric("netvitals_cni_calls_total"), 2.0);
}

/// The daemon shares a small PID namespace with the plugins, as where nodes are containers.
#[test]
fn the_next_owner_of_a_plugin_s_pid_is_no_plugin() {
    let lab = one_node();
    let a = lab.node(1);
    install_script(a, "quick", "true");
    let script = format!(
        "\"$0\" serve --listen 127.0.0.1:19480 --hold 2s --boot-grace 0s &
        read go </run/go
        CNI_COMMAND=ADD {CNI_BIN}/quick & plugin=$!; wait $plugin
        echo $((plugin - 1)) >/proc/sys/kernel/ns_last_pid
        sleep 600 & [ $! = $plugin ] && touch /run/reused; wait"
    );
    a.sh("mkfifo /run/go");
    let binary = netvitals_lab::binary();
    let node = a.spawn(&[
        "unshare",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        &script,
        binary.to_str().unwrap(),
    ]);
    let probe = netvitals_lab::Daemon::adopt(node, a, ([127, 0, 0, 1], 19480).into());
    a.sh("echo >/run/go");
    wait_until("the pid is reused", || a.path("/run/reused").exists());
    probe.expect_state(Check::Setup, State::Ok);
    probe.stays_quiet_for(Duration::from_secs(4));
    probe.expect_metric("netvitals_cni_oldest_call_age_seconds", 0.0..=0.0);
}
