//! `netvitals replay`: the verdict from a recording. It needs no rights, and looks at no node.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::flags::Format;
use super::saved::{self, Saved};
use super::verdict::VerdictFlags;
use super::{NO_VERDICT, stderr, stdout};
use crate::base::text::{clock, printable, roughly};
use crate::checks;
use crate::contract::reading::lenient::Name;
use crate::engine::recording::{self, Gap, Replay};
use crate::fleet::{self, Document, Wanted};
use crate::output::text::{HistoryText, between};

pub const EXAMPLES: &str = "\
Examples:
  netvitals check --record node.rec   on the node
  netvitals replay node.rec           anywhere: the same report
  netvitals replay node.rec --timeline

Exit status: as for check, at the recording's end; but 2 in place of 0 if some of it cannot be read.";

#[derive(Args)]
pub struct Flags {
    /// What `check --record` or `serve --record` wrote, or several of one node joined by cat; - is stdin
    file: PathBuf,

    /// List each finding with its start and end, in place of the last report
    #[arg(long, env = "NETVITALS_TIMELINE", value_parser = BoolishValueParser::new())]
    timeline: bool,

    #[command(flatten)]
    verdict: VerdictFlags,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let name = flags.file.display();
    let Replay {
        header,
        report,
        mut timeline,
        first_verdict,
        gaps,
    } = play(&flags.file).with_context(|| format!("cannot replay {name}"))?;

    let remark = |line: String| stderr::remark(printable(line, 4000));
    if flags.verdict.output == Format::Text {
        remark(format!(
            "recorded for {} until {}, by netvitals {} on Linux {}",
            roughly(between(first_verdict.time, report.time)),
            clock(report.time),
            header.version,
            header.kernel
        ));
    }
    for gap in &gaps {
        remark(format!(
            "netvitals: {name} {gap}; this is what could be read"
        ));
    }

    let mut status = flags.verdict.exit_status(&report);
    if status == ExitCode::SUCCESS && gaps.iter().any(|it| matches!(it, Gap::Unread(_))) {
        status = NO_VERDICT.into();
    }
    timeline.retain(|it| flags.verdict.wants(&Name::Known(it.finding.check)));
    match (flags.timeline, flags.verdict.output) {
        (false, _) => stdout::print(flags.verdict.render(report)?)?,
        (true, Format::Json) => stdout::print_json(&timeline)?,
        (true, Format::Text) if timeline.is_empty() => stdout::print("no finding throughout\n")?,
        (true, Format::Text) => stdout::print(HistoryText {
            episodes: &timeline,
            now: report.time,
        })?,
    }
    Ok(status)
}

fn play(path: &Path) -> Result<Replay> {
    let text = match saved::read(path)? {
        Saved::Recordings(bytes) => return checks::replay(&bytes),
        Saved::Text(text) => text,
    };
    let reader = match fleet::parse(&text, &Wanted::default()).first() {
        Some(Ok(Document::History(stored))) if !stored.node.is_empty() => {
            "it is a history, which `netvitals history --from` and `fleet history --from` read"
        }
        Some(Ok(Document::History(_))) => "it is a history, which `netvitals history --from` reads",
        Some(Ok(Document::Report(_))) => "it is a report, which `netvitals fleet --from` reads",
        _ => recording::NOT_A_RECORDING,
    };
    bail!(reader)
}
