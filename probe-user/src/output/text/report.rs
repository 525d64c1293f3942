//! The report for a person: the verdict first, then why, then what to do.

use std::fmt::{self, Display};

use anstyle::Style;

use super::{BAD, BOLD, DIM, DOUBTFUL, GOOD, between};
use crate::base::text::roughly;
use crate::contract::reading::lenient::{AnyFinding, AnyReport, Name, OtherFields};
use crate::contract::report::{Check, Finding, Report, State};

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

/// Bad states are in capitals, so that they stand out without colour.
pub fn state_word(state: State) -> String {
    match state {
        State::Degraded | State::Failed => state.to_string().to_uppercase(),
        State::Ok | State::Unknown => state.to_string(),
    }
}

/// A report that may be a newer daemon's.
pub struct AnyReportText<'a> {
    pub report: &'a AnyReport,
    pub checks: Vec<Name<Check>>,
}

impl ReportText<'_> {
    pub fn headline(&self) -> String {
        self.as_any(|text| text.headline())
    }

    fn as_any<T>(&self, write: impl FnOnce(AnyReportText<'_>) -> T) -> T {
        write(AnyReportText {
            report: &self.report.into(),
            checks: self.checks.iter().copied().map(Name::Known).collect(),
        })
    }
}

impl Display for ReportText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_any(|text| text.fmt(f))
    }
}

impl AnyReportText<'_> {
    fn headline(&self) -> String {
        let Self { report, checks } = self;
        let faulty = checks.iter().filter_map(|check| {
            let causes = report.findings_of(check).map(|it| it.cause.to_string());
            let mut causes: Vec<_> = causes.collect();
            causes.dedup();
            let state = &report.checks[check];
            match state {
                _ if !causes.is_empty() => Some(format!("{check} {state} ({})", causes.join(", "))),
                Name::Other(_) => Some(format!("{check} {state}")),
                Name::Known(_) => None,
            }
        });
        let faulty: Vec<_> = faulty.collect();
        let details = || checks.iter().map(|check| report.detail(check));
        if !faulty.is_empty() {
            faulty.join("; ")
        } else if checks.is_empty() || details().any(|detail| !detail.blind.is_empty()) {
            "no verdict: netvitals cannot see everything here".into()
        } else if let Some(detail) = details().find(|detail| detail.in_boot_grace) {
            format!(
                "no verdict: the node {} (see --boot-grace)",
                detail.boot_grace()
            )
        } else if let Some(suspicion) = details().find_map(|detail| detail.suspicion.as_ref()) {
            format!("no verdict yet: {suspicion}")
        } else if let Some(waiting) = details().find_map(|detail| detail.waiting_pods.as_ref()) {
            format!("{waiting}, and no finding about the node")
        } else {
            "no fault found".into()
        }
    }
}

impl Display for AnyReportText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { report, checks } = self;
        writeln!(f, "{BOLD}{}: {}{BOLD:#}", report.node, self.headline())?;
        write_other_fields(f, 0, &report.other)?;
        writeln!(f)?;
        for check in checks {
            let (word, style) = match &report.checks[check] {
                Name::Known(state) => (state_word(*state), style_of(*state)),
                Name::Other(state) => (state.clone(), DOUBTFUL),
            };
            let detail = report.detail(check);
            writeln!(f, "{check:<8} {style}{word:<9}{style:#} {}", detail.summary)?;
            for remark in (detail.blind.iter().chain(&detail.suspicion)).chain(&detail.notes) {
                writeln!(f, "{:19}{remark}", "")?;
            }
            if let Some(detail) = report.details.get(check) {
                write_other_fields(f, 19, &detail.other)?;
            }
        }
        let findings = report.findings.iter();
        let mut findings = findings.filter(|finding| checks.contains(&finding.check));
        for finding in findings.clone() {
            let AnyFinding { cause, subject, .. } = finding;
            let age = roughly(between(finding.since, report.time));
            writeln!(f, "\n{BOLD}{cause}{BOLD:#}  {subject}, for {age}")?;
            write_finding(f, finding)?;
        }
        for (cause, count) in &report.omitted {
            if findings.clone().any(|finding| finding.cause == *cause) {
                writeln!(f, "\n{BOLD}{cause}{BOLD:#}  {count} more, not shown")?;
            }
        }
        match findings.next().map(|finding| &finding.cause) {
            Some(Name::Known(cause)) => {
                writeln!(f, "\n{DIM}more: netvitals explain {cause}{DIM:#}")
            }
            Some(Name::Other(_)) => {
                writeln!(f, "\n{DIM}a newer netvitals explains this cause{DIM:#}")
            }
            None => Ok(()),
        }
    }
}

/// A finding's summary, evidence and advice.
pub struct FindingText<'a>(pub &'a Finding);

impl Display for FindingText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_finding(f, &self.0.into())
    }
}

pub(super) fn write_finding(f: &mut fmt::Formatter<'_>, finding: &AnyFinding) -> fmt::Result {
    writeln!(f, "  {}", finding.summary)?;
    for line in &finding.evidence {
        writeln!(f, "  - {line}")?;
    }
    if let Name::Other(locus) = &finding.locus {
        writeln!(f, "  locus: {locus}")?;
    }
    write_other_fields(f, 2, &finding.other)?;
    writeln!(f, "  next: {}", finding.next)
}

pub(super) fn write_other_fields(
    f: &mut fmt::Formatter<'_>,
    indent: usize,
    fields: &OtherFields,
) -> fmt::Result {
    fields
        .iter()
        .try_for_each(|(name, value)| match value.as_str() {
            Some(text) => writeln!(f, "{:indent$}{name}: {text}", ""),
            None => writeln!(f, "{:indent$}{name}: {value}", ""),
        })
}
