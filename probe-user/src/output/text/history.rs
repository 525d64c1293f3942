//! Recent findings, each with the events around it. The newest comes last, next to the prompt.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::report::{write_finding, write_other_fields};
use super::{BAD, BOLD, DIM, EventLine, GOOD, between, paint};
use crate::base::text::{clock, roughly, some_of};
use crate::contract::event::Event;
use crate::contract::history::Episode;
use crate::contract::history::backdrop::{Backdrop, Stretch};
use crate::contract::history::window::Window;
use crate::contract::reading::lenient::{AnyEpisode, OtherFields};

pub struct HistoryText<'a> {
    pub episodes: &'a [Episode],
    pub now: Timestamp,
}

/// A history that may be a newer daemon's.
pub struct AnyHistoryText<'a> {
    pub episodes: &'a [AnyEpisode],
    pub now: Timestamp,
}

/// What ended before the hold, and how much of the past a history sees.
pub struct BackdropText<'a> {
    pub backdrop: &'a Backdrop,
    pub window: Window,
}

impl Display for BackdropText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { backdrop, window } = self;
        writeln!(f)?;
        let briefs = backdrop.brief.iter();
        for it in briefs.filter(|it| window.overlaps(it.since, Some(it.until))) {
            let (lasted, since) = (roughly(between(it.since, it.until)), clock(it.since));
            writeln!(
                f,
                "{} {} for {lasted} from {since}: {}",
                paint(DIM, "brief"),
                it.cause,
                it.summary
            )?;
        }
        let Some(start) = backdrop.start() else {
            return writeln!(f, "this history does not say how far back it sees");
        };
        let words = |Stretch { from, until }| {
            format!("{} from {}", roughly(between(from, until)), clock(from))
        };
        let mut gaps = Vec::from_iter(
            backdrop
                .gaps()
                .filter(|it| window.overlaps(it.from, Some(it.until))),
        );
        gaps.sort_by_key(|it| it.from.duration_since(it.until));
        write!(f, "this history sees back to {}", clock(start))?;
        match gaps.is_empty() {
            true => writeln!(f),
            false => writeln!(f, "; its gaps: {}", some_of(gaps.into_iter().map(words))),
        }
    }
}

impl Display for HistoryText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let episodes = &Vec::deserialize(json!(self.episodes)).map_err(|_| fmt::Error)?;
        let now = self.now;
        AnyHistoryText { episodes, now }.fmt(f)
    }
}

impl Display for AnyHistoryText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.episodes.is_empty() {
            return writeln!(f, "no finding");
        }
        for (
            index,
            AnyEpisode {
                known: episode,
                other,
            },
        ) in self.episodes.iter().enumerate()
        {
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
            let (cause, subject) = (paint(BOLD, &finding.cause), &finding.subject);
            writeln!(f, "{gap}{cause}  {subject}, {fate}")?;
            writeln!(f, "  began {}", clock(finding.since))?;
            write_finding(f, finding)?;
            if let Some(earlier) = &episode.before_restart {
                writeln!(f, "  before the daemon restarted:")?;
                write_finding(f, earlier)?;
            }
            write_other_fields(f, 2, other)?;
            if !episode.events.is_empty() {
                writeln!(f, "  events:")?;
            }
            for event in &episode.events {
                write_event(f, event)?;
            }
        }
        Ok(())
    }
}

fn write_event(f: &mut fmt::Formatter<'_>, value: &Value) -> fmt::Result {
    let Ok(event) = Event::deserialize(value) else {
        return writeln!(f, "    {value}");
    };
    write!(f, "    {}", EventLine(&event))?;
    let known = json!(event);
    let fields = value.as_object().cloned().into_iter().flatten();
    let other = OtherFields::from_iter(fields.filter(|(name, _)| known.get(name).is_none()));
    write_other_fields(f, 6, &other)
}
