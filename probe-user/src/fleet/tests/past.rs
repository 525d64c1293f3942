//! Histories, merged into one timeline.

use super::*;

/// Each is the nodes that have it, its cause, subject and locus, its start and its end.
type Episode<'a> = (Nodes, [&'a str; 3], i64, Option<i64>);

fn timeline(size: usize, episodes: &[Episode<'_>]) -> Vec<String> {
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
    let timeline = Fleet::new(gathered, at(0)).timeline(None).unwrap();
    let second = |time: Timestamp| time.duration_since(at(0)).as_secs().to_string();
    let line = |it: &timeline::PastIncident| {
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
