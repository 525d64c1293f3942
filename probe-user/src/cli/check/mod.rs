//! `netvitals check`: one report, and an exit status that says what it holds.

mod watching;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use strum::VariantArray;

use super::daemon_client::Daemon;
use super::flags::{DiagnosisFlags, Format, positive_duration};
use super::{NO_VERDICT, stderr, stdout};
use crate::output::text::ReportText;
use crate::report::{Check, Report, State};
use crate::settings::Purpose;
use watching::Watching;

pub const EXAMPLES: &str = "\
Examples:
  netvitals check                    watch for 10 to 35 s, and ask the daemon if one runs
  netvitals check --duration 1m      for clients that retry slowly
  netvitals check --from localhost   the daemon's verdict, at once

Exit status: 0 no finding, 1 findings, 2 could not look.";

const USUAL_DURATION: Duration = Duration::from_secs(10);
/// A finding opens at most this long after the hold.
const LATENCY: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Flags {
    /// Watch for exactly this long, and ask no daemon [default: 10s, and up to 35s while pods may be waiting]
    #[arg(long, env = "NETVITALS_DURATION", value_name = "TIME", value_parser = positive_duration)]
    duration: Option<Duration>,

    /// Read a running daemon's report at once, instead of watching
    #[arg(long, env = "NETVITALS_FROM", value_name = "URL")]
    from: Option<Daemon>,

    /// What makes the exit status 1
    #[arg(long, env = "NETVITALS_FAIL_ON", default_value = "degraded")]
    fail_on: FailOn,

    /// Judge and list findings by these checks alone
    #[arg(
        long,
        env = "NETVITALS_ONLY",
        value_name = "CHECKS",
        value_delimiter = ','
    )]
    only: Vec<Check>,

    /// The form of the report
    #[arg(long, short, env = "NETVITALS_OUTPUT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    diagnosis: DiagnosisFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    /// Any finding
    Degraded,
    /// Only a failed check
    Failed,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let checks = if flags.only.is_empty() {
        Check::VARIANTS
    } else {
        &flags.only
    };
    let mut report: Report = match &flags.from {
        Some(daemon) => daemon.get("/findings")?,
        None => {
            let usual_hold = flags.duration.unwrap_or(USUAL_DURATION) / 2;
            let settings = flags.diagnosis.settings(Purpose::Check, Some(usual_hold))?;
            let duration = flags.duration.unwrap_or(duration_for(settings.hold));
            if duration <= settings.hold {
                stderr::remark(
                    "netvitals: --duration is no longer than --hold, so a new symptom cannot become a finding",
                );
            }
            let watching = Watching::start(settings)?;
            match flags.duration {
                Some(_) => watching.for_exactly(duration),
                None => watching.for_at_least(duration, checks),
            }
        }
    };
    report
        .findings
        .retain(|finding| checks.contains(&finding.check));
    match flags.output {
        Format::Text => stdout::print(ReportText {
            report: &report,
            checks,
        })?,
        Format::Json => stdout::print_json(&report)?,
    }
    Ok(exit_status(&report, checks, flags.fail_on).into())
}

/// A shell in the daemon's container inherits its `NETVITALS_HOLD`, which may be a long one.
fn duration_for(hold: Duration) -> Duration {
    if hold < USUAL_DURATION {
        USUAL_DURATION
    } else {
        hold + LATENCY
    }
}

fn exit_status(report: &Report, checks: &[Check], fail_on: FailOn) -> u8 {
    let fails = |&check| match report.checks[check] {
        State::Failed => true,
        State::Degraded => matches!(fail_on, FailOn::Degraded),
        State::Ok | State::Unknown => false,
    };
    let could_not_look =
        |&check| report.details[check].in_boot_grace || !report.details[check].blind.is_empty();
    if checks.iter().any(fails) {
        1
    } else if checks.iter().any(could_not_look) {
        NO_VERDICT
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_duration_outlasts_any_hold() {
        let seconds = |hold| duration_for(Duration::from_secs(hold)).as_secs();
        assert_eq!([1, 5, 10, 15].map(seconds), [10, 10, 15, 20]);
    }
}
