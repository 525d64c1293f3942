//! Saved files, as people make them.

use super::*;

fn lines(scene: &Scene) -> Vec<String> {
    scene.reports.iter().map(Value::to_string).collect()
}

#[test]
fn reports_may_follow_each_other_or_stand_in_a_list() {
    let scene = Scene::of(3);
    let pretty = scene.reports.iter().map(|it| format!("{it:#}\r\n"));
    for text in [
        lines(&scene).join("\n"),
        lines(&scene).concat(),
        pretty.collect(),
        json!(scene.reports).to_string(),
    ] {
        let gathered = read(&text);
        assert_eq!((gathered.reports.len(), gathered.skipped.len()), (3, 0));
    }
}

#[test]
fn a_damaged_line_costs_only_itself_and_is_named() {
    let mut lines = lines(&Scene::of(3));
    lines[1] = "error: unable to upgrade connection".into();
    let found = overview(read(&lines.join("\n")));
    assert_eq!(found.nodes.len(), 2);
    assert!(
        found.skipped[0].reason.ends_with("line 2") && !found.is_complete(),
        "{:?}",
        found.skipped
    );
}

#[test]
fn what_is_no_report_is_refused_with_its_reason() {
    let report = &lines(&Scene::of(1))[0];
    for (text, reason) in [
        (" \n", "empty"),
        (&report[..40], "cut short"),
        ("<html>", "not JSON"),
        ("7", "not a report"),
        ("{}", "missing field"),
        (&report.replace("n1", ""), "names no node"),
        (r#"{"kind": "Status"}"#, "it is a Status"),
        (
            r#"{"kind": "List", "items": [{"kind": "Pod", "metadata": {"name": "a"}}]}"#,
            "holds a Pod",
        ),
        (r#"{"incidents": []}"#, "output of `fleet`"),
    ] {
        let skipped = read(text).skipped;
        assert!(skipped[0].reason.contains(reason), "{skipped:?}");
    }
}

#[test]
fn of_two_reports_of_one_node_the_newer_counts() {
    let earlier = Scene::of(1)
        .fails(1..=1, "routing", "device_down")
        .edit(1..=1, |it| it["time"] = json!(at(3500)));
    let found = overview(read(
        &[lines(&Scene::of(1)), lines(&earlier)].concat().concat(),
    ));
    assert_eq!(
        (found.nodes.len(), found.incidents.len(), found.notes.len()),
        (1, 0, 1)
    );
}

#[test]
fn text_from_hosts_stays_text_in_commands_too() {
    let evil = "a;b\u{1b}[2J";
    let found = Scene::of(3)
        .edit(1..=1, |it| it["node"] = evil.into())
        .loses(2..=3, 1..=1, "peer_unreachable")
        .says(2..=2, "failed", [evil; 4])
        .overview();
    assert!(!json!(found).to_string().contains("\\u001b"));
    assert!(
        found.incidents[0].next.ends_with(r#"node "a;b\\u{1b}[2J""#),
        "{}",
        found.incidents[0].next
    );
}
