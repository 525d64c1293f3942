//! Calls that hang, and what they wait for.

use std::net::TcpListener;

use netvitals_lab::{Cause, Check, State};
use rustix::process::Signal;

use super::*;

const OLDEST: &str = "netvitals_cni_oldest_call_age_seconds";

#[test]
fn a_lock_is_named_with_its_holder_even_after_the_runtime_gives_up() {
    let lab = one_node();
    let a = lab.node(1);
    let pod = a.cni(&a.install_cni("bridge", RANGE), "api-0");
    let holder = hold_lock(a, IPAM_LOCK);
    let waiting = format!(
        "host-local waits for the lock {IPAM_LOCK}, held by sleep (pid {})",
        holder.pid()
    );
    let call = pod.start("ADD");
    wait_until_queued(a, &call);
    let probe = a.serve();
    probe
        .expect_only(Cause::CniStalled, "bridge")
        .expect_mention(&waiting)
        .expect_mention("billing/api-0");

    call.signal(Signal::KILL);
    probe.expect_metric(
        r#"netvitals_cni_calls_total{plugin="bridge",result="killed"}"#,
        1.0..=1.0,
    );
    let late = a.serve();
    late.expect_only(Cause::CniStalled, "host-local")
        .expect_mention(waiting.replace("host-local waits", "it waits"))
        .expect_mention("is gone");
    probe
        .expect(Cause::CniStalled, "bridge")
        .expect_mention(&waiting)
        .expect_mention("is gone");

    drop(holder);
    for probe in [&probe, &late] {
        probe.expect_clear();
        probe.expect_metric(OLDEST, 0.0..=0.0);
    }
    late.expect_metric("netvitals_cni_calls_total", 0.0..=0.0);
}

#[test]
fn an_agent_that_does_not_answer_is_named_with_its_socket() {
    let lab = one_node();
    let a = lab.node(1);
    let mut network = a.install_cni("bridge", RANGE);
    network["ipam"] = serde_json::json!({"type": "dhcp", "daemonSocketPath": "/run/agent.sock"});
    let agent = a.spawn(&[
        "/opt/cni/bin/dhcp",
        "daemon",
        "-socketpath",
        "/run/agent.sock",
    ]);
    wait_until("the agent listens", || {
        a.sh("ss -xl").contains("agent.sock")
    });
    agent.signal(Signal::STOP);
    let probe = a.serve();
    let pods = two_pods(a, &network);
    let _calls = pods.each_ref().map(|pod| pod.start("ADD"));
    let served = format!(
        "/run/agent.sock, served by dhcp (pid {}, stopped)",
        agent.pid()
    );
    probe
        .expect_only(Cause::CniStalled, "bridge")
        .expect_mention(served);
    probe.expect_state(Check::Setup, State::Failed);
}

#[test]
fn each_kind_of_wait_is_told_apart() {
    let lab = one_node();
    let a = lab.node(1);
    let server = a.within(|| TcpListener::bind("127.0.0.1:6443").unwrap());
    // The process that took this lock is gone; its shell still has the file open.
    let shell = a.spawn(&[
        "sh",
        "-c",
        "exec 9>/run/xtables.lock; flock 9; exec sleep 600",
    ]);
    let held = format!(
        "it waits for the lock /run/xtables.lock, held by sleep (pid {})",
        shell.pid()
    );
    a.sh("mkfifo /run/ready");
    let waits = [
        (
            "api",
            "bash -c 'exec 5<>/dev/tcp/127.0.0.1/6443; read -u 5'",
            "answer from 127.0.0.1:6443",
        ),
        ("fifo", "cat /run/ready", "cat waits for /run/ready"),
        ("frozen", "kill -STOP $$", "it is stopped"),
        (
            "poller",
            "until flock -n /run/xtables.lock true; do sleep 0.3; done",
            &held,
        ),
        (
            "patient",
            "until test -S /run/cilium.sock; do sleep 0.3; done",
            "/run/cilium.sock: ENOENT",
        ),
    ];
    let pods = waits.map(|(name, script, _)| a.cni(&install_script(a, name, script), name));
    let probe = a.serve();
    let _calls = pods.each_ref().map(|pod| pod.start("ADD"));
    for (name, _, words) in waits {
        probe.expect_report(words, |report| {
            report.findings.iter().any(|it| {
                it.cause == Cause::CniStalled && it.subject == name && it.text().contains(words)
            })
        });
    }
    drop(server);
}
