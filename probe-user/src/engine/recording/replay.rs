//! Gives a recording's inputs to the checks' steps, as the watches did.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Read;

use anyhow::{Result, bail};

use super::check::{LineStep, RecordedChecks, check_of};
use super::lines::{Lines, Stop};
use super::own_verdicts::OwnVerdicts;
use super::{Header, Line, PartId};
use crate::base::clock::Stamp;
use crate::base::text::printable;
use crate::contract::history::Episode;
use crate::contract::migration;
use crate::contract::reading::lenient::AnyReport;
use crate::contract::reading::merge_reports::{DaemonReport, merge};
use crate::contract::report::PerCheck;
use crate::engine::board::Board;

/// The most closed findings in a timeline.
pub(super) const MAX_EPISODES: usize = 10_000;

pub struct Replay {
    pub header: Header,
    pub report: AnyReport,
    pub timeline: Vec<Episode>,
    pub first_verdict: Stamp,
    pub gaps: Vec<Gap>,
}

/// Something that the process saw and the replay lacks. Its text completes a sentence that begins
/// with the file's name.
#[derive(Debug, PartialEq)]
pub enum Gap {
    /// The process was killed or still runs, or the copy is incomplete.
    Cut,
    /// A recording of format 1 stopped at its size limit.
    Full,
    Earlier(PartId),
    Later(PartId),
    /// The file holds more than could be read.
    Unread(String),
}

/// Gives lines to the checks' steps, and posts their verdicts.
pub(super) struct Player {
    steps: PerCheck<Box<dyn LineStep>>,
    pub board: Board,
    /// The node's own verdicts. Set only for a part that lacks the recording's beginning.
    own: Option<OwnVerdicts>,
    /// The times of the first and the latest verdict.
    stamps: Option<(Stamp, Stamp)>,
}

/// What the last line of a part says.
pub(super) enum Ending {
    Finished(Stamp, Option<Box<DaemonReport>>),
    Continued,
    Full,
}

/// Replays one part, which ends at the next header or with the file.
pub(super) fn replay_part(lines: &mut Lines<impl Read>, checks: &RecordedChecks) -> Result<Replay> {
    let header = lines.header()?;
    let mut player = Player::new(&header, checks);
    let (mut end, mut daemon) = (None, None);
    let mut gaps = Vec::new();
    let early_end = loop {
        let played = match lines.next() {
            Ok(line) => player.play(line),
            Err(stop) => break Some(stop.gap()?),
        };
        match played {
            Ok(None) => continue,
            Ok(Some(Ending::Finished(stamp, report))) => (end, daemon) = (Some(stamp), report),
            Ok(Some(Ending::Full)) => gaps.push(Gap::Full),
            Ok(Some(Ending::Continued)) => gaps.push(Gap::Later(header.part_id().neighbor(1))),
            Err(error) => break Some(Gap::damaged_at(lines.number, &error)),
        }
        break require_intact_end(lines)?;
    };
    gaps.extend(early_end);

    let has_verdicts = player.board.last_evaluation().is_some();
    let Some((first_verdict, last)) = player.stamps.filter(|_| has_verdicts) else {
        let why = gaps.first().map(|why| format!(": it {why}"));
        bail!(
            "it ends before the first verdict{}",
            why.unwrap_or_default()
        );
    };
    let mut report = AnyReport::from(&player.board.report_at(end.unwrap_or(last)).0);
    let mut timeline = player.board.history();
    if let Some(own) = player.own {
        timeline = own.complete(&mut report, timeline);
        gaps.push(Gap::Earlier(header.part_id().neighbor(-1)));
    }
    if timeline.iter().filter(|it| it.closed.is_some()).count() >= MAX_EPISODES {
        gaps.push(Gap::Unread(format!(
            "holds more findings than the latest {MAX_EPISODES}, which are all that is read"
        )));
    }
    if let Some(daemon) = daemon {
        merge(&mut report, &daemon);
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

impl Player {
    pub fn new(header: &Header, checks: &RecordedChecks) -> Self {
        let board = Board::with_history_of(&header.node, MAX_EPISODES);
        for check in migration::recording::later_checks(header.netvitals_recording) {
            board.leave_out(check, migration::recording::detail_of_later_check());
        }
        Self {
            steps: PerCheck::from_fn(|check| (checks[check].new_step)(header)),
            board,
            own: (header.part > 0).then(|| OwnVerdicts::new(&header.version)),
            stamps: None,
        }
    }

    pub fn play(&mut self, line: &[u8]) -> serde_json::Result<Option<Ending>> {
        if let Some(check) = check_of(line) {
            return self.steps[check].apply_line(line).map(|()| None);
        }
        match serde_json::from_slice(line)? {
            Line::Tick(check, stamp) => {
                let verdict = self.steps[check].assess(stamp.moment);
                self.board.post(check, verdict, stamp);
                self.stamps = Some((self.stamps.map_or(stamp, |(first, _)| first), stamp));
            }
            Line::Report(json) => {
                if let Some(own) = &mut self.own {
                    own.take(&json)?;
                }
            }
            Line::Doctor(_) => {}
            Line::End(stamp, daemon) => return Ok(Some(Ending::Finished(stamp, daemon))),
            Line::Continued => return Ok(Some(Ending::Continued)),
            Line::Full => return Ok(Some(Ending::Full)),
        }
        Ok(None)
    }
}

impl Gap {
    pub(super) fn damaged_at(line: u64, error: &serde_json::Error) -> Self {
        let reason = printable(error.to_string(), 200);
        Self::Unread(format!("is damaged at line {line}: {reason}"))
    }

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
