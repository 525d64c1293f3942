//! How findings open, change and combine.

use std::time::Duration;

use netvitals_lab::{Cause, Check, Lab, State, eventually, wait_until};

#[test]
fn finding_stays_open_while_its_fault_lasts_and_is_logged_at_both_ends() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    let fault = lab.block_tunnel_to(b);
    let opened = probe.expect(Cause::TunnelBlocked, b.address());
    let changed = eventually(Duration::from_secs(12), || {
        probe
            .report()
            .findings
            .iter()
            .map(|finding| &finding.since)
            .ne([&opened.since])
    });
    assert!(!changed, "{:#?}", probe.report());
    assert_eq!(
        probe.get("/healthz").status,
        200,
        "liveness never depends on a verdict"
    );
    fault.repair();
    probe.expect_clear();
    wait_until("both ends are logged", || {
        probe
            .log()
            .lines()
            .filter(|line| line.contains("tunnel_blocked"))
            .count()
            == 2
    });
}

#[test]
fn nothing_is_found_during_the_boot_grace() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    a.remove_route(b);
    let booting = a.serve_with(&["--boot-grace", "10000days"]);
    a.serve().expect(Cause::RouteMissing, b);
    booting.stays_quiet_for(Duration::from_secs(2));
    booting.expect_state(Check::Routing, State::Unknown);
}
