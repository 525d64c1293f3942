use super::*;
use crate::base::clock::Span;
use crate::contract::report::{Cause, Locus};

const HOLD: Duration = Duration::from_secs(15);

fn second(n: u64) -> Moment {
    Moment::BOOT + Duration::from_secs(n)
}

fn symptom(key: &str, cause: Cause, seen: u64) -> Symptom {
    Symptom {
        key: Key::Named(key.into()),
        explains: vec![],
        seen: Span::at(second(seen)),
        impact: Impact::Degraded,
        cause,
        subject: key.into(),
        locus: Locus::Local,
        summary: String::new(),
        evidence: vec![],
        next: String::new(),
        is_one_way: false,
        next_per_peer: None,
    }
}

fn judge(tracker: &mut Tracker, now: u64, symptoms: Vec<Symptom>) -> (State, Vec<(Cause, Moment)>) {
    let assessment = Assessment {
        symptoms,
        seen_working: true,
        ..Assessment::default()
    };
    let verdict = tracker.judge(assessment, second(now));
    (
        verdict.state,
        verdict
            .findings
            .iter()
            .map(|open| (open.symptom.cause, open.since))
            .collect(),
    )
}

fn with_open_finding() -> Tracker {
    let mut tracker = Tracker::new(HOLD, Duration::ZERO);
    judge(&mut tracker, 0, vec![]);
    assert_eq!(
        judge(
            &mut tracker,
            100,
            vec![symptom("b", Cause::TunnelBlocked, 100)]
        )
        .0,
        State::Ok
    );
    assert_eq!(
        judge(
            &mut tracker,
            115,
            vec![symptom("b", Cause::TunnelBlocked, 115)]
        )
        .0,
        State::Degraded
    );
    tracker
}

#[test]
fn a_finding_closes_with_its_symptom_and_the_hold_starts_again() {
    let mut tracker = with_open_finding();
    assert_eq!(judge(&mut tracker, 116, vec![]), (State::Ok, vec![]));
    assert_eq!(
        judge(
            &mut tracker,
            117,
            vec![symptom("b", Cause::TunnelBlocked, 117)]
        )
        .1,
        []
    );
}

#[test]
fn one_observation_never_becomes_a_finding_by_waiting() {
    let mut tracker = Tracker::new(HOLD, Duration::ZERO);
    for now in [100, 130] {
        assert_eq!(
            judge(&mut tracker, now, vec![symptom("b", Cause::RpFilter, 100)]).1,
            []
        );
    }
}

#[test]
fn a_better_cause_keeps_the_findings_start_time() {
    let found = judge(
        &mut with_open_finding(),
        116,
        vec![symptom("b", Cause::FdbMissing, 116)],
    );
    assert_eq!(found.1, [(Cause::FdbMissing, second(100))]);
}

#[test]
fn a_cause_about_the_node_waits_for_its_own_hold_and_leaves_no_gap() {
    let mut tracker = with_open_finding();
    let node = |seen| Symptom {
        explains: vec![Key::Named("b".into())],
        impact: Impact::Failed,
        ..symptom("node", Cause::DeviceDown, seen)
    };
    assert_eq!(
        judge(&mut tracker, 120, vec![node(120)]),
        (State::Degraded, vec![(Cause::TunnelBlocked, second(100))])
    );
    assert_eq!(
        judge(&mut tracker, 135, vec![node(135)]),
        (State::Failed, vec![(Cause::DeviceDown, second(100))])
    );
}

#[test]
fn a_blip_on_the_last_endpoint_does_not_fail_the_check() {
    let mut tracker = with_open_finding();
    let both = |seen| {
        ["b", "c"].map(|key| Symptom {
            impact: Impact::FailedTogether,
            ..symptom(key, Cause::EtcdRefused, seen)
        })
    };
    assert_eq!(
        judge(&mut tracker, 120, both(120).into()).0,
        State::Degraded
    );
    assert_eq!(judge(&mut tracker, 135, both(135).into()).0, State::Failed);
}

#[test]
fn stale_evidence_expires() {
    assert_eq!(
        judge(
            &mut with_open_finding(),
            416,
            vec![symptom("b", Cause::TunnelBlocked, 115)]
        )
        .1,
        []
    );
}

#[test]
fn boot_grace_withholds_findings_and_never_says_ok_over_them() {
    let mut tracker = Tracker::new(HOLD, Duration::from_secs(120));
    judge(&mut tracker, 0, vec![]);
    assert_eq!(judge(&mut tracker, 5, vec![]).0, State::Ok);
    for now in [10, 119] {
        assert_eq!(
            judge(
                &mut tracker,
                now,
                vec![symptom("b", Cause::FdbMissing, now)]
            ),
            (State::Unknown, vec![])
        );
    }
    assert_eq!(
        judge(
            &mut tracker,
            120,
            vec![symptom("b", Cause::FdbMissing, 120)]
        )
        .0,
        State::Degraded
    );
}

#[test]
fn a_blind_check_is_never_ok() {
    let assessment = Assessment {
        seen_working: true,
        blind: vec!["no hook".into()],
        ..Assessment::default()
    };
    let mut tracker = Tracker::new(HOLD, Duration::ZERO);
    judge(&mut tracker, 0, vec![]);
    assert_eq!(tracker.judge(assessment, second(9)).state, State::Unknown);
}

/// The check's state in each second, with a symptom in the seconds for which `is_seen` is true.
fn states(seconds: u64, is_seen: impl Fn(u64) -> bool) -> Vec<State> {
    let (mut tracker, mut latest) = (Tracker::new(HOLD, Duration::ZERO), None);
    let state = |now| {
        if is_seen(now) {
            latest = Some(symptom("b", Cause::TunnelBlocked, now));
        }
        judge(&mut tracker, now, Vec::from_iter(latest.clone())).0
    };
    (0..seconds).map(state).collect()
}

#[test]
fn a_healthy_start_is_ok_once_an_old_fault_would_have_shown() {
    let states = states(7, |_| false);
    assert_eq!(states[..5], [State::Unknown; 5]);
    assert_eq!(states[5..], [State::Ok; 2]);
}

#[test]
fn a_check_that_needs_longer_to_look_is_starting_until_then() {
    let mut tracker = Tracker::new(HOLD, Duration::ZERO);
    let assessment = Assessment {
        time_to_look: Duration::from_secs(17),
        ..Assessment::default()
    };
    let is_starting = |now| (tracker.judge(assessment.clone(), second(now)).detail).is_starting;
    assert_eq!([100, 116, 117].map(is_starting), [true, true, false]);
}

#[test]
fn a_start_in_an_outage_is_never_ok() {
    // Evidence in every second, and at a kubelet's pace.
    for (pace, opens) in [(1, 18), (14, 31)] {
        let states = states(opens + 1, |now| now >= 3 && (now - 3) % pace == 0);
        let (last, before) = states.split_last().unwrap();
        assert!(before.iter().all(|it| *it == State::Unknown), "{states:?}");
        assert_eq!(*last, State::Degraded);
    }
}

#[test]
fn one_lost_packet_at_the_start_delays_ok_and_later_does_not() {
    assert_eq!(
        states(25, |now| now == 3)[23..],
        [State::Unknown, State::Ok]
    );
    assert_eq!(states(60, |now| now == 30)[5..], [State::Ok; 55]);
}

#[test]
fn only_a_symptom_that_lasts_a_while_and_becomes_no_finding_has_passed() {
    let passed = |length: u64| {
        let (mut tracker, mut passed) = (Tracker::new(HOLD, Duration::ZERO), Vec::new());
        for now in 100..150 {
            let present = (now <= 100 + length).then(|| symptom("b", Cause::TunnelBlocked, now));
            let assessment = Assessment {
                symptoms: Vec::from_iter(present),
                ..Assessment::default()
            };
            let verdict = tracker.judge(assessment, second(now));
            passed.extend(
                verdict
                    .passed
                    .iter()
                    .map(|it| (it.since, it.symptom.seen.last)),
            );
        }
        passed
    };
    assert_eq!(passed(12), [(second(100), second(112))]);
    assert_eq!((passed(1), passed(20)), (vec![], vec![]));
}
