//! Recent findings, each with the events around it. The newest comes last, next to the prompt.

use std::fmt::{self, Display};

use jiff::Timestamp;

use super::{BAD, BOLD, EventLine, FindingText, GOOD, between, paint};
use crate::history::Episode;
use crate::text::roughly;

pub struct HistoryText<'a> {
    pub episodes: &'a [Episode],
    pub now: Timestamp,
}

impl Display for HistoryText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.episodes.is_empty() {
            return writeln!(f, "no finding since the daemon started");
        }
        for (index, episode) in self.episodes.iter().enumerate() {
            let (finding, gap) = (&episode.finding, if index == 0 { "" } else { "\n" });
            let lasted = roughly(between(finding.since, episode.closed.unwrap_or(self.now)));
            let fate = match episode.closed {
                None => format!("{} for {lasted}", paint(BAD, "OPEN")),
                Some(closed) => format!(
                    "{} {} ago, after {lasted}",
                    paint(GOOD, "closed"),
                    roughly(between(closed, self.now))
                ),
            };
            let (cause, subject) = (paint(BOLD, finding.cause), &finding.subject);
            writeln!(f, "{gap}{cause}  {subject}, {fate}")?;
            writeln!(f, "  began {}", finding.since.strftime("%F %T UTC"))?;
            write!(f, "{}", FindingText(finding))?;
            if !episode.events.is_empty() {
                writeln!(f, "  events:")?;
            }
            for event in &episode.events {
                write!(f, "    {}", EventLine(event))?;
            }
        }
        Ok(())
    }
}
