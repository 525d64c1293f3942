//! Calls that fail, and their look-alikes.

use proptest::prelude::*;

use super::*;
use crate::contract::report::Cause::{
    CniBinaryMissing, CniFailing, IpamExhausted, SubnetFileMissing,
};
use crate::contract::report::State::{Degraded, Failed, Unknown};

#[test]
fn a_new_check_is_starting_until_a_stuck_pod_has_had_its_attempts() {
    for pause in [0, 7, 14] {
        let mut node = Node::with(|_| {});
        node.wait(pause);
        for second in 0..60 {
            if second % 14 == 0 {
                node.fail_pod("a/1", "no");
                node.fail_pod("b/1", "no");
            }
            node.wait(1);
            assert!(node.is_starting || node.state == Failed, "{pause} {second}");
        }
        assert!(!node.is_starting && node.state == Failed);
    }
    let mut idle = Node::with(|_| {});
    idle.wait(18);
    assert!(!idle.is_starting);
}

#[test]
fn a_failing_plugin_is_named_at_the_hold_and_clears_with_the_next_pod() {
    let mut node = Node::new();
    node.keep_failing(&["a", "b"], "Unauthorized", 1);
    node.fail_pod("a", "Unauthorized");
    node.wait(2);
    node.expect_never_alarmed(Unknown);
    node.wait(1);
    assert_eq!(
        node.expect(CniFailing, Failed, &["Unauthorized", "a, b"])
            .subject,
        "net"
    );
    node.keep_failing(&["a", "b"], "Unauthorized", 30);
    node.start_pod("a");
    node.wait(3);
    assert_eq!(
        (node.history, node.state),
        (vec![None, Some(CniFailing), None], State::Ok)
    );
}

#[test]
fn one_pod_alone_only_degrades_and_its_end_is_no_sign_of_health() {
    let mut node = Node::new();
    node.start_pod("earlier");
    node.keep_failing(&["a"], "no such network", 3);
    node.expect(CniFailing, Degraded, &["1 pod cannot start"]);
    node.wait(180);
    assert_eq!((node.findings.len(), node.state), (0, Unknown));
}

#[test]
fn one_bad_pod_stays_silent_however_seldom_others_start() {
    let mut node = Node::new();
    node.fail_pod("bad", "sandbox 1f24: no such network");
    node.start_pod("good");
    node.keep_failing(&["bad"], "sandbox beef: no such network", 50);
    node.fail_pod("deleted", "pod not found");
    node.wait(5);
    node.expect_never_alarmed(State::Ok);

    node.keep_failing(&["bad", "new"], "Unauthorized", 3);
    node.expect(CniFailing, Failed, &["Unauthorized"]);
}

#[test]
fn a_pod_that_starts_just_before_the_hold_ends_is_in_time() {
    let mut node = Node::new();
    for second in 0..30 {
        node.fail_pod("bad", "no such network");
        if second == 14 {
            node.start_pod("good");
        }
        node.wait(1);
    }
    node.expect_never_alarmed(State::Ok);
    node.keep_failing(&["bad", "good"], "no such network", 3);
    node.expect(CniFailing, Failed, &[]);
}

#[test]
fn a_vague_failure_names_the_last_address_that_it_dialled() {
    let mut node = Node::new();
    for _ in 0..3 {
        let call = node.add("net", "a");
        let syscall = Syscall {
            name: SyscallName::Connect,
            target: Target::Named("127.0.0.1:6784".into()),
            result: Err(Errno(libc::EINPROGRESS)),
            duration: None,
        };
        node.record(call, call.pid(), Action::Syscall(syscall));
        node.refuse(call, 999, "not ready");
        node.wait(12);
    }
    node.expect(CniFailing, Degraded, &["127.0.0.1:6784"]);
}

#[test]
fn several_bad_pods_never_fail_a_node_where_another_has_started() {
    let mut node = Node::new();
    node.keep_failing(&["a", "b"], "no such network", 1);
    node.start_pod("good");
    node.keep_failing(&["a", "b"], "no such network", 3);
    node.expect(CniFailing, Degraded, &["good"]);
}

#[test]
fn a_start_that_was_under_way_does_not_excuse_a_failure() {
    let mut node = Node::new();
    let lucky = node.add("net", "lucky");
    node.fail_pod("a", "Unauthorized");
    node.end(lucky, Exit::SUCCESS);
    node.keep_failing(&["a"], "Unauthorized", 3);
    node.expect(CniFailing, Degraded, &[]);
}

#[test]
fn pods_that_were_deleted_while_starting_are_no_fault() {
    let mut node = Node::new();
    for pod in ["a", "b"] {
        node.fail_pod(pod, "pod not found");
        node.wait(30);
    }
    node.expect_never_alarmed(Unknown);
}

#[test]
fn two_short_faults_do_not_add_up_to_a_long_one() {
    let mut node = Node::new();
    for pod in ["a", "b", "c"] {
        node.fail_pod(pod, "agent is restarting");
        node.wait(2);
        node.fail_pod(pod, "agent is restarting");
        node.wait(40);
    }
    node.expect_never_alarmed(Unknown);
}

#[test]
fn the_first_plugin_of_a_chain_does_not_clear_the_second() {
    let mut node = Node::new();
    for _ in 0..3 {
        node.start_pod("a");
        let second = node.call(Verb::Add, "portmap", "a");
        node.wait(4);
        node.refuse(second, 999, "iptables not found");
        node.succeed(Verb::Del, "net", "a");
        node.wait(8);
    }
    assert_eq!(node.expect(CniFailing, Degraded, &[]).subject, "portmap");
    assert_eq!(node.step.model().pods.started, 0);
}

#[test]
fn what_the_multus_daemon_runs_and_undoes_is_no_started_pod() {
    let mut node = Node::new();
    for _ in 0..3 {
        let shim = node.add("multus-shim", "a");
        node.succeed(Verb::Add, "calico", "a");
        node.succeed(Verb::Del, "calico", "a");
        node.refuse(
            shim,
            999,
            "ContainerID:1 ERRORED: Link not found': StdinData: {}",
        );
        node.wait(12);
    }
    assert!(
        node.expect(CniFailing, Degraded, &[])
            .summary
            .ends_with(": Link not found")
    );
}

#[test]
fn another_engine_neither_raises_nor_clears_a_finding() {
    let mut node = Node::new();
    node.start_pod("a");
    node.keep_failing(&["", ""], "no such bridge", 3);
    node.expect_never_alarmed(State::Ok);
    for _ in 0..3 {
        node.start_pod("");
        node.keep_failing(&["b", "c"], "Unauthorized", 1);
    }
    node.expect(CniFailing, Failed, &[]);
}

#[test]
fn only_syscalls_that_good_calls_do_not_fail_are_shown() {
    let mut node = Node::new();
    let good = node.add("net", "good");
    node.fail_open(good, "/etc/net/optional.conf");
    node.end(good, Exit::SUCCESS);
    for _ in 0..3 {
        let call = node.add("net", "a");
        node.fail_open(call, "/var/lib/net/nodename");
        let helper = node.run(call, "/usr/bin/jq");
        node.fail_open_in(call, helper, "/root/.jq");
        node.record(call, helper, Action::Exit(Exit::SUCCESS));
        node.fail_open(call, "/etc/net/optional.conf");
        node.fail_open(call, &format!("/var/lib/net/{:064x}", node.sandbox));
        node.refuse(call, 999, "not ready");
        node.wait(12);
    }
    // The syscall hook misses the last attempt.
    let call = node.add("net", "a");
    node.end(call, Exit::Status(1));
    node.wait(1);
    let evidence = &node.expect(CniFailing, Degraded, &["not ready"]).evidence;
    let syscalls: Vec<_> = evidence
        .iter()
        .filter(|line| line.contains("ENOENT"))
        .collect();
    assert_eq!(
        syscalls,
        ["failed syscall: open /var/lib/net/nodename: ENOENT"]
    );
}

#[test]
fn a_message_names_its_cause_without_help_from_the_files() {
    for (message, cause) in [
        (NO_ADDRESS, IpamExhausted),
        (
            "Failed to allocate address: No available addresses",
            IpamExhausted,
        ),
        (
            "failed to request IPv4 addresses: Assigned 0 out of 1 requested IPv4 addresses",
            IpamExhausted,
        ),
        (
            "unable to allocate IP via local cilium agent: range is full",
            IpamExhausted,
        ),
        (
            "add cmd: failed to assign an IP address to container",
            IpamExhausted,
        ),
        (
            "requested IP address 10.1.0.2 is not available in range set 10.1.0.0/24",
            CniFailing,
        ),
        (
            "unable to allocate IP via local cilium agent: connection refused",
            CniFailing,
        ),
        (
            "failed to find plugin \"bridge\" in path [/cni]",
            CniBinaryMissing,
        ),
        (
            "open /run/flannel/subnet.env: no such file or directory",
            SubnetFileMissing,
        ),
    ] {
        let mut node = Node::new();
        node.keep_failing(&["a", "b"], message, 3);
        let is_pods_own = message.starts_with("requested IP address");
        node.expect(
            cause,
            if is_pods_own { Degraded } else { Failed },
            &[message],
        );
    }
}

#[test]
fn a_status_poll_counts_if_the_plugin_understood_it() {
    let polled = |code| {
        let mut node = Node::new();
        for _ in 0..5 {
            let call = node.call(Verb::Status, "net", "");
            node.refuse(call, code, "agent is down");
            node.wait(5);
        }
        node
    };
    polled(4).expect_never_alarmed(Unknown);
    let mut node = polled(50);
    node.expect(CniFailing, Failed, &["not ready: agent is down"]);
    node.succeed(Verb::Status, "net", "");
    node.wait(1);
    assert_eq!(node.findings, []);
}

#[test]
fn more_failing_pods_than_are_remembered_keep_their_finding_open() {
    let mut node = Node::new();
    for second in 0..60 {
        (0..40).for_each(|job| node.fail_pod(&format!("jobs/{second}-{job}"), "no"));
        node.wait(1);
    }
    assert!(node.step.model().pods.evicted > 0);
    assert_eq!(node.history, [None, Some(CniFailing)]);
}

proptest! {
    #![proptest_config(crate::base::seeded(64))]

    /// Calls overlap and are slow, some pods fail once, and one pod always does.
    #[test]
    fn a_busy_healthy_node_stays_silent(seconds in prop::collection::vec((0u32..14, any::<bool>(), any::<bool>()), 1..80)) {
        let mut node = Node::new();
        let mut running = Vec::new();
        for (second, (takes, fails_once, is_bad_due)) in (0..).zip(seconds) {
            let pod = format!("pod-{second}");
            if fails_once {
                node.fail_pod(&pod, "try again");
            }
            if is_bad_due {
                node.fail_pod("bad", "no such network");
            }
            node.start_pod(&format!("quick-{second}"));
            running.push((second + takes, node.add("net", &pod)));
            for (_, call) in running.extract_if(.., |(due, _)| *due <= second).collect::<Vec<_>>() {
                node.end(call, Exit::SUCCESS);
            }
            node.wait(1);
        }
        prop_assert_eq!(node.history, [None]);
    }
}

#[test]
fn plugin_that_fails_most_of_the_time_is_one_lasting_finding() {
    let mut node = Node::new();
    for round in 0..8 {
        let pod = format!("pod-{round}");
        for _ in 0..10 {
            node.fail_pod(&pod, "agent is down");
            node.wait(1);
        }
        node.start_pod(&pod);
        node.wait(2);
        if round >= 4 {
            node.expect(CniFailing, Degraded, &["comes and goes", "agent is down"]);
        }
    }
}
