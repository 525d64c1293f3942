//! Recordings that outgrow one file.

use super::*;
use crate::contract::history::Episode;
use crate::contract::reading::lenient::AnyReport;
use crate::contract::report::PerCheck;
use crate::engine::recording::replay::Player;
use crate::engine::recording::writer::Writer;

/// The two parts that a recorder makes of `lines` if the first is full after `cut` of them.
fn in_two_parts(header: &Header, lines: &[String], cut: usize) -> [Vec<u8>; 2] {
    let (mut first, mut second) = (Vec::new(), Vec::new());
    let mut writer = Writer::begin(&mut first, header.clone(), &checks::recorded()).unwrap();
    writer.write(lines[..cut].concat().as_bytes()).unwrap();
    let mut writer = writer.next_part(|| Ok(&mut second)).unwrap();
    writer.write(lines[cut..].concat().as_bytes()).unwrap();
    writer.finish().unwrap();
    [first, second]
}

/// The places just after each verdict of routing.
fn seconds(lines: &[String]) -> Vec<usize> {
    let is_tick = |at: &usize| lines[at - 1].starts_with("{\"tick\":[\"routing\"");
    (1..lines.len()).filter(is_tick).collect()
}

fn names(timeline: &[Episode]) -> BTreeSet<(Cause, String)> {
    let findings = timeline.iter().map(|it| &it.finding);
    findings.map(|it| (it.cause, it.subject.clone())).collect()
}

/// Adds the node's own reports to a stored recording, as a recorder of this release does.
fn recorded_anew(file: &[u8]) -> Vec<u8> {
    let (mut header, lines) = header_and_lines(file);
    (header.version, header.started) = (env!("CARGO_PKG_VERSION").into(), Some(Timestamp::now()));
    let mut player = Player::new(&header, &checks::recorded());
    let file = tempfile::NamedTempFile::new().unwrap();
    let recorder = Recorder::start(
        file.reopen().unwrap(),
        || panic!("it fits"),
        header,
        checks::recorded(),
    )
    .unwrap();
    let mut tracks = PerCheck::from_fn(|check| recorder.track(check));
    for text in lines {
        player.play(text.as_bytes()).unwrap();
        if let Some(check) = check::check_of(text.as_bytes()) {
            let (at, input) = read_input::<serde_json::Value>(text.as_bytes()).unwrap();
            tracks[check].input(at, &input);
        } else if let Line::Tick(check, at) = serde_json::from_str(&text).unwrap() {
            tracks[check].tick(at, || player.board.report_at(at).0);
        }
    }
    recorder.end(None, drop);
    recorder.wait(Duration::from_secs(60)).unwrap();
    fs::read(file).unwrap()
}

/// The stored recordings hold no report of the node, so the findings come from the inputs alone.
#[test]
fn a_later_part_has_the_state_to_find_a_fault_by_the_rules() {
    for cause in [
        Cause::TunnelBlocked,
        Cause::RouteMissing,
        Cause::DeviceMissing,
        Cause::ForwardingDisabled,
        Cause::MasqueradeMissing,
        Cause::SubnetConflict,
        Cause::CniConfigMissing,
        Cause::EtcdCertificateExpired,
        Cause::EtcdNotStarted,
    ] {
        let (header, lines) = header_and_lines(&stored(cause));
        let [_, later] = in_two_parts(&header, &lines, seconds(&lines)[1]);
        let found = |file: &[u8]| names(&replay(file).unwrap().timeline);
        assert_eq!(found(&later), found(&stored(cause)), "{cause}");
    }
}

#[test]
fn a_part_that_begins_during_a_fault_gives_the_nodes_verdict_and_the_faults_start() {
    let verdict = |report: AnyReport| {
        let findings = report.findings.into_iter();
        let findings = findings.map(|it| (it.cause, it.subject, it.since));
        (report.checks, Vec::from_iter(findings))
    };
    // Each of these is known only from something that happened once, at its start.
    for cause in [Cause::CniStalled, Cause::FdbMissing, Cause::PodLinkBroken] {
        let (header, mut lines) = header_and_lines(&recorded_anew(&stored(cause)));
        lines.pop();
        let has_it =
            |line: &String| line.starts_with("{\"report") && line.contains(<&str>::from(cause));
        let opened = lines.iter().position(has_it).unwrap() + 1;
        let last_open = lines.iter().rposition(has_it).unwrap() + 1;
        for lines in [&lines[..last_open], &lines] {
            let whole =
                replay(&packed([line_of(&header).unwrap(), lines.concat().into()].concat())[..])
                    .unwrap();
            let [first, later] = in_two_parts(&header, lines, opened);
            let alone = replay(&later[..]).unwrap();
            assert!(matches!(alone.gaps[..], [Gap::Cut, Gap::Earlier(_)]));
            let gaps = replay(&first[..]).unwrap().gaps;
            assert!(matches!(gaps[..], [Gap::Later(_)]), "{gaps:?}");
            let joined = replay(&[later, first].concat()[..]).unwrap();
            assert_eq!(joined.gaps, [Gap::Cut]);
            for played in [alone, joined] {
                let times = |it: &Episode| (it.finding.cause, it.finding.since, it.closed);
                let times = |timeline: &[Episode]| Vec::from_iter(timeline.iter().map(times));
                assert_eq!(times(&played.timeline), times(&whole.timeline), "{cause}");
                assert_eq!(
                    verdict(played.report),
                    verdict(whole.report.clone()),
                    "{cause}"
                );
            }
        }
    }
}

#[test]
fn at_its_limit_a_recording_goes_on_in_a_new_part() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["first", "second"].map(|it| folder.path().join(it));
    let (first, second) = (fs::File::create(&paths[0]).unwrap(), paths[1].clone());
    let recorder = Recorder::start(
        first,
        move || fs::File::create_new(&second),
        header(),
        checks::recorded(),
    )
    .unwrap();
    let mut track = recorder.track(Check::Routing);
    // A quarter is all that packing saves on these.
    let mut random = fastrand::Rng::with_seed(1);
    let noise = String::from_iter((0..1 << 20).map(|_| random.alphanumeric()));
    let reasons = (0..24).map(|_| noise.clone()).chain(["the newest".into()]);
    reasons.for_each(|it| track.input(Moment::BOOT, &Input::Blind(vec![it])));
    track.tick(Stamp::of(Moment::BOOT), samples::healthy);
    recorder.end(None, drop);
    recorder.wait(Duration::from_secs(600)).unwrap();
    assert!((14 << 20..=16 << 20).contains(&paths[0].metadata().unwrap().len()));
    assert!(unpacked(&fs::read(&paths[1]).unwrap()).contains("the newest"));
}
