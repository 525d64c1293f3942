//! When netvitals cannot run, it says why in one line and exits with status 2.

use netvitals_lab::{Host, Outcome, Process, binary};

#[track_caller]
fn expect_refusal(outcome: &Outcome, words: &[&str]) {
    assert_eq!(
        (outcome.code(), outcome.stdout.as_str()),
        (Some(2), ""),
        "{outcome:#?}"
    );
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:#?}");
    for word in words {
        assert!(outcome.stderr.contains(word), "no {word:?} in {outcome:#?}");
    }
}

/// It goes on without its kernel programs, and so has no verdict on a healthy host.
#[track_caller]
fn expect_no_verdict(host: &Host, words: &str) {
    let outcome = host.run_netvitals(&["check", "--duration=1s"]);
    assert_eq!(outcome.code(), Some(2), "{outcome:#?}");
    assert!(outcome.stdout.contains("no verdict"), "{outcome:#?}");
    assert!(outcome.stdout.contains(words), "{outcome:#?}");
}

#[test]
fn ordinary_user_is_told_which_right_is_missing() {
    let host = Host::with_private_files();
    host.sh(format!(
        "install -m 755 '{}' /opt/netvitals",
        binary().display()
    ));
    for command in ["serve", "check", "trace"] {
        let nobody = [
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
        ];
        let outcome = host.run(&[&nobody[..], &["/opt/netvitals", command]].concat());
        expect_refusal(&outcome, &["CAP_", "root"]);
    }
}

#[test]
fn kernel_without_btf_is_named() {
    let host = Host::sandbox();
    host.sh("mount -t tmpfs empty /sys/kernel/btf");
    expect_no_verdict(&host, "CONFIG_DEBUG_INFO_BTF");
}

#[test]
fn corrupt_btf_is_named() {
    let host = Host::with_private_files();
    host.sh("head -c 100000 /sys/kernel/btf/vmlinux >/run/cut
             mount --bind /run/cut /sys/kernel/btf/vmlinux");
    expect_no_verdict(&host, "BTF cannot be parsed");
}

#[test]
fn busy_port_is_named_with_the_flag_that_moves_it() {
    let host = Host::sandbox();
    let _squatter = host.echo_server(19480);
    expect_refusal(&host.run_netvitals(&["serve"]), &["19480", "--listen"]);
}

#[test]
fn bad_flag_is_named() {
    let host = Host::with_private_files();
    for arguments in [
        &["serve", "--hold", "soon"][..],
        &["serve", "--listen", "nowhere"],
        &["serve", "--active", "maybe"],
        &["serve", "--etcd-ports", "2379,70000"],
        &["serve", "--host-root", "/opt/absent"],
        &["check", "--duration", "1000000000000years"],
        &["check", "--output", "yaml"],
        &["trace", "--colour"],
    ] {
        expect_refusal(&host.run_netvitals(arguments), &[arguments[1]]);
    }
}

#[test]
fn bad_value_from_the_environment_is_named() {
    let host = Host::sandbox();
    let outcome = Process::spawn(host.netvitals(&["serve"]).env("NETVITALS_HOLD", "soon")).wait();
    expect_refusal(&outcome, &["soon", "--hold"]);
}

#[test]
fn empty_variables_count_as_unset() {
    let host = Host::sandbox();
    let _squatter = host.echo_server(19480);
    let mut serve = host.netvitals(&["serve"]);
    for flag in [
        "LISTEN",
        "HOLD",
        "EXPOSE_FINDINGS",
        "ETCD_PORTS",
        "LOG_LEVEL",
    ] {
        serve.env(format!("NETVITALS_{flag}"), "");
    }
    // It gets as far as the default port.
    expect_refusal(
        &Process::spawn(&mut serve).wait(),
        &["cannot listen", "19480"],
    );
}

#[test]
fn absent_daemon_or_another_server_is_no_verdict() {
    let host = Host::sandbox();
    let check = || host.run_netvitals(&["check", "--from", "http://127.0.0.1:7100"]);
    expect_refusal(&check(), &["127.0.0.1:7100"]);
    let _not_netvitals = host.echo_server(7100);
    expect_refusal(&check(), &["127.0.0.1:7100"]);
}
