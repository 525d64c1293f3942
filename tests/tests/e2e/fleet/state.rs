//! `serve --state-dir`.

use std::fs;

use netvitals_lab::{Cause, Lab, wait_until};

#[test]
fn the_history_survives_a_kill_and_a_full_disk() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    a.sh("mkdir /run/state; mount -t tmpfs -o size=64k state /run/state");
    let start = || a.serve_with(&["--state-dir", "/run/state/netvitals"]);
    let saved =
        || fs::read_to_string(a.path("/run/state/netvitals/history.json")).unwrap_or_default();

    let killed = start();
    a.remove_route(b);
    killed.expect(Cause::RouteMissing, b);
    wait_until("the finding is saved", || saved().contains("route_missing"));
    drop(killed);
    a.program(b);

    let before = saved();
    a.sh("cat /dev/zero >/run/state/filler || true");
    let probe = start();
    wait_until("the full disk is logged", || {
        probe.log().contains("No space left")
    });
    let history = probe.get("/history").body;
    assert!(
        history.contains("route_missing") && history.contains("the daemon stopped"),
        "{history}"
    );
    a.remove_fdb_entry(c);
    probe.expect(Cause::FdbMissing, c);
    assert_eq!(saved(), before);

    a.sh("rm /run/state/filler");
    wait_until("both are saved", || {
        saved().contains("fdb_missing") && saved().contains("route_missing")
    });
}
