//! Histories, merged into one timeline.

use super::*;
use crate::contract::history::window::Window;

/// Each is the nodes that have it, its cause, subject and locus, its start and its end.
type Episode<'a> = (Nodes, [&'a str; 3], i64, Option<i64>);

fn histories(size: usize, episodes: &[Episode<'_>]) -> Gathered {
    let mut gathered = Scene::of(size).gathered();
    let with_history = |(node, report): (usize, Digest)| {
        let own = episodes.iter().filter(|it| it.0.contains(&node));
        // Each node notices a little later than the one before.
        let lag = node as i64;
        let history = Value::from_iter(own.map(|(_, [cause, subject, locus], since, closed)| {
            json!({"finding": finding("routing", cause, subject, locus, since + lag), "closed": closed.map(|it| at(it + lag))})
        }));
        report
            .with_history(&history.to_string(), &Wanted::default())
            .unwrap()
    };
    gathered.reports = (1..).zip(gathered.reports).map(with_history).collect();
    gathered
}

fn merged(mut gathered: Gathered) -> Timeline {
    gathered.merge_histories();
    Fleet::new(gathered, at(0)).timeline(None).unwrap()
}

fn timeline(size: usize, episodes: &[Episode<'_>]) -> Vec<String> {
    lines(&merged(histories(size, episodes)))
}

fn lines(timeline: &Timeline) -> Vec<String> {
    let second = |time: Timestamp| time.duration_since(at(0)).as_secs().to_string();
    let line = |it: &PastIncident| {
        format!(
            "{}-{} {}",
            second(it.incident.since),
            it.until.map(second).unwrap_or_default(),
            brief([&it.incident])[0]
        )
    };
    timeline.incidents.iter().map(line).collect()
}

const FIREWALL: [&str; 3] = ["local_firewall", "flannel.1", "local"];
const LOST_N1: [&str; 3] = ["tunnel_blocked", "10.0.0.1", "path"];
const DEAD_N5: [&str; 3] = ["peer_unreachable", "10.0.0.5", "peer"];

#[test]
fn each_fault_is_one_entry_from_its_first_finding_to_its_last() {
    let entries = timeline(
        5,
        &[
            (1..=1, FIREWALL, 0, Some(100)),
            (2..=5, LOST_N1, 0, Some(110)),
            // This begins while the first fault's last findings linger.
            (1..=4, DEAD_N5, 105, Some(300)),
            (1..=1, FIREWALL, 1000, None),
        ],
    );
    assert_eq!(
        entries,
        [
            "1-115 Node local_firewall n1",
            "106-304 Unreachable peer_unreachable n5",
            "1001- Node local_firewall n1"
        ]
    );
}

#[test]
fn a_rollout_during_a_fault_does_not_make_it_two() {
    let entries = timeline(
        3,
        &[
            (1..=1, FIREWALL, 0, Some(100)),
            (1..=1, FIREWALL, 110, Some(200)),
        ],
    );
    assert_eq!(entries, ["1-201 Node local_firewall n1"]);
}

#[test]
fn a_node_that_was_off_is_named_by_that_and_not_by_how_it_came_back() {
    let booting = ["peer_port_closed", "10.0.0.5", "peer"];
    let found = merged(histories(
        5,
        &[
            (1..=4, DEAD_N5, 0, Some(101)),
            (1..=4, booting, 0, Some(110)),
        ],
    ));
    assert_eq!(lines(&found), ["1-114 Unreachable peer_unreachable n5"]);
    let phases = found.incidents[0].phases.iter();
    assert_eq!(
        Vec::from_iter(phases.map(|it| (it.cause.to_string(), it.since))),
        [
            ("peer_unreachable".into(), at(1)),
            ("peer_port_closed".into(), at(102))
        ]
    );
}

#[test]
fn what_was_open_in_an_old_copy_is_not_open_hours_later() {
    let mut gathered = histories(3, &[(1..=1, FIREWALL, 0, None)]);
    gathered.reports[0].time = at(60);
    assert_eq!(lines(&merged(gathered)), ["1-60 Node local_firewall n1"]);
}

#[test]
fn a_window_keeps_what_overlaps_it() {
    let episodes = [
        (1..=1, FIREWALL, 0, Some(100)),
        (1..=1, FIREWALL, 1000, None),
    ];
    let count = |since: Option<i64>, until: Option<i64>| {
        let (since, until) = (since.map(at), until.map(at));
        let found = merged(histories(3, &episodes)).within(Window { since, until });
        found.incidents.len()
    };
    let windows = [
        (Some(50), None),
        (Some(2000), None),
        (None, Some(500)),
        (Some(200), Some(900)),
    ];
    assert_eq!(
        windows.map(|(since, until)| count(since, until)),
        [2, 1, 1, 0]
    );
}

#[test]
fn the_timeline_has_each_gap_and_one_entry_for_a_brief_fault() {
    let stretch = |(from, until)| json!({"from": at(from), "until": at(until)});
    let stored = |node: usize, watched: &[(i64, i64)]| {
        let since = 3000 + node as i64;
        let brief = json!({
            "since": at(since), "until": at(since + 9), "check": "routing", "cause": "tunnel_blocked",
            "subject": address(4), "summary": "silent",
        });
        json!({
            "netvitals_history": 1, "node": format!("n{node}"), "saved": at(3600), "episodes": [],
            "watched": Value::from_iter(watched.iter().copied().map(stretch)), "brief": [brief],
        })
    };
    let files = [
        stored(1, &[(0, 3600)]),
        stored(2, &[(10, 500), (530, 3600)]),
        stored(3, &[(2000, 3600)]),
        stored(4, &[]),
    ];
    let found = merged(read(&files.map(|it| it.to_string()).join("\n")));
    assert_eq!(found.sees_back_to, Some(at(0)));
    assert_eq!(
        Vec::from_iter(found.gaps.iter().map(|it| (&*it.node, it.since, it.until))),
        [("n3", at(0), at(2000)), ("n2", at(500), at(530))]
    );
    assert_eq!(
        found.notes,
        ["the history of n4 does not say how far back it sees"]
    );
    let [brief] = &found.brief[..] else {
        panic!("{found:#?}")
    };
    assert_eq!(
        (brief.since, brief.until, brief.seen_by.len()),
        (at(3001), at(3013), 4)
    );
    assert!(found.incidents.is_empty());
}
