//! `check` without `--duration`, beside a kubelet that seldom tries a pod again.

use netvitals_lab::{Cause, Check, Report};

use super::*;

const REFUSAL: &str = r#"echo '{"code": 999, "msg": "agent is down"}'; exit 1"#;

#[test]
fn check_watches_on_until_it_has_seen_two_attempts() {
    let lab = one_node();
    let a = lab.node(1);
    let pods = two_pods(a, &install_script(a, "agent", REFUSAL));
    let _kubelet = a.impersonate("kubelet");
    let check = Process::spawn(&mut a.netvitals(&["check", "--output=json"]));
    // The worst case: its first ten seconds fall between two attempts.
    wait_until("check says that it goes on", || {
        check.stderr().contains("s more")
    });
    let _retries = keep_trying_every(KUBELET_PACE, pods);
    let outcome = check.wait();
    assert_eq!(outcome.code(), Some(1), "{outcome:#?}");
    outcome.json::<Report>().findings[0].expect_mention("agent is down");
}

#[test]
fn check_knows_what_the_daemon_knows_unless_it_is_given_a_duration() {
    let lab = one_node();
    let a = lab.node(1);
    let pods = two_pods(a, &install_script(a, "agent", REFUSAL));
    let probe = a.serve();
    let retries = keep_trying(pods);
    let finding = probe.expect(Cause::CniFailing, "agent");
    drop(retries);

    let alone = Process::spawn(&mut a.netvitals(&["check", "--duration=2s"]));
    let outcome = a.run_netvitals(&["check", "--output=json"]);
    assert_eq!(outcome.code(), Some(1), "{outcome:#?}");
    let report: Report = outcome.json();
    assert_eq!(report.findings[0].since, finding.since);
    let notes = report.details[&Check::Setup].notes.concat();
    assert!(notes.contains(&probe.address().to_string()), "{notes}");
    assert_eq!(alone.wait().code(), Some(0));
}
