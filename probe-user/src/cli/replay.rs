//! `netvitals replay`: the verdict from a recording. It needs no rights, and looks at no node.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::flags::Format;
use super::verdict::VerdictFlags;
use super::{stderr, stdout};
use crate::output::text::{HistoryText, between};
use crate::recording::{self, MAX_FILE_BYTES, Replay};
use crate::report::lenient::Name;
use crate::text::{printable, roughly};

pub const EXAMPLES: &str = "\
Examples:
  netvitals check --record node.rec   on the node
  netvitals replay node.rec           anywhere: the same report
  netvitals replay node.rec --timeline

Exit status: as for check, at the recording's end.";

#[derive(Args)]
pub struct Flags {
    /// What `check --record` or `serve --record` wrote; - is stdin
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
        early_end,
    } = open(&flags.file)
        .and_then(recording::replay)
        .with_context(|| format!("cannot replay {name}"))?;

    let remark = |line: String| stderr::remark(printable(line, 4000));
    if flags.verdict.output == Format::Text {
        remark(format!(
            "recorded for {} until {}, by netvitals {} on Linux {}",
            roughly(between(first_verdict.time, report.time)),
            report.time.strftime("%F %T UTC"),
            header.version,
            header.kernel
        ));
    }
    if let Some(why) = early_end {
        remark(format!(
            "netvitals: {name} {why}; this is what it holds up to there"
        ));
    }

    let status = flags.verdict.exit_status(&report);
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

fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path.as_os_str() == "-" {
        return Ok(Box::new(io::stdin().take(MAX_FILE_BYTES)));
    }
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    ensure!(
        size <= MAX_FILE_BYTES,
        "it has {} MiB, and a recording has at most {}",
        size.div_ceil(1 << 20),
        MAX_FILE_BYTES >> 20
    );
    Ok(Box::new(file.take(MAX_FILE_BYTES)))
}
