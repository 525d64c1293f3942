//! `peers`, and `peers ADDRESS`.

use netvitals_lab::{Lab, Outcome};
use serde_json::Value;

use super::*;

fn peers(node: &Node, words: &[&str]) -> Process {
    Process::spawn(node.netvitals(&["peers"]).args(words))
}

#[track_caller]
fn with_status(process: &Process, status: i32) -> Outcome {
    let outcome = process.wait();
    assert_eq!(outcome.code(), Some(status), "{outcome:#?}");
    outcome
}

#[test]
fn the_table_has_the_lost_peer_first_with_its_missing_entry() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    a.remove_neighbor(c);
    let (text, json) = (peers(a, &[]), peers(a, &["--output", "json"]));

    let text = with_status(&text, 1).stdout;
    let rows: Vec<_> = text.lines().skip(3).take(2).collect();
    let (lost, healthy) = (
        format!("via {} ", c.vtep().address),
        b.address().to_string(),
    );
    assert!(
        rows[0].starts_with(&lost) && rows[0].contains("MISSING"),
        "{text}"
    );
    assert!(
        rows[1].starts_with(&healthy) && rows[1].contains(" ms "),
        "{text}"
    );

    let json: Value = with_status(&json, 1).json();
    assert_eq!(json[0]["cause"], "neighbor_missing");
    assert_eq!(json[1]["verdict"], "ok");

    let by_host = with_status(&peers(a, &[&c.address().to_string()]), 2).stderr;
    assert!(
        by_host.ends_with(&format!("netvitals peers {}\n", c.vtep().address)),
        "{by_host}"
    );
}

#[test]
fn an_address_of_a_host_or_a_pod_tests_that_path_alone() {
    let lab = Lab::flannel(4);
    let [a, healthy, blocked, narrow] = lab.nodes();
    lab.block_tunnel_to(blocked);
    lab.narrow_path_to(narrow, 1400);
    let addresses = [
        healthy.address(),
        blocked.pod_address(),
        narrow.pod_address(),
    ];
    let [healthy, blocked, narrow] = addresses.map(|it| peers(a, &[&it.to_string()]));

    let text = with_status(&healthy, 0).stdout;
    assert!(
        !text.contains("FAILED") && text.contains("1500 bytes"),
        "{text}"
    );
    let text = with_status(&blocked, 1).stdout;
    assert!(
        text.contains("tunnel_blocked") && text.contains("FAILED"),
        "{text}"
    );
    let text = with_status(&narrow, 1).stdout;
    assert!(
        text.contains("mtu_blackhole") && text.contains("1400 bytes"),
        "{text}"
    );
}

#[test]
fn an_address_that_leads_to_no_peer_is_refused() {
    let lab = Lab::flannel(2);
    let refusal = with_status(&peers(lab.node(1), &["192.0.2.9"]), 2).stderr;
    assert!(
        refusal.contains("192.0.2.9") && refusal.lines().count() == 1,
        "{refusal}"
    );
}

#[test]
fn a_pod_is_called_reachable_only_if_it_answers_itself() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    c.sh("ip link del pods");
    let [own, remote, cut_off] = [a, b, c].map(|node| peers(a, &[&node.pod_address().to_string()]));
    for (process, node) in [(own, a), (remote, b)] {
        let text = with_status(&process, 0).stdout;
        assert!(text.contains(&node.pod_address().to_string()), "{text}");
    }
    let text = with_status(&cut_off, 2).stdout;
    assert!(text.contains("only its host is reached"), "{text}");

    let text = with_status(&peers(c, &[&c.pod_address().to_string()]), 1).stdout;
    assert!(text.contains("pod_link_broken"), "{text}");
}
