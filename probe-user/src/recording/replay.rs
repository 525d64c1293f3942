//! Gives a recording's inputs to the checks' steps, as the watches did.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Take};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::read::GzDecoder;
use serde::Deserialize;

use super::{FORMAT, Header, Line, MAX_LINE_BYTES, MAX_UNPACKED_BYTES};
use crate::board::Board;
use crate::clock::{LONGEST_SETTING, Stamp};
use crate::history::Episode;
use crate::observe::etcd::History;
use crate::observe::setup::Setup;
use crate::report::lenient::AnyReport;
use crate::report::{Check, merge};
use crate::step::{Routing, Step};
use crate::text::printable;

const NOT_A_RECORDING: &str =
    "it is not a recording of netvitals; one is made with `check --record`, and is gzip data";
/// The most closed findings in a timeline.
const MAX_EPISODES: usize = 10_000;

pub struct Replay {
    pub(crate) header: Header,
    pub(crate) report: AnyReport,
    pub(crate) timeline: Vec<Episode>,
    pub(crate) first_verdict: Stamp,
    /// Why it ends before the process that made it did. The rest of a sentence about the file.
    pub(crate) early_end: Option<String>,
}

struct Steps {
    routing: Step<Routing>,
    setup: Step<Setup>,
    etcd: Step<History>,
    board: Board,
    /// Of the first and the latest verdict.
    stamps: Option<(Stamp, Stamp)>,
}

struct Lines<R> {
    text: Take<BufReader<GzDecoder<R>>>,
    line: Vec<u8>,
    number: u64,
}

/// Why there is no further line.
enum Stop {
    /// With a line, or inside one.
    Ended,
    Damaged(io::Error),
    TooLarge,
}

pub fn replay(file: impl Read) -> Result<Replay> {
    let mut lines = Lines {
        text: BufReader::new(GzDecoder::new(file)).take(MAX_UNPACKED_BYTES),
        line: Vec::new(),
        number: 0,
    };
    let header = read_header(&mut lines)?;
    let mut steps = Steps::new(&header);
    let (mut end, mut daemon) = (None, None);
    let early_end = loop {
        let line = match lines.next() {
            Ok(line) => serde_json::from_slice(line),
            Err(stop) => break Some(stop.explain()?),
        };
        match line {
            Ok(Line::End(stamp, report)) => {
                (end, daemon) = (Some(stamp), report);
                break lines.require_intact_end()?;
            }
            Ok(Line::Full) => break Some("reached its size limit while netvitals went on".into()),
            Ok(line) => steps.play(line),
            Err(error) => {
                let reason = printable(error.to_string(), 200);
                break Some(format!("is damaged at line {}: {reason}", lines.number));
            }
        }
    };

    let has_verdicts = steps.board.last_evaluation().is_some();
    let Some((first_verdict, last)) = steps.stamps.filter(|_| has_verdicts) else {
        let why = early_end.map(|why| format!(": it {why}"));
        bail!(
            "it ends before the first verdict{}",
            why.unwrap_or_default()
        );
    };
    let mut report = AnyReport::from(&steps.board.report_at(end.unwrap_or(last)).0);
    if let Some(daemon) = daemon {
        merge::merge(&mut report, &daemon.made_printable()?);
    }
    Ok(Replay {
        header,
        report,
        timeline: steps.board.history(),
        first_verdict,
        early_end,
    })
}

fn read_header(lines: &mut Lines<impl Read>) -> Result<Header> {
    #[derive(Deserialize)]
    struct Version {
        netvitals_recording: u64,
    }
    let line = lines.next().map_err(|stop| match stop {
        Stop::Damaged(error) if error.raw_os_error().is_some() => anyhow!(error),
        _ => anyhow!(NOT_A_RECORDING),
    })?;
    let Version {
        netvitals_recording: format,
    } = serde_json::from_slice(line).map_err(|_| anyhow!(NOT_A_RECORDING))?;
    ensure!(
        format <= FORMAT.into(),
        "it has format {format}, and this netvitals reads up to {FORMAT}; use a newer one"
    );
    let header: Header = serde_json::from_slice(line).context("its first line is damaged")?;
    ensure!(
        header.hold.max(header.boot_grace) <= LONGEST_SETTING,
        "its first line is damaged: no netvitals has such a hold or boot grace"
    );
    Ok(header)
}

impl Steps {
    fn new(header: &Header) -> Self {
        let (hold, boot_grace) = (header.hold, header.boot_grace);
        Self {
            routing: Step::new(hold, boot_grace).with_short_hold(header.short_hold),
            setup: Step::new(hold, boot_grace),
            etcd: Step::new(hold, boot_grace),
            board: Board::with_history_of(&header.node, MAX_EPISODES),
            stamps: None,
        }
    }

    fn play(&mut self, line: Line) {
        match line {
            Line::Routing(at, input) => self.routing.apply(at, input),
            Line::Setup(at, input) => drop(self.setup.apply(at, input)),
            Line::Etcd(at, input) => self.etcd.apply(at, input),
            Line::Tick(check, stamp) => {
                let verdict = match check {
                    Check::Routing => self.routing.assess(stamp.moment),
                    Check::Setup => self.setup.assess(stamp.moment),
                    Check::Etcd => self.etcd.assess(stamp.moment),
                };
                self.board.post_at(check, verdict, stamp);
                self.stamps = Some((self.stamps.map_or(stamp, |(first, _)| first), stamp));
            }
            Line::Doctor(_) | Line::End(..) | Line::Full => {}
        }
    }
}

impl<R: Read> Lines<R> {
    fn next(&mut self) -> Result<&[u8], Stop> {
        self.line.clear();
        self.number += 1;
        let mut bounded = (&mut self.text).take(MAX_LINE_BYTES);
        match bounded.read_until(b'\n', &mut self.line) {
            Ok(_) if self.line.ends_with(b"\n") => Ok(&self.line),
            Ok(_) if bounded.limit() == 0 || self.text.limit() == 0 => Err(Stop::TooLarge),
            Ok(_) => Err(Stop::Ended),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Stop::Ended),
            Err(error) => Err(Stop::Damaged(error)),
        }
    }

    /// gzip's checksum comes after the last line.
    fn require_intact_end(&mut self) -> Result<Option<String>> {
        match self.text.fill_buf() {
            Ok([]) => Ok(None),
            Ok(_) => Ok(Some("is damaged: it goes on after its end".into())),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Stop::Ended.explain().map(Some)
            }
            Err(error) => Stop::Damaged(error).explain().map(Some),
        }
    }
}

impl Stop {
    fn explain(self) -> Result<String> {
        match self {
            Self::Ended => Ok("was cut short".into()),
            Self::Damaged(error) => Ok(format!("is damaged: {error}")),
            Self::TooLarge => bail!(
                "it unpacks to more than {} MiB, or has a line of more than {} MiB, as no recording does",
                MAX_UNPACKED_BYTES >> 20,
                MAX_LINE_BYTES >> 20
            ),
        }
    }
}
