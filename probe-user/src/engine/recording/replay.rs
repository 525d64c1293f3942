//! Gives a recording's inputs to the checks' steps, as the watches did.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Read;

use anyhow::{Result, bail};

use super::lines::{Lines, Stop};
use super::own_verdicts::OwnVerdicts;
use super::{Header, Line, PartId};
use crate::base::clock::Stamp;
use crate::base::text::printable;
use crate::checks::etcd::state::Etcd;
use crate::checks::routing::model::Routing;
use crate::checks::setup::state::Setup;
use crate::contract::history::Episode;
use crate::contract::report::lenient::AnyReport;
use crate::contract::report::{Check, merge};
use crate::engine::board::Board;
use crate::engine::step::Step;

/// The most closed findings in a timeline.
pub(super) const MAX_EPISODES: usize = 10_000;

pub struct Replay {
    pub header: Header,
    pub report: AnyReport,
    pub timeline: Vec<Episode>,
    pub first_verdict: Stamp,
    pub gaps: Vec<Gap>,
}

/// What a replay lacks of all that the process saw. It is shown as the rest of a sentence about the
/// file.
#[derive(Debug, PartialEq)]
pub enum Gap {
    /// The process was killed or still runs, or the copy is incomplete.
    Cut,
    /// An earlier release stopped recording at its limit.
    Full,
    Earlier(PartId),
    Later(PartId),
    /// The file holds more than could be read.
    Unread(String),
}

pub(super) struct Steps {
    routing: Step<Routing>,
    setup: Step<Setup>,
    etcd: Step<Etcd>,
    pub board: Board,
    /// Only in a part that lacks the recording's beginning.
    own: Option<OwnVerdicts>,
    /// Of the first and the latest verdict.
    stamps: Option<(Stamp, Stamp)>,
}

/// Reads up to the next header.
pub(super) fn replay_part(lines: &mut Lines<impl Read>) -> Result<Replay> {
    let header = lines.header()?;
    let mut steps = Steps::new(&header);
    let (mut end, mut daemon) = (None, None);
    let mut gaps = Vec::new();
    let early_end = loop {
        let line = match lines.next() {
            Ok(line) => serde_json::from_slice(line),
            Err(stop) => break Some(stop.gap()?),
        };
        let played = match line {
            Ok(Line::End(stamp, report)) => {
                (end, daemon) = (Some(stamp), report);
                break require_intact_end(lines)?;
            }
            Ok(last @ (Line::Full | Line::Continued)) => {
                gaps.push(match last {
                    Line::Full => Gap::Full,
                    _ => Gap::Later(header.part_id().moved(1)),
                });
                break require_intact_end(lines)?;
            }
            line => line.and_then(|line| steps.play(line)),
        };
        if let Err(error) = played {
            let (line, reason) = (lines.number, printable(error.to_string(), 200));
            break Some(Gap::Unread(format!("is damaged at line {line}: {reason}")));
        }
    };
    gaps.extend(early_end);

    let has_verdicts = steps.board.last_evaluation().is_some();
    let Some((first_verdict, last)) = steps.stamps.filter(|_| has_verdicts) else {
        let why = gaps.first().map(|why| format!(": it {why}"));
        bail!(
            "it ends before the first verdict{}",
            why.unwrap_or_default()
        );
    };
    let mut report = AnyReport::from(&steps.board.report_at(end.unwrap_or(last)).0);
    let mut timeline = steps.board.history();
    if let Some(own) = steps.own {
        timeline = own.complete(&mut report, timeline);
        gaps.push(Gap::Earlier(header.part_id().moved(-1)));
    }
    if timeline.iter().filter(|it| it.closed.is_some()).count() >= MAX_EPISODES {
        gaps.push(Gap::Unread(format!(
            "holds more findings than the latest {MAX_EPISODES}, which are all that is read"
        )));
    }
    if let Some(daemon) = daemon {
        merge::merge(&mut report, &daemon);
    }
    Ok(Replay {
        header,
        report,
        timeline,
        first_verdict,
        gaps,
    })
}

/// gzip's checksum comes after the last line.
fn require_intact_end(lines: &mut Lines<impl Read>) -> Result<Option<Gap>> {
    let goes_on = || Gap::Unread("is damaged: it goes on after its end".into());
    match lines.next() {
        Ok(_) => Ok(Some(goes_on())),
        Err(Stop::Ended) => Ok(None),
        Err(stop) => stop.gap().map(Some),
    }
}

impl Steps {
    pub fn new(header: &Header) -> Self {
        let (hold, boot_grace) = (header.hold, header.boot_grace);
        Self {
            routing: Step::new(hold, boot_grace).with_short_hold(header.short_hold),
            setup: Step::new(hold, boot_grace),
            etcd: Step::new(hold, boot_grace),
            board: Board::with_history_of(&header.node, MAX_EPISODES),
            own: (header.part > 0).then(|| OwnVerdicts::new(&header.version)),
            stamps: None,
        }
    }

    pub fn play(&mut self, line: Line) -> serde_json::Result<()> {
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
                self.board.post(check, verdict, stamp);
                self.stamps = Some((self.stamps.map_or(stamp, |(first, _)| first), stamp));
            }
            Line::Report(json) => {
                if let Some(own) = &mut self.own {
                    own.take(&json)?;
                }
            }
            Line::Doctor(_) | Line::End(..) | Line::Full | Line::Continued => {}
        }
        Ok(())
    }
}

impl Gap {
    pub fn is_filled_by(&self, parts: &BTreeSet<PartId>) -> bool {
        matches!(self, Self::Earlier(part) | Self::Later(part) if parts.contains(part))
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cut => "was cut short",
            Self::Full => "reached its size limit while netvitals went on",
            Self::Earlier(_) => "continues an earlier part, which was not given",
            Self::Later(_) => "goes on in a later part, which was not given",
            Self::Unread(why) => why,
        })
    }
}
