use std::fmt::Display;

use insta::assert_snapshot;
use jiff::ToSpan;
use strum::VariantArray;

use super::*;
use crate::contract::event::{Event, What, samples};
use crate::contract::history::Episode;
use crate::contract::peers::{PathTest, Step, StepOutcome};
use crate::contract::report::{Cause, Check, Report, WaitingPods, samples as reports};

fn plain(text: impl Display) -> String {
    anstream::adapter::strip_str(&text.to_string()).to_string()
}

fn report_text(report: &Report) -> String {
    let checks = Check::VARIANTS;
    plain(ReportText { report, checks })
}

fn after(seconds: i32) -> Timestamp {
    samples::TIME.parse::<Timestamp>().unwrap() + seconds.seconds()
}

fn trees_of(trees: &mut CallTrees, events: &[Event]) -> String {
    let printed = events.iter().filter_map(|event| trees.add(event));
    plain(printed.collect::<String>())
}

#[test]
fn the_headline_is_no_all_clear_above_waiting_pods() {
    let mut report = crate::engine::board::Board::new("worker-7").report();
    report.details.setup.waiting_pods = WaitingPods::of(["a/b", "a/c"]);
    let headline = |checks| {
        let report = &report;
        ReportText { report, checks }.headline()
    };
    assert_eq!(
        headline(&[Check::Routing, Check::Setup]),
        "2 pods waiting for a network (a/b, a/c), and no finding about the node"
    );
    assert_eq!(headline(&[Check::Routing]), "no fault found");
}

#[test]
fn report_with_a_finding() {
    assert_snapshot!(report_text(&reports::degraded()));
}

#[test]
fn report_of_a_blind_check() {
    let mut report = reports::healthy();
    report.details.etcd.blind = vec!["hook tcp_destroy_sock is not attached".into()];
    assert_snapshot!(report_text(&report));
}

#[test]
fn each_kind_of_event() {
    let events = samples::all();
    assert_snapshot!(events.iter().map(EventLine).map(plain).collect::<String>());
}

#[test]
fn failed_call() {
    let mut trees = CallTrees::default();
    assert_snapshot!(trees_of(&mut trees, &samples::failed_call()));
    assert_eq!(trees.unfinished(after(9)), "");
}

#[test]
fn call_that_succeeds_shows_slow_syscalls_but_not_failed_ones() {
    let mut events = samples::failed_call();
    *events.last_mut().unwrap() = samples::end(0, "flannel", 0, None);
    let text = trees_of(&mut CallTrees::default(), &events);
    assert!(text.contains("flock") && !text.contains("EROFS"), "{text}");
}

#[test]
fn delegate_hangs_from_its_parent_not_from_the_program_that_started_last() {
    let mut sibling = samples::start(1, "sed");
    if let What::Cni(step) = &mut sibling.what {
        step.pid = 950;
    }
    let [plugin, delegate, ipam] = [(0, "flannel"), (1, "bridge"), (2, "host-local")]
        .map(|(depth, name)| samples::start(depth, name));
    let mut trees = CallTrees::default();
    trees_of(&mut trees, &[plugin, delegate, sibling, ipam]);
    let text = plain(trees.unfinished(after(1)));
    assert!(
        text.contains("│  └─ host-local") && text.contains("└─ sed"),
        "{text}"
    );
}

#[test]
fn hung_call_is_shown_once_while_it_runs() {
    let mut trees = CallTrees::default();
    trees_of(&mut trees, &samples::failed_call()[..4]);
    assert_eq!(trees.overdue(after(1)), "");
    assert_snapshot!(plain(trees.overdue(after(6))));
    assert_eq!(trees.overdue(after(7)), "");
}

#[test]
fn call_that_runs_endless_programs_has_a_bounded_tree() {
    let helper = [
        samples::start(1, "sleep"),
        samples::end(1, "sleep", 0, None),
    ];
    let mut events = vec![samples::start(0, "flannel")];
    events.extend(helper.iter().cycle().take(2000).cloned());
    events.push(samples::end(0, "flannel", 1, None));
    let text = trees_of(&mut CallTrees::default(), &events);
    assert!(text.lines().count() < 50, "{text}");
    assert!(text.contains("960 earlier lines left out"), "{text}");
}

#[test]
fn history() {
    let finding = reports::degraded().findings.remove(0);
    let episodes = [Some(after(90)), None].map(|closed| Episode {
        finding: finding.clone(),
        closed,
        key: None,
        is_interrupted: false,
        before_restart: None,
        events: samples::all()[..closed.map_or(0, |_| 1)].to_vec(),
    });
    let (episodes, now) = (&episodes[..], after(700));
    assert_snapshot!(plain(HistoryText { episodes, now }));
}

#[test]
fn runbook_entry() {
    assert_snapshot!(plain(RunbookEntry(Cause::EtcdClosing)));
}

#[test]
fn table_of_peers() {
    assert_snapshot!(plain(PeerTable(&reports::peers(3))));
}

#[test]
fn path_step_by_step() {
    let step = |name: &str, outcome, detail: &str| Step {
        name: name.into(),
        outcome,
        detail: detail.into(),
    };
    assert_snapshot!(plain(PathText(&PathTest {
        pod: None,
        peer: reports::peers(1).remove(0),
        steps: vec![
            step("route", StepOutcome::Passed, "on flannel.1"),
            step("tunnel", StepOutcome::Failed, "3 probes, no answer"),
            step("full size", StepOutcome::Skipped, "needs the tunnel"),
        ],
        mtu: None,
        complete: true,
    })));
}
