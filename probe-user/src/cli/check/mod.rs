//! `netvitals check`: one report, and an exit status that says what it holds.

mod watching;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;

use self::watching::Watching;
use super::daemon_client::Daemon;
use super::flags::{DiagnosisFlags, positive_duration};
use super::record::RecordFlag;
use super::verdict::VerdictFlags;
use super::{stderr, stdout};
use crate::contract::reading::lenient::{AnyDetail, AnyReport};
use crate::contract::report::Doubt;
use crate::engine::settings::Purpose;

pub const EXAMPLES: &str = "\
Examples:
  netvitals check                    watch for 3 to 35 s, and ask the daemon if one runs
  netvitals check --duration 1m      for clients that retry slowly
  netvitals check --from localhost   the daemon's verdict, at once
  netvitals check --record node.rec  also save it all, for `netvitals replay`

Exit status: 0 no finding, 1 findings, 2 could not look or could not tell yet.";

const USUAL_DURATION: Duration = Duration::from_secs(10);
/// A finding opens at most this long after the hold.
const LATENCY: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Flags {
    /// Watch for exactly this long, and ask no daemon [default: until all is proved, and at most 35s]
    #[arg(long, env = "NETVITALS_DURATION", value_name = "TIME", value_parser = positive_duration)]
    duration: Option<Duration>,

    /// Read a running daemon's report at once, instead of watching
    #[arg(long, env = "NETVITALS_FROM", value_name = "URL")]
    from: Option<Daemon>,

    #[command(flatten)]
    verdict: VerdictFlags,

    #[command(flatten)]
    record: RecordFlag,

    #[command(flatten)]
    diagnosis: DiagnosisFlags,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    ensure!(
        flags.from.is_none() || !flags.record.is_on_the_command_line(),
        "--from cannot be used with --record, since it watches nothing; see --help"
    );
    let report: AnyReport = match &flags.from {
        Some(daemon) => with_start_as_suspicion(daemon.get("/findings")?),
        None => {
            let usual_hold = flags.duration.unwrap_or(USUAL_DURATION) / 2;
            let settings = flags.diagnosis.settings(Purpose::Check, Some(usual_hold))?;
            let duration = flags.duration.unwrap_or(duration_for(settings.hold));
            if duration <= settings.hold {
                stderr::remark(
                    "netvitals: --duration is no longer than --hold, so a new symptom cannot become a finding",
                );
            }
            let mut watching = Watching::start(settings, &flags.record)?;
            if flags.duration.is_some() {
                watching.wait(duration, |_| false);
            } else {
                watching.find_daemon();
                watching.wait(duration, Watching::is_all_proved);
                watching.find_daemon();
                watching.wait_for_a_verdict(&flags.verdict);
            }
            watching.finish()
        }
    };
    let status = flags.verdict.exit_status(&report);
    let text = flags.verdict.render(report)?;
    if flags.from.is_none() && flags.record.takes_stdout() {
        stderr::print(text);
    } else {
        stdout::print(text)?;
    }
    Ok(status)
}

/// A daemon that has just started may not have found yet what was broken before.
fn with_start_as_suspicion(mut report: AnyReport) -> AnyReport {
    for (check, AnyDetail { known, .. }) in &mut report.details {
        let is_starting = known.doubts().any(|it| it == Doubt::Starting);
        if is_starting && report.findings.iter().all(|it| it.check != *check) {
            (known.suspicion).get_or_insert_with(|| "the daemon has just started".into());
        }
    }
    report
}

/// A shell in the daemon's container inherits its `NETVITALS_HOLD`, which may be a long one.
fn duration_for(hold: Duration) -> Duration {
    if hold < USUAL_DURATION {
        USUAL_DURATION
    } else {
        hold + LATENCY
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

    #[test]
    fn a_daemon_that_has_just_started_gives_no_all_clear() {
        let mut report = crate::contract::report::samples::healthy();
        report.details.routing.is_starting = true;
        let details = with_start_as_suspicion((&report).into()).details;
        let suspected = details
            .iter()
            .filter(|(_, it)| it.known.suspicion.is_some());
        let checks = Vec::from_iter(suspected.map(|(check, _)| check.to_string()));
        assert_eq!(checks, ["routing"]);
    }
}
