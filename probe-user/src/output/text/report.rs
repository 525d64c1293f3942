//! The report for a person: the verdict first, then why, then what to do.

use std::fmt::{self, Display};

use anstyle::Style;

use super::{BAD, BOLD, DIM, DOUBTFUL, GOOD, between};
use crate::report::{Check, Finding, Report, State};
use crate::text::roughly;

pub struct ReportText<'a> {
    pub report: &'a Report,
    pub checks: &'a [Check],
}

pub fn style_of(state: State) -> Style {
    match state {
        State::Ok => GOOD,
        State::Degraded => DOUBTFUL,
        State::Failed => BAD,
        State::Unknown => DIM,
    }
}

/// Trouble stands out without colour too.
pub fn state_word(state: State) -> String {
    match state {
        State::Degraded | State::Failed => state.to_string().to_uppercase(),
        State::Ok | State::Unknown => state.to_string(),
    }
}

impl ReportText<'_> {
    pub fn headline(&self) -> String {
        let Self { report, checks } = self;
        let troubled = checks.iter().filter_map(|&check| {
            let mut causes: Vec<&str> = report
                .findings
                .iter()
                .filter(|found| found.check == check)
                .map(|found| found.cause.into())
                .collect();
            causes.dedup();
            (!causes.is_empty())
                .then(|| format!("{check} {} ({})", report.checks[check], causes.join(", ")))
        });
        let troubled: Vec<_> = troubled.collect();
        if !troubled.is_empty() {
            troubled.join("; ")
        } else if checks
            .iter()
            .any(|&check| !report.details[check].blind.is_empty())
        {
            "no verdict: netvitals cannot see everything here".into()
        } else if checks
            .iter()
            .any(|&check| report.details[check].in_boot_grace)
        {
            "no verdict: the node has just started (see --boot-grace)".into()
        } else if let Some(waiting) = checks
            .iter()
            .find_map(|&check| report.details[check].waiting_pods())
        {
            format!("{waiting}, and no finding about the node")
        } else {
            "no fault found".into()
        }
    }
}

impl Display for ReportText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { report, checks } = self;
        writeln!(f, "{BOLD}{}: {}{BOLD:#}\n", report.node, self.headline())?;
        for &check in *checks {
            let (state, detail) = (report.checks[check], &report.details[check]);
            let (word, style) = (state_word(state), style_of(state));
            writeln!(f, "{check:<8} {style}{word:<9}{style:#} {}", detail.summary)?;
            for remark in detail.blind.iter().chain(&detail.notes) {
                writeln!(f, "{:19}{remark}", "")?;
            }
        }
        for finding in report
            .findings
            .iter()
            .filter(|finding| checks.contains(&finding.check))
        {
            let age = between(finding.since, report.time);
            writeln!(
                f,
                "\n{BOLD}{}{BOLD:#}  {}, for {}",
                finding.cause,
                finding.subject,
                roughly(age)
            )?;
            write!(f, "{}", FindingText(finding))?;
        }
        for (cause, count) in report
            .omitted
            .iter()
            .filter(|(cause, _)| checks.contains(&cause.check()))
        {
            writeln!(f, "\n{BOLD}{cause}{BOLD:#}  {count} more, not shown")?;
        }
        let mut causes = report.findings.iter().map(|finding| finding.cause);
        if let Some(cause) = causes.find(|cause| checks.contains(&cause.check())) {
            writeln!(f, "\n{DIM}more: netvitals explain {cause}{DIM:#}")?;
        }
        Ok(())
    }
}

/// What stands under a finding's heading.
pub struct FindingText<'a>(pub &'a Finding);

impl Display for FindingText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {}", self.0.summary)?;
        for line in &self.0.evidence {
            writeln!(f, "  - {line}")?;
        }
        writeln!(f, "  next: {}", self.0.next)
    }
}
