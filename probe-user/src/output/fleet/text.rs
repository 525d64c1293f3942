//! The fleet in a terminal. However many nodes and faults there are, the answer comes first and
//! the rest is short.

use std::fmt::{self, Display, Formatter};

use anstyle::Style;
use jiff::Timestamp;

use super::{
    brief_duration, checks, coverage, duration, headline, history_headline, phases, place, reasons,
    round_trips, standings,
};
use crate::base::text::{clock, roughly, shell_word, some_of};
use crate::contract::identity;
use crate::contract::reading::lenient::Name;
use crate::fleet::{Incident, NodeRow, Overview, Severity, Skipped, Timeline};
use crate::output::text::{AnyReportText, BAD, BOLD, DIM, DOUBTFUL, GOOD, between};

const LISTED: usize = 8;
const DETAILED: usize = 3;
const REMARKS: usize = 6;

pub struct OverviewText<'a> {
    pub overview: &'a Overview,
    pub now: Timestamp,
}

pub struct TimelineText<'a>(pub &'a Timeline);

fn severity(incident: &Incident) -> (Style, &'static str) {
    match incident.severity {
        Severity::Failed => (BAD, "FAILED"),
        Severity::Degraded => (DOUBTFUL, "DEGRADED"),
    }
}

impl Display for OverviewText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let overview = self.overview;
        let Overview {
            incidents,
            nodes,
            time,
            ..
        } = overview;
        writeln!(f, "{BOLD}{}{BOLD:#}", headline(overview))?;
        let age = between(*time, self.now);
        if age.as_secs() >= 120 {
            writeln!(f, "as of {}, {} ago", clock(*time), roughly(age))?;
        }
        if incidents.len() > 1 {
            writeln!(f)?;
            for incident in incidents.iter().take(LISTED) {
                let (style, word) = severity(incident);
                writeln!(
                    f,
                    "{style}{word:<9}{style:#} {} {}",
                    incident.cause,
                    place(incident)
                )?;
            }
            write_rest(f, incidents.len(), LISTED)?;
        }
        if overview.said_of_it.is_none() {
            let counts = Vec::from_iter(
                standings(nodes)
                    .iter()
                    .map(|(it, count)| format!("{count} {it}")),
            );
            writeln!(f, "\n{:<9} {}", "nodes", counts.join(", "))?;
            for (check, states) in checks(nodes) {
                writeln!(f, "{check:<9} {states}")?;
            }
            if let Some(it) = &overview.round_trips {
                writeln!(f, "{:<9} {}", "witnesses", round_trips(it))?;
            }
        }
        for incident in incidents.iter().take(DETAILED) {
            let ((style, word), Incident { cause, .. }) = (severity(incident), incident);
            let lasted = duration(incident, None, *time);
            writeln!(
                f,
                "\n{style}{word}{style:#}  {BOLD}{cause}{BOLD:#} {}, {lasted}",
                place(incident)
            )?;
            write_incident(f, incident)?;
        }
        write_remarks(f, nodes, &overview.skipped, &overview.notes)?;
        match (&overview.said_of_it, incidents.first()) {
            (Some(_), _) => write_node(f, overview),
            (None, Some(worst)) => write_hints(f, worst),
            (None, None) => Ok(()),
        }
    }
}

impl Display for TimelineText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let timeline = self.0;
        writeln!(f, "{BOLD}{}{BOLD:#}", history_headline(timeline))?;
        for line in coverage(timeline) {
            writeln!(f, "{line}")?;
        }
        write_remarks(f, &timeline.silent, &timeline.skipped, &timeline.notes)?;
        if !timeline.brief.is_empty() {
            writeln!(f, "\nended before the hold, with no alarm:")?;
        }
        for it in &timeline.brief[timeline.brief.len().saturating_sub(LISTED)..] {
            let (lasted, nodes) = (brief_duration(it), some_of(&it.seen_by));
            writeln!(
                f,
                "{DIM}brief{DIM:#}  {} {lasted}, seen by {nodes}",
                it.cause
            )?;
        }
        write_rest(f, timeline.brief.len(), LISTED)?;
        // The newest comes last, next to the prompt.
        for past in &timeline.incidents {
            let incident = &past.incident;
            let (style, word) = past.until.map_or((BAD, "OPEN"), |_| (GOOD, "closed"));
            let lasted = duration(incident, past.until, timeline.time);
            writeln!(
                f,
                "\n{style}{word}{style:#}  {BOLD}{}{BOLD:#} {}, {lasted}",
                incident.cause,
                place(incident)
            )?;
            if let Some(phases) = phases(past, timeline.time) {
                writeln!(f, "  it was {phases}")?;
            }
            write_incident(f, incident)?;
        }
        Ok(())
    }
}

fn write_rest(f: &mut Formatter<'_>, count: usize, shown: usize) -> fmt::Result {
    match count.saturating_sub(shown) {
        0 => Ok(()),
        more => writeln!(f, "and {more} more; --output html and json have them all"),
    }
}

fn write_incident(f: &mut Formatter<'_>, incident: &Incident) -> fmt::Result {
    writeln!(f, "  {}", incident.summary)?;
    if incident.at_fault().len() > 2 && incident.sides.is_empty() {
        writeln!(f, "  - at fault: {}", some_of(&incident.nodes))?;
    }
    for line in &incident.evidence {
        writeln!(f, "  - {line}")?;
    }
    if incident.seen_by != incident.at_fault() {
        writeln!(f, "  - seen by {}", some_of(&incident.seen_by))?;
    }
    writeln!(f, "  next: {}", incident.next)
}

fn write_remarks(
    f: &mut Formatter<'_>,
    nodes: &[NodeRow],
    skipped: &[Skipped],
    notes: &[String],
) -> fmt::Result {
    let reasons = reasons(nodes);
    if reasons.len() + skipped.len() + notes.len() > 0 {
        writeln!(f)?;
    }
    for (names, reason) in reasons.iter().take(REMARKS) {
        writeln!(f, "{DOUBTFUL}no verdict{DOUBTFUL:#} from {names}: {reason}")?;
    }
    write_rest(f, reasons.len(), REMARKS)?;
    for Skipped { source, reason } in skipped.iter().take(REMARKS) {
        writeln!(f, "{DOUBTFUL}skipped{DOUBTFUL:#} {source}: {reason}")?;
    }
    write_rest(f, skipped.len(), REMARKS)?;
    for note in notes.iter().take(REMARKS) {
        writeln!(f, "note: {note}")?;
    }
    write_rest(f, notes.len(), REMARKS)
}

fn write_node(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    writeln!(f, "\n{BOLD}What the others say of it{BOLD:#}")?;
    let sayings = overview.said_of_it.as_deref().unwrap_or_default();
    if sayings.is_empty() {
        writeln!(f, "  no finding names it")?;
    }
    for saying in sayings {
        writeln!(f, "  {}: {}", saying.cause, some_of(&saying.by))?;
        if let Some(example) = &saying.example {
            writeln!(f, "    {example}")?;
        }
    }
    let Some(mut report) = overview.report.clone() else {
        return Ok(());
    };
    report.other.remove(identity::FIELD);
    let (report, checks) = (&report, report.checks.keys().cloned().collect());
    write!(
        f,
        "\n{BOLD}Its own report{BOLD:#}\n{}",
        AnyReportText { report, checks }
    )
}

fn write_hints(f: &mut Formatter<'_>, worst: &Incident) -> fmt::Result {
    write!(
        f,
        "\n{DIM}more: netvitals fleet {}",
        shell_word(&worst.nodes[0])
    )?;
    if let Name::Known(cause) = worst.cause {
        write!(f, "; netvitals explain {cause}")?;
    }
    writeln!(f, "{DIM:#}")
}
