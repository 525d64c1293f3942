//! What looks like trouble, and is none.

use std::fs;

use netvitals_lab::{Check, Daemon, State};

use super::*;

/// The names of the tracepoints that the daemon is attached to.
fn tracepoints(probe: &Daemon) -> String {
    let links = fs::read_dir(format!("/proc/{}/fdinfo", probe.process().pid())).unwrap();
    let ids: Vec<u32> = links
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
        .filter(|info| info.contains("link_id"))
        .filter_map(|info| {
            info.lines()
                .find_map(|line| line.strip_prefix("prog_id:\t")?.parse().ok())
        })
        .collect();
    let programs =
        libbpf_rs::query::ProgInfoIter::default().filter(|program| ids.contains(&program.id));
    programs
        .map(|program| format!("{:?} ", program.name))
        .collect()
}

#[test]
fn churn_with_one_bad_pod_is_counted_and_silent() {
    let lab = one_node();
    let a = lab.node(1);
    let network = a.install_cni("bridge", RANGE);
    let _kubelet = a.impersonate("kubelet");
    // Two first calls would race to make the bridge.
    assert!(a.cni(&network, "first").cycle());
    let mut bad = a.cni(&network, "bad");
    bad.network["runtimeConfig"] = serde_json::json!({"ips": ["203.0.113.9"]});
    let probe = a.serve();
    let _retries = keep_trying_every(KUBELET_PACE, [bad]);
    probe.expect_metric(r#"netvitals_cni_calls_total{result="error"}"#, 1.0..);
    for name in ["a", "b", "c"] {
        assert!(a.cni(&network, name).cycle());
    }
    probe.stays_quiet_for(2 * KUBELET_PACE);
    probe.expect_state(Check::Setup, State::Ok);
    probe.expect_metric(
        r#"netvitals_cni_calls_total{plugin="bridge",command="ADD",result="ok"}"#,
        3.0..=3.0,
    );
}

#[test]
#[ignore = "a long test"]
fn a_burst_of_pods_that_queue_on_a_lock_is_silent() {
    let lab = one_node();
    let a = lab.node(1);
    let network = install_script(a, "slow", "flock /run/ipam.lock sleep 0.4");
    let mut pod = a.cni(&network, "web");
    let probe = a.serve();
    let calls: Vec<_> = (0..30)
        .map(|number| {
            pod.pod = format!("web-{number}");
            pod.start("ADD")
        })
        .collect();
    probe.stays_quiet_for(Duration::from_secs(12));
    assert!(calls.iter().all(|call| call.wait().succeeded()));
    probe.expect_state(Check::Setup, State::Ok);
}

#[test]
fn the_syscall_hook_is_attached_only_around_an_add() {
    let lab = one_node();
    let a = lab.node(1);
    let pod = a.cni(&install_script(a, "slow", "cat /run/go"), "api-0");
    a.sh("mkfifo /run/go");
    let probe = a.serve();
    let is_attached = || tracepoints(&probe).contains("\"sys_");
    assert!(tracepoints(&probe).contains("sched_process") && !is_attached());
    assert!(pod.run("DEL").succeeded());
    probe.expect_metric(r#"netvitals_cni_calls_total{command="DEL"}"#, 1.0..=1.0);
    assert!(!is_attached());

    let call = pod.start("ADD");
    wait_until("the hook is attached", is_attached);
    a.sh("echo >/run/go");
    assert!(call.wait().succeeded());
    wait_until("the hook is detached", || !is_attached());
}

#[test]
fn only_what_a_runtime_runs_is_a_call() {
    let lab = one_node();
    let a = lab.node(1);
    let daemon = "sh -c 'while :; do /bin/false; sleep 0.2; done' </dev/null >/dev/null 2>&1 &";
    let pod = a.cni(&install_script(a, "starter", daemon), "api-0");
    let before = pod.start("ADD");
    wait_until("the plugin ends", || !before.is_running());
    let probe = a.serve();
    let _after = pod.start("ADD");
    let _others = [
        "setpriv --reuid=65534 env CNI_COMMAND=ADD sleep 600",
        "unshare --net env CNI_COMMAND=ADD sleep 600",
        "env CNI_COMMAND=ADD sleep 600 </dev/ptmx",
    ]
    .map(|command| a.spawn(&["sh", "-c", &format!("exec {command}")]));
    probe.expect_state(Check::Setup, State::Ok);
    let late = a.serve();
    probe.stays_quiet();
    assert!(late.report().findings.is_empty());
    probe.expect_metric("netvitals_cni_calls_total", 1.0..=1.0);
}

#[test]
fn canal_on_k3s_needs_no_file_in_the_usual_places() {
    let lab = one_node();
    let a = lab.node(1);
    a.install_cni("ptp", RANGE);
    a.sh("k3s=/var/lib/rancher/k3s; mkdir -p $k3s/agent/etc $k3s/data
        mv /etc/cni $k3s/agent/etc; mv /opt/cni/bin $k3s/data/cni; cp /bin/sleep /opt/flanneld");
    a.write("/etc/cni/net.d/00-leftover.conf", "{");
    a.write("/opt/lease", "FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_SUBNET=10.42.1.1/24\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n");
    let container = "mount -t tmpfs none /run; install -D /opt/lease /run/flannel/subnet.env; exec /opt/flanneld 600";
    let _services = (
        a.impersonate("k3s-agent"),
        a.spawn(&["unshare", "--mount", "sh", "-c", container]),
    );
    let probe = a.serve();
    probe.stays_quiet();
    assert!(
        probe
            .get("/findings")
            .body
            .contains("k3s/agent/etc/cni/net.d/10-lab.conflist and its plugins are in place")
    );
}
