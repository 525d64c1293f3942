//! A finding through a restart with a stored history.

use jiff::ToSpan;

use super::*;
use crate::base::clock::Span;
use crate::contract::report::samples;
use crate::engine::assessment::Symptom;

/// The earlier daemon's finding. It stopped in second 0.
fn earlier(cause: Cause) -> Finding {
    Finding {
        cause,
        since: at(0).time - 1.hour(),
        ..samples::degraded().findings.remove(0)
    }
}

/// A peer's address and its MAC end alike.
fn key_of(finding: &Finding) -> Key {
    Key::Named(finding.subject[finding.subject.len() - 1..].into())
}

fn at(second: u32) -> Stamp {
    Stamp {
        moment: Moment::BOOT + Duration::from_secs(second.into()),
        time: samples::healthy().time + i64::from(second).seconds(),
    }
}

fn restarted(finding: &Finding) -> Board {
    let board = Board::new("w1");
    board.restore_history(vec![Episode {
        finding: finding.clone(),
        closed: Some(at(0).time),
        key: Some(stored(&key_of(finding))),
        is_interrupted: true,
        before_restart: None,
        events: Vec::new(),
    }]);
    board
}

/// Posts findings whose first evidence came in `second`, and returns the report.
fn post(board: &Board, second: u32, findings: &[&Finding]) -> Report {
    let open = |it: &&Finding| OpenFinding {
        since: at(second).moment,
        symptom: Symptom {
            key: key_of(it),
            explains: Vec::new(),
            seen: Span::at(at(second).moment),
            impact: Impact::Degraded,
            cause: it.cause,
            subject: it.subject.as_str().into(),
            locus: it.locus,
            summary: String::new(),
            evidence: Vec::new(),
            next: String::new(),
            is_one_way: false,
            next_per_peer: None,
        },
    };
    let verdict = Verdict {
        state: [State::Ok, State::Degraded][findings.len().min(1)],
        detail: Detail::default(),
        findings: &Vec::from_iter(findings.iter().map(open)),
        passed: &[],
        boot_grace_ends: None,
    };
    board.post(Check::Routing, verdict, at(second));
    board.report_at(at(second)).0
}

fn starts(report: &Report) -> Vec<Timestamp> {
    report.findings.iter().map(|it| it.since).collect()
}

#[test]
fn a_fault_that_is_found_again_is_one_episode_and_lends_its_start_to_no_other() {
    let finding = earlier(Cause::TunnelBlocked);
    let other = Finding {
        subject: "another".into(),
        ..finding.clone()
    };
    let board = restarted(&finding);
    assert_eq!(starts(&post(&board, 9, &[&finding])), [finding.since]);
    let both = post(&board, 9, &[&finding, &other]);
    assert_eq!(starts(&both), [finding.since, at(9).time]);
    let closed = Vec::from_iter(board.history().iter().map(|it| it.closed));
    assert_eq!(closed, [None, None]);
    assert_eq!(board.history()[0].before_restart, Some(finding));
}

#[test]
fn another_cause_for_the_same_subject_keeps_the_start() {
    let board = restarted(&earlier(Cause::PeerPortClosed));
    let finding = earlier(Cause::TunnelBlocked);
    assert_eq!(starts(&post(&board, 9, &[&finding])), [finding.since]);
    assert!(board.history().iter().all(|it| !it.is_interrupted));
}

#[test]
fn a_peer_keeps_its_address_where_the_new_daemon_knows_only_its_mac() {
    let about = |subject: &str| Finding {
        subject: subject.into(),
        ..earlier(Cause::FdbMissing)
    };
    let (known, by_mac) = (about("192.0.2.2"), about("6a:1b:2a:00:00:02"));
    let board = restarted(&known);
    for second in [9, 9, 8] {
        let found = post(&board, second, &[&by_mac]).findings.remove(0);
        assert_eq!((&found.subject, found.since), (&known.subject, known.since));
    }
    assert_eq!(board.history().len(), 1);

    let of_another = post(&restarted(&known), 9, &[&about("192.0.2.3")]);
    assert_eq!(starts(&of_another), [at(9).time]);
}

#[test]
fn a_lost_device_keeps_its_name_and_start_where_the_new_daemon_never_saw_it() {
    let about = |subject: &str| Finding {
        subject: subject.into(),
        ..earlier(Cause::DeviceMissing)
    };
    let known = about("flannel.1");
    let board = restarted(&known);
    let found = post(&board, 9, &[&about("flannel VXLAN device")])
        .findings
        .remove(0);
    assert_eq!((&found.subject, found.since), (&known.subject, known.since));
    assert_eq!(board.history().len(), 1);
}

#[test]
fn a_fault_after_health_or_a_long_absence_is_a_new_one() {
    let finding = earlier(Cause::TunnelBlocked);
    let board = restarted(&finding);
    assert!(!post(&board, 6, &[]).details.routing.is_starting);
    assert_eq!(starts(&post(&board, 9, &[&finding])), [at(9).time]);
    assert_eq!(board.history().len(), 2);

    let late = post(&restarted(&finding), 700, &[&finding]);
    assert_eq!(starts(&late), [at(700).time]);
}

#[test]
fn a_loss_gets_the_time_to_be_measured_again() {
    let finding = earlier(Cause::PacketLoss);
    let board = restarted(&finding);
    assert!(post(&board, 30, &[]).details.routing.is_starting);
    assert_eq!(starts(&post(&board, 40, &[&finding])), [finding.since]);
    assert!(
        !post(&restarted(&finding), 130, &[])
            .details
            .routing
            .is_starting
    );
}

#[test]
fn an_open_finding_keeps_the_start_that_the_history_has() {
    let (board, finding) = (Board::new("w1"), earlier(Cause::TunnelBlocked));
    post(&board, 9, &[&finding]);
    // It has absorbed an older symptom, and then that has ended.
    for second in [5, 12] {
        assert_eq!(starts(&post(&board, second, &[&finding])), [at(9).time]);
    }
    assert_eq!(board.history()[0].finding.since, at(9).time);
}
