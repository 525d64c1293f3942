//! A sandbox that hides part of the host gives blindness, and never a verdict.

use netvitals_lab::{Cause, Check, Daemon, Lab, State, Subject, binary, wait_until};

use super::serve_within;

#[track_caller]
fn expect_blind(probe: &Daemon, check: Check, words: &str) {
    let report = probe.expect_report(&format!("{check} blind for {words:?}"), |report| {
        report.details[&check].blind.concat().contains(words)
    });
    assert_eq!(report.checks[&check], State::Unknown, "{report:#?}");
    let line = format!("{check} is blind: ");
    wait_until("the log says why", || probe.log().contains(&line));
}

#[test]
fn proc_without_sysctls_blinds_routing() {
    let lab = Lab::flannel(2);
    let a = lab.node(1);
    a.disable_forwarding();
    let without_sysctls =
        r#"unshare --mount sh -c 'mount -t proc -o subset=pid proc /proc && exec "$@"' -"#;
    expect_blind(
        &serve_within(a, without_sysctls),
        Check::Routing,
        "/proc/sys/net",
    );

    let doctor = format!("{without_sysctls} '{}' doctor", binary().display());
    let doctor = a.run(&["sh", "-c", &doctor]);
    assert_eq!(doctor.code(), Some(1), "{doctor:#?}");
    assert!(doctor.stdout.contains("subset=pid"), "{doctor:#?}");
}

#[test]
fn finding_outlasts_a_lack_of_descriptors() {
    let lab = Lab::flannel(2);
    let a = lab.node(1);
    let probe = a.serve();
    a.disable_forwarding();
    probe.expect(Cause::ForwardingDisabled, Subject::Any);

    let limit = |count| {
        a.sh(format!(
            "prlimit --pid {} --nofile={count}:",
            probe.process().pid()
        ))
    };
    limit(3);
    wait_until("it notices", || probe.log().contains("routing is blind: "));
    limit(1024);
    wait_until("it recovers", || {
        probe.log().contains("routing can see again")
    });
    assert!(!probe.log().contains("closed: "), "{}", probe.log());
    assert_eq!(probe.report().causes(), [Cause::ForwardingDisabled]);
}

#[test]
fn setup_is_blind_without_the_right_to_inspect_processes() {
    let lab = Lab::flannel(1);
    let a = lab.node(1);
    let probe = serve_within(a, "setpriv --bounding-set=-sys_ptrace");
    assert!(
        a.cni(&a.install_cni("bridge", "192.168.77.0/24"), "api-0")
            .cycle()
    );
    probe.expect_metric(r#"netvitals_cni_calls_total{command="DEL"}"#, 1.0..);
    expect_blind(&probe, Check::Setup, "CAP_SYS_PTRACE");
}

#[test]
fn setup_is_blind_in_a_pid_namespace_that_the_plugins_are_outside() {
    const UNSHARE: &str = "unshare --pid --kill-child --mount-proc";
    let lab = Lab::flannel(1);
    let a = lab.node(1);
    expect_blind(&serve_within(a, UNSHARE), Check::Setup, "hostPID");

    // Under an init, the namespace may as well be that of a node that is itself a container.
    let lab = Lab::flannel(1);
    let a = lab.node(1);
    let probe = serve_within(a, &format!(r#"{UNSHARE} sh -c '"$@"; exit' -"#));
    assert_eq!(probe.report().details[&Check::Setup].blind, [""; 0]);
    a.cni(&a.install_cni("bridge", "192.168.77.0/24"), "api-0")
        .cycle();
    expect_blind(&probe, Check::Setup, "hostPID");
}

#[test]
fn host_root_that_lacks_the_kubelets_files_is_no_fault_of_the_node() {
    let lab = Lab::flannel(1);
    let a = lab.node(1);
    a.install_flannel_cni();
    a.write_subnet_file();
    let _kubelet = a.impersonate("kubelet");
    a.sh("mkdir /opt/empty /opt/partial
        mount --bind / /opt/partial
        mount --bind /etc /opt/partial/etc
        mount --bind /opt /opt/partial/opt");
    for root in ["/opt/empty", "/opt/partial"] {
        let probe = a.serve_with(&["--host-root", root, "--hold", "1s"]);
        expect_blind(&probe, Check::Setup, "--host-root");
    }
}
