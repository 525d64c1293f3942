mod parts;

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use strum::VariantArray;

use super::*;
use crate::base::clock::Moment;
use crate::base::net::{Ifindex, MacAddress};
use crate::base::tables::Change;
use crate::checks::routing::delivery::{Activity, Outcome};
use crate::checks::routing::state::{Counterpart, Input};
use crate::checks::{self, replay};
use crate::contract::report::{Cause, samples};

fn stored(cause: Cause) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("recordings/{cause}.rec"));
    fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn unpacked(file: &[u8]) -> String {
    let mut text = String::new();
    GzDecoder::new(file).read_to_string(&mut text).unwrap();
    text
}

fn packed(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(text.as_ref()).unwrap();
    gzip.finish().unwrap()
}

fn refusal(file: &[u8]) -> String {
    format!("{:#}", replay(file).err().expect("it is refused"))
}

fn header() -> Header {
    header_and_lines(&stored(Cause::TunnelBlocked)).0
}

/// Both in the present format.
fn header_and_lines(file: &[u8]) -> (Header, Vec<String>) {
    let mut lines = lines::Lines::new(file);
    let mut header = lines.header().unwrap();
    let format = std::mem::replace(&mut header.netvitals_recording, FORMAT);
    let next = || Some(String::from_utf8(lines.next().ok()?.into()).unwrap());
    // In the present format every check has its verdicts.
    let with_later_ticks = |line: String| {
        let tick = line.strip_prefix("{\"tick\":[\"etcd\"");
        let later = crate::contract::migration::recording::later_checks(format);
        let ticks = Vec::from_iter(
            later.filter_map(|check| Some(format!("{{\"tick\":[\"{check}\"{}", tick?))),
        );
        [line].into_iter().chain(ticks)
    };
    (
        header,
        std::iter::from_fn(next)
            .flat_map(with_later_ticks)
            .collect(),
    )
}

fn recorder_of(file: fs::File) -> Recorder {
    let header = Header {
        started: Some(Timestamp::now()),
        ..header()
    };
    Recorder::start(
        file,
        || panic!("one part is enough"),
        header,
        checks::recorded(),
    )
    .unwrap()
}

/// Records a run of `seconds`, throughout which a finding about `subject` is open.
pub fn run_with(file: fs::File, seconds: u64, subject: Option<&str>) {
    let mut report = subject.map_or_else(samples::healthy, |_| samples::degraded());
    for finding in &mut report.findings {
        finding.subject = subject.unwrap_or_default().into();
    }
    let recorder = recorder_of(file);
    let mut track = recorder.track(Check::Routing);
    for _ in 0..seconds {
        track.input(Moment::now(), &Input::Refresh);
    }
    track.tick(Stamp::of(Moment::now()), || report);
    recorder.end(None, drop);
    recorder.wait(Duration::from_secs(60)).unwrap();
}

#[test]
fn joined_recordings_are_all_read_also_after_one_that_was_cut() {
    let (first, second) = (stored(Cause::FdbMissing), stored(Cause::TunnelBlocked));
    let alone = |file: &[u8]| replay(file).unwrap();
    let latest = alone(&first).report.time.max(alone(&second).report.time);
    let findings = alone(&first).timeline.len() + alone(&second).timeline.len();
    let unpacked_first = packed(unpacked(&first) + &unpacked(&second));
    for (file, gaps) in [
        ([&first[..], &second].concat(), &[][..]),
        ([&second[..], &first, &second].concat(), &[]),
        (unpacked_first, &[]),
        ([&first[..first.len() - 9], &second].concat(), &[Gap::Cut]),
    ] {
        let played = replay(&file[..]).unwrap();
        assert_eq!(played.gaps, gaps);
        assert_eq!(
            (played.timeline.len(), played.report.time),
            (findings, latest)
        );
    }
    for rest in [
        &b"{\"schema\": 1, \"node\": \"w1\"}"[..],
        &packed("text\n"),
        &second[..900],
    ] {
        let gaps = replay(&[&first, rest].concat()[..]).unwrap().gaps;
        assert!(matches!(gaps[..], [Gap::Unread(_)]), "{gaps:?}");
    }
    let other = packed(unpacked(&second).replacen("\"node\":\"", "\"node\":\"other-", 1));
    assert!(refusal(&[first, other].concat()).contains("recordings of 2 nodes"));
}

/// The recordings are of real faults, and are never made again: they also prove that stored files
/// still open. A change to the snapshot is a change of a verdict.
#[test]
fn the_recording_of_each_cause_replays_to_the_same_verdicts() {
    let mut verdicts = String::new();
    for &cause in Cause::VARIANTS {
        let played = replay(&stored(cause)[..]).unwrap();
        assert_eq!(played.gaps, [], "{cause}");
        assert!(
            played.timeline.iter().any(|it| it.finding.cause == cause),
            "{cause}"
        );
        let second = |time: Timestamp| time.duration_since(played.first_verdict.time).as_secs();
        let states = Check::VARIANTS
            .iter()
            .map(|&it| played.report.state(it).to_string());
        writeln!(
            verdicts,
            "{cause}.rec ends {}",
            Vec::from_iter(states).join(", ")
        )
        .unwrap();
        for episode in &played.timeline {
            let (finding, closed) = (&episode.finding, episode.closed.map(second));
            let end = closed.map_or("the end".into(), |at| format!("{at} s"));
            let (cause, subject, locus) = (finding.cause, &finding.subject, finding.locus);
            writeln!(
                verdicts,
                "  {} s to {end}: {cause} {subject} ({locus})",
                second(finding.since)
            )
            .unwrap();
        }
    }
    insta::assert_snapshot!(verdicts);
}

/// The recordings of the causes have format 1, and those of `services` format 5.
#[test]
fn a_recording_of_each_later_format_replays_whole() {
    let of_services = replay(&stored(Cause::ServiceRulesMissing)).unwrap();
    assert_eq!(of_services.header.netvitals_recording, 5);
    for format in (2..=FORMAT).filter(|it| *it != 5) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored");
        let file = fs::read(folder.join(format!("recording-format-{format}.rec"))).unwrap();
        let played = replay(&file).unwrap();
        assert_eq!(
            (played.header.netvitals_recording, played.gaps),
            (format, vec![])
        );
        let causes = played.timeline.iter().map(|it| it.finding.cause);
        let expected = [Cause::FdbMissing, Cause::CniFailing, Cause::EtcdRefused];
        assert_eq!(
            BTreeSet::from_iter(causes),
            expected.into(),
            "format {format}"
        );
    }
}

#[test]
fn a_file_that_is_cut_anywhere_replays_up_to_there_or_is_refused() {
    let file = stored(Cause::FdbMissing);
    let lengths = (0..file.len())
        .step_by(file.len() / 40)
        .chain(file.len() - 10..file.len());
    let mut replayed = 0;
    for length in lengths {
        match replay(&file[..length]) {
            Ok(played) => {
                assert_eq!(played.gaps, [Gap::Cut], "{length}");
                replayed += 1;
            }
            Err(error) => assert_eq!(replayed, 0, "{length}: {error}"),
        }
    }
    assert!(replayed > 10, "{replayed}");
}

#[test]
fn damage_is_never_taken_for_a_whole_recording() {
    let mut file = stored(Cause::FdbMissing);
    let checksum = file.len() - 6;
    file[checksum] ^= 1;
    let why = replay(&file[..]).unwrap().gaps[0].to_string();
    assert!(why.starts_with("is damaged"), "{why}");

    let text = unpacked(&stored(Cause::FdbMissing)).replace("{\"end\"", "{\"\u{1b}[2J\"");
    let why = replay(&packed(text)[..]).unwrap().gaps[0].to_string();
    assert!(
        why.starts_with("is damaged at line") && !why.contains('\u{1b}'),
        "{why}"
    );
}

#[test]
fn a_foreign_newer_or_huge_file_is_refused_with_the_reason() {
    for foreign in [
        &b""[..],
        b"no recording\n",
        &packed("{\"schema\": 1}\n"),
        &packed("text\n"),
    ] {
        assert!(refusal(foreign).contains("not a recording of netvitals"));
    }
    let newer = packed("{\"netvitals_recording\": 99, \"hold\": []}\n");
    assert!(refusal(&newer).contains(&format!(
        "format 99, and this netvitals reads up to {FORMAT}"
    )));
    let header = serde_json::to_string(&header()).unwrap();
    assert!(refusal(&packed(format!("{header}\n"))).contains("ends before the first verdict"));
    let endless = format!("{header}\n{}", " ".repeat(MAX_LINE_BYTES as usize));
    assert!(refusal(&packed(endless)).contains("a line of more than 8 MiB"));
}

#[test]
fn a_full_disk_stops_the_recording_and_no_verdict() {
    let recorder = recorder_of(fs::File::create("/dev/full").unwrap());
    let failure = recorder.wait(Duration::from_secs(60)).unwrap_err();
    assert!(failure.contains("No space left"), "{failure}");
    let mut is_posted = false;
    let stamp = Stamp::of(Moment::BOOT);
    recorder.track(Check::Routing).tick(stamp, || {
        is_posted = true;
        samples::healthy()
    });
    assert!(is_posted);
}

/// Every peer is busy in every second, and neither MACs nor their order shrink.
#[test]
fn a_minute_of_five_thousand_busy_peers_stays_under_five_megabytes() -> io::Result<()> {
    const SECONDS: u64 = 3;
    let folder = tempfile::tempdir()?;
    let mut state = 1_u64;
    let mut random = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        state >> 16
    };
    let macs = Vec::from_iter(
        (0..5000).map(|_| MacAddress(*random().to_le_bytes().first_chunk().unwrap())),
    );
    let size = |name: &str, inputs: &mut dyn Iterator<Item = Input>| {
        let path: PathBuf = folder.path().join(name);
        let recorder = recorder_of(fs::File::create(&path)?);
        let (mut track, now) = (recorder.track(Check::Routing), Moment::now());
        inputs.for_each(|input| track.input(now, &input));
        track.tick(Stamp::of(now), samples::healthy);
        recorder.end(None, drop);
        recorder.wait(Duration::from_secs(60)).unwrap();
        io::Result::Ok(fs::metadata(path)?.len())
    };
    let entry = |(at, &mac): (u32, _)| {
        let host = std::net::Ipv4Addr::from_bits(at.wrapping_mul(2_654_435_761));
        Input::SnapshotEntry(Change::Fdb(Ifindex(3), mac, host.into()))
    };
    let table = size("table", &mut (0..).zip(&macs).map(entry))?;
    let mut busy = |&mac| {
        let activity = Activity {
            is_heard: true,
            connects: Some((Outcome::Connected, 3)),
            has_acks: true,
            ..Activity::default()
        };
        Input::Traffic(Ifindex(3), Counterpart::Mac(mac), activity)
    };
    let traffic = size(
        "traffic",
        &mut (0..SECONDS).flat_map(|_| &macs).map(&mut busy),
    )?;
    // Three tables, each read twice at the start.
    let minute = 6 * table + traffic * 60 / SECONDS;
    assert!(minute < 5_000_000, "{minute} bytes");
    Ok(())
}
