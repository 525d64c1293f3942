//! Prints a report, and derives the exit status from it.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::NO_VERDICT;
use super::flags::Format;
use crate::contract::identity;
use crate::contract::reading::lenient::{AnyReport, Name};
use crate::contract::report::{Check, State};
use crate::output::text::AnyReportText;

#[derive(Args)]
pub struct VerdictFlags {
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
    pub output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum FailOn {
    /// Any finding
    Degraded,
    /// Only a failed check
    Failed,
}

impl VerdictFlags {
    pub fn wants(&self, check: &Name<Check>) -> bool {
        self.only.is_empty() || self.only.iter().any(|wanted| check == wanted)
    }

    pub fn render(&self, mut report: AnyReport) -> Result<String> {
        report.retain_findings(|check| self.wants(check));
        Ok(match self.output {
            Format::Json => serde_json::to_string_pretty(&report)? + "\n",
            Format::Text => {
                report.other.remove(identity::FIELD);
                let checks = self.checks(&report);
                let report = &report;
                AnyReportText { report, checks }.to_string()
            }
        })
    }

    pub fn exit_status(&self, report: &AnyReport) -> ExitCode {
        let has_no_verdict = |check: &Name<Check>| {
            let detail = report.detail(check);
            let has_unknown_state = matches!(report.checks[check], Name::Other(_));
            let cannot_see = detail.in_boot_grace || !detail.blind.is_empty();
            has_unknown_state || cannot_see || detail.suspicion.is_some()
        };
        let checks = self.checks(report);
        ExitCode::from(if self.fails(report) {
            1
        } else if checks.is_empty() || checks.iter().any(has_no_verdict) {
            NO_VERDICT
        } else {
            0
        })
    }

    /// True if the exit status is 1.
    pub fn fails(&self, report: &AnyReport) -> bool {
        let any_finding = self.fail_on == FailOn::Degraded;
        let fails = |check: &Name<Check>| match &report.checks[check] {
            Name::Known(State::Failed) => true,
            Name::Known(State::Degraded) => any_finding,
            Name::Known(State::Ok | State::Unknown) => false,
            Name::Other(_) => any_finding && report.findings_of(check).next().is_some(),
        };
        self.checks(report).iter().any(fails)
    }

    pub fn checks(&self, report: &AnyReport) -> Vec<Name<Check>> {
        let checks = report.checks.keys();
        checks.filter(|check| self.wants(check)).cloned().collect()
    }
}
