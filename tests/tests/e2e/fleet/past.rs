//! What a history says of brief faults, and of the times that it has not seen.

use std::time::Duration;
use std::{fs, thread};

use netvitals_lab::{Check, Lab, State, wait_until};

use super::*;
use crate::troubleshooting::schema::validate;

const FILE: &str = "/run/state/history.json";

#[test]
fn a_brief_cut_and_a_pause_of_the_daemon_outlast_its_restart() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let start = || {
        a.serve_with(&[
            "--state-dir=/run/state",
            "--hold=2m",
            "--listen",
            "127.0.0.1:19480",
        ])
    };
    let first = start();
    first.expect_state(Check::Routing, State::Ok);
    let cut = lab.block_tunnel_to(b);
    wait_until("a fault is suspected", || {
        first.get("/findings").body.contains("tunnel_blocked")
    });
    thread::sleep(Duration::from_secs(4));
    cut.repair();
    wait_until("it is saved", || {
        fs::read_to_string(a.path(FILE)).is_ok_and(|it| it.contains("tunnel_blocked"))
    });
    drop(first);
    thread::sleep(Duration::from_secs(7));

    let second = start();
    let history = |words: &[&str]| a.run_netvitals(&[&["history"], words].concat()).stdout;
    wait_until("it is restored", || {
        history(&[]).contains("brief tunnel_blocked")
    });
    assert!(history(&[]).contains("its gaps: "), "{}", history(&[]));
    assert!(!history(&["--until=1h"]).contains("brief"));
    assert_eq!(second.get("/history").body.trim(), "[]");

    let past = a.run_netvitals(&[
        "fleet",
        "history",
        "--since=1h",
        "-ojson",
        "--from=localhost",
    ]);
    validate("fleet-history", &past.stdout.replace('\n', "")).unwrap();
    let past: Value = past.json();
    assert_eq!(past["brief"][0]["cause"], "tunnel_blocked", "{past:#}");
    assert_eq!(past["gaps"][0]["node"], a.name(), "{past:#}");
    let text = a
        .run_netvitals(&["fleet", "history", "--since=1h", "--from=localhost"])
        .stdout;
    assert!(
        text.contains("holds no incident") && text.contains("later than --since"),
        "{text}"
    );
}
